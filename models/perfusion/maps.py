"""What a corrected first pass shows: factors, flow and the maps of enhancement."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from stillheart.models.anatomy.heart import NoWallError, spread
from stillheart.models.checks import Checked, suspect_pixels
from stillheart.models.core.arrays import TINY, Doubles, Floats, Mask, rms
from stillheart.models.core.compute import serial_blas
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.concentration import Conversion, UnknownScaleError
from stillheart.models.perfusion.deconvolution import FlowFit, check_length, fit_flow
from stillheart.models.perfusion.factors import FACTOR_NAMES, factorise, wall_classes
from stillheart.models.perfusion.first_pass import FirstPass
from stillheart.models.perfusion.flow_checks import flow_checks
from stillheart.models.perfusion.frames import DARKEST
from stillheart.models.perfusion.noise import above_floor, blurred

MAX_FLOW_ML_MIN_G = 5.5  # of the normal wall; stress gives 2.8 +/- 0.5 (doi 10.1002/mrm.27954)
MAX_WALL_T1_MS = 2000.0  # no heart muscle has more, at any clinical field
MARGIN_MM = 8.0  # the maps reach this far beyond the wall, so that an error in finding it hides nothing
# The rest are empirical.
MAP_BLUR_MM = 1.0
BASELINE_SCALE_SD = 0.17  # of the flow, from what a saturation pulse leaves of the magnetisation
FAT_RATIO = 1.3  # to the signal of the mid-wall nearby, before contrast
MOST_BLOOD = 0.3  # the share of a pixel, up to which a factor of the wall is corrected for it
UPSLOPE_S, MIN_UPSLOPE_FRAMES = 3.0, 3
PEAK_FRAMES = 3  # the peak is that of a running mean of these
WRONG_PARAMETERS = "so the input or the sequence parameters are wrong"


@dataclass(frozen=True)
class PerfusionMaps(Checked):
    """Maps (row, column) that are NaN in the blood pools and away from the left ventricle.

    Attributes
    ----------
    flow, flow_sd
        In mL/min/g. If there is a reason `why_relative`, they are shares of the flow of this slice's normal wall. A
        flow that no muscle could have is NaN. The SD is that from the pixel's own noise and misfit.
    why_relative
        Why the flow could not be given in mL/min/g. It is empty if it could.
    caveat
        What a flow in mL/min/g takes for granted, if anything.
    shared_sd
        The SD that all flows in mL/min/g share, as a share of them, because several responses fit the wall's curve.
        It is larger if the scale comes from `baseline_t1_ms`.
    flow_model
        The model of tissue that had most weight.
    misfit
        The RMS residual of the fit over the SD of the noise, which is about 1 where the model holds.
    checks
        Those on the flow. They give `doubt`, `risk` and `suspect`.
    timed
        Whether the next maps are by the second. Without frame times they are by the frame.
    upslope, peak
        The steepest rise over three seconds or frames, and the highest enhancement, as shares of the signal before
        contrast. `upslope_per_s` is the same, but NaN without frame times.
    blood_upslope
        The same `upslope` of the left ventricle's blood, in this slice.
    time_to_peak
        From the left ventricle's half rise. `time_to_peak_s` is the same, but NaN without frame times.
    factor_images, factor_curves
        (4, row, column) and (4, frame), in the order of `FACTOR_NAMES`. A factor that is not found is zero. The
        curves are in units of the wall's signal before contrast, and a pixel of pure tissue has a weight near one.
    """

    flow: Floats
    flow_sd: Floats
    why_relative: str
    caveat: str
    shared_sd: float
    flow_model: str
    misfit: Floats
    timed: bool
    upslope: Floats
    blood_upslope: float
    peak: Floats
    time_to_peak: Floats
    factor_images: Floats
    factor_curves: Doubles

    @property
    def suspect(self) -> Mask:
        """(row, column): the pixels whose flow cannot be trusted."""
        return suspect_pixels(self.checks, self.flow.shape)

    @property
    def upslope_per_s(self) -> Floats:
        """The upslope, if it is known by the second."""
        return self.upslope if self.timed else np.full_like(self.upslope, np.nan)

    @property
    def time_to_peak_s(self) -> Floats:
        """The time to the peak, if it is known in seconds."""
        return self.time_to_peak if self.timed else np.full_like(self.time_to_peak, np.nan)


@serial_blas()
def map_perfusion(
    first_pass: FirstPass, arterial: ArterialInput | None = None, *, flow_model: str = "auto"
) -> PerfusionMaps:
    """Map one slice's flow by deconvolution, with its enhancement and its factors, and judge the result.

    Parameters
    ----------
    first_pass
        The slice's aligned frames.
    arterial
        The `arterial_input` of a dual sequence's arterial frames, on the same clock. By default the input is the
        slice's own.
    flow_model
        As in `fit_flow`.

    Returns
    -------
    PerfusionMaps
        Maps (row, column) on the pixels of the frames. Flow is in mL/min/g, unless `why_relative` gives a reason.
        It should not be used if there is a `doubt`.

    Raises
    ------
    NoBolusError
        If the series ends within 8 s of the input's half rise, or the muscle does not enhance.
    NoWallError
        If the slice has no wall that closes round the left cavity. This is a kind of `NoBolusError`.
    """
    heart, time_s, n_baseline = first_pass.heart, first_pass.time_s, first_pass.heart.n_baseline
    arterial = arterial or first_pass.arterial_input()
    check_length(time_s, arterial)
    if first_pass.segmentation.why_no_wall:
        raise NoWallError(first_pass.segmentation.why_no_wall)

    pools = heart.left | heart.right
    region = ~pools & (ndimage.distance_transform_edt(~heart.wall, first_pass.pixel_mm) <= MARGIN_MM)
    shading = first_pass.shading()
    shading *= _wall_level(first_pass.baseline, shading, first_pass)
    curves = _blurred(first_pass, region, shading)
    enhancement = curves - curves[:n_baseline].mean(axis=0)

    def fitted(tissue: Doubles, source: ArterialInput) -> FlowFit:
        midwall = heart.midwall[region]
        blood = np.transpose(
            [_levelled(first_pass, pool, shading) for pool in (heart.input, heart.right) if pool.any()]
        )
        blood = (blood - blood[:n_baseline].mean(axis=0)) * tissue[:, midwall].sum() / enhancement[:, midwall].sum()
        return fit_flow(tissue, time_s, source, wall=midwall, blood=blood, flow_model=flow_model)

    try:
        fit = fitted(_concentration_mmol_l(curves, shading, first_pass, arterial), arterial)
        if fit.normal_ml_min_g > MAX_FLOW_ML_MIN_G:
            raise UnknownScaleError(f"it came out above {MAX_FLOW_ML_MIN_G:g} mL/min/g, {WRONG_PARAMETERS}")
    except UnknownScaleError as error:
        arterial = replace(arterial, why_relative=str(error), caveat="")
        fit = fitted(enhancement, arterial)

    def as_map(values: Doubles) -> Floats:
        out = np.full(region.shape, np.nan, np.float32)
        out[region] = values
        return out

    scale_sd = 0.0 if first_pass.scaled_by_proton_density else BASELINE_SCALE_SD
    passing = enhancement[time_s <= arterial.passed_s]
    steady = ndimage.uniform_filter1d(enhancement, PEAK_FRAMES, axis=0)[: len(passing)]
    factor_images, factor_curves = _factors(shading, first_pass, as_map(fit.flow))
    return PerfusionMaps(
        flow=as_map(fit.flow),
        flow_sd=as_map(np.where(np.isfinite(fit.flow), fit.sd, np.nan)),
        why_relative=arterial.why_relative,
        caveat=arterial.caveat,
        shared_sd=0.0 if arterial.why_relative else float(np.hypot(fit.shared_sd, scale_sd)),
        flow_model=fit.model,
        misfit=as_map(rms(fit.residuals) / (fit.noise + TINY)),
        checks=tuple(flow_checks(fit, curves, region, first_pass, arterial)),
        timed=first_pass.timed,
        upslope=as_map(_upslope(passing, time_s[: len(passing)])),
        blood_upslope=float(_upslope(_levelled(first_pass, heart.input, shading)[:, None], time_s)[0]),
        peak=as_map(steady.max(axis=0)),
        time_to_peak=as_map(time_s[steady.argmax(axis=0)] - arterial.risen_s),
        factor_images=factor_images,
        factor_curves=factor_curves,
    )


def _wall_level(image: Floats, shading: Floats, first_pass: FirstPass) -> float:
    """The mid-wall's mean signal in a mean `image`, above the noise and over the `shading`."""
    midwall = first_pass.heart.midwall
    return max(float(np.mean(above_floor(image[midwall], first_pass.floor) / shading[midwall])), DARKEST)


