"""The flow reserve: flow under stress over flow at rest."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillheart.models.anatomy.wall import WALL, midwall
from stillheart.models.checks import Rule
from stillheart.models.core.arrays import TINY
from stillheart.models.core.compute import serial_blas
from stillheart.models.pairs.overlay import PairedMap, overlay
from stillheart.models.pairs.slices import NoPairError, SliceMap

# All are empirical.
REST_BLUR_MM = 2.0  # the flow at rest is the noisier one, and a divisor's noise biases the ratio upward
MIN_REST_ML_MIN_G = 0.05  # a ratio to less than this is noise


def wall_flow(flow: SliceMap) -> float:
    """The median of the mid-wall. Raises `NoPairError` if it has none."""
    if (wall := flow.region("wall")) is None or not wall.median:
        raise NoPairError("the wall has no flow in one of the scans")
    return wall.median


@serial_blas()
def map_reserve(stress: SliceMap, rest: SliceMap, *, stress_first: bool = True, why_apart: str = "") -> PairedMap:
    """Register two flow maps, and divide that under stress by that at rest.

    Parameters
    ----------
    stress, rest
        Flows in mL/min/g. Relative flows have no reserve, and nothing here can tell them from absolute ones.
    stress_first
        Whether the stress scan was the earlier. The map lies on the pixels of the later one.
    why_apart
        A reason not to pair the pixels, such as a table that has moved.

    Returns
    -------
    PairedMap
        The ratio, in the wall. It is never turned over: if the flow clearly falls under stress, there is a `doubt`.

    Raises
    ------
    NoPairError
        If the slices are too far apart, or a wall has no flow. This is a kind of `ValueError`.
    """
    falls = Rule.FLOW_FALLS.check(wall_flow(rest) / wall_flow(stress))

    def ratio(earlier: NDArray[Any], later: NDArray[Any]) -> NDArray[Any]:
        stressed, resting = (earlier, later) if stress_first else (later, earlier)
        return np.asarray(stressed / np.where(resting >= MIN_REST_ML_MIN_G, resting, np.nan))

    pair = (stress, _smoothed(rest)) if stress_first else (_smoothed(rest), stress)
    mapped = overlay(*pair, why_apart).mapped(ratio)
    values = np.where(pair[1].labels == WALL, mapped.values, np.float32(np.nan))
    return dataclasses.replace(mapped, values=values, checks=(*mapped.checks, falls))


def _smoothed(flow: SliceMap) -> SliceMap:
    """Within the mid-wall only, so that neither fat nor blood enters it."""
    wall = midwall(flow.labels, flow.pixel_mm) & np.isfinite(flow.values)
    sigma_px = np.divide(REST_BLUR_MM, flow.pixel_mm)
    total, weight = (ndimage.gaussian_filter(np.where(wall, each, 0.0), sigma_px) for each in (flow.values, 1.0))
    return dataclasses.replace(flow, values=np.where(wall, total / (weight + TINY), flow.values).astype(np.float32))
