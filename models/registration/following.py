"""Following frames as they arrive: first the whole image, and the heart by itself once it has been found."""

import math
import statistics
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stillheart.models.core.arrays import Doubles, Floats
from stillheart.models.deformation.stiffness import restoring_force
from stillheart.models.registration.appearance import Appearance
from stillheart.models.registration.heart import Window
from stillheart.models.registration.heart_search import CLEAR_GAIN, Disc, DiscFit, inside_disc
from stillheart.models.registration.navigator import BreathingModel
from stillheart.models.registration.optimiser import MAX_BOLDNESS
from stillheart.models.registration.pyramid import JUDGED_LEVEL, SEARCHED_LEVEL, WORSE_BY, Level, Pyramid
from stillheart.models.registration.similarity import Evidence

# All are empirical.
STEPS = (5, 4, 4)  # of Gauss-Newton at each level, coarsest first
MARGIN_MM = 40.0  # of the heart's window. Its surroundings steady a heart whose contrast is new.
ALONE_MEMORY = 0.9  # they count for little once the heart has moved without them, and that fades by this in each frame
ENERGY_MEMORY = 0.9  # the share of the earlier deformation energy that each new frame keeps
TYPICAL_ENERGY = 0.22  # see `Stiffness.adapted`
PREDICTION_SHARE = 0.25  # of the start of the finest level; the rest is what the coarser levels found
# A misfit is the logarithm of a residual variance, and a rise is how far it lies above that of the recent frames.
N_RECENT = 5  # so a change that lasts, such as the bolus or a new pose, is usual from its fourth frame on
FAR_RISE, FAR_GAIN = 0.3, 0.05  # from this rise a wide search is tried, and kept if it lowers the misfit by this
ODD_RISE, ODD_LOCAL_RISE = 0.35, 1.5  # of the whole frame, or of its worst region: PLSR does not learn from it
REGION_CELLS = 7  # about the size of a left ventricle, at the finest level
SPOILT_RISE = 1.2  # nothing at all is learned from such a frame, unless the one before it was spoilt too
MAX_SHEAR_MM = 3.0  # the RMS departure of the wall from a shift and a turn; no breath deforms a heart so much


class Recent:
    """The last few values of a misfit."""

    def __init__(self) -> None:
        self._values: deque[float] = deque(maxlen=N_RECENT)

    def rise(self, value: float, at_first: float = 0.0) -> float:
        """How far a new value lies above their median. It then joins them."""
        rise = value - statistics.median(self._values) if self._values else at_first
        self._values.append(value)
        return rise


class Reading(NamedTuple):
    """From the coarse levels: a deformation, its displacement (2, window), and how sharply each window fixed it."""

    control_mm: Floats
    displacement_mm: Floats
    edge_strength: Floats


class FineLevel:
    """The finest level of a pyramid, with what it has learned of this subject's deformations.

    Each step is penalised only for departing from a prior. That is the prediction of the `breathing` model or, until
    there is one, the mean so far.
    """

    def __init__(self, level: Level, breathing: BreathingModel | None) -> None:
        self.level, self.breathing = level, breathing
        self._energy, self._energy_weight = np.zeros(1, np.float32), 0.0
        self._misfits, self._local_misfits, self._last_spoilt = Recent(), Recent(), False

    def register(
        self,
        source: Floats,
        guides: Floats,
        start_mm: Floats,
        mean_mm: Floats,
        prior_mm: Floats,
        weights: Floats | None = None,
    ) -> tuple[Floats, Evidence]:
        """A frame's deformation. Tissue is the softer the further it has been seen to depart from the priors."""
        energy = (self._energy + self.level.stiffness.energy(start_mm - mean_mm)) / np.float32(self._energy_weight + 1)
        stencil = self.level.stiffness.adapted(energy, TYPICAL_ENERGY)
        start_mm = start_mm if prior_mm is mean_mm else start_mm + np.float32(PREDICTION_SHARE) * (prior_mm - start_mm)
        return _descend(self.level, source, guides, start_mm, prior_mm, stencil, STEPS[-1], weights)

    def learn(self, control_mm: Floats, prior_mm: Floats, found: Evidence, reading: Reading) -> bool:
        """Learn from a frame unless it is spoilt, and say whether that was done."""
        rise = self._misfits.rise(_misfit(found))
        local_rise = self._local_misfits.rise(math.log(ndimage.uniform_filter(found.residual[0], REGION_CELLS).max()))
        self._last_spoilt = rise > SPOILT_RISE and not self._last_spoilt
        if self._last_spoilt:
            return False
        if self.breathing and rise < ODD_RISE and local_rise < ODD_LOCAL_RISE:
            self.breathing.learn(reading.displacement_mm, reading.edge_strength, control_mm[0])
        self._energy = np.float32(ENERGY_MEMORY) * self._energy + self.level.stiffness.energy(control_mm - prior_mm)
        self._energy_weight = ENERGY_MEMORY * self._energy_weight + 1
        return True

    def converted(self, window: Window) -> "FineLevel":
        """The finest level of a `window`, which knows what this one does."""
        other = FineLevel(window.pyramid.levels[-1], self.breathing)
        if self.breathing:
            self.breathing.convert(window.from_whole)
        if self._energy_weight:
            other._energy, other._energy_weight = window.from_whole(self._energy), self._energy_weight
        return other

    def afresh(self) -> "FineLevel":
        """The same level, with nothing learned."""
        return FineLevel(self.level, self.breathing and BreathingModel())

    def predicted(self, reading: Reading) -> Floats | None:
        """The deformation (1, ...) that goes with a reading, if it is known."""
        predicted_mm = self.breathing.predict(reading.displacement_mm) if self.breathing else None
        return None if predicted_mm is None else predicted_mm[None]


