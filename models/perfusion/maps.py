"""What a corrected first pass shows: factors, flow and the maps of enhancement."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.anatomy.heart import NoWallError, spread
from stillheart.models.core.arrays import Doubles, Floats, Mask
from stillheart.models.core.compute import serial_blas
from stillheart.models.perfusion import fermi
from stillheart.models.perfusion.factors import FACTOR_NAMES, NORMAL_QUANTILE, factorise, wall_classes
from stillheart.models.perfusion.first_pass import UNKNOWN_SEQUENCE, ArterialInput, FirstPass

TISSUE_G_PER_ML = 1.05
MAX_FLOW_ML_MIN_G = 5.5  # of the normal wall; stress gives 2.8 +/- 0.5 (doi 10.1002/mrm.27954)
MARGIN_MM = 8.0  # the maps reach this far beyond the wall, so that an error in finding it hides nothing
MAP_BLUR_MM = 1.0
FAT_RATIO = 1.3  # empirical: to the signal of the mid-wall nearby, before contrast
MOST_BLOOD = 0.3
UPSLOPE_S = 3.0
MIN_PASS_S = 8.0


@dataclass(frozen=True)
class PerfusionMaps:
    """Maps (row, column) that are NaN in the blood pools and away from the left ventricle.

    Attributes
    ----------
    flow
        In mL/min/g. If there is a reason `why_relative`, it is a share of the flow of this slice's normal wall.
    why_relative
        Why the flow could not be given in mL/min/g. It is empty if it could.
    upslope_per_s, peak
        The steepest rise over three seconds and the highest enhancement, as shares of the signal before contrast.
    time_to_peak_s
        From the left ventricle's half rise.
    factor_images, factor_curves
        (4, row, column) and (4, frame), in the order of `FACTOR_NAMES`. A factor that is not found is zero. The
        curves are in units of the wall's signal before contrast, and a pixel of pure tissue has a weight near one.
    """

    flow: Floats
    why_relative: str
    upslope_per_s: Floats
    peak: Floats
    time_to_peak_s: Floats
    factor_images: Floats
    factor_curves: Doubles


@serial_blas()
def map_perfusion(first_pass: FirstPass, arterial: ArterialInput | None = None) -> PerfusionMaps:
    """Map one slice's flow by Fermi deconvolution, with its enhancement and its factors.

    Parameters
    ----------
    first_pass
        The slice's aligned frames.
    arterial
        The `arterial_input` of a dual sequence's arterial frames, on the same clock. By default the input is the
        slice's own.

    Returns
    -------
    PerfusionMaps
        Maps (row, column) on the pixels of the frames. Flow is in mL/min/g, unless `why_relative` gives a reason.

    Raises
    ------
    NoBolusError
        If the series ends within 8 s of the input's half rise, or the muscle does not enhance.
    NoWallError
        If the slice has no wall that closes round the left cavity. This is a kind of `NoBolusError`.
    """
    heart, time_s, n_baseline = first_pass.heart, first_pass.time_s, first_pass.heart.n_baseline
    arterial = arterial or first_pass.arterial_input()
    risen_s = arterial.time_s[np.argmax(arterial.curve > arterial.curve.max() / 2)]
    if time_s[-1] < risen_s + MIN_PASS_S:
        raise NoBolusError("the series ends before the bolus has passed through the muscle")
    if first_pass.segmentation.why_no_wall:
        raise NoWallError(first_pass.segmentation.why_no_wall)
    passing = time_s <= fermi.first_pass_end_s(arterial.curve, arterial.time_s, risen_s)

    pools = heart.left | heart.right
    region = ~pools & (ndimage.distance_transform_edt(~heart.wall, first_pass.pixel_mm) <= MARGIN_MM)
    shading = first_pass.shading()
    shading *= np.mean(first_pass.baseline[heart.midwall] / shading[heart.midwall])
    levelled = first_pass.frames / shading
    curves, midwall = _blurred(levelled, region, first_pass), heart.midwall[region]
    enhancement = curves - curves[:n_baseline].mean(axis=0)

    why_relative = arterial.why_relative or ("" if first_pass.sequence else UNKNOWN_SEQUENCE)
    tissue = enhancement
    if first_pass.sequence and not why_relative:
        density = first_pass.proton_density
        level = None if density is None else np.mean(density[heart.midwall] / shading[heart.midwall])
        magnetisation = first_pass.sequence.magnetisation(np.ones(()), level, blood=False)
        tissue = first_pass.sequence.concentration_mmol_l(curves / magnetisation, n_baseline)
    spill = np.transpose([levelled[:, pool].mean(axis=1) for pool in (heart.input, heart.right) if pool.any()])
    spill = (spill - spill[:n_baseline].mean(axis=0)) * tissue[:, midwall].sum() / enhancement[:, midwall].sum()
    typical = np.median(tissue[:, midwall], axis=1)
    flow = fermi.flow_per_s(
        tissue[passing], time_s[passing], arterial.curve, arterial.time_s, spill[passing], typical[passing]
    ).clip(0)
    normal = np.quantile(flow[midwall], NORMAL_QUANTILE)
    if not normal > 0:
        raise NoBolusError("the muscle does not enhance")
    if not why_relative and normal * 60 / TISSUE_G_PER_ML > MAX_FLOW_ML_MIN_G:
        why_relative = (
            f"it came out above {MAX_FLOW_ML_MIN_G:g} mL/min/g, so the input or the sequence parameters are wrong"
        )
    flow *= 1 / normal if why_relative else 60 / TISSUE_G_PER_ML

    def as_map(values: Doubles) -> Floats:
        out = np.full(region.shape, np.nan, np.float32)
        out[region] = values
        return out

    steady = ndimage.uniform_filter1d(enhancement, 3, axis=0)[passing]
    return PerfusionMaps(
        as_map(flow),
        why_relative,
        as_map(_upslope(enhancement[passing], time_s[passing])),
        as_map(steady.max(axis=0)),
        as_map(time_s[steady.argmax(axis=0)] - risen_s),
        *_factors(levelled, first_pass, as_map(flow)),
    )


def _blurred(frames: Floats, region: Mask, first_pass: FirstPass) -> Doubles:
    """The curves (frame, pixel) of a region, smoothed a little within it, so that no blood is mixed in."""
    (box,) = ndimage.find_objects(region.astype(int))
    inside, sigma = region[box], np.divide(MAP_BLUR_MM, first_pass.pixel_mm)
    total = ndimage.gaussian_filter(frames[:, box[0], box[1]] * inside, (0, *sigma))
    return np.asarray(total[:, inside] / ndimage.gaussian_filter(inside.astype(float), sigma)[inside])


def _upslope(curves: Doubles, time_s: Doubles) -> Doubles:
    """The steepest straight line through the frames of any `UPSLOPE_S`, or through three if they are further apart."""
    count = max(3, round(UPSLOPE_S / np.median(np.diff(time_s))) + 1)
    windows = (slice(first, first + count) for first in range(max(1, len(time_s) - count + 1)))
    return np.asarray(np.max([np.polyfit(time_s[run], curves[run], 1)[0] for run in windows], axis=0))


def _factors(levelled: Floats, first_pass: FirstPass, flow: Floats) -> tuple[Floats, Doubles]:
    heart = first_pass.heart
    # The wall's outermost pixels may hold fat, which is bright and hardly enhances, and so would pass for a defect.
    fatty = first_pass.baseline > FAT_RATIO * spread(first_pass.baseline, heart.midwall, first_pass.pixel_mm)
    region = (heart.wall & ~fatty) | heart.midwall | heart.left | heart.right
    normal, defect = heart.midwall.copy(), heart.midwall.copy()
    normal[heart.midwall], defect[heart.midwall] = wall_classes(flow[heart.midwall].astype(float))
    tissues = (ndimage.binary_erosion(heart.right), heart.input, normal, defect)
    found = [n for n, mask in enumerate(tissues) if mask.any()]
    start = np.transpose([levelled[:, tissues[n]].mean(axis=1, dtype=float) for n in found])
    # Blood mixes unevenly, which would pass for muscle.
    muscle = ~ndimage.binary_erosion(heart.left | heart.right)[region]
    allowed = np.array([np.ones_like(muscle), np.ones_like(muscle), muscle, muscle & ~heart.right[region]])[found]
    factors, weights = factorise(_blurred(levelled, region, first_pass), start, allowed)

    images, curves = (
        np.zeros((len(FACTOR_NAMES), *region.shape), np.float32),
        np.zeros((len(FACTOR_NAMES), len(levelled))),
    )
    for n, factor, weight in zip(found, factors.T, weights):
        curves[n], images[n][region] = factor, weight
    # Blood would dilute a defect beneath the endocardium, so the muscle's weights become shares of the rest.
    images[2:] /= 1 - images[:2].sum(axis=0).clip(0, MOST_BLOOD)
    return images, curves
