"""The stage that gives all results of a slice one verdict, and finds an image for each measurement to travel with."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stillheart.gadgets.measurements import Figure, Measurement
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Meta
from stillheart.gadgets.results import NOTES, Result, SliceEnd
from stillheart.gadgets.stage import Cut
from stillheart.gadgets.verdict import Finding, Verdict


class GatherStage:
    """Results, findings and measurements in; results out, which carry the other two. All else is dropped.

    A live result leaves at once. The others wait for the end of their slice, or of the scan.
    """

    def __init__(self) -> None:
        self._held: dict[SliceKey | None, list[Result]] = defaultdict(list)
        self._verdicts: dict[SliceKey | None, Verdict] = defaultdict(Verdict)
        self._attributes: dict[SliceKey | None, Meta] = defaultdict(dict)
        self._unsent_findings, self._cut = Verdict(), Verdict()
        self._unsent_measurements: list[Measurement] = []
        self._last: Result | None = None

    def push(self, item: object) -> Iterator[Result]:
        """Take one item."""
        if isinstance(item, Result):
            if item.series.live:
                yield self._sent(item, item.verdict)
            else:
                self._held[item.source.key].append(item)
        elif isinstance(item, SliceEnd):
            yield from self._release(item.key)
        elif isinstance(item, Finding):
            self._verdicts[item.key] |= item
            self._unsent_findings |= item
        elif isinstance(item, Cut):
            self._cut |= item.finding
        elif isinstance(item, Measurement):
            self._unsent_measurements.append(item)
            if isinstance(item, Figure) and item.attribute:
                self._attributes[item.key][item.attribute] = item.value

    def close(self) -> Iterator[Result]:
        """Give out what is held, and then a NOTES image if anything is left that no image has carried."""
        for key in list(self._held):
            yield from self._release(key)
        if self._last and (self._unsent_findings.findings or self._unsent_measurements):
            source = dataclasses.replace(self._last.source, meta={}, key=None)
            yield self._sent(Result(NOTES, np.zeros((1, 1), np.float32), source), self._unsent_findings)

    def _release(self, key: SliceKey | None) -> Iterator[Result]:
        held, attributes = self._held.pop(key, []), self._attributes.pop(key, {})
        verdict = self._cut
        for result in held:
            verdict |= result.verdict
        for result in held:
            yield self._sent(dataclasses.replace(result, meta=attributes | result.meta), verdict)
        if key is not None:
            self._verdicts.pop(key, None)  # a revision starts afresh

    def _sent(self, result: Result, verdict: Verdict) -> Result:
        verdict = verdict | self._verdicts[result.source.key] | self._verdicts[None]
        self._unsent_findings = Verdict(tuple(f for f in self._unsent_findings.findings if f not in verdict.findings))
        measurements, self._unsent_measurements = tuple(self._unsent_measurements), []
        self._last = dataclasses.replace(result, verdict=verdict, measurements=measurements)
        return self._last
