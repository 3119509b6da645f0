"""Motion correction of a whole first pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stillheart.models.alignment import at_rest
from stillheart.models.core.arrays import (
    Doubles,
    Floats,
    PixelSize,
    checked_frames,
    checked_pixel_size,
    checked_times,
)
from stillheart.models.core.compute import serial_blas
from stillheart.models.correction import Correction, checked_correction, correct_series, known_reasons
from stillheart.models.deformation.resample import warp_cubic
from stillheart.models.online import OnlineRegistration
from stillheart.models.options import check_options
from stillheart.models.quality.gradual import GradualChange
from stillheart.models.registration.groupwise import images_made_worse
from stillheart.models.registration.pyramid import pyramid_for
from stillheart.models.registration.retrospective import register_to_last

if TYPE_CHECKING:
    from stillheart.models.network.unet import Network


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
    pyramid, reasons = pyramid_for((frames.shape[1], frames.shape[2]), pixel_mm), known_reasons(frames, why_left_out)
    order = [t for t in np.argsort(time_s, kind="stable") if not reasons[t]]
    corrected, displacement_mm = at_rest(frames)
    if order:
        displacement_mm[order] = register_to_last(frames[order], pixel_mm, use_plsr=plsr, navigator=navigator)
        corrected[order] = [warp_cubic(frames[t], displacement_mm[t], pixel_mm) for t in order]
    if worse := len(order) > 1 and images_made_worse(pyramid, frames[order], corrected[order]):
        corrected[:], displacement_mm[:] = frames, 0
    return checked_correction(corrected, displacement_mm, worse, reasons, pixel_mm)
