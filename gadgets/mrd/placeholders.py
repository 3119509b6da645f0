"""Ids that an anonymiser or a converter writes for everyone, and which therefore name no one."""

import re

_WORDS = (
    "anon(ym[a-z]{0,7})?|de-?id(ent[a-z]{0,9})?|unknown|unk|unspecified|undefined|unnamed|none|null|nil|nan|na|empty|blank|"
    "removed|redacted|deleted|hidden|masked|withheld|dummy|default|placeholder|missing|test|john|jane|doe|no|not|set|"
    "available|provided|specified|applicable|given|patient|pat|subject|study|frame|of|reference|name|id|uid|x"
)
_COUNTING = "01234567890123456789"
_BARE_ROOTS = ("1.2.840", "1.2.840.10008", "1.3.6.1.4.1", "1.3.12.2.1107", "1.2.826.0.1.3680043", "2.25", "2.999")
_UUID_ROOT = "2.25."
FEWEST_UID_PARTS = 3
FEWEST_FILLER_DIGITS = 3


def is_placeholder(text: str) -> bool:
    """Whether an id is empty, only words such as ANON or "patient id", or a filler such as xxxx, 0000 or 12345.

    A word with a number, such as ANON0412, is a pseudonym, and so an id.
    """
    if re.fullmatch(r"\d+(\.\d+)+", text := text.strip()):
        return _is_dummy_uid(text)
    plain = re.sub(r"[\W_]", "", text.casefold())
    digits = re.sub("[^0-9]", "", plain)
    letters = re.sub("[0-9]", "", plain)
    if not (re.fullmatch(f"(?:{_WORDS}){{0,6}}", letters) or re.fullmatch(r"(.)\1{2,}", letters)):
        return False
    counts_or_repeats = _COUNTING.startswith(digits) or _COUNTING[1:].startswith(digits) or len(set(digits)) == 1
    return not digits.strip("0") or (not letters and len(digits) >= FEWEST_FILLER_DIGITS and counts_or_repeats)


def _is_dummy_uid(uid: str) -> bool:
    """One that is too short, only counts or repeats, or has nothing but zeros after an organisation's root."""
    parts = re.sub(r"(\.0+)+$", "", uid).split(".")
    if len(parts) < FEWEST_UID_PARTS or ".".join(parts) in _BARE_ROOTS:
        return True
    counts = parts == [str(n) for n in range(1, len(parts) + 1)] or _COUNTING[1:].startswith("".join(parts))
    repeats = len(set("".join(parts[1:]))) == 1 or set("".join(parts[2:])) == {"9"}
    return counts or (repeats and not uid.startswith(_UUID_ROOT))
