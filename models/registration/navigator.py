"""The subject's own relation between breathing and deformation, learned as frames arrive."""

from collections import deque
from collections.abc import Callable

import numpy as np

from stillheart.models.core import plsr
from stillheart.models.core.arrays import Floats

# All are empirical.
N_WINDOWS = 8  # that make up the navigator
N_COMPONENTS = 2  # the depth of a breath, and whether it is going in or out
MIN_EXAMPLES, MAX_EXAMPLES = 4, 30  # the frames needed for a prediction, and the most recent ones that are kept
MIN_EDGE_STRENGTH_PER_MM2 = 1e-3  # added before the logarithm, for a window that has no edge at all


class BreathingModel:
    """Predicts a frame's whole deformation from a navigator, which it places itself.

    A reading is the displacement (2, window) that a coarse registration found, so contrast does not affect it.
    The navigator is the few windows that move most and have had a clear edge in every frame. In practice they
    lie on the diaphragm and the chest wall.
    """

    def __init__(self) -> None:
        self._readings: deque[Floats] = deque(maxlen=MAX_EXAMPLES)
        self._mean_log_strength = np.zeros(1, np.float32)
        self._deformations: deque[Floats] = deque(maxlen=MAX_EXAMPLES)

    def learn(self, reading_mm: Floats, edge_strength: Floats, control_mm: Floats) -> None:
        """Add the reading (2, window) and deformation (2, control row, control column) of a well registered frame.

        `edge_strength` (window,) is how sharply each window fixed the displacement: the trace of the cost's Hessian.
        """
        self._readings.append(reading_mm)
        change = np.log(edge_strength + MIN_EDGE_STRENGTH_PER_MM2) - self._mean_log_strength
        self._mean_log_strength = self._mean_log_strength + change / len(self._readings)
        self._deformations.append(control_mm)

    def convert(self, to_grid: Callable[[Floats], Floats]) -> None:
        """Carry what has been learned over to another grid of control points."""
        self._deformations = deque(map(to_grid, self._deformations), maxlen=MAX_EXAMPLES)

    def predict(self, reading_mm: Floats) -> Floats | None:
        """The deformation in mm that goes with a reading (2, window), or None while there are too few examples."""
        if len(self._readings) < MIN_EXAMPLES:
            return None
        readings = np.array([*self._readings, reading_mm])
        score = readings.var(axis=0).sum(axis=0) * np.exp(self._mean_log_strength)
        navigator = np.argsort(-score)[:N_WINDOWS]
        signals = readings[:, :, navigator].reshape(len(readings), -1).astype(float)
        outputs = np.array(self._deformations)
        predicted = plsr.predict(signals[:-1], outputs.reshape(len(outputs), -1), signals[-1], N_COMPONENTS)
        return predicted.reshape(outputs.shape[1:]).astype(np.float32)
