"""The saturation-recovery sequence of a first pass, from the settings and the header."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stillheart.gadgets.measurements import USED, Figure
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.settings import Settings, as_scan_error
from stillheart.models import SaturationRecovery
from stillheart.models.perfusion.concentration import SATURATION_RANGE_MS, TE_RANGE_MS, check_baseline_t1, check_time
from stillheart.models.perfusion.deconvolution import check_flow_model

ARTERIAL = "arterial_"
SWITCHES = ("balanced", "pd_spoiled")
# Each field of `SaturationRecovery` and its setting. They differ only because the setting `te_ms` is the t2 chain's.
SETTING_OF = {field.name: field.name for field in dataclasses.fields(SaturationRecovery)} | {"te_ms": "echo_ms"}
TIME_RANGES_MS = {
    "saturation_ms": SATURATION_RANGE_MS,
    "arterial_saturation_ms": SATURATION_RANGE_MS,
    "echo_ms": TE_RANGE_MS,
    "arterial_echo_ms": TE_RANGE_MS,
}


@dataclass(frozen=True, kw_only=True)
class FlowSettings(Settings):
    """The sequence, as `SaturationRecovery` describes it. What is None comes from the header, if that states it.

    Those that start with `arterial_` are for the arterial frames of a dual sequence. Apart from the saturation time,
    each is by default that of the other frames. `echo_ms` is the sequence's `te_ms`. `echo_times_ms` is for two echoes,
    and has one time for each `contrast`. `flow_model` is as in `fit_flow`.
    """

    saturation_ms: float | None = None
    flip_deg: float | None = None
    tr_ms: float | None = None
    n_pulses: int | None = None
    pd_flip_deg: float | None = None
    baseline_t1_ms: tuple[float, ...] | None = None
    balanced: bool | None = None
    n_ramp_pulses: int | None = None
    pd_spoiled: bool | None = None
    echo_ms: float | None = None
    arterial_saturation_ms: float | None = None
    arterial_flip_deg: float | None = None
    arterial_tr_ms: float | None = None
    arterial_n_pulses: int | None = None
    arterial_pd_flip_deg: float | None = None
    arterial_balanced: bool | None = None
    arterial_echo_ms: float | None = None
    echo_times_ms: tuple[float, ...] | None = None
    flow_model: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        with as_scan_error("The settings are wrong:"):
            check_flow_model(self.flow_model)
        with as_scan_error("The sequence parameters are wrong:"):
            for name, range_ms in TIME_RANGES_MS.items():
                if getattr(self, name) is not None:
                    check_time(name, getattr(self, name), range_ms)
            for time_ms in self.echo_times_ms or ():
                check_time("echo_times_ms", time_ms, TE_RANGE_MS)
            if self.baseline_t1_ms is not None:
                check_baseline_t1(self.baseline_t1_ms)


def sequence_of(header: Header, settings: FlowSettings, *, arterial: bool) -> SaturationRecovery | None:
    """That of the myocardial or the `arterial` frames, or None without their saturation time. Raises `ScanError`."""
    stated = {}
    for field, setting in SETTING_OF.items():
        has_own = arterial and hasattr(settings, ARTERIAL + setting)
        value = _stated(header, settings, field, ARTERIAL) if has_own else None
        if value is None and not (arterial and field == "saturation_ms"):
            value = _stated(header, settings, field)
        if value is not None:
            stated[field] = value
    if "saturation_ms" not in stated:
        return None
    subject = "The arterial frames' parameters" if arterial else "The sequence parameters"
    with as_scan_error(f"{subject} are wrong:"):
        return SaturationRecovery(**stated)


def settings_used(key: SliceKey, sequence: SaturationRecovery | None, *, arterial: bool) -> Iterator[Figure]:
    """What the myocardial or the `arterial` frames were read with, whether a setting or the header gave it."""
    used = dataclasses.asdict(sequence) if sequence else {}
    if not used.get("balanced"):
        used |= {"n_ramp_pulses": None, "pd_spoiled": None}
    for field, setting in SETTING_OF.items():
        name = ARTERIAL + setting if arterial else setting
        if hasattr(FlowSettings, name):
            yield Figure(key, (USED, name), used.get(field))


def unstated_readout(header: Header, settings: FlowSettings, *, decay_unknown: bool) -> list[str]:
    """The settings that a flow in mL/min/g lacks. One pulse stands for a readout that leaves the signal as it is."""
    lacking = [name for name in ("flip_deg", "tr_ms", "n_pulses") if _stated(header, settings, name) is None]
    if _stated(header, settings, "n_pulses") == 1:
        return []
    return [*lacking, "echo_ms"] if decay_unknown else lacking


def _stated(header: Header, settings: FlowSettings, field: str, prefix: str = "") -> Any:
    """A field of the sequence by its setting, or else by the header's user parameter of either name.

    In the header, a number that is zero is not known.
    """
    setting = prefix + SETTING_OF[field]
    given = getattr(settings, setting)
    if given is not None or field == "baseline_t1_ms":
        return given
    path = "userParameters/*[name='{}']/value"
    values = header.numbers(path.format(prefix + field)) or header.numbers(path.format(setting))
    if values and field in SWITCHES:
        return bool(values[0])
    return values[0] if values and values[0] else None
