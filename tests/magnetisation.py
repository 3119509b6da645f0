"""Inversion-recovery curves by the Bloch equations, pulse by pulse, with nothing of the fit's model."""

import re
from typing import NamedTuple

import numpy as np

TR_MS, N_PULSES, CENTRE_PULSE, RAMP_PULSES = 2.7, 60, 24, 5


class Curves(NamedTuple):
    """The signed `signal` (frame, tissue), whose largest value is 1 in each tissue."""

    signal: np.ndarray
    ti_ms: np.ndarray
    time_s: np.ndarray

    def frames(self, noise=0.0, n_rows=20, n_columns=20):
        """Complex frames in which each tissue has `n_rows` rows."""
        random = np.random.default_rng(0)
        clean = np.repeat(np.repeat(self.signal, n_rows, axis=1)[..., None], n_columns, axis=2)
        return clean + noise * (random.normal(size=clean.shape) + 1j * random.normal(size=clean.shape))


def molli(scheme, beats_a_minute, t1_ms, t2_ms, *, flip_deg=35.0, efficiency=0.96, rest_beats=None):
    """Balanced readouts of still tissues. `rest_beats` replaces the rests of the `scheme`."""
    t1_ms, t2_ms, beat_ms = np.atleast_1d(t1_ms), np.atleast_1d(t2_ms), 60_000 / beats_a_minute
    along, now_ms, frame_ms, shots = np.ones(len(t1_ms)), 0.0, 1000.0, []

    def recovered(start, time_ms):
        return 1 + (start - 1) * np.exp(-time_ms / t1_ms)

    for number, (n_frames, n_rests) in enumerate(re.findall(r"(\d)(?:\((\d)\))?", scheme)):
        inverted_ms = frame_ms - (100 + 80 * number)
        along, now_ms = -efficiency * recovered(along, inverted_ms - now_ms), inverted_ms
        for _ in range(int(n_frames)):
            start_ms = frame_ms - CENTRE_PULSE * TR_MS
            along, across = recovered(along, start_ms - now_ms), 0.0
            for pulse in range(N_PULSES):
                flip = np.radians(flip_deg) * min(1, (pulse + 0.5) / RAMP_PULSES) * (-1) ** pulse
                across, along = (
                    across * np.cos(flip) + along * np.sin(flip),
                    along * np.cos(flip) - across * np.sin(flip),
                )
                if pulse == CENTRE_PULSE:
                    shots.append((across, frame_ms - inverted_ms, frame_ms / 1000))
                across, along = across * np.exp(-TR_MS / t2_ms), recovered(along, TR_MS)
            now_ms, frame_ms = start_ms + N_PULSES * TR_MS, frame_ms + beat_ms
        frame_ms += beat_ms * (rest_beats or int(n_rests or 0))
    signal, ti_ms, time_s = map(np.array, zip(*shots))
    return Curves(signal / np.abs(signal).max(axis=0), ti_ms, time_s)


def stone(t1_ms, efficiency=0.9):
    """One image to an inversion, six seconds apart, after a frame without inversion."""
    ti_ms = np.array([30000, 135, 1035, 1935, 2835, 3735, 350, 1250, 2150, 3050, 3950.0])
    signal = 1 - (1 + efficiency) * np.exp(-ti_ms[:, None] / np.atleast_1d(t1_ms))
    return Curves(signal, ti_ms, 6.0 * np.arange(len(ti_ms)))
