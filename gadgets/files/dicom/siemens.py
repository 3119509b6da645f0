"""Siemens's own headers: the CSA header of an image, and the text of the protocol. A damaged one states nothing."""

import functools
import re
import warnings
from typing import Any

from stillheart.gadgets.files.dicom.frames import DicomFrame, Private

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")
    from nibabel.nicom import ascconv, csareader

_csa_reader: Any = csareader  # neither has type annotations
_protocol_reader: Any = ascconv

CSA_IMAGE = Private(0x00291010, "SIEMENS CSA HEADER")
PROTOCOLS = (Private(0x00291020, "SIEMENS CSA HEADER"), Private(0x00211019, "SIEMENS MR SDS 01"))  # the second is XA's
_TEXT = re.compile(rb"### ASCCONV BEGIN.*?### ASCCONV END", re.DOTALL)
# Other lines hold free text, which the parser may refuse.
_NUMBER_LINE = re.compile(
    r"^((?:(?:sPrepPulses|sKSpace|sFastImaging|sPat)\.\w+|alTI|ucSequenceType)(?:\[\d{1,2}\])?)"
    r"[ \t]*=[ \t]*(0x[0-9a-f]+|\d+(?:\.\d*)?)(?=\s)",
    re.MULTILINE | re.IGNORECASE,
)
_FILE_NAME = re.compile(rb'tSequenceFileName\s*=\s*"+%\w+%[\\/]+(\w+)')
_NAME_OF_TYPE = {1: "tfl", 2: "tfi"}  # by `ucSequenceType`, for a sequence that can be either
N_PROTOCOLS_KEPT = 8


class Protocol:
    """The protocol of a frame's scan, which is empty if the frame has none. It leaves out whatever is zero."""

    def __init__(self, frame: DicomFrame) -> None:
        held = (frame.private_value(attribute) for attribute in PROTOCOLS)
        self._text = _text_in(*(each for each in held if isinstance(each, bytes)))

    @property
    def sequence_name(self) -> str:
        """What stands in for a `SequenceName` that an anonymiser has removed, or an empty string."""
        found = _FILE_NAME.search(self._text)
        name = found[1].decode() if found else ""
        return name if name.startswith(("tfi", "tfl")) else _NAME_OF_TYPE.get(round(self.number("ucSequenceType")), "")

    def numbers(self, name: str) -> list[float]:
        """The entries of a list such as `sPrepPulses.adT2PrepDuration`, or the one number of that name."""
        value: Any = _parsed(self._text)
        for part in name.split("."):
            value = value.get(part, []) if isinstance(value, dict) else []
        return [float(each or 0) for each in value] if isinstance(value, list) else [float(value)]

    def number(self, name: str) -> float:
        """The first of its `numbers`, or zero."""
        return next(iter(self.numbers(name)), 0.0)


def image_number(frame: DicomFrame, name: str) -> float:
    """An entry of the frame's CSA header, or zero."""
    held = frame.private_value(CSA_IMAGE)
    try:
        return float(_csa_reader.get_scalar(_csa_reader.read(held), name) or 0) if held else 0.0
    except Exception:  # the reader asserts, and raises whatever the bytes lead to
        return 0.0


@functools.lru_cache(N_PROTOCOLS_KEPT)
def _text_in(*headers: bytes) -> bytes:
    """The first protocol in these private headers, which the frames of a series have in common."""
    return next((found[0] for header in headers if (found := _TEXT.search(header))), b"")


@functools.lru_cache(N_PROTOCOLS_KEPT)
def _parsed(text: bytes) -> dict[str, Any]:
    lines = [f"{name} = {value}" for name, value in _NUMBER_LINE.findall(text.decode("latin-1"))]
    try:
        return dict(
            _protocol_reader.parse_ascconv("\n".join(["### ASCCONV BEGIN ###", *lines, "### ASCCONV END ###"]))[0]
        )
    except (AttributeError, SyntaxError, TypeError, ascconv.AscconvParseError):
        return {}
