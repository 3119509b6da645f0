"""The frames of one slice as they arrive, and whether they are all there."""

import dataclasses
import math
from collections import defaultdict

import numpy as np

from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.timing import Tick
from stillheart.gadgets.online import Frame
from stillheart.gadgets.verdict import Finding, Outcome, counted

MISSING_FILES_KEY = "StillheartMissingFiles"  # how many files the export that a frame was read from lacks


class FrameSeries:
    """Frames that are numbered along `counter`, of which the header expects some number, or one if silent."""

    def __init__(self, key: SliceKey, counter: str, n_expected: int) -> None:
        self.key, self._counter, self._n_expected = key, counter, n_expected
        self._by_number: dict[int, list[Frame]] = defaultdict(list)
        self.frames: list[Frame] = []
        self.n_refined = self.n_revisions = 0

    def add(self, frame: Frame) -> None:
        """Keep a frame, unless it is an exact repeat of an earlier one. Its tick, the latest, holds for all."""
        image, alike = frame.image, self._by_number[getattr(frame.image.head, self._counter)]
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
        steps, found = np.diff(sorted(self._by_number)), {}
        n_gaps = int(np.sum(steps // (math.gcd(*steps.tolist()) or 1) - 1))
        if self.n_distinct < self._n_expected:
            found["frames_missing"] = f"only {self.n_distinct} of {self._n_expected} frames arrived"
        elif n_gaps:
            found["frames_missing"] = f"the sequence of {self._counter} lacks {counted(n_gaps, 'frame')}"
        elif n_files := max((frame.image.number(MISSING_FILES_KEY) or 0 for frame in self.frames), default=0):
            found["frames_missing"] = (
                f"its export lacks {counted(round(n_files), 'file')}, or holds an empty one instead"
            )
        if n_doubled := len(self.frames) - self.n_distinct:
            found["frames_doubled"] = (
                f"{counted(n_doubled, 'frame')} with the {self._counter} of another differed from it"
            )
        findings = [Finding(code, message, Outcome.INCOMPLETE, key=self.key) for code, message in found.items()]
        if (tick := Tick.of(self.frames[-1].image)).note:
            findings.append(Finding("tick_assumed" if tick.ms else "tick_unknown", tick.note, key=self.key))
        return findings


def _with_tick(frame: Frame, tick: Tick) -> Frame:
    return dataclasses.replace(frame, image=dataclasses.replace(frame.image, meta=tick.written_into(frame.image.meta)))
