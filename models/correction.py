"""Motion correction of a whole series.

Images are (frame, row, column), real or complex, in any order and at any scale. Results keep that order.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.alignment import Aligner, Alignment
from stillheart.models.anatomy.location import Location
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.checks import Check, Checked, Rule, doubt_of
from stillheart.models.core.arrays import (
    Doubles,
    Floats,
    Mask,
    PixelSize,
    checked_frames,
    checked_marks,
    checked_pixel_size,
    checked_times,
)
from stillheart.models.core.compute import serial_blas
from stillheart.models.core.extras import require_extra
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.online import OnlineRegistration
from stillheart.models.quality.gradual import GradualChange
from stillheart.models.quality.interference import spoilt_frames
from stillheart.models.quality.judgement import series_checks, share_left_out
from stillheart.models.quality.outliers import (
    MIN_FRAMES,
    ODD_HEART,
    Detector,
    Outliers,
    Signal,
    SignalModel,
    Suspects,
    exchanged_frames,
    foreign_frames,
    odd_hearts,
)
from stillheart.models.quality.second_opinion import disagreement
from stillheart.models.registration.groupwise import Backbone, images_made_worse
from stillheart.models.registration.pyramid import pyramid_for
from stillheart.models.registration.retrospective import register_to_last

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

METHODS, BACKBONES = ("groupwise", "paper"), ("optimiser", "cnn")
BLANK = "it is blank"
MAX_PASSES = 4  # of registration, each without the outliers of the last; it bounds the time
# The detectors for frames as they were acquired, and for aligned ones. The first that finds an outlier has the say.
BEFORE_REGISTRATION: tuple[Detector, ...] = (spoilt_frames,)
AFTER_REGISTRATION: tuple[Detector, ...] = (foreign_frames, exchanged_frames, odd_hearts)


@dataclass(frozen=True)
class Correction(Checked):
    """A corrected series: images[t](x) = original[t](x + displacement_mm[t](x)).

    Attributes
    ----------
    images
        (frame, row, column), float32 or complex64, in the order and at the scale of the input. Each is resampled
        once from its original, by cubic interpolation.
    displacement_mm
        (frame, 2, row, column), row component first: how far away each corrected pixel was read.
    worse
        Whether registration made the frames agree less than before. If so, the images are the originals and the
        displacement is zero.
    why_left_out
        For each frame, why it does not belong with the others, or an empty string if it does.
    checks
        Those of the series as a whole. They give `doubt`.
    location
        Where registration has found the heart, if it has. `segment_heart` can start from there.
    """

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool
    why_left_out: tuple[str, ...]
    location: Location | None = field(default=None, kw_only=True, repr=False)

    @property
    def why_misaligned(self) -> str:
        """Why the method "paper" should not be trusted here and what to do, or an empty string."""
        return doubt_of(check for check in self.checks if check.rule is Rule.METHODS_DISAGREE)

    @property
    def left_out(self) -> Mask:
        """(frame,): the frames that no map should use. They are among the `images` all the same."""
        return ~_in_use(self.why_left_out)


@serial_blas()
def correct_series(
    images: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    rpca: bool = True,
    start_mm: Sequence[Floats | None] | Floats | None = None,
    backbone: "str | Network" = "optimiser",
    model: SignalModel | None = None,
    method: str = "groupwise",
    why_left_out: Sequence[str] | None = None,
    keep: ArrayLike | None = None,
) -> Correction:
    """Register frames of any contrast to their mean pose. Blank frames are left as they are.

    Parameters
    ----------
    images
        (frame, row, column), real or complex, in any order and at any scale.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    rpca
        Find the frames that do not belong, and register the others again without them.
    start_mm
        The `start_mm` of each frame's `OnlineFrame`. A frame that has None starts from the mean of the others.
        A frame starts from a wide search instead where that fits better, and by default.
    backbone
        What moves the frames in each round: "optimiser", "cnn" for the shipped network, or the result of
        `load_network`.
    model
        What is known of the signal, such as the curves of a MOLLI. It helps to find the outliers.
    method
        "groupwise" registers the frames themselves. "paper" registers their low-rank part, as the rPCA paper does
        for MOLLI (see `registration.progressive`). It is less accurate, and takes no `start_mm` and no `backbone`.
    why_left_out
        For each frame, why it is known not to belong, or an empty string. Such a frame is left as it is.
    keep
        (frame,), boolean: frames that stay in use even if they are found not to belong.

    Returns
    -------
    Correction
        The corrected frames and their displacements in mm, in the order of `images`, and which were left out.

    Raises
    ------
    ValueError
        If the images have another shape, are not finite or have a side under 8 pixels; if the pixel size is not
        positive, or gives a field of view outside 8 to 2000 mm; if `start_mm` or `keep` is not that of these
        frames; if the options are unknown or do not go together; or if the backbone needs PyTorch and that is not
        installed.
    """
    frames = checked_frames(images)
    pixel = checked_pixel_size(pixel_mm)
    pyramid = pyramid_for((frames.shape[1], frames.shape[2]), pixel)
    check_options(method=method, backbone=backbone)
    if method == "paper" and start_mm is not None:
        raise ValueError("the method paper starts from rest, and takes no start_mm")
    kept = checked_marks(keep, len(frames), "keep")
    starts_mm = None if start_mm is None else _filled_in(start_mm, (len(frames), 2, *pyramid.grid.shape))
    aligner = Aligner(pyramid, frames, starts_mm, model, _network(backbone, rpca), low_rank=method == "paper")
    known = _known_reasons(frames, why_left_out)
    corrected = _without_outliers(aligner, list(known), seek=rpca)
    if (kept & corrected.left_out & _in_use(known)).any():
        # The others were judged without these frames, which could have made sound ones look odd.
        doubts = [check for check in corrected.checks if check.rule is Rule.OUTLIER_KEPT]
        corrected = _without_outliers(aligner, np.where(kept, known, corrected.why_left_out).tolist(), seek=False)
        corrected = dataclasses.replace(corrected, checks=(*corrected.checks, *doubts))
    used = ~corrected.left_out
    if method == "paper" and used.sum() > 1 and not corrected.worse:
        default = correct_series(frames[used], pixel, rpca=False)
        check = disagreement(corrected.displacement_mm[used], default.displacement_mm, default.images, pixel)
        return dataclasses.replace(corrected, checks=(*corrected.checks, check))
    return corrected


def _without_outliers(aligner: Aligner, reasons: list[str], *, seek: bool) -> Correction:
    """Register the frames that have no reason to be left out. With `seek`, do so again without each new outlier.

    An outlier first gets a second try, from another start. It stays in use if the wall or the blood needs it.
    A frame that is left out keeps the deformation of the last pass that it took part in.
    """
    frames, pixel_mm = aligner.frames, aligner.pyramid.pixel_mm
    # In order of brightness, so that the order in which they came cannot change a bit.
    by_brightness = np.argsort([np.abs(frame).sum(dtype=float) for frame in frames], kind="stable")

    def remaining() -> NDArray[np.intp]:
        return by_brightness[_in_use(reasons)[by_brightness]]

    def leave_out(outliers: Outliers, among: NDArray[np.intp]) -> None:
        for place, reason in outliers.items():
            reasons[among[place]] = reason

    if seek and len(used := remaining()):
        unlabelled = np.zeros(frames.shape[1:], np.uint8)
        leave_out(_detect(BEFORE_REGISTRATION, Suspects(np.abs(frames[used]), pixel_mm, Signal(), unlabelled)), used)
    passes: list[tuple[NDArray[np.intp], Alignment]] = []
    checks, retried = [], False
    while len(used := remaining()) > 1:
        aligned = aligner(used, np.zeros(len(used), bool))
        seeking = seek and len(passes) + 1 < MAX_PASSES and len(used) >= MIN_FRAMES
        outliers = _outliers(aligned, pixel_mm) if seeking and not share_left_out(_in_use(reasons)).failed else {}
        if ODD_HEART in outliers.values() and not retried:
            again, retried = aligner(used, np.isin(np.arange(len(used)), list(outliers))), True
            if not (again.worse or _outliers(again, pixel_mm)):
                aligned, outliers = again, {}
            del again
        if outliers and not _can_spare(aligned, list(outliers), pixel_mm):
            numbers, reason = used[list(outliers)], next(iter(outliers.values()))
            checks.append(
                Rule.OUTLIER_KEPT.check(True, frames=numbers, numbers=" and ".join(map(str, numbers)), reason=reason)
            )
            outliers = {}
        if not outliers:
            passes.append((used, aligned))
            break
        passes.append((used[list(outliers)], aligned.of_frames(list(outliers))))
        del aligned  # the next pass needs its room
        leave_out(outliers, used)

    images, displacement_mm = frames.copy(), np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)
    worse = bool(passes) and passes[-1][1].worse
    for numbers, aligned in () if worse else passes:
        images[numbers], displacement_mm[numbers] = aligned.images, aligned.displacement_mm
    corrected = checked_correction(images, displacement_mm, worse, reasons, pixel_mm, checks)
    return dataclasses.replace(corrected, location=passes[-1][1].location if passes and not worse else None)


def _detect(detectors: Sequence[Detector], suspects: Suspects) -> Outliers:
    return next(filter(None, (detect(suspects) for detect in detectors)), {})


def _outliers(aligned: Alignment, pixel_mm: PixelSize) -> Outliers:
    return _detect(
        AFTER_REGISTRATION, Suspects(np.abs(aligned.images), pixel_mm, aligned.signal, aligned.labels(pixel_mm))
    )


def _can_spare(aligned: Alignment, places: list[int], pixel_mm: PixelSize) -> bool:
    labels = aligned.labels(pixel_mm)
    tissues = (np.abs(aligned.images[:, labels == label]) for label in (WALL, LEFT_CAVITY) if (labels == label).any())
    return all(aligned.signal.can_spare(samples / (samples.max() or 1), places) for samples in tissues)


def checked_correction(
    images: NDArray[Any],
    displacement_mm: Floats,
    worse: bool,
    reasons: Sequence[str],
    pixel_mm: PixelSize,
    more_checks: Sequence[Check] = (),
) -> Correction:
    """A `Correction` with the checks that every series gets."""
    checks = list(series_checks(images, _in_use(reasons), pixel_mm))
    # Frames of noise have nothing to agree on, so another failed check is the better reason.
    checks.append(Rule.MADE_WORSE.check(worse and not doubt_of(checks)))
    return Correction(images, displacement_mm, worse, tuple(reasons), checks=(*checks, *more_checks))


def _known_reasons(frames: NDArray[Any], given: Sequence[str] | None) -> list[str]:
    if given is not None and len(given) != len(frames):
        raise ValueError(f"why_left_out must hold a text for each of the {len(frames)} frames")
    blanks = [BLANK if (frame == frame[0, 0]).all() else "" for frame in frames]
    return blanks if given is None else [reason or blank for reason, blank in zip(given, blanks)]


def _in_use(reasons: Sequence[str]) -> Mask:
    return np.array([not reason for reason in reasons])


def check_options(
    *, method: str = "groupwise", backbone: "str | Network" = "optimiser", navigator: Sequence[int] | None = None
) -> None:
    """Refuse options of a correction that are unknown or do not go together.

    Parameters
    ----------
    method
        One of `METHODS`.
    backbone
        One of `BACKBONES`, or a `Network`. The method "paper" has none to choose.
    navigator
        (top, left, bottom, right) in pixels, which only the method "paper" takes.

    Raises
    ------
    ValueError
        With the name of the option.
    """
    if method not in METHODS:
        raise ValueError(f"the method is {method!r}; it must be one of {', '.join(METHODS)}")
    if isinstance(backbone, str) and backbone not in BACKBONES:
        raise ValueError(f"the backbone is {backbone!r}; it must be one of {', '.join(BACKBONES)}")
    if method == "paper" and backbone != "optimiser":
        raise ValueError("the method paper has no backbone to choose")
    if navigator is not None and (method != "paper" or len(navigator) != 4):
        raise ValueError("a navigator needs the method paper, and four numbers: top, left, bottom and right")


def _filled_in(start_mm: Sequence[Floats | None] | Floats, shape: tuple[int, ...]) -> Floats | None:
    """A deformation for every frame, or None if no frame has one."""
    found = [control_mm for control_mm in start_mm if control_mm is not None]
    if len(start_mm) != shape[0] or any(np.shape(control_mm) != shape[1:] for control_mm in found):
        raise ValueError("start_mm must hold what OnlineRegistration gave for each of these frames")
    if not found:
        return None
    mean_mm = np.mean(found, axis=0)
    return np.array([mean_mm if control_mm is None else control_mm for control_mm in start_mm], np.float32)


def _network(choice: "str | Network", rpca: bool) -> Backbone | None:
    if choice == "optimiser":
        return None
    network = load_network() if isinstance(choice, str) else choice
    from stillheart.models.network.learned import Learned

    return Learned(network, rpca=rpca)


def load_network(file: BinaryIO | None = None, device: str = "cpu") -> "Network":
    """Load a registration network. Only now is PyTorch imported.

    Parameters
    ----------
    file
        A file that `stillheart train` wrote, open for binary reading. By default, the shipped network is loaded.
    device
        Where it will run: "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Network
        A value for the `backbone` of `correct_series`, `correct_molli` or `correct_perfusion`.

    Raises
    ------
    ValueError
        If PyTorch is not installed, the device is not there, or the file is of another kind or format version.
    """
    require_extra("torch", "torch")
    from stillheart.models.network import weights

    return weights.shipped_network(device) if file is None else weights.read_network(file, device)


def correct_perfusion(
    images: ArrayLike,
    time_s: ArrayLike | None = None,
    *,
    pixel_mm: ArrayLike,
    plsr: bool = True,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
    method: str = "groupwise",
    navigator: Sequence[int] | None = None,
) -> Correction:
    """Correct a first pass as the chain does: online in the order of `time_s`, then with `correct_series`.

    Parameters
    ----------
    images
        (frame, row, column): one slice, real or complex, at any scale.
    time_s
        (frame,): when each frame was taken, from any origin. Without times, the frames are taken to be in order
        and one second apart.
    pixel_mm
        The (row, column) pixel size, or one number for both.
    plsr
        Predict deformations from a navigator, by partial least-squares regression.
    rpca, backbone
        As in `correct_series`. The method "paper" uses neither.
    method
        "groupwise" gives the mean pose of the series. "paper" gives that of the last frame, by the slice-tracking
        paper's registration (see `registration.retrospective`).
    navigator
        For the method "paper": the navigator's box, as (top, left, bottom, right) in pixels. By default it is
        placed automatically.

    Returns
    -------
    Correction
        The corrected frames and their displacements in mm, in the order of `images`.

    Raises
    ------
    ValueError
        For images, a pixel size or a backbone that `correct_series` refuses; if `time_s` is not one finite number
        a frame; if the options are unknown or do not go together; or if the navigator is not inside the image.
    """
    check_options(method=method, backbone=backbone, navigator=navigator)
    frames = checked_frames(images)
    times_s = np.arange(float(len(frames))) if time_s is None else checked_times(time_s, len(frames), "time_s")
    if method == "paper":
        return correct_to_last(frames, times_s, checked_pixel_size(pixel_mm), plsr, navigator)
    online = OnlineRegistration(pixel_mm, plsr=plsr)
    start_mm: list[Floats | None] = [None] * len(frames)
    for t in np.argsort(times_s, kind="stable"):
        start_mm[t] = online.push(frames[t], times_s[t]).start_mm
    return correct_series(
        frames, pixel_mm, rpca=rpca, backbone=backbone, start_mm=start_mm, model=GradualChange(times_s)
    )


@serial_blas()
def correct_to_last(
    frames: NDArray[Any],
    time_s: Doubles,
    pixel_mm: PixelSize,
    plsr: bool,
    navigator: Sequence[int] | None,
    why_left_out: Sequence[str] | None = None,
) -> Correction:
    """The method "paper" of `correct_perfusion`, for checked arguments."""
    pyramid, reasons = pyramid_for((frames.shape[1], frames.shape[2]), pixel_mm), _known_reasons(frames, why_left_out)
    order = [t for t in np.argsort(time_s, kind="stable") if not reasons[t]]
    corrected, displacement_mm = frames.copy(), np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)
    if order:
        displacement_mm[order] = register_to_last(frames[order], pixel_mm, use_plsr=plsr, navigator=navigator)
        corrected[order] = [warp_cubic(frames[t], displacement_mm[t], pixel_mm) for t in order]
    if worse := len(order) > 1 and images_made_worse(pyramid, frames[order], corrected[order]):
        corrected[:], displacement_mm[:] = frames, 0
    return checked_correction(corrected, displacement_mm, worse, reasons, pixel_mm)
