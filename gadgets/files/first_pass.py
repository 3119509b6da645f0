"""The sequence of a first pass, from what its files state, as the user parameters of an MRD header."""

import contextlib
from typing import Any

from stillheart.gadgets.files.sequence_tags import SequenceTags
from stillheart.models import SaturationRecovery

Parameters = dict[str, float]
# The others' time may end at the first line of the readout.
TIMED_TO_THE_CENTRE = ("SIEMENS", "PHILIPS")
# Each is of use only beside those before it.
_ORDER = ("saturation_ms", "balanced", "flip_deg", "te_ms", "tr_ms", "n_pulses", "pd_flip_deg", "pd_spoiled")


def public_parameters(
    tags: SequenceTags, *, ti_ms: float, flip_deg: float, te_ms: float, tr_ms: float = 0.0
) -> Parameters:
    """Those that need no private header, of a scan that says that it saturates. Zero stands for what it lacks.

    Only Philips's repetition time is that of a line; Siemens's is that of the whole shot.
    """
    found = {"flip_deg": flip_deg, "te_ms": te_ms}
    if tags.vendor in TIMED_TO_THE_CENTRE:
        found["saturation_ms"] = ti_ms
    if tags.vendor == "PHILIPS":
        found["tr_ms"] = tr_ms
    found = {name: value for name, value in found.items() if value}
    return found if tags.balanced is None else found | {"balanced": float(tags.balanced)}


def possible(stated: Parameters) -> Parameters:
    """Without any that no sequence can have beside the others, so that a garbled tag cannot stop a scan."""
    kept: dict[str, Any] = {}
    for name in (name for name in _ORDER if name in stated):
        with contextlib.suppress(TypeError, ValueError):
            tried: dict[str, Any] = kept | {name: stated[name]}
            SaturationRecovery(**tried)
            kept = tried
    return kept
