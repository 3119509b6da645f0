"""The heart's place in the breath, from a diaphragm navigator."""

import contextlib
import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillheart.models.core.arrays import Complexes, Doubles
from stillheart.models.core.fourier import to_kspace
from stillheart.models.tracking.breath_rate import Velocity, latest_velocity
from stillheart.models.tracking.diaphragm import DiaphragmEdge, SaturationBands, Sighting
from stillheart.models.tracking.motion_model import UnsafePoseError

# All of these are empirical.
MAX_BEYOND_MM, MAX_BEYOND_RANGES = 10.0, 2.0  # how far the heart is followed past either end of the scout's range
BEND = 0.12  # the error of a straight line, as a share of the way past that range
DELAY_SD_S = 0.04  # by how much the time from navigator to shot may differ from the scout's
MAX_SIGHTING_SD_MM = 3.0
N_REMEMBERED = 10  # the shots, and the sightings of one shot, from which the velocity is found
SAME_SHOT_S = 0.1  # sightings within this time belong to one shot


class HeartShift(NamedTuple):
    """Where breathing has put the heart.

    Attributes
    ----------
    shift_mm
        (3,): in patient coordinates, from the heart's mean place in the scout.
    sd_mm
        The root mean square length of its error, and so a bound on the standard deviation in any one direction.
    """

    shift_mm: Doubles
    sd_mm: float


@dataclass(frozen=True)
class NavigatorModel:
    """How one patient's heart follows the diaphragm: shift = (z, dz/dt) @ `response_mm`.

    z = (position - `centre`) / `spread` is the diaphragm's place in the navigator, and t is in seconds.

    Attributes
    ----------
    edge
        Finds the diaphragm's position, in samples.
    centre, spread
        The mean and the standard deviation of the scout's positions.
    learned
        The lowest and the highest z of the scout.
    period_s
        The length of a breath.
    response_mm
        (2, 3): the heart's shift in patient coordinates for a unit of z, and for a unit of dz/dt.
    response_sd_mm
        (2,): the root mean square length of the error of each row.
    residual_mm
        That of what the model does not explain, under cross-validation.
    expiration
        The z of the scout's end-expiration, at which slices are planned. Older models do not state it, and take the
        lowest z of their scout.

    Raises
    ------
    ValueError
        If the values are not those of a model.
    """

    edge: DiaphragmEdge
    centre: float
    spread: float
    learned: tuple[float, float]
    period_s: float
    response_mm: Doubles
    response_sd_mm: Doubles
    residual_mm: float
    expiration: float = math.nan

    def __post_init__(self) -> None:
        if math.isnan(self.expiration):
            object.__setattr__(self, "expiration", self.learned[0])
        if self.response_mm.shape != (2, 3) or self.response_sd_mm.shape != (2,):
            raise ValueError("the response must be (2, 3), and its standard deviation (2,)")
        positive = np.array([self.spread, self.period_s, self.learned[1] - self.learned[0]])
        others = [self.centre, self.residual_mm, self.expiration, *self.response_mm.flat, *self.response_sd_mm]
        if not (np.isfinite([*positive, *others]).all() and (positive > 0).all()):
            raise ValueError("every value must be finite, and the spread, period and range positive")

    @property
    def planned(self) -> HeartShift:
        """The heart's place at the scout's end-expiration."""
        return HeartShift(self.expiration * self.response_mm[0], abs(self.expiration) * float(self.response_sd_mm[0]))


class BreathHistory:
    """The last few shots' sightings, as z. Those of one shot are averaged."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._shots: deque[Doubles] = deque(maxlen=N_REMEMBERED)
        self._shot: list[tuple[float, float, float]] = []

    def add(self, time_s: float, z: float, z_sd: float) -> Velocity:
        """Note a sighting, and give dz/dt at its time. Without a time that runs on, nothing is known of that."""
        if self._shot and not time_s > self._shot[-1][0]:
            self._shot.clear()
            if not self._shots or not time_s > self._shots[-1][0]:
                self._shots.clear()
        elif self._shot and (time_s - self._shot[0][0] > SAME_SHOT_S or len(self._shot) == N_REMEMBERED):
            self._shots.append(np.mean(self._shot, axis=0))
            self._shot.clear()
        self._shot.append((time_s if np.isfinite(time_s) else 0.0, z, z_sd))
        times_s, places, sds = np.array([*self._shots, *self._shot]).T
        # Deeper breaths than the scout's are faster too. A breath peaks at about two standard deviations.
        depth = max(float(places.std()), float(np.abs(places).max()) / 2, 1.0)
        velocity = latest_velocity(times_s, places / depth, sds / depth, self._period_s)
        return Velocity(depth * velocity.mean, depth * velocity.sd)


class BreathFollower:
    """Follows the heart through one scan. Give it every navigator of every slice, in the order of acquisition.

    Parameters
    ----------
    model
        From `fit_breathing`.
    """

    def __init__(self, model: NavigatorModel) -> None:
        self._model, self._history = model, BreathHistory(model.period_s)
        self._travel_mm, self._loop_mm = np.linalg.norm(model.response_mm, axis=1)
        self._bands = SaturationBands(model.edge.n_samples)
        self._warm_up()

    def _warm_up(self) -> None:
        """Read a made-up navigator, so that the first real one does not wait for FFT plans and first calls."""
        edge = self._model.edge
        beam = (np.arange(edge.n_samples) > self._model.centre)[None, :: -1 if edge.reversed else 1]
        with contextlib.suppress(UnsafePoseError):
            edge.find(to_kspace(beam.astype(np.complex64), (-1,)), SaturationBands(edge.n_samples))
        BreathHistory(self._model.period_s).add(0.0, 0.0, 0.0)

    def see(self, samples: Complexes, time_s: float) -> HeartShift:
        """The heart's place for the shot that follows a navigator.

        Parameters
        ----------
        samples
            (coil, sample): one readout's k-space.
        time_s
            When it was acquired, from any origin. If the scan has no clock, give zero: hysteresis then counts as error.

        Returns
        -------
        HeartShift
            The place and its uncertainty.

        Raises
        ------
        UnsafePoseError
            If the navigator is noisy, lost or outside what was learned.
        """
        model = self._model
        z, z_sd = self._scaled(model.edge.find(samples, self._bands))
        low, high = model.learned
        beyond = max(low - z, z - high, 0)
        if beyond > MAX_BEYOND_RANGES * (high - low) or beyond * self._travel_mm > MAX_BEYOND_MM:
            raise UnsafePoseError("the diaphragm is outside the range that the scout has taught")
        if z_sd * self._travel_mm > MAX_SIGHTING_SD_MM:
            raise UnsafePoseError("the navigator is too noisy to place the diaphragm")
        velocity = self._history.add(time_s, z, z_sd)
        state = np.array([z, velocity.mean])
        errors_mm = [
            model.residual_mm,
            *(state * model.response_sd_mm),
            self._travel_mm * z_sd,
            self._travel_mm * BEND * beyond,
            self._travel_mm * DELAY_SD_S * velocity.mean,
            np.hypot(self._loop_mm, model.response_sd_mm[1]) * velocity.sd,
        ]
        return HeartShift(state @ model.response_mm, float(np.linalg.norm(errors_mm)))

    def _scaled(self, sighting: Sighting) -> tuple[float, float]:
        return (sighting.position - self._model.centre) / self._model.spread, sighting.sd / self._model.spread
