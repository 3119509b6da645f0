"""Registration in passes, each without the frames that the last one has shown not to belong."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.alignment import Aligner, Alignment, at_rest, magnitudes_of
from stillheart.models.anatomy.location import Location
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import (
    Floats,
    Mask,
    PixelSize,
)
from stillheart.models.quality.interference import spoilt_frames
from stillheart.models.quality.judgement import share_left_out
from stillheart.models.quality.outliers import (
    MIN_FRAMES,
    ODD_HEART,
    Detector,
    Outliers,
    Signal,
    Suspects,
    exchanged_frames,
    foreign_frames,
    odd_hearts,
)

MAX_PASSES = 4  # of registration, each without the outliers of the last; it bounds the time
# The detectors for frames as they were acquired, and for aligned ones. The first that finds an outlier has the say.
BEFORE_REGISTRATION: tuple[Detector, ...] = (spoilt_frames,)
AFTER_REGISTRATION: tuple[Detector, ...] = (foreign_frames, exchanged_frames, odd_hearts)


class Registered(NamedTuple):
    """The fields of a `Correction`. The `checks` are only those on outliers that had to be kept."""

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool
    reasons: list[str]
    location: Location | None
    checks: list[Check]


def in_use(reasons: Sequence[str]) -> Mask:
    """(frame,): those that have no reason to be left out."""
    return np.array([not reason for reason in reasons])


def register_in_passes(aligner: Aligner, known: Sequence[str], *, seek: bool) -> Registered:
    """Register the frames that have no `known` reason to be left out. With `seek`, do so again without each outlier.

    An outlier first gets a second try, from another start. It stays in use if the wall or the blood needs it.
    A frame that is left out keeps the deformation of the last pass that it took part in.
    """
    frames, pixel_mm, reasons = aligner.frames, aligner.pyramid.pixel_mm, list(known)
    # In order of brightness, so that the order in which they came cannot change a bit.
    by_brightness = np.argsort([np.abs(frame).sum(dtype=float) for frame in frames], kind="stable")

    def remaining() -> NDArray[np.intp]:
        return by_brightness[in_use(reasons)[by_brightness]]

    def leave_out(outliers: Outliers, among: NDArray[np.intp]) -> None:
        for place, reason in outliers.items():
            reasons[among[place]] = reason

    if seek and len(used := remaining()):
        unlabelled = np.zeros(frames.shape[1:], np.uint8)
        acquired = Suspects(magnitudes_of(frames, used), pixel_mm, Signal(), unlabelled)
        leave_out(_detect(BEFORE_REGISTRATION, acquired), used)
        del acquired  # registration needs its room
    set_aside: list[tuple[NDArray[np.intp], NDArray[Any], Floats]] = []  # each pass's outliers, as it left them
    checks, retried, aligned = [], False, None
    while len(used := remaining()) > 1:
        aligned = aligner(used, np.zeros(len(used), bool))
        seeking = seek and len(set_aside) + 1 < MAX_PASSES and len(used) >= MIN_FRAMES
        outliers = _outliers(aligned, pixel_mm) if seeking and not share_left_out(in_use(reasons)).failed else {}
        if ODD_HEART in outliers.values() and not retried:
            again, retried = aligner(used, np.isin(np.arange(len(used)), list(outliers))), True
            if not (again.worse or _outliers(again, pixel_mm)):
                aligned, outliers = again, {}
            del again
        if not outliers:
            break
        numbers = used[list(outliers)]
        if not _can_spare(aligned, list(outliers), pixel_mm):
            listed, reason = " and ".join(map(str, numbers)), next(iter(outliers.values()))
            checks.append(Rule.OUTLIER_KEPT.check(True, frames=numbers, numbers=listed, reason=reason))
            break
        set_aside.append((numbers, aligned.images[numbers], aligned.displacement_mm[numbers]))
        aligned = None  # the next pass needs its room
        leave_out(outliers, used)

    if aligned is None:
        return Registered(*at_rest(frames), False, reasons, None, checks)
    if aligned.worse:
        return Registered(aligned.images, aligned.displacement_mm, True, reasons, None, checks)
    for numbers, images, displacement_mm in set_aside:
        aligned.images[numbers], aligned.displacement_mm[numbers] = images, displacement_mm
    return Registered(aligned.images, aligned.displacement_mm, False, reasons, aligned.location, checks)


def _detect(detectors: Sequence[Detector], suspects: Suspects) -> Outliers:
    """The outliers of the first detector that finds any."""
    for detect in detectors:
        if outliers := detect(suspects):
            return outliers
    return {}


def _outliers(aligned: Alignment, pixel_mm: PixelSize) -> Outliers:
    return _detect(
        AFTER_REGISTRATION, Suspects(aligned.magnitudes(), pixel_mm, aligned.signal, aligned.labels(pixel_mm))
    )


def _can_spare(aligned: Alignment, places: list[int], pixel_mm: PixelSize) -> bool:
    labels, magnitudes = aligned.labels(pixel_mm), aligned.magnitudes()
    tissues = (magnitudes[:, labels == label] for label in (WALL, LEFT_CAVITY) if (labels == label).any())
    return all(aligned.signal.can_spare(samples / (samples.max() or 1), places) for samples in tissues)
