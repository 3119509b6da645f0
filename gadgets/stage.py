"""What a stream stage is."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.verdict import Finding, Outcome


class Stage(Protocol):
    """Items in, items out. A stage passes on what it does not understand."""

    def push(self, item: object) -> Iterable[object]:
        """Take one item. What is yielded is sent on before the stage resumes."""

    def close(self) -> Iterable[object]:
        """The stream has ended: give out whatever is left."""


@dataclass(frozen=True)
class Cut:
    """The last item of a stream that an error has ended early."""

    reason: str

    @property
    def finding(self) -> Finding:
        """What a result should say of it."""
        return Finding("scan_cut", f"the scan was cut short: {self.reason}", Outcome.INCOMPLETE)


def flow(items: Iterable[object], stages: Sequence[Stage]) -> Iterator[object]:
    """Pass items through stages, one at a time.

    Parameters
    ----------
    items
        Such as the images or readouts of a `Scan`. The next is read only when the last has gone all the way.
    stages
        In order. Each is closed when those before it have been.

    Yields
    ------
    object
        What the last stage yields.

    Raises
    ------
    Exception
        The first error of the items or of a stage. Before that, each later stage gets a `Cut` and is closed, so that
        what it holds still comes out.
    """
    if not stages:
        yield from items
        return
    stage, earlier = stages[-1], flow(items, stages[:-1])
    while True:
        try:
            item = next(earlier)
        except StopIteration:
            break
        except Exception as error:
            with contextlib.suppress(Exception):
                yield from (out for out in stage.push(Cut(describe(error))) if not isinstance(out, Cut))
                yield from stage.close()
            raise
        yield from stage.push(item)
    yield from stage.close()
