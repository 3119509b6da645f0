"""Learning from a free-breathing scout how the heart follows the diaphragm."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillheart.models.core import plsr
from stillheart.models.core.arrays import Doubles, rms
from stillheart.models.core.geometry import angle_deg
from stillheart.models.tracking.breath_rate import likeliest_period_s
from stillheart.models.tracking.breathing import BreathHistory, NavigatorModel
from stillheart.models.tracking.diaphragm import DiaphragmEdge, SaturationBands, learn_edge
from stillheart.models.tracking.long_axis import MIN_VIEW_ANGLE_DEG
from stillheart.models.tracking.motion_model import UnsafePoseError
from stillheart.models.tracking.scout import ScoutFrame, find_ventricle, translations_mm

MIN_BEATS = 20
# All of these are empirical.
MIN_FRAMES_A_VIEW = 7
SAME_VIEW_DEG = 2.0
MIN_SPREAD_TO_NOISE = 3.0
MIN_SWING_SHARE = 0.35  # of the diaphragm's spread, that must be left once its drift is taken away
MAX_Z_SD = 0.3  # a less certain navigator teaches nothing
MIN_TRAVEL_MM = 1.5
MAX_ERROR_MM, MAX_UNEXPLAINED = 2.0, 0.6  # the second is a share of the heart's root mean square motion
OUTLIER_RATIO, OUTLIER_MM, MAX_OUTLIER_SHARE = 3.5, 1.0, 0.2
MAX_SUSPECTS = 20  # the frames of a view that are tried as outliers; each try costs a whole cross-validation
THROUGH_PLANE_BIAS = 0.08  # the false shift that is left in a view, for each millimetre of motion through it
BEATS_A_TROUGH = 8  # so many hold about two breaths, and so a beat that is near end-expiration
FLOOR_MM = 0.15  # what a scout cannot show, such as slow changes of posture


class BreathingFit(NamedTuple):
    """A model, and how well it describes its scout.

    Attributes
    ----------
    model
        For `BreathFollower`.
    frames
        (n,): the numbers of the frames that it was learned from, in order.
    measured_mm, predicted_mm
        (n,): the heart's shift in those frames, along the direction in each view in which it moves most. The first is
        by registration, and the second by a model that has not seen that frame.
    travel_mm
        The range of the heart's motion in the scout.
    loop_mm
        The width of the hysteresis loop, at the scout's root mean square speed.
    error_mm
        The root mean square length of the in-plane error of those predictions.
    """

    model: NavigatorModel
    frames: NDArray[np.intp]
    measured_mm: Doubles
    predicted_mm: Doubles
    travel_mm: float
    loop_mm: float
    error_mm: float


class _ViewFit(NamedTuple):
    frames: NDArray[np.intp]
    axes: Doubles  # (2, 3)
    response_mm: Doubles  # (2 inputs, 2 axes)
    leverage: Doubles  # (2,): the variance of each input's response, for a residual variance of one
    shifts_mm: Doubles  # (n, 2), from the heart's place at z = 0
    errors_mm: Doubles  # (n, 2), each with its frame left out


def fit_breathing(frames: Sequence[ScoutFrame]) -> BreathingFit:
    """Learn the heart's translation in three dimensions from the diaphragm's place z and velocity dz/dt.

    Each beat shows one view. So each view has its own PLSR from (z, dz/dt) to its two in-plane shifts, and one shift is
    fitted to all four by weighted least squares. The long axis is seen twice, and the view that the heart moves through
    less counts for more.

    Parameters
    ----------
    frames
        A free-breathing scout of 20 beats or more in the order of acquisition, in two long-axis views.

    Returns
    -------
    BreathingFit
        The model and its errors under leave-one-out cross-validation.

    Raises
    ------
    ValueError
        If the scout is too short, lacks navigators or a view, shows no breathing, or fits badly.
    """
    if len(frames) < MIN_BEATS:
        raise ValueError(f"the scout has {len(frames)} beats, and needs {MIN_BEATS} or more")
    views = _views(frames)
    if not (navigators := [readout for frame in frames for readout in frame.navigators]):
        raise ValueError("the scout has no navigators with the slice and repetition of its frames")
    if not all(np.isfinite(frame.image).all() for frame in frames):
        raise ValueError("the scout has pixels that are not finite")
    edge = learn_edge(navigators)
    breath = _Breath(edge, frames)
    axis = find_ventricle([[frames[n] for n in view] for view in views])
    fits = []
    for view in views:
        seen = np.isfinite(breath.states[view, 0])
        if seen.sum() < MIN_FRAMES_A_VIEW:
            raise ValueError(f"a view has {seen.sum()} frames with a usable navigator, and needs {MIN_FRAMES_A_VIEW}")
        shifts_mm = translations_mm([frames[n] for n in view], axis)[seen]
        fits.append(_fit_view(view[seen], axis.axes_in(frames[view[0]].plane), breath.states[view[seen]], shifts_mm))

    response_mm, response_sd_mm = _join(fits)
    used = np.concatenate([fit.frames for fit in fits])
    z, velocity = breath.states[used].T
    travel_mm = float(np.ptp(z) * np.linalg.norm(response_mm[0]))
    error_mm = _rms_length(np.concatenate([fit.errors_mm for fit in fits]))
    motion_mm = _rms_length(np.concatenate([fit.shifts_mm for fit in fits]))
    if max(travel_mm, 2 * motion_mm) < MIN_TRAVEL_MM:
        raise ValueError(f"the scout shows no breathing: the heart moves {travel_mm:.1f} mm with the diaphragm")
    if error_mm > min(MAX_ERROR_MM, MAX_UNEXPLAINED * motion_mm):
        raise ValueError(
            f"the navigator predicts the heart badly: under cross-validation it misses by {error_mm:.1f} mm, "
            f"of {motion_mm:.1f} mm of motion"
        )
    # Motion that the model misses shows in both views. An error in one alone is mostly that of its registration, as
    # the heart moves through its plane. So the two errors are joined by their geometric mean.
    missed_mm = np.sqrt(np.prod([_rms_length(fit.errors_mm) for fit in fits]))
    residual_mm = float(np.hypot(np.sqrt(3 / 2) * missed_mm, FLOOR_MM))  # a frame shows two of three dimensions
    learned, expiration = (float(z.min()), float(z.max())), breath.expiration()
    model = NavigatorModel(
        edge,
        breath.centre,
        breath.spread,
        learned,
        breath.period_s,
        response_mm,
        response_sd_mm,
        residual_mm,
        expiration,
    )
    # Along the direction in each view in which the heart moves most.
    ways, order = [fit.axes @ response_mm[0] for fit in fits], np.argsort(used)
    measured_mm = np.concatenate([fit.shifts_mm @ way / np.linalg.norm(way) for fit, way in zip(fits, ways)])[order]
    errors_mm = np.concatenate([fit.errors_mm @ way / np.linalg.norm(way) for fit, way in zip(fits, ways)])[order]
    loop_mm = float(2 * rms(velocity) * np.linalg.norm(response_mm[1]))
    return BreathingFit(model, used[order], measured_mm, measured_mm - errors_mm, travel_mm, loop_mm, error_mm)


class _Breath:
    """The diaphragm through the scout. `states` (frame, 2) holds z and dz/dt before each shot, or NaN."""

    def __init__(self, edge: DiaphragmEdge, frames: Sequence[ScoutFrame]) -> None:
        bands = SaturationBands(edge.n_samples)
        _sightings(edge, frames, bands)  # so that even the first frames are judged with all the bands known
        rows = _sightings(edge, frames, bands)
        if len(rows) < 2 * MIN_FRAMES_A_VIEW:
            raise ValueError(f"only {len(rows)} navigators show the diaphragm clearly")
        numbers, times_s, positions, sds = np.array(rows).T
        self.centre, self.spread = float(positions.mean()), float(positions.std())
        swing = np.std(positions - np.polynomial.Polynomial.fit(numbers, positions, 2)(numbers))
        if swing < max(MIN_SPREAD_TO_NOISE * np.percentile(sds, 25), MIN_SWING_SHARE * self.spread):
            raise ValueError("the scout shows no breathing: the diaphragm stands still or only drifts")
        z, z_sds = (positions - self.centre) / self.spread, sds / self.spread
        last = np.append(np.diff(numbers) > 0, True)
        self.period_s = likeliest_period_s(times_s[last], z[last], z_sds[last])
        self.states = np.full((len(frames), 2), np.nan)
        history = BreathHistory(self.period_s)
        for number, time_s, place, sd in zip(numbers.astype(int), times_s, z, z_sds):
            velocity = history.add(time_s, place, sd)
            if sd < max(MAX_Z_SD, 2 * np.percentile(z_sds, 25)):
                self.states[number] = place, velocity.mean

    def expiration(self) -> float:
        """The z of a typical trough. Positions count from the lung's end, so they are lowest at end-expiration."""
        z = self.states[np.isfinite(self.states[:, 0]), 0]
        return float(np.median([beats.min() for beats in np.array_split(z, round(len(z) / BEATS_A_TROUGH))]))