class ImageFollower:
    """Registers whole frames to the pose of the `first`, which is normalised and (1, row, column)."""

    def __init__(self, pyramid: Pyramid, first: Floats, plsr: bool) -> None:
        self._pyramid, self._levels = pyramid, pyramid.levels
        self._mean_mm, self._n_frames = np.zeros((1, 2, *pyramid.grid.shape), np.float32), 1
        self._appearance = Appearance([level.warp(level.sources(first), self._mean_mm) for level in self._levels])
        self._misfits = Recent()
        self.fine: FineLevel | None = FineLevel(pyramid.levels[-1], BreathingModel() if plsr else None)

    def hand_over(self, heart: Disc) -> "HeartFollower":
        """Pass on what the finest level has learned. From now on only the coarse levels run, as a navigator."""
        assert self.fine is not None
        window, whole = Window(heart, self._pyramid, MARGIN_MM), self._levels[-1]
        appearance = self._appearance.converted([-1], lambda components: window.of_level(components, whole))
        fine = self.fine.converted(window)
        self.fine, self._levels = None, self._levels[:-1]
        self._appearance = self._appearance.converted(range(len(self._levels)))
        return HeartFollower(window, fine, appearance, window.from_whole(self._mean_mm), self._n_frames)

    def follow(self, frame: Floats, forgetting: float) -> tuple[Reading, bool]:
        """Register a normalised frame, and say whether that made it worse. If not, it is learned from."""
        sources = [level.sources(frame) for level in self._levels]
        guides = [self._appearance.guides(n) for n in range(len(sources))]
        reading = self._read(sources, guides)
        control_mm, prior_mm = reading.control_mm, self._mean_mm
        if self.fine:
            prior_mm = self._mean_mm if (predicted_mm := self.fine.predicted(reading)) is None else predicted_mm
            control_mm, found = self.fine.register(sources[-1], guides[-1], control_mm, self._mean_mm, prior_mm)
        control_mm = self._pyramid.grid.unfolded(control_mm[0])[None]
        reading = reading._replace(control_mm=control_mm)

        warped = [level.warp(source, control_mm) for level, source in zip(self._levels, sources)]
        judged, judged_guides = self._levels[JUDGED_LEVEL], guides[JUDGED_LEVEL]
        before = judged.misfit(judged.warp(sources[JUDGED_LEVEL], np.zeros_like(control_mm)), judged_guides)
        if not judged.misfit(warped[JUDGED_LEVEL], judged_guides) <= before + WORSE_BY:
            return reading, True
        if not self.fine or self.fine.learn(control_mm, prior_mm, found, reading):
            self._appearance.add(warped, forgetting)
            self._n_frames += 1
            self._mean_mm = _running_mean(self._mean_mm, control_mm, self._n_frames, forgetting)
        return reading, False

    def _read(self, sources: list[Floats], guides: list[Floats]) -> Reading:
        """A frame that fits much worse than the recent ones is searched for further away."""
        control_mm = self._mean_mm
        for level, source, own_guides, n_steps in zip(
            self._levels[:-1] if self.fine else self._levels, sources, guides, STEPS
        ):
            control_mm, found = _descend(
                level, source, own_guides, control_mm, self._mean_mm, level.stiffness.uniform, n_steps
            )
        if self._misfits.rise(_misfit(found), at_first=math.inf) > FAR_RISE:
            far_mm, far_found = _searched(self._pyramid, sources[SEARCHED_LEVEL], guides[SEARCHED_LEVEL], self._mean_mm)
            if _misfit(far_found) < _misfit(found) - FAR_GAIN:
                control_mm, found = far_mm, far_found
        row_row, _, column_column = found.curvature[0]
        return Reading(control_mm, level.at_cells(control_mm).reshape(2, -1), (row_row + column_column).ravel())


class Followed(NamedTuple):
    """A heart's deformation (1, ...) on its window's grid, its shift (2,) in mm, and whether those made it worse."""

    control_mm: Floats
    shift_mm: Doubles
    worse: bool


