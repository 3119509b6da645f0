"""What an image's own spectrum says about the lines of k-space that it was made from.

Rows run along the phase encoding. The median power of a line is set by noise and fine detail, so it changes little
with the anatomy, and falls by 15 to 25 dB where the line was never acquired: the coil combination leaks the rest into
it. A magnitude image spreads such a loss over both sides of k-space, where it is 3 to 6 dB. The limits are empirical.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from stillheart.models.core.arrays import Doubles
from stillheart.models.core.medians import row_medians

N_BANDS = 8  # on each side of the centre
MIN_SIDE = 4 * N_BANDS  # pixels
RANGE_DB = 50.0  # what lies further below the strongest line is rounding error
LOPSIDED_DB, LOPSIDED_LINES = 9.0, 3
COMPLEX_LOSS_DB = 8.0
MAGNITUDE_LOSS_DB, MAGNITUDE_EXCESS_DB, MAGNITUDE_MIN_OTHERS = 3.5, 2.0, 3
UNSAMPLED_DB = 6.0  # below the same band along the readout
FOLDED_CORRELATION = 0.9


@dataclass(frozen=True)
class Spectrum:
    """The levels of an image's k-space, in dB below the strongest line.

    Attributes
    ----------
    lines_db
        (side, distance): each line above and below the centre, from the nearest outwards.
    bands_db
        (direction, side, band): the same in bands, along the phase encoding and along the readout.
    is_complex
        Whether the image has kept its phase.
    """

    lines_db: Doubles
    bands_db: Doubles
    is_complex: bool

    @classmethod
    def of(cls, image: NDArray[Any]) -> "Spectrum | None":
        """That of an image (row, column), or None if it is tiny, flat or not finite."""
        if min(image.shape) < MIN_SIDE or not (np.isfinite(image).all() and image.any()):
            return None
        power = np.abs(fft.fft2(image / np.abs(image).max())) ** 2
        lines, columns = _sides(row_medians(power)), _sides(row_medians(power.T))
        if not (lines.any() and columns.any()):
            return None
        lines_db, columns_db = _decibels(lines), _decibels(columns)
        return cls(lines_db, np.array([_bands(lines_db), _bands(columns_db)]), bool(np.iscomplexobj(image)))

    def is_lopsided(self, reach: int) -> bool:
        """Whether adjacent lines are far weaker than their mirror images, within `reach` lines of the centre."""
        excess_db = np.subtract(*self.lines_db[:, :reach])
        if len(excess_db) < LOPSIDED_LINES:
            return False
        return bool(np.abs(sliding_window_view(excess_db, LOPSIDED_LINES).mean(axis=1)).max() > LOPSIDED_DB)


class Envelope:
    """The weakest that each band has been in the sound frames of a series.

    Partial Fourier, interpolation and filters shape all frames alike, so they are part of it.
    """

    def __init__(self) -> None:
        self._n_frames = 0
        self._lowest_db = np.full((2, 2, N_BANDS), np.inf)

    def add(self, spectrum: Spectrum) -> None:
        """Take in a sound frame."""
        self._n_frames += 1
        self._lowest_db = np.minimum(self._lowest_db, _measures_db(spectrum))

    def lacks_lines(self, spectrum: Spectrum) -> bool:
        """Whether a frame is weaker in some band, and by more than its contrast explains."""
        if self._n_frames < (1 if spectrum.is_complex else MAGNITUDE_MIN_OTHERS):
            return False
        loss_db, excess_db = self._lowest_db - _measures_db(spectrum)
        if spectrum.is_complex:
            return bool(min(loss_db.max(), excess_db.max()) > COMPLEX_LOSS_DB)
        # What a magnitude image has in the bands that no frame sampled follows its contrast.
        sampled = self._lowest_db[1] > -UNSAMPLED_DB
        return bool(
            (sampled & (loss_db > MAGNITUDE_LOSS_DB)).any() and (sampled & (excess_db > MAGNITUDE_EXCESS_DB)).any()
        )


def is_folded(image: NDArray[Any], period_rows: float) -> bool:
    """Whether a complex image (row, column) repeats itself after `period_rows`, as undersampling leaves it.

    Only the mixed derivative is compared, since smooth tissue and straight edges resemble themselves at any shift.
    """
    n_shared = int(len(image) - period_rows) - 1
    if n_shared < 2 or not (np.isfinite(image).all() and image.any()):
        return False
    ramp = np.exp(2j * np.pi * fft.fftfreq(len(image)) * period_rows)[:, None]
    shifted = fft.ifft(fft.fft(image, axis=0) * ramp, axis=0)
    here, there = (np.diff(np.diff(each[:n_shared].astype(complex), axis=0), axis=1) for each in (image, shifted))
    return bool(abs(np.vdot(here, there)) > FOLDED_CORRELATION * np.linalg.norm(here) * np.linalg.norm(there))


def _measures_db(spectrum: Spectrum) -> Doubles:
    """The bands along the phase encoding, and their excess over those along the readout, which contrast moves too."""
    phase_db, readout_db = spectrum.bands_db
    return np.array([phase_db, phase_db - readout_db.max(axis=0)])


def _sides(levels: Doubles) -> Doubles:
    """(side, distance), from the order of the FFT. The centre and the Nyquist line have no mirror image."""
    reach = (len(levels) - 1) // 2
    return np.array([levels[1 : reach + 1], levels[: -reach - 1 : -1]], float)


def _decibels(power: Doubles) -> Doubles:
    return np.asarray(10 * np.log10(np.maximum(power / power.max(), 10 ** (-RANGE_DB / 10))))


def _bands(levels_db: Doubles) -> Doubles:
    """The mean level (side, band) below the highest. Where the lines do not divide evenly, inner bands get one more."""
    width, n_wider = divmod(levels_db.shape[1], N_BANDS)
    widths = width + (np.arange(N_BANDS) < n_wider)
    bands_db = np.add.reduceat(levels_db, np.cumsum(widths) - widths, axis=1) / widths
    return np.asarray(bands_db - bands_db.max())
