"""Motion correction of a whole series.

Images are (frame, row, column), real or complex, in any order and at any scale. Results keep that order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.core.arrays import Floats, Mask, PixelSize, checked_pixel_size, checked_pixels, checked_times
from stillheart.models.core.compute import in_parallel, serial_blas
from stillheart.models.core.extras import require_extra
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.registration.groupwise import Backbone, align, made_worse
from stillheart.models.registration.online import OnlineRegistration
from stillheart.models.registration.optimiser import Optimiser
from stillheart.models.registration.pyramid import normalised, pyramid_for
from stillheart.models.registration.retrospective import register_to_last
from stillheart.models.relaxometry.t1 import check_inversion_times, fit_t1

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network

METHODS, BACKBONES = ("groupwise", "paper"), ("optimiser", "cnn")
_AXES = ("frame", "row", "column")


@dataclass(frozen=True)
class Correction:
    """A corrected series: images[t](x) = original[t](x + displacement_mm[t](x)).

    `displacement_mm` is (frame, 2, row, column), row component first. If registration made the frames agree
    less than before, `worse` is true, the images are the originals and the displacement is zero.
    """

    images: NDArray[Any]
    displacement_mm: Floats
    worse: bool


@dataclass(frozen=True)
class MolliCorrection(Correction):
    """A corrected inversion-recovery series and its maps (row, column), which are NaN where `valid` is false."""

    t1_ms: Floats
    sd_ms: Floats
    valid: Mask


@serial_blas()
def correct_series(
    images: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    rpca: bool = True,
    start_mm: Sequence[Floats | None] | Floats | None = None,
    backbone: "str | Network" = "optimiser",
) -> Correction:
    """Register frames of any contrast to their mean pose. Blank frames are left as they are.

    Parameters
    ----------
    images
        (frame, row, column).
    pixel_mm
        The (row, column) pixel size.
    rpca
        Take the sparse outliers out of the guide images.
    start_mm
        The `start_mm` of each frame's `OnlineFrame`. A frame that has None starts from the mean of the others.
    backbone
        What moves the frames in each round: "optimiser", "cnn" for the shipped network, or a `Network`.
    """
    frames = checked_pixels(images, _AXES)
    pyramid = pyramid_for((frames.shape[1], frames.shape[2]), checked_pixel_size(pixel_mm))
    check_options(backbone=backbone)
    starts_mm = None if start_mm is None else _filled_in(start_mm, (len(frames), 2, *pyramid.grid.shape))
    stepper = _backbone(backbone, rpca, starts_mm is not None)
    corrected, displacement_mm = frames.copy(), np.zeros((len(frames), 2, *frames.shape[1:]), np.float32)
    shown = np.flatnonzero((frames != frames[:, :1, :1]).any(axis=(1, 2)))
    # In an order of their own, so that the order in which they came cannot change a bit.
    shown = shown[np.argsort([np.abs(frames[t]).sum(dtype=float) for t in shown], kind="stable")]
    if len(shown) < 2:
        return Correction(corrected, displacement_mm, worse=False)

    control_mm, worse = align(pyramid, frames[shown], None if starts_mm is None else starts_mm[shown], stepper)

    def resample(run: slice) -> None:
        for t, control in zip(shown[run], control_mm[run]):
            corrected[t], displacement_mm[t] = pyramid.apply(frames[t], control)

    if not worse:
        in_parallel(resample, len(shown))
    return Correction(corrected, displacement_mm, worse)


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


def _backbone(choice: "str | Network", rpca: bool, started: bool) -> Backbone:
    if choice == "optimiser":
        return Optimiser(rpca=rpca, started=started)
    network = load_network() if isinstance(choice, str) else choice
    from stillheart.models.network.learned import Learned

    return Learned(network, rpca=rpca)


def load_network(file: BinaryIO | None = None, device: str = "cpu") -> "Network":
    """The shipped network, or the one in a file that `stillheart train` wrote. Only now is PyTorch imported."""
    require_extra("torch", "torch")
    from stillheart.models.network import weights

    return weights.shipped_network(device) if file is None else weights.read_network(file, device)


def correct_molli(
    images: ArrayLike,
    ti_ms: ArrayLike,
    pixel_mm: ArrayLike,
    *,
    time_s: ArrayLike | None = None,
    look_locker: bool = True,
    rpca: bool = True,
    backbone: "str | Network" = "optimiser",
) -> MolliCorrection:
    """Correct an inversion-recovery series with `correct_series`, and map it with `fit_t1`."""
    frames = checked_pixels(images, _AXES)
    check_inversion_times(checked_times(ti_ms, len(frames), "ti_ms"))
    corrected = correct_series(frames, pixel_mm, rpca=rpca, backbone=backbone)
    return MolliCorrection(
        **vars(corrected), **vars(fit_t1(corrected.images, ti_ms, time_s=time_s, look_locker=look_locker))
    )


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

    Without times, the frames are taken to be in order and one second apart. With `method="paper"` they are
    registered to the last frame as in `retrospective`, whose `navigator` is (top, left, bottom, right) in pixels.
    """
    check_options(method=method, backbone=backbone, navigator=navigator)
    frames = checked_pixels(images, _AXES)
    times_s = np.arange(float(len(frames))) if time_s is None else checked_times(time_s, len(frames), "time_s")
    if method == "paper":
        return _as_published(frames, np.argsort(times_s, kind="stable"), checked_pixel_size(pixel_mm), plsr, navigator)
    online = OnlineRegistration(pixel_mm, plsr=plsr)
    found = {t: online.push(frames[t], times_s[t]).start_mm for t in np.argsort(times_s, kind="stable").tolist()}
    return correct_series(
        frames, pixel_mm, rpca=rpca, backbone=backbone, start_mm=[found[t] for t in range(len(frames))]
    )


@serial_blas()
def _as_published(
    frames: NDArray[Any], order: NDArray[np.intp], pixel_mm: PixelSize, plsr: bool, navigator: Sequence[int] | None
) -> Correction:
    pyramid = pyramid_for((frames.shape[1], frames.shape[2]), pixel_mm)
    displacement_mm = register_to_last(frames[order], pixel_mm, use_plsr=plsr, navigator=navigator)[np.argsort(order)]
    corrected = np.array([warp_cubic(frame, field_mm, pixel_mm) for frame, field_mm in zip(frames, displacement_mm)])
    judge, rest = pyramid.levels[1], np.zeros((len(frames), 2, *pyramid.grid.shape), np.float32)
    if len(frames) > 1 and made_worse(
        judge, *(judge.warp(judge.sources(normalised(f)), rest) for f in (frames, corrected))
    ):
        return Correction(frames.copy(), np.zeros_like(displacement_mm), worse=True)
    return Correction(corrected, displacement_mm, worse=False)