def _levelled(first_pass: FirstPass, mask: Mask, shading: Floats) -> Doubles:
    """The mean curve (frame,) of a region, in the same units."""
    return np.asarray(above_floor(first_pass.curve(mask), first_pass.floor) / shading[mask].mean())


def _concentration_mmol_l(curves: Doubles, shading: Floats, first_pass: FirstPass, arterial: ArterialInput) -> Doubles:
    """That of `curves` (frame, pixel), in which the wall's baseline is 1. Raises `UnknownScaleError`."""
    if arterial.why_relative:
        raise UnknownScaleError(arterial.why_relative)
    sequence, density = first_pass.known_sequence(), first_pass.proton_density
    conversion = Conversion(
        sequence, 1, None if density is None else _wall_level(density, shading, first_pass), blood=False
    )
    if conversion.by_proton_density and conversion.rate_per_s < 1000 / MAX_WALL_T1_MS:
        raise UnknownScaleError(f"the wall's T1 came out above {MAX_WALL_T1_MS:g} ms, {WRONG_PARAMETERS}")
    return conversion.concentration_mmol_l(curves, first_pass.heart.n_baseline)


def _blurred(first_pass: FirstPass, region: Mask, shading: Floats) -> Doubles:
    """The curves (frame, pixel) of a region, smoothed a little within it, above the noise and over the `shading`."""
    curves = blurred(first_pass.frames[:, region], region, first_pass.pixel_mm, MAP_BLUR_MM)
    return above_floor(curves, first_pass.floor) / shading[region]


