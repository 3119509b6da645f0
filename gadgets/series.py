"""The frames of one slice as they arrive, and whether they are all there."""

import math
from collections import defaultdict

import numpy as np

from stillheart.gadgets.online import Frame
from stillheart.gadgets.results import Outcome, Verdict


class FrameSeries:
    """Frames that are numbered along `counter`, of which the header has `promised` some number, or one if silent."""

    def __init__(self, counter: str, promised: int) -> None:
        self._counter, self._promised = counter, promised
        self._by_number: dict[int, list[Frame]] = defaultdict(list)
        self.frames: list[Frame] = []
        self.n_refined = 0

    def add(self, frame: Frame) -> None:
        """Keep a frame, unless it is an exact repeat of an earlier one."""
        image, alike = frame.image, self._by_number[getattr(frame.image.head, self._counter)]
        for other in (earlier.image for earlier in alike):
            same_moment = other.head.acquisition_time_stamp == image.head.acquisition_time_stamp
            if (
                same_moment
                and np.array_equal(other.data, image.data)
                and other.number("InversionTime") == image.number("InversionTime")
            ):
                return
        alike.append(frame)
        self.frames.append(frame)

    @property
    def n_distinct(self) -> int:
        """How many frames there are by their numbers. A sender that does not number them is taken at its word."""
        return len(self._by_number) if len(self._by_number) > 1 else len(self.frames)

    def verdict(self) -> Verdict:
        """What is missing or doubled."""
        numbers, reasons = np.array(sorted(self._by_number)), []
        n_gaps = int(np.sum(np.diff(numbers) // (math.gcd(*np.diff(numbers).tolist()) or 1) - 1))
        if self.n_distinct < self._promised:
            reasons.append(f"only {self.n_distinct} of {self._promised} frames arrived")
        elif n_gaps:
            reasons.append(f"{n_gaps} frames are missing from the sequence of {self._counter}")
        if n_doubled := len(self.frames) - self.n_distinct:
            reasons.append(f"{n_doubled} frames have the {self._counter} of another, but differ from it")
        return Verdict(Outcome.INCOMPLETE, "; ".join(reasons)) if reasons else Verdict()
