"""The ECG that the scanner records."""

import itertools
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.records import Waveform
from stillheart.gadgets.mrd.timing import TICK_MS, ticks
from stillheart.models.core.arrays import Doubles
from stillheart.simulator.phantom.physiology import Physiology

BASELINE, R_WAVE = 2048, 1500  # in the waveform's whole numbers


def waveforms(physiology: Physiology, scan_start_s: float) -> Iterator[tuple[float, Waveform]]:
    """The time of each beat and its waveform: a lead, and a channel that marks the R waves that the scanner saw."""
    for start_s, end_s in itertools.pairwise(physiology.beats_s):
        since_s = np.arange(0, end_s - start_s, TICK_MS / 1000)
        trigger = (since_s == 0) & (start_s in physiology.triggers_s)
        data = np.array([BASELINE + R_WAVE * _lead(since_s, end_s - start_s), trigger]).astype(np.uint32)
        head = ismrmrd.WaveformHeader(
            version=1,
            time_stamp=ticks(1000 * (scan_start_s + start_s)),
            number_of_samples=len(since_s),
            channels=2,
            sample_time_us=1000 * TICK_MS,
        )
        yield start_s, Waveform(head, data)


def _lead(since_s: Doubles, length_s: float) -> Doubles:
    """One beat, as Gaussians for the R wave, which has a height of one, and for the S, T and next P wave."""
    waves = [
        (0.0, 0.012, 1.0),
        (0.035, 0.012, -0.2),
        (0.3 * np.sqrt(length_s), 0.04, 0.25),
        (length_s - 0.15, 0.025, 0.12),
    ]
    return np.asarray(sum(height * np.exp(-0.5 * ((since_s - at_s) / width_s) ** 2) for at_s, width_s, height in waves))
