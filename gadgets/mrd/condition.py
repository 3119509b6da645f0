"""What a scan says of the patient's condition."""

import re
from typing import NamedTuple

from stillheart.gadgets.mrd import statements
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.table import FrameTable

NATIVE, POST_CONTRAST = "native", "post-contrast"
STRESS, REST = "stress", "rest"
_AGENT, _NEGATION = "gd|gad(?!get)", "no|non|before|without"
_BEFORE_CONTRAST = re.compile(rf"(?<![a-z])(pre(?!p)|nativ|({_NEGATION})[ _-]?(contrast|{_AGENT}))", re.IGNORECASE)
_AFTER_CONTRAST = re.compile(rf"post(?!er)|(?<![a-z])({_AGENT})", re.IGNORECASE)
_WORDS = {STRESS: r"stress|adenosine?|adeno|regadenosone?|dipyridamole?|dobutamine?", REST: r"rest|resting"}


class Condition(NamedTuple):
    """Each attribute is empty if the scan does not say.

    Attributes
    ----------
    contrast
        `NATIVE` or `POST_CONTRAST`.
    load
        `STRESS` or `REST`.
    """

    contrast: str
    load: str


def condition_of(table: FrameTable) -> Condition:
    """By the first of a scan's names that says. A name outweighs a stated agent, which may stand in a whole study."""
    contrast = next(filter(None, map(_contrast_named, table.names)), POST_CONTRAST if table.contrast_agent else "")
    return Condition(contrast, next(filter(None, map(condition_named, table.names)), ""))


def stress_or_rest(header: Header, image: Image) -> str:
    """`STRESS` or `REST` if the scan of this MRD image says so, or else an empty string."""
    return condition_of(FrameTable(1, names=statements.names(image, header))).load


def native_or_post(header: Header, image: Image) -> str:
    """`NATIVE` or `POST_CONTRAST` if the name of this MRD image's scan says so, or else an empty string."""
    return condition_of(FrameTable(1, names=statements.names(image, header))).contrast


def _contrast_named(name: str) -> str:
    if _BEFORE_CONTRAST.search(name):
        return NATIVE
    return POST_CONTRAST if _AFTER_CONTRAST.search(name) else ""


def condition_named(name: str) -> str:
    """`STRESS` or `REST` if a scan's name says one and not the other, or else an empty string."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    said = [load for load, any_of in _WORDS.items() if re.search(f"(?<![a-z])({any_of})(?![a-z])", words)]
    negated = re.search(f"(?<![a-z])({_NEGATION}|pre|post|after)[^a-z]*({_WORDS[STRESS]})", words)
    return said[0] if len(said) == 1 and not negated else ""
