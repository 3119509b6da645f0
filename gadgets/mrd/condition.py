"""What a scan says of the patient's condition."""

import re

from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image

STRESS, REST = "stress", "rest"
_WORDS = {STRESS: r"stress|adenosine?|adeno|regadenosone?|dipyridamole?|dobutamine?", REST: r"rest|resting"}


def condition_named(name: str) -> str:
    """`STRESS` or `REST` if a scan's name says one and not the other, or else an empty string."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    said = [condition for condition, any_of in _WORDS.items() if re.search(f"(?<![a-z])({any_of})(?![a-z])", words)]
    negated = re.search(r"(?<![a-z])(no|non|pre|post|before|after|without)[^a-z]*(" + _WORDS[STRESS] + ")", words)
    return said[0] if len(said) == 1 and not negated else ""


def stress_or_rest(header: Header, image: Image) -> str:
    """`STRESS` or `REST` if the scan of this frame says so, or else an empty string."""
    names = [
        header.text("measurementInformation/seriesDescription"),
        *image.texts("SeriesDescription"),
        header.text("measurementInformation/protocolName"),
    ]
    return next(filter(None, map(condition_named, names)), "")
