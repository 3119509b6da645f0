"""The frames of one slice as they arrive, and whether they are all there."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import Tick
from stillheart.gadgets.online import Frame
from stillheart.gadgets.verdict import Finding, Outcome, counted

MISSING_FILES_KEY = "StillheartMissingFiles"  # how many files the export that a frame was read from lacks


class FrameSeries:
    """Frames that are numbered along some counters. The header has `declared` the count of each, or one if silent."""

    def __init__(self, key: SliceKey, declared: Mapping[str, int]) -> None:
        self.key, self._declared = key, declared
        self._by_number: dict[tuple[int, ...], list[Frame]] = defaultdict(list)
        self.frames: list[Frame] = []
        self.n_refined = self.n_revisions = 0

    def add(self, frame: Frame) -> None:
        """Keep a frame, unless it is an exact repeat of an earlier one. Its tick, the latest, holds for all."""
        image = frame.image
        alike = self._by_number[tuple(getattr(image.head, counter) for counter in self._declared)]
        for other in (earlier.image for earlier in alike):
            same_moment = other.head.acquisition_time_stamp == image.head.acquisition_time_stamp
            if (
                same_moment
                and np.array_equal(other.data, image.data)
                and other.number("InversionTime") == image.number("InversionTime")
            ):
                return
        if self.frames and (tick := Tick.of(image)) != Tick.of(self.frames[0].image):
            self.frames = [_with_tick(earlier, tick) for earlier in self.frames]
        alike.append(frame)
        self.frames.append(frame)

    @property
    def n_distinct(self) -> int:
        """How many frames there are by their numbers. A sender that does not number them is taken at its word."""
        return len(self._by_number) if len(self._by_number) > 1 else len(self.frames)

    def findings(self) -> list[Finding]:
        """What is missing or doubled, and any doubt about the clock."""
        numbers = self._running_counters()
        counter, n_expected = " and ".join(numbers), math.prod(map(self._declared.__getitem__, numbers))
        n_gaps, found = sum(map(_n_gaps, numbers.values())), {}
        if self.n_distinct < n_expected:
            found["frames_missing"] = f"only {self.n_distinct} of {n_expected} frames arrived"
        elif n_gaps:
            found["frames_missing"] = f"the sequence of {counter} lacks {counted(n_gaps, 'frame')}"
        elif n_files := max((frame.image.number(MISSING_FILES_KEY) or 0 for frame in self.frames), default=0):
            found["frames_missing"] = (
                f"its export lacks {counted(round(n_files), 'file')}, or holds an empty one instead"
            )
        if n_doubled := len(self.frames) - self.n_distinct:
            found["frames_doubled"] = f"{counted(n_doubled, 'frame')} with the {counter} of another differed from it"
        findings = [Finding(code, message, Outcome.INCOMPLETE, key=self.key) for code, message in found.items()]
        if (tick := Tick.of(self.frames[-1].image)).note:
            findings.append(Finding("tick_assumed" if tick.ms else "tick_unknown", tick.note, key=self.key))
        return findings

    def _running_counters(self) -> dict[str, tuple[int, ...]]:
        """The values of each counter that varies in a way of its own, and of the one that is declared longest."""
        columns = dict(zip(self._declared, zip(*self._by_number)))
        names = {values: name for name, values in columns.items() if len(set(values)) > 1}
        longest = max(self._declared, key=self._declared.__getitem__)
        running = {name: values for values, name in names.items()}
        return running if columns[longest] in names else running | {longest: columns[longest]}


def physical_frames(images: list[Image]) -> NDArray[Any]:
    """The pixels (frame, row, column) of a slice's images in physical units."""
    return np.array([image.physical() for image in images])


def _n_gaps(numbers: tuple[int, ...]) -> int:
    """How many values are skipped by numbers that rise in even steps."""
    steps = np.diff(np.unique(numbers))
    return int(np.sum(steps // (math.gcd(*steps.tolist()) or 1) - 1))


def _with_tick(frame: Frame, tick: Tick) -> Frame:
    return dataclasses.replace(frame, image=dataclasses.replace(frame.image, meta=tick.written_into(frame.image.meta)))