class HeartFollower:
    """Registers the heart in its `window`. The rest is what `ImageFollower` has learned, on the window's pixels."""

    def __init__(self, window: Window, fine: FineLevel, appearance: Appearance, mean_mm: Floats, n_frames: int) -> None:
        self.window, self._fine, self._appearance = window, fine, appearance
        self._mean_mm, self._n_frames, self._n_doubted = mean_mm, n_frames, 0
        self._alone = 0.0  # 1 just after the heart has moved without its surroundings

    def follow(self, frame: Floats, reading: Reading, forgetting: float) -> Followed:
        """Register the heart in a normalised frame (1, row, column).

        If the heart comes out sheared twice in a row, or fits better when it is only shifted, the guides are wrong.
        They then start afresh from this frame.
        """
        window, level, guides = self.window, self._fine.level, self._appearance.guides(0)
        (fit,) = DiscFit.of_guides(window.discs(guides[0].reshape(-1, *level.shape))[None], window.heart)
        coarse_mm = window.from_whole(reading.control_mm)
        shift_mm = window.shift_mm(coarse_mm)[0]
        move_mm, clear = fit.best_shift_mm(window.patch(frame, shift_mm))
        shift_mm = shift_mm + move_mm * clear

        whole_px, whole_mm = window.whole_pixels(shift_mm[None])
        source = level.sources(window.cut(frame[0], whole_px[0])[None])

        def placed(control_mm: Floats) -> Floats:
            """The same shape at the heart's shift, within the window that was cut out."""
            lacking_mm = (shift_mm - window.shift_mm(control_mm)[0])[:, None, None]
            return np.asarray(control_mm - whole_mm + lacking_mm, np.float32)

        mean_mm, predicted_mm = placed(self._mean_mm), self._fine.predicted(reading)
        prior_mm = mean_mm if predicted_mm is None else placed(predicted_mm)
        start_mm = placed(coarse_mm) if predicted_mm is None else prior_mm
        self._alone = 1.0 if clear or self._n_doubted else ALONE_MEMORY * self._alone
        weights = 1 - np.float32(self._alone) * (1 - window.focus(level.cells))
        own_mm, found = self._fine.register(source, guides, start_mm, mean_mm, prior_mm, weights)
        own_mm = window.pyramid.grid.unfolded(own_mm[0])[None]
        shift_mm = window.shift_mm(own_mm + whole_mm)[0]
        rigid_mm = placed(np.zeros_like(own_mm))
        warped, shifted = level.warp(source, own_mm), level.warp(source, rigid_mm)
        as_deformed, as_shifted = fit.residual_share(window.discs(np.concatenate([warped, shifted])))
        as_acquired = fit.residual_share(inside_disc(window.patch(frame, np.zeros(2))[None], window.heart)[0])

        lost = as_shifted < CLEAR_GAIN * as_deformed
        self._n_doubted = self._n_doubted + 1 if lost or window.shear_mm(own_mm) > MAX_SHEAR_MM else 0
        if self._n_doubted > 1:
            self._fine, self._appearance, lost = self._fine.afresh(), Appearance([shifted]), True
            self._mean_mm, self._n_frames, self._n_doubted = np.zeros_like(own_mm), 1, 0
        elif not self._n_doubted and self._fine.learn(own_mm + whole_mm, prior_mm + whole_mm, found, reading):
            self._appearance.add([warped], forgetting)
            self._n_frames += 1
            self._mean_mm = _running_mean(self._mean_mm, own_mm + whole_mm, self._n_frames, forgetting)
        own_mm, residual = (rigid_mm, as_shifted) if lost else (own_mm, as_deformed)
        return Followed(own_mm + whole_mm, shift_mm, bool(as_acquired < CLEAR_GAIN * residual))


def _running_mean(mean_mm: Floats, control_mm: Floats, n_frames: int, forgetting: float) -> Floats:
    """A plain mean at first, and later a moving one."""
    return mean_mm + (control_mm - mean_mm) * np.float32(max(1 / n_frames, 1 - forgetting))


def _misfit(found: Evidence) -> float:
    return float(np.log(found.residual).mean())


def _searched(pyramid: Pyramid, source: Floats, guides: Floats, prior_mm: Floats) -> tuple[Floats, Evidence]:
    """`_descend` at `SEARCHED_LEVEL`, from where a wide search lays the frame on its first guide."""
    level, search = pyramid.levels[SEARCHED_LEVEL], pyramid.search
    acquired, template = search.edges(
        np.array([level.warp(source, 0 * prior_mm)[0], guides[0, 0].reshape(level.shape)])
    )
    start_mm, stencil = search.find(acquired, template)[None], level.stiffness.uniform / np.float32(MAX_BOLDNESS)
    return _descend(level, source, guides, start_mm, prior_mm, stencil, STEPS[SEARCHED_LEVEL])


def _descend(
    level: Level,
    source: Floats,
    guides: Floats,
    control_mm: Floats,
    prior_mm: Floats,
    stencil: Floats,
    n_steps: int,
    weights: Floats | None = None,
) -> tuple[Floats, Evidence]:
    """Take Gauss-Newton steps, penalised for departing from `prior_mm`. The evidence is that before the last step."""
    for _ in range(n_steps):
        found = level.compare(level.warp(source, control_mm), guides)
        restoring = restoring_force(stencil, level.coarsen(control_mm - prior_mm))
        control_mm = control_mm + level.step(found if weights is None else found.weighted(weights), stencil, restoring)
    return control_mm, found
