"""The noise scan of raw data: a scan's own, or the earlier measurement that its header depends on."""

import io
import logging
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from stillheart.gadgets.mrd.exam import of_measurement
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_COILS, check_limit
from stillheart.gadgets.mrd.readouts import NOISE
from stillheart.gadgets.mrd.records import Readout
from stillheart.gadgets.store import Store
from stillheart.models.core.arrays import Complexes
from stillheart.models.recon.coils import whitening

log = logging.getLogger(__name__)

RECORD = "noise.npz"
MIN_SAMPLES_A_COIL = 4


class Noise:
    """The coil covariance of a scan's noise. It reaches later scans through the `store`, if there is one."""

    def __init__(self, header: Header, store: Store | None) -> None:
        self._header, self._store = header, store
        self._covariances: dict[int, Complexes] = {}
        self._n_samples: Counter[int] = Counter()

    def add(self, data: Complexes) -> None:
        """Take the samples (coil, sample) of one noise readout."""
        check_limit(len(data), MAX_COILS, "coils")
        self._covariances[len(data)] = self._covariances.get(len(data), 0) + data @ data.conj().T
        self._n_samples[len(data)] += data.shape[1]

    def whitening(self, n_coils: int) -> Complexes | None:
        """None unless this scan, or the one that it depends on, has enough noise samples from these coils."""
        covariance = self._covariances[n_coils] if self._suffices(n_coils) else self._of_dependency(n_coils)
        return None if covariance is None else whitening(covariance)

    def keep(self) -> None:
        """Store it for the scans of this patient that name this measurement."""
        exam = of_measurement(self._header, self._header.measurement_id)
        covariances = {f"covariance_{n}": each for n, each in self._covariances.items() if self._suffices(n)}
        if not (self._store and exam.digest and covariances):
            return
        content = io.BytesIO()
        np.savez(content, coil_names=np.array(self._header.coil_names, str), **covariances)  # type: ignore[arg-type]
        try:
            self._store.save(exam, RECORD, content.getvalue())
        except OSError as error:
            log.warning("The noise scan could not be stored: %s", error.strerror)

    def _suffices(self, n_coils: int) -> bool:
        return self._n_samples[n_coils] >= MIN_SAMPLES_A_COIL * n_coils

    def _of_dependency(self, n_coils: int) -> Complexes | None:
        exam = of_measurement(self._header, self._header.noise_id)
        if not (self._store and exam.digest):
            return None
        try:
            with np.load(io.BytesIO(self._store.load(exam, RECORD))) as record:
                covariance, names = record[f"covariance_{n_coils}"], record["coil_names"].tolist()
        except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
            log.warning("The noise scan that the header names has not come for these coils, or has expired")
            return None
        if (order := coil_order(names, self._header.coil_names, n_coils)) is None:
            log.warning("The noise scan that the header names is of other coils, and is not used")
            return None
        return np.asarray(covariance[np.ix_(order, order)])


def coil_order(in_noise: Sequence[str], in_scan: Sequence[str], n_coils: int) -> list[int] | None:
    """Each coil's channel in a noise scan, by the names in the two headers, or None if the coils differ."""
    if in_noise == in_scan or not (in_noise and in_scan):
        return list(range(n_coils))
    same_coils = sorted(in_noise) == sorted(in_scan) and len(set(in_scan)) == n_coils
    return [in_noise.index(name) for name in in_scan] if same_coils else None


def keep_noise(header: Header, items: Iterable[object], store: Store) -> None:
    """Read a scan that asks for no images to its end, and store its noise."""
    noise = Noise(header, store)
    for item in items:
        if isinstance(item, Readout) and item.head.flags & NOISE:
            noise.add(item.data)
    noise.keep()
