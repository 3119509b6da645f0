"""The extracellular volume, from T1 before and after contrast (Kellman et al., doi 10.1186/1532-429X-14-63).

ECV = (1 - Hct) (R1 post - R1 native) / (R1 of blood post - R1 of blood native),    R1 = 1 / T1
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillheart.models.anatomy.aha import Segment, blood_pool, median_of
from stillheart.models.anatomy.levels import Level
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL, Labels
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import Doubles, Floats, PixelSize
from stillheart.models.core.compute import serial_blas
from stillheart.models.pairs.overlay import PairedMap, overlay
from stillheart.models.pairs.slices import NoPairError, SliceMap
from stillheart.models.relaxometry.tissues import BLOOD_QUANTILE, MIN_NATIVE_BLOOD_MS

HAEMATOCRIT_RANGE = (0.1, 0.75)  # from severe anaemia to cyanotic heart disease
# Hct = a / (native blood T1 in ms) + b, for MOLLI: Treibel et al., JACC Cardiovasc Imaging 2016;9:54, at 1.5 T, and
# Reiter et al., doi 10.1016/j.ejrad.2024.111659, at 3 T.
SYNTHETIC_BY_FIELD_T = {1.5: (866.0, -0.1232), 3.0: (1355.52, -0.310)}
FIELD_TOLERANCE_T = 0.15  # a "3 T" magnet may have 2.89
MIN_BLOOD_RISE_PER_S = 0.4  # of R1, empirical; with less, 1% of either T1 moves the ECV by a point


@dataclass(frozen=True)
class EcvMap(PairedMap):
    """The extracellular volume in percent.

    Attributes
    ----------
    values, suspect, why_no_map, checks, earlier, later, formula
        As in `PairedMap`.
    haematocrit
        The fraction that was used.
    synthetic
        Whether that was estimated from the native T1 of the blood.
    native_blood_ms, post_blood_ms
        The T1 of the left ventricle's blood.
    swapped
        The slice that was given as native is the one after contrast, and the other is native.
    """

    haematocrit: float
    synthetic: bool
    native_blood_ms: float
    post_blood_ms: float
    swapped: bool

    def segments(self, level: Level = "mid", toward_septum: Doubles | None = None) -> list[Segment]:
        """The values by segment, with a doubt on any that no muscle could have.

        Parameters
        ----------
        level, toward_septum
            As in `measure_segments`.

        Returns
        -------
        list of Segment
            As `PairedMap.segments` gives them.
        """
        return [
            replace(each, checks=each.checks + _plausibility(each)) for each in super().segments(level, toward_septum)
        ]


def checked_haematocrit(value: float) -> float:
    """A haematocrit as a fraction. No fraction could be mistaken for a percentage, so either is taken."""
    low, high = HAEMATOCRIT_RANGE
    fraction = value / 100 if value > 1 else value
    if not low <= fraction <= high:
        raise ValueError(f"haematocrit is {value:g}; it must be from {low:g} to {high:g}, or that in percent")
    return fraction


def is_native(t1_ms: Floats, labels: Labels, pixel_mm: PixelSize) -> bool:
    """Whether a T1 map was taken without contrast, by its blood or, if no cavity is known, by its longest T1."""
    if (labels == WALL).any() and (labels == LEFT_CAVITY).any():
        pool = blood_pool(t1_ms, labels, pixel_mm, median_of(t1_ms[labels == WALL]))
        if blood_ms := median_of(t1_ms[pool]):
            return blood_ms >= MIN_NATIVE_BLOOD_MS
    valid_ms = t1_ms[np.isfinite(t1_ms)]
    return bool(valid_ms.size and np.quantile(valid_ms, BLOOD_QUANTILE) >= MIN_NATIVE_BLOOD_MS)


@serial_blas()
def map_ecv(
    native: SliceMap,
    post: SliceMap,
    haematocrit: float | None = None,
    *,
    field_t: float | None = None,
    why_apart: str = "",
) -> EcvMap:
    """Register a native T1 map to one after contrast, and map the extracellular volume.

    Parameters
    ----------
    native, post
        T1 in ms, fitted in the same way. They may differ in matrix, field of view and rotation.
    haematocrit
        The measured one, as a fraction or in percent.
    field_t
        The field strength, which gives a synthetic haematocrit if none was measured. It must be 1.5 or 3 T for that.
    why_apart
        A reason not to pair the pixels, such as a table that has moved.

    Returns
    -------
    EcvMap
        In percent, on the pixels of `post`.

    Raises
    ------
    NoPairError
        If the slices are too far apart, the blood is not seen or has too little contrast, both scans are native or
        neither is, or there is no haematocrit. This is a kind of `ValueError`.
    ValueError
        If the haematocrit is out of range.
    """
    measured = None if haematocrit is None else checked_haematocrit(haematocrit)
    first_native, swapped = (is_native(each.values, each.labels, each.pixel_mm) for each in (native, post))
    if first_native == swapped:
        raise NoPairError("both scans are native" if swapped else "both scans were taken after contrast")
    pair = overlay(native, post, why_apart)
    first_ms, first_check = _blood(native, pair.earlier, post)
    second_ms, second_check = _blood(post, post, pair.earlier)
    rise_per_ms = 1 / second_ms - 1 / first_ms
    post_blood_ms, native_blood_ms = sorted((first_ms, second_ms))
    if 1000 * abs(rise_per_ms) < MIN_BLOOD_RISE_PER_S:
        raise NoPairError(f"the blood has too little contrast: its T1 went from {first_ms:.0f} to {second_ms:.0f} ms")
    fraction = measured or _synthetic_haematocrit(native_blood_ms, field_t)

    def percent(earlier_ms: NDArray[Any], later_ms: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(100 * (1 - fraction) * (1 / later_ms - 1 / earlier_ms) / rise_per_ms)

    mapped = pair.mapped(percent)
    of_wall = next((_plausibility(each) for each in mapped.segments() if each.segment == "wall"), ())
    return EcvMap(
        **vars(replace(mapped, checks=(*mapped.checks, first_check, second_check, *of_wall))),
        haematocrit=fraction,
        synthetic=measured is None,
        native_blood_ms=native_blood_ms,
        post_blood_ms=post_blood_ms,
        swapped=swapped,
    )


def _blood(own: SliceMap, registered: SliceMap, other: SliceMap) -> tuple[float, Check]:
    """The T1 of a slice's blood, and the check on it. One without a wall takes the labels of the `other`."""
    if own.centre_px is None:
        own = replace(registered, labels=other.labels)
    blood = own.region("blood")
    if blood is None or blood.median is None:
        raise NoPairError("the blood of the left ventricle has no T1 in one of the scans")
    return blood.median, Rule.BLOOD_UNCERTAIN.check(bool(blood.doubt), cause=blood.doubt)


def _synthetic_haematocrit(native_blood_ms: float, field_t: float | None) -> float:
    remedy = "give the setting haematocrit"
    if not field_t:
        raise NoPairError(f"neither the haematocrit nor the field strength is known; {remedy}")
    for nominal_t, (slope_ms, offset) in SYNTHETIC_BY_FIELD_T.items():
        if abs(field_t - nominal_t) <= FIELD_TOLERANCE_T:
            fraction = slope_ms / native_blood_ms + offset
            if HAEMATOCRIT_RANGE[0] <= fraction <= HAEMATOCRIT_RANGE[1]:
                return fraction
            raise NoPairError(f"a blood T1 of {native_blood_ms:.0f} ms gives no plausible haematocrit; {remedy}")
    raise NoPairError(f"there is no synthetic haematocrit for {field_t:g} T; {remedy}")


def _plausibility(segment: Segment) -> tuple[Check, ...]:
    if segment.segment == "blood" or segment.median is None:
        return ()
    return Rule.ECV_LOW.check(segment.median), Rule.ECV_HIGH.check(segment.median)
