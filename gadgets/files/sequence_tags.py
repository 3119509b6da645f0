"""What the public attributes of DICOM say of a sequence. A NIfTI sidecar has them under the same keywords."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stillheart.gadgets.mrd.preparations import SATURATION
from stillheart.gadgets.mrd.timing import INVERSION, Preparation

MAGNITUDE, PHASE, REAL, IMAGINARY, COMPUTED = "magnitude", "phase", "real", "imaginary", "computed"
NAME_KEYWORDS = ("SequenceName", "PulseSequenceName")
# As Siemens names its sequences, such as *tfiperf2d1; Philips its techniques, such as B-TFE; and GE its own.
_BALANCED = re.compile(r"^\W?tfi|trufi|\bs?B-?[TF]FE|fiesta", re.IGNORECASE)
_SPOILED = re.compile(r"^\W?t?fl(perf|\d|$)|\bT1-?[TF]FE|spgr", re.IGNORECASE)
_FIRST_PASS = re.compile(r"^\W?tf[il]perf", re.IGNORECASE)


def words_in(*values: object) -> set[str]:
    """The words of attributes in capitals, whether they are lists or are joined by backslashes or underscores."""
    return {word for value in values if value for word in re.findall(r"[A-Z0-9]+", str(value).upper())}


def component_of(types: set[str]) -> str:
    """What an image shows, by the values of its `ImageType` in capitals. Philips's CR is phase-corrected."""
    if any("MAP" in each for each in types - {"PHASE MAP"}):
        return COMPUTED
    if types & {"R", "REAL", "CR"}:
        return REAL
    if types & {"I", "IMAGINARY"}:
        return IMAGINARY
    return PHASE if types & {"P", "PHASE", "PHASE MAP"} else MAGNITUDE


@dataclass(frozen=True)
class SequenceTags:
    """`get` gives an attribute by its keyword, or None. `technique` is the vendor's own name for the sequence."""

    get: Callable[[str], Any]
    technique: str = ""

    @property
    def pulse(self) -> Preparation | None:
        """The preparation that it states. A saturation may come with the mark of an inversion, whose time it uses."""
        words = words_in(self.get("ScanOptions"), self.get("ScanningSequence"))
        if self.get("SaturationRecovery") == "YES" or "SR" in words or self._is_named(_FIRST_PASS):
            return SATURATION
        return INVERSION if self.get("InversionRecovery") == "YES" or "IR" in words else None

    @property
    def balanced(self) -> bool | None:
        """Whether its readout is balanced SSFP or spoiled, or None if that is not stated."""
        if self._is_named(_BALANCED):
            return True
        if self._is_named(_SPOILED) or self.get("Spoiling") in ("RF", "RF_AND_GRADIENT"):
            return False
        return True if self.get("SteadyStatePulseSequence") == "FREE_PRECESSION" else None

    @property
    def gradient_echo(self) -> bool | None:
        """None if that is not stated. The name comes first, as Siemens has marked its balanced readout SE."""
        if self.balanced is not None:
            return True
        words = words_in(self.get("ScanningSequence"), self.get("EchoPulseSequence"))
        if words & {"SE", "SPIN", "BOTH"}:
            return False
        return True if words & {"GR", "GRADIENT"} else None

    @property
    def vendor(self) -> str:
        """The first word of the maker's name in capitals, or an empty string."""
        return next(iter(str(self.get("Manufacturer") or "").upper().split()), "")

    def _is_named(self, pattern: re.Pattern[str]) -> bool:
        """The first name that shows the kind of readout counts."""
        names = (*(str(self.get(keyword) or "") for keyword in NAME_KEYWORDS), self.technique)
        known = (name for name in names if _BALANCED.search(name) or _SPOILED.search(name))
        return bool(pattern.search(next(known, "")))
