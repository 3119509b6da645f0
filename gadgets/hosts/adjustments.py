"""Connections that ask for no images. A scanner makes them ahead of its scans, and they are no error."""

import re
from collections.abc import Iterable, Iterator

import ismrmrd

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.header import Header, parse_xml
from stillheart.gadgets.mrd.readouts import NOISE, flags
from stillheart.gadgets.mrd.records import Image, Readout

# Gadgetron's chains for noise scans and for queries, and python-ismrmrd-server's for no processing.
_CHAINS = re.compile(r"(\w*measurement_dependencies\w*|gtquery|isalive|null)(\.xml)?")
_GADGETS = re.compile(r"Noise\w+Gadget|DependencyQueryGadget")
_SIEMENS_PROTOCOLS = re.compile(r"Adj[A-Z]\w*")  # such as AdjCoilSens
_READOUTS = NOISE | flags(ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA)


def is_adjustment_chain(name: str, document: bytes) -> bool:
    """Whether the chain of this name or, without one, this XML only gathers or reports what later scans depend on."""
    if name:
        return bool(_CHAINS.fullmatch(name.strip()))
    root = parse_xml(document, "chain")
    gadgets = [gadget.findtext("classname", "").strip() for gadget in root.iter("gadget")]
    return bool(gadgets) and all(map(_GADGETS.fullmatch, gadgets)) and root.find(".//external") is None


def is_adjustment_scan(header: Header) -> bool:
    """Whether the header is that of one of the scanner's own adjustments."""
    return bool(_SIEMENS_PROTOCOLS.fullmatch(header.text("measurementInformation/protocolName")))


class Watched:
    """A scan's messages. Once they have ended, `only_adjusted` says if its data were all noise or coil maps."""

    def __init__(self, messages: Iterable[wire.Message]) -> None:
        self._messages, self.only_adjusted = messages, False

    def __iter__(self) -> Iterator[wire.Message]:
        for_adjustment = set()
        for message in self._messages:
            if isinstance(message, Readout | Image):
                for_adjustment.add(isinstance(message, Readout) and bool(message.head.flags & _READOUTS))
            yield message
        self.only_adjusted = for_adjustment == {True}