def _sightings(edge: DiaphragmEdge, frames: Sequence[ScoutFrame], bands: SaturationBands) -> list[tuple[float, ...]]:
    """The frame's number, the time, and the position and its SD, for each navigator that shows the diaphragm."""
    rows: list[tuple[float, ...]] = []
    for number, frame in enumerate(frames):
        for samples, time_s in zip(frame.navigators, frame.time_s, strict=True):
            with contextlib.suppress(UnsafePoseError):
                rows.append((number, time_s, *edge.find(samples, bands)))
    return rows


def _views(frames: Sequence[ScoutFrame]) -> list[NDArray[np.intp]]:
    """The frames' numbers, by the direction of their planes."""
    views: list[list[int]] = []
    for number, frame in enumerate(frames):
        same = [view for view in views if angle_deg(frames[view[0]].plane.normal, frame.plane.normal) < SAME_VIEW_DEG]
        if same:
            same[0].append(number)
        else:
            views.append([number])
    if len(views) != 2:
        found = "one view" if len(views) == 1 else f"{len(views)} views"
        raise ValueError(f"the scout has {found}, and needs two views: HLA and VLA in turn")
    if (angle := angle_deg(*(frames[view[0]].plane.normal for view in views))) < MIN_VIEW_ANGLE_DEG:
        raise ValueError(f"the scout's views meet at {angle:.0f} degrees, and need {MIN_VIEW_ANGLE_DEG:.0f} or more")
    return [np.array(view) for view in views]


