"""What the stages that make maps have in common."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from stillheart.gadgets.maps.segments import MappedSlice
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.refine import RefinedSlice
from stillheart.gadgets.verdict import Finding, Outcome, Verdict

log = logging.getLogger(__name__)


class MapStage(ABC):
    """A stage that analyses each `RefinedSlice`, and then passes it on with what it has found.

    A slice whose analysis raises is `failed`, and does not stop the others. It ends the scan with an error once they
    are done.

    Attributes
    ----------
    product
        What such a slice lacks, for the message.
    """

    product = "map"

    def __init__(self) -> None:
        self._failures: dict[SliceKey, str] = {}

    @abstractmethod
    def analyse(self, item: RefinedSlice) -> Iterable[object]:
        """The results, findings and measurements of one slice, in any order."""

    def push(self, item: object) -> Iterator[object]:
        """Take one item."""
        if not isinstance(item, RefinedSlice):
            yield item
            return
        self._failures.pop(item.key, None)
        try:
            found = list(self.analyse(item))
        except Exception as error:
            log.info("%s has no %s", item.key, self.product, exc_info=not isinstance(error, ValueError))
            self._failures[item.key] = f"no {self.product}: {describe(error)}"
            found = [item.finding("no_map", self._failures[item.key], Outcome.FAILED)]
        findings = tuple(each for each in found if isinstance(each, Finding) and each.key in (item.key, None))
        judged = dataclasses.replace(item, verdict=item.verdict | Verdict(findings))
        for each in found:
            yield dataclasses.replace(each, refined=judged) if isinstance(each, MappedSlice) else each
        yield judged

    def close(self) -> Iterable[object]:
        """Raise `ScanError` for the first slice that failed."""
        for key, failure in self._failures.items():
            raise ScanError(f"{key} has {failure}")
        return ()
