"""The stages that register repeated single shots and average them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.maps.quality import judge_slice
from stillheart.gadgets.maps.segments import MappedSlice, Quantity
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.online import Frame
from stillheart.gadgets.recon.phase_images import PhaseImage, counters_of, with_phase
from stillheart.gadgets.recon.references import references_among
from stillheart.gadgets.refine import POOR_QUALITY, RefinedSlice, RefineSettings, RefineStage
from stillheart.gadgets.results import WINDOW_KEYS, Series
from stillheart.gadgets.verdict import Finding, Outcome
from stillheart.models import Correction, segment_heart
from stillheart.models.anatomy.wall import NOTHING
from stillheart.models.averaging import correct_shots, mean_of_shots
from stillheart.models.core.arrays import Doubles, Floats, Mask

AVERAGE = Series("AVERAGE", 19, "Mean of the shots", palette="gray")
PSIR = Series("PSIR", 20, "Phase-sensitive mean", "%", "gray")
PHASE_UNUSED = "the phase images were not used: they are not one for each magnitude, or their unit is not known"
MAX_TI_RATIO = 1.5  # of the longest inversion time to the shortest; a sequence may follow the null as it drifts
WINDOW_PERCENTILES, WINDOW_HEADROOM = (1, 99), 0.3  # scar may be brighter than blood


@dataclass(frozen=True, kw_only=True)
class AverageSettings(RefineSettings):
    """The settings of `ShotRefineStage` and `AverageStage`.

    Attributes
    ----------
    references
        Whether there are reference frames. Where no counter marks them, they are every second frame. By default the
        counters decide, and without one the frames' contrast does.
    """

    references: bool | None = None


class ShotRefineStage(RefineStage):
    """Refines as `average_shots` does. Each `PhaseImage` joins its magnitude at the close, as it may come last."""

    def __init__(self, header: Header, settings: AverageSettings) -> None:
        super().__init__(header, settings)
        self._references = settings.references
        self._phases: dict[tuple[int, ...], Image] = {}

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame or phase image."""
        if isinstance(item, PhaseImage):
            self._phases[counters_of(item.image)] = item.image
            self._n_expected = 1  # so that no further slice is refined without its phase
        else:
            yield from super().push(item)

    def close(self) -> Iterator[object]:
        """A slice that was refined before its phase came is revised."""
        for series in self._series.values() if self._phases else ():
            if joined := with_phase([frame.image for frame in series.frames], self._phases):
                series.frames = [dataclasses.replace(frame, image=image) for frame, image in zip(series.frames, joined)]
                series.n_refined = 0
            else:
                yield Finding("phase_unused", PHASE_UNUSED, key=series.key)
        yield from super().close()

    def correct(self, images: NDArray[Any], frames: list[Frame], time_s: Doubles) -> Correction:
        """A frame's place is counted in its whole series, which may hold more than the intact `frames`."""
        whole = self._series[frames[0].key].frames
        is_reference = dict(zip(map(id, whole), references_among([each.image for each in whole], self._references)))
        marked = np.array([is_reference[id(frame)] for frame in frames])
        return correct_shots(images, marked, frames[0].pixel_mm, rpca=self._settings.rpca, backbone=self._backbone)


class AverageStage(MapStage):
    """`RefinedSlice` in; an AVERAGE result out and, with complex references, a PSIR result."""

    product = "average"

    def __init__(self, settings: AverageSettings) -> None:
        super().__init__()
        self._references = settings.references

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Average one slice."""
        is_reference = references_among(item.sources, self._references)
        shots = item.usable & ~is_reference
        _check_inversion_times([source for source, used in zip(item.sources, shots) if used])
        means = mean_of_shots(item.images, is_reference, item.usable, item.pixel_mm)
        heart = item.segmentation or segment_heart(means.average[None], item.pixel_mm)
        quantities = []
        for series, values in ((AVERAGE, means.average), (PSIR, means.psir_percent)):
            if values is not None:
                shown = _shown(values, heart.labels != NOTHING)
                yield item.result(series, values, _window(*shown))
                quantities.append(Quantity(series.name, series.units or "a.u.", values, shown))
        yield Figure(item.key, ("n_averaged",), int(shots.sum()), "Averaged", "shots")
        if is_reference.any() and means.psir_percent is None:
            lack = "none of the references can be used" if np.iscomplexobj(item.images) else "the frames have no phase"
            yield item.finding("no_psir", f"no PSIR: {lack}", frames=is_reference)
        if shots.sum() == 1:
            yield item.finding("one_shot", "there is only one shot, so nothing was averaged")
        if means.doubt:
            yield item.finding(POOR_QUALITY, means.doubt, Outcome.UNRELIABLE)
        yield from judge_slice(item, heart)
        yield MappedSlice(item, heart, tuple(quantities))


def _check_inversion_times(shots: list[Image]) -> None:
    times_ms = [time_ms for shot in shots for key in INVERSION.keys if (time_ms := shot.number(key))]
    if times_ms and max(times_ms) > MAX_TI_RATIO * min(times_ms):
        raise ScanError(
            f"its inversion times run from {min(times_ms):g} to {max(times_ms):g} ms, so its frames are not repeats; "
            "use the chain molli or moco"
        )


def _shown(values: Floats, heart: Mask) -> tuple[float, float]:
    """From the nulled wall to beyond the blood, since fat near a coil would leave the heart dark."""
    low, high = np.percentile(values[heart] if heart.any() else values, WINDOW_PERCENTILES).tolist()
    return low, high + WINDOW_HEADROOM * (high - low) if high > low else low + 1


def _window(low: float, high: float) -> Meta:
    """Unlike in a map, zero is a value."""
    return dict(zip(WINDOW_KEYS, ((low + high) / 2, high - low)))