def _fit_view(frames: NDArray[np.intp], axes: Doubles, states: Doubles, shifts_mm: Doubles) -> _ViewFit:
    """One view's PLSR. A few frames that the others contradict, such as those of ectopic beats, are left out."""
    fewest = max(MIN_FRAMES_A_VIEW, np.ceil((1 - MAX_OUTLIER_SHARE) * len(frames)))
    errors_mm = _left_out_errors_mm(states, shifts_mm)
    while len(frames) > fewest:
        suspects = np.argsort(-np.linalg.norm(errors_mm, axis=1))[:MAX_SUSPECTS]
        others = [np.delete(np.arange(len(frames)), n) for n in suspects]
        without = [_left_out_errors_mm(states[kept], shifts_mm[kept]) for kept in others]
        worst = int(np.argmin([_rms_length(errors) for errors in without]))
        median_mm = np.median(np.linalg.norm(without[worst], axis=1))
        if np.linalg.norm(errors_mm[suspects[worst]]) < max(OUTLIER_RATIO * median_mm, OUTLIER_MM):
            break
        kept = others[worst]
        frames, states, shifts_mm, errors_mm = frames[kept], states[kept], shifts_mm[kept], without[worst]
    zero_and_unit_states = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    origin_mm, *units_mm = plsr.predict(states, shifts_mm, zero_and_unit_states, n_components=2)
    centred = states - states.mean(axis=0)
    leverage = np.diag(np.linalg.pinv(centred.T @ centred, 1e-9))
    return _ViewFit(frames, axes, np.array(units_mm) - origin_mm, leverage, shifts_mm - origin_mm, errors_mm)


def _left_out_errors_mm(states: Doubles, shifts_mm: Doubles) -> Doubles:
    predicted_mm = [
        plsr.predict(np.delete(states, n, axis=0), np.delete(shifts_mm, n, axis=0), state, n_components=2)
        for n, state in enumerate(states)
    ]
    return np.asarray(shifts_mm - predicted_mm)


def _join(fits: list[_ViewFit]) -> tuple[Doubles, Doubles]:
    """The response (2, 3) that best gives those of both views, and the length (2,) of each row's error."""
    axes = np.concatenate([fit.axes for fit in fits])
    responses_mm, sds_mm = [], []
    for row in range(2):
        seen_mm = np.concatenate([fit.response_mm[row] for fit in fits])
        rough_mm = np.linalg.lstsq(axes, seen_mm, rcond=None)[0]
        variances = [
            fit.leverage[row] * np.mean(fit.errors_mm**2, axis=0)
            + (THROUGH_PLANE_BIAS * np.cross(*fit.axes) @ rough_mm) ** 2
            for fit in fits
        ]
        weighted = axes.T / (np.concatenate(variances) + 1e-9)
        covariance = np.linalg.inv(weighted @ axes)
        responses_mm.append(covariance @ weighted @ seen_mm)
        disagreement_mm = (seen_mm[0] - seen_mm[2]) / 2  # along the long axis, which both views show
        sds_mm.append(np.sqrt(np.trace(covariance) + disagreement_mm**2))
    return np.array(responses_mm), np.array(sds_mm)


def _rms_length(vectors: Doubles) -> float:
    return float(np.sqrt(np.mean(np.sum(vectors**2, axis=-1))))
