"""The ECV stage."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from stillheart.gadgets.maps.relaxation import T1
from stillheart.gadgets.maps.segments import MappedSlice, Quantity, SegmentSettings
from stillheart.gadgets.measurements import Figure, rounded
from stillheart.gadgets.mrd.condition import NATIVE, POST_CONTRAST
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.pairs.record import Facts, SliceRecord
from stillheart.gadgets.pairs.stage import Paired, PairStage
from stillheart.gadgets.results import Series
from stillheart.gadgets.settings import OF_ONE_PATIENT, as_scan_error
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Finding
from stillheart.models import NoPairError, map_ecv
from stillheart.models.pairs.ecv import FIELD_TOLERANCE_T, checked_haematocrit, is_native

ECV = Series("ECV", 17, "Extracellular volume", "%", "bids:viridis")
FIELD_PATH = "acquisitionSystemInformation/systemFieldStrength_T"
FIT_SETTINGS = ("look_locker", "short_rests", "inversion_efficiency")


@dataclass(frozen=True, kw_only=True)
class EcvSettings(SegmentSettings):
    """The settings of `EcvStage`.

    Attributes
    ----------
    native
        The result folder of the native scan. Without it, the exam's store is searched.
    haematocrit
        The measured one, as a fraction or in percent. Zero, which a scanner's dialog sends for none, is not known.
    """

    native: Path | None = field(default=None, metadata=OF_ONE_PATIENT)
    haematocrit: float | None = field(default=None, metadata=OF_ONE_PATIENT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.haematocrit:
            with as_scan_error("The setting"):
                checked_haematocrit(self.haematocrit)


class EcvStage(PairStage):
    """Keeps a native T1 map, and gives one after contrast its ECV."""

    source, series, shown, product = T1, ECV, (0, 80), "ECV"
    fit_settings: ClassVar[tuple[str, ...]] = FIT_SETTINGS

    def __init__(
        self, header: Header, settings: EcvSettings, store: Store | None, given: list[SliceRecord] | None
    ) -> None:
        super().__init__(header, store, given)
        self._settings, self._inline = settings, store is not None

    def facts(self, item: MappedSlice, quantity: Quantity) -> Facts:
        """The field, and the settings that change T1. The automatic `look_locker` is on wherever it applies."""
        fit = {name: getattr(self._settings, name) for name in self.fit_settings}
        if "look_locker" in fit:
            fit["look_locker"] = fit["look_locker"] is not False
        return fit | {"field_t": self._header.number(FIELD_PATH, 0)}

    def condition(self, own: SliceRecord) -> str:
        """By the setting, or else by the T1 of its blood."""
        return self._settings.stated_condition() or _shown_condition(own)

    def remarks(self, own: SliceRecord, key: SliceKey) -> list[Finding]:
        """A setting that the map contradicts is likely to be meant for another scan."""
        stated, shown = self.condition(own), _shown_condition(own)
        message = f"the setting condition makes this scan {stated}, but its T1 is that of a {shown} one"
        return [] if stated == shown else [Finding("condition_contradicted", message, key=key)]

    def waits(self, own: SliceRecord) -> bool:
        """Only a native map does, so each scan after contrast finds the same one."""
        return self.condition(own) == NATIVE

    def seeks(self, own: SliceRecord) -> bool:
        """Only a map after contrast does."""
        return self.condition(own) != NATIVE

    def why_alone(self, own: SliceRecord) -> str:
        """Nothing is said of a native scan, nor offline unless a haematocrit shows that an ECV is wanted."""
        if self._given is not None:
            return "the native scan could not be corrected"
        if self.condition(own) == NATIVE:
            return ""
        if not self._inline:
            return "the setting native must name the native scan's result" if self._settings.haematocrit else ""
        if self._store and self._store.of_one_exam:
            return "this exam has no native T1 map before it, in the same frame of reference"
        if not own.exam.digest:
            return "the header does not name the patient, study and frame of reference"
        return "this exam has had no native T1 map within the last hour"

    def haematocrit(self) -> float | None:
        """The setting, or else the header's user parameter of that name."""
        return self._settings.haematocrit or self._header.user_number("haematocrit") or None

    def pair(self, earlier: SliceRecord, own: SliceRecord, key: SliceKey, why_apart: str) -> Paired:
        """Without a `haematocrit`, a synthetic one is taken."""
        for name in self.fit_settings:
            if (theirs := earlier.facts[name]) != (ours := own.facts[name]):
                raise NoPairError(f"the native map was fitted with {name}={theirs} and this one with {ours}".lower())
        fields_t = [each.facts["field_t"] for each in (own, earlier) if each.facts["field_t"]]
        if fields_t and max(fields_t) - min(fields_t) > FIELD_TOLERANCE_T:
            raise NoPairError("the two scans were taken at different field strengths")
        ecv = map_ecv(earlier.map, own.map, self.haematocrit(), field_t=next(iter(fields_t), None), why_apart=why_apart)
        note = f"ECV uses the given haematocrit, {ecv.haematocrit:.2f}"
        if ecv.synthetic:
            note = f"ECV is synthetic: its haematocrit of {ecv.haematocrit:.2f} is estimated from the T1 of the blood"
        if ecv.swapped:
            note += "; the pair was swapped: this scan is the native one, and the other was taken after contrast"
        title = "Haematocrit, synthetic" if ecv.synthetic else "Haematocrit, as given"
        figures = [
            Figure(key, ("ecv", "haematocrit"), rounded(ecv.haematocrit, 3), title),
            Figure(key, ("ecv", "synthetic"), ecv.synthetic),
            Figure(key, ("ecv", "native_blood_t1_ms"), round(ecv.native_blood_ms), "Blood T1, native", "ms"),
            Figure(key, ("ecv", "post_blood_t1_ms"), round(ecv.post_blood_ms), "Blood T1, after contrast", "ms"),
        ]
        return Paired(ecv, note, figures, "synthetic" if ecv.synthetic else "")


def _shown_condition(own: SliceRecord) -> str:
    return NATIVE if is_native(own.map.values, own.map.labels, own.map.pixel_mm) else POST_CONTRAST


class SashaEcvStage(EcvStage):
    """Pairs maps of saturation recovery, and never with one of MOLLI, whose T1 has another bias."""

    prefix, fit_settings = "sasha_", ("n_parameters",)

    def haematocrit(self) -> float:
        """It must be given, because the formulas for a synthetic one were fitted to MOLLI."""
        if measured := super().haematocrit():
            return measured
        raise NoPairError("SASHA has no synthetic haematocrit; give the measured one as the setting haematocrit")