def _upslope(curves: Doubles, time_s: Doubles) -> Doubles:
    """The steepest straight line through the frames of any `UPSLOPE_S`, or through three if they are further apart."""
    count = max(MIN_UPSLOPE_FRAMES, round(UPSLOPE_S / np.median(np.diff(time_s))) + 1)
    count = min(count, len(time_s))
    runs_s = sliding_window_view(time_s, count)
    runs_s = runs_s - runs_s.mean(axis=1, keepdims=True)
    weights = runs_s / np.sum(runs_s**2, axis=1, keepdims=True)  # those of a least-squares slope
    return np.asarray(np.einsum("rf,rpf->rp", weights, sliding_window_view(curves, count, axis=0)).max(axis=0))


def _factors(shading: Floats, first_pass: FirstPass, flow: Floats) -> tuple[Floats, Doubles]:
    heart = first_pass.heart
    # The wall's outermost pixels may hold fat, which is bright and hardly enhances, and so would pass for a defect.
    fatty = first_pass.baseline > FAT_RATIO * spread(first_pass.baseline, heart.midwall, first_pass.pixel_mm)
    region = (heart.wall & ~fatty) | heart.midwall | heart.left | heart.right
    muscle = heart.midwall & np.isfinite(flow)
    normal, defect = muscle.copy(), muscle.copy()
    normal[muscle], defect[muscle] = wall_classes(flow[muscle].astype(float))
    tissues = (ndimage.binary_erosion(heart.right), heart.input, normal, defect)
    found = [n for n, mask in enumerate(tissues) if mask.any()]
    start = np.transpose([_levelled(first_pass, tissues[n], shading) for n in found])
    # Blood mixes unevenly, which would pass for muscle.
    solid = ~ndimage.binary_erosion(heart.left | heart.right)[region]
    allowed = np.array([np.ones_like(solid), np.ones_like(solid), solid, solid & ~heart.right[region]])[found]
    factors, weights = factorise(_blurred(first_pass, region, shading), start, allowed)

    images, curves = (
        np.zeros((len(FACTOR_NAMES), *region.shape), np.float32),
        np.zeros((len(FACTOR_NAMES), len(start))),
    )
    for n, factor, weight in zip(found, factors.T, weights):
        curves[n], images[n][region] = factor, weight
    # Blood would dilute a defect beneath the endocardium, so the muscle's weights become shares of the rest.
    images[2:] /= 1 - images[:2].sum(axis=0).clip(0, MOST_BLOOD)
    return images, curves
