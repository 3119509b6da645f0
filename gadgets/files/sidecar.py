"""The JSON file beside a NIfTI file, as BIDS defines it and as dcm2niix writes it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

LONGEST_S = 50.0  # BIDS has seconds; a longer step can only be in milliseconds
STEP_RANGE_S = (BEAT_RANGE_MS[0] / 1000, 2 * BEAT_RANGE_MS[1] / 1000)  # a frame each beat, or every other
_NO_MAGNITUDE = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}


class Sidecar:
    """That of the NIfTI file `image`. If there is none, it states nothing."""

    def __init__(self, image: Path) -> None:
        self.path = image.with_name(f"{image.name[: image.name.lower().rindex('.nii')]}.json")
        try:
            self.values: dict[str, Any] = dict(json.loads(self.path.read_bytes())) if self.path.exists() else {}
        except (TypeError, ValueError) as error:
            raise ScanError(f"{self.path.name} is not a JSON object: {describe(error)}") from None

    def numbers(self, key: str) -> Doubles:
        """Those under a key, or none."""
        value = self.values.get(key)
        try:
            return np.array([] if value is None else value, float).ravel()
        except (TypeError, ValueError) as error:
            raise ScanError(f"{key} in {self.path.name} is not a list of numbers: {describe(error)}") from None

    def number(self, key: str) -> float:
        """The one under a key, or zero."""
        values = self.numbers(key)
        return float(values[0]) if len(values) == 1 else 0.0

    def each(self, *keys: str) -> Doubles | None:
        """A number for each frame, from the first key that lists some. A single number is a sequence parameter."""
        return next((self.numbers(key) for key in keys if isinstance(self.values.get(key), list)), None)

    @property
    def is_magnitude(self) -> bool:
        """Whether its `ImageType` names neither another component nor a map."""
        words = {str(word).upper() for word in np.ravel(self.values.get("ImageType") or [])}
        return not words & _NO_MAGNITUDE and not any("MAP" in word for word in words)

    @property
    def clock_s(self) -> float:
        """The time of day of its first frame, or zero."""
        parts = str(self.values.get("AcquisitionTime") or "").split(":")
        return float(np.dot([3600, 60, 1], [float(part) for part in parts])) if len(parts) == 3 else 0.0

    def even_step_s(self, n_frames: int, header_s: float) -> float | None:
        """The time between the frames of a dynamic series, or None if no place holds one that can be so.

        dcm2niix writes the measured step as `RepetitionTime`, and into the header. Where the clock did not show it,
        both hold the sequence's own repetition time, which is too short. For GE, whose trigger times count up,
        it writes their whole span in ms as `TriggerDelayTime`.
        """
        span_ms = self.number("TriggerDelayTime")
        counted_s = span_ms / 1000 / max(n_frames - 1, 1) if span_ms > BEAT_RANGE_MS[1] else 0.0
        stated = (step / 1000 if step > LONGEST_S else step for step in (self.number("RepetitionTime"), header_s))
        return next((step for step in (counted_s, *stated) if STEP_RANGE_S[0] < step < STEP_RANGE_S[1]), None)
