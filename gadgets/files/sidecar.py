"""The JSON file beside a NIfTI file, as BIDS defines it and as dcm2niix writes it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stillheart.gadgets.files.first_pass import Parameters, possible, public_parameters
from stillheart.gadgets.files.sequence_tags import IMAGINARY, MAGNITUDE, REAL, SequenceTags, component_of
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.preparations import PREPARATIONS, SATURATION, as_ms, kinds_to_read
from stillheart.gadgets.mrd.table import UNSTATED, FrameTable
from stillheart.gadgets.mrd.timing import INVERSION, Preparation
from stillheart.models.core.arrays import Doubles
from stillheart.models.core.heartbeat import BEAT_RANGE_MS

LONGEST_S = 50.0  # BIDS has seconds; a longer step can only be in milliseconds
STEP_RANGE_S = (BEAT_RANGE_MS[0] / 1000, 2 * BEAT_RANGE_MS[1] / 1000)  # a frame each beat, or every other
TIME_KEYS = ("VolumeTiming", "FrameTimesStart")
_MOMENT_KEYS = (
    "ProtocolName",
    "AcquisitionTime",
    "EchoTime",
    "TriggerDelayTime",
    *(each.keys[0] for each in PREPARATIONS),
)
_NIFTI_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_PART = re.compile(r"_part-(real|imag|phase)(?=[_.])")  # of a file's name in BIDS


def is_nifti(path: Path) -> bool:
    """By its name."""
    return bool(_NIFTI_SUFFIX.search(path.name))


def sidecar_path(path: Path) -> Path:
    """The JSON file that would lie beside a file."""
    return path.with_name(_NIFTI_SUFFIX.sub(".json", path.name)) if is_nifti(path) else path.with_suffix(".json")


class Sidecar:
    """That of the NIfTI file `image`. If there is none, it states nothing."""

    def __init__(self, image: Path) -> None:
        self.image, self.path = image, sidecar_path(image)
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

    def text(self, key: str) -> str:
        """That under a key, or an empty string."""
        return str(self.values.get(key) or "")

    def each(self, n_frames: int, *keys: str) -> Doubles:
        """A number for each frame, from the first key that lists some. A single number is a sequence parameter."""
        key = next((key for key in keys if isinstance(self.values.get(key), list)), None)
        if key is None:
            return UNSTATED
        if len(values := self.numbers(key)) != n_frames:
            raise ScanError(f"{self.path.name} has {len(values)} values of {key} for {n_frames} frames")
        return values

    @property
    def list_lengths(self) -> set[int]:
        """How long its lists of times are."""
        keys = [*TIME_KEYS, "EchoTime", *(kind.keys[0] for kind in PREPARATIONS)]
        return {len(value) for key in keys if isinstance(value := self.values.get(key), list)}

    @property
    def component(self) -> str:
        """Which part of the complex signal the image shows, or that it is computed. A name counts only as in BIDS."""
        types = [*np.ravel(self.values.get("ImageType") or []), self.text("ComplexImageComponent")]
        types += [part.replace("imag", IMAGINARY) for part in _PART.findall(self.path.name)]
        return component_of({str(each).upper() for each in types})

    @property
    def moment(self) -> tuple[str, ...]:
        """What the components of one image share."""
        return tuple(map(self.text, _MOMENT_KEYS))

    @property
    def tags(self) -> SequenceTags:
        """What it says of its sequence."""
        return SequenceTags(self.values.get)

    @property
    def display_gain(self) -> float:
        """By how much the pixels exceed the signal. Philips scales each series for display, which dcm2niix may keep."""
        if self.values.get("UsePhilipsFloatNotDisplayScaling") != 0:
            return 1.0
        return (self.number("PhilipsRescaleSlope") or 1.0) * self.number("PhilipsScaleSlope") or 1.0

    def first_pass_parameters(self) -> Parameters:
        """What it states of a sequence that saturates. Its `RepetitionTime` may be the time between frames."""
        if self.tags.pulse is not SATURATION:
            return {}
        ti_ms, te_ms = (1000 * self.number(key) for key in ("InversionTime", "EchoTime"))
        return possible(public_parameters(self.tags, ti_ms=ti_ms, flip_deg=self.number("FlipAngle"), te_ms=te_ms))

    @property
    def clock_s(self) -> float:
        """The time of day of its first frame, or zero."""
        parts = self.text("AcquisitionTime").split(":")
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


def holding_frames(sidecars: Iterable[Sidecar]) -> list[Sidecar]:
    """Those of magnitudes or, if there are none, those of real images."""
    each = list(sidecars)
    return [one for one in each if one.component == MAGNITUDE] or [one for one in each if one.component == REAL]


def describe_sidecars(
    sidecars: list[Sidecar], n_frames: int, kinds: Iterable[Preparation], timing: str | None = None
) -> FrameTable:
    """The table of a file whose one sidecar has lists, or of frames that each have a file and a sidecar.

    Only these `kinds` of time are read. With the `timing` "trigger", the files' trigger delays are inversion times.
    """
    first, apart = sidecars[0], len(sidecars) > 1

    def column(key: str) -> Doubles:
        return np.array([sidecar.number(key) for sidecar in sidecars]) if apart else first.each(n_frames, key)

    # A scan of several echoes lists them too, whatever the number of its frames.
    echoes_of_frames = apart or len(first.numbers("EchoTime")) == n_frames
    return FrameTable(
        n_frames,
        {kind: [as_ms(column(kind.keys[0]))] for kind in kinds_to_read(kinds)},
        echo_ms=as_ms(column("EchoTime")) if echoes_of_frames else UNSTATED,
        trigger_ms=as_ms(column("TriggerDelayTime")) if apart else UNSTATED,
        time_s=np.array([sidecar.clock_s for sidecar in sidecars]) if apart else first.each(n_frames, *TIME_KEYS),
        names=(first.text("SeriesDescription"), first.text("ProtocolName")),
        pulse=first.tags.pulse,
        protocol_ti_ms=as_ms(first.numbers(INVERSION.keys[0])).max(initial=0),
        delays_invert=apart and timing == "trigger",
        gradient_echo=bool(first.tags.gradient_echo),
    )
