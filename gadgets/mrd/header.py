"""The MRD header, read leniently: only a field that is needed can stop a scan."""

import math
from xml.etree import ElementTree

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.limits import MAX_TEXT_BYTES, MAX_XML_DEPTH, check_limit

NAMESPACE = "http://www.ismrm.org/ISMRMRD"
EMPTY = f'<ismrmrdHeader xmlns="{NAMESPACE}"/>'.encode()


class _BoundedBuilder(ElementTree.TreeBuilder):
    """It takes the namespaces off the tags, and refuses deep nesting and entities."""

    depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ElementTree.ParseError(f"it is nested beyond the limit of {MAX_XML_DEPTH}")
        return super().start(tag.rpartition("}")[2], attributes)

    def end(self, tag: str) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])

    def doctype(self, *_: str) -> None:
        raise ElementTree.ParseError("it has a DOCTYPE")


def parse_xml(document: bytes, name: str) -> ElementTree.Element:
    """The root of an XML document, without namespaces. `name` is used in the error."""
    check_limit(len(document), MAX_TEXT_BYTES, f"bytes in the {name}")
    try:
        return ElementTree.fromstring(document, ElementTree.XMLParser(target=_BoundedBuilder()))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ScanError(f"The {name} is not valid XML: {error}") from None


class Header:
    """An MRD header whose fields are looked up by path, such as `sequenceParameters/TI`.

    Parameters
    ----------
    document
        Its XML. `ScanError` is raised if that cannot be parsed, and by any method that finds no number where one
        should be.
    """

    def __init__(self, document: bytes = EMPTY) -> None:
        self.document = document.rstrip(b"\0")
        self._root = parse_xml(self.document, "MRD header")
        self._texts: dict[str, list[str]] = {}  # by path, since the stages ask the same at every frame

    def text(self, path: str) -> str:
        """The first value at `path`, or an empty string."""
        return self._root.findtext(path, "").strip()

    def numbers(self, path: str) -> list[float]:
        """Every value at `path`."""
        if path not in self._texts:
            self._texts[path] = [element.text or "" for element in self._root.findall(path)]
        try:
            values = [float(text) for text in self._texts[path] if text.strip()]
        except ValueError:
            values = [math.nan]
        if not all(map(math.isfinite, values)):
            raise ScanError(f"The MRD header's {path} is not a number")
        return values

    def number(self, path: str, default: float | None = None) -> float:
        """The first value at `path`. It is required unless there is a `default`."""
        if values := self.numbers(path):
            return values[0]
        if default is None:
            raise ScanError(f"The MRD header lacks {path}")
        return default

    def user_number(self, name: str) -> float:
        """A numeric user parameter, or zero."""
        return self.number(f"userParameters/*[name='{name}']/value", 0)

    @property
    def vendor(self) -> str:
        """The maker of the scanner, in lower case; empty if the header names none."""
        vendor = self.text("acquisitionSystemInformation/systemVendor").lower()
        return "" if vendor in ("unknown", "none", "n/a") else vendor

    @property
    def n_proton_density(self) -> int:
        """How many of a slice's first frames are declared to show proton density."""
        return int(self.user_number("NumOfProtonDensityImages"))

    @property
    def ti_list(self) -> list[float]:
        """The list `TI`. It is in ms, but for Gadgetron's SASHA, which has its saturation times there in seconds."""
        return self.numbers("sequenceParameters/TI")

    @property
    def lists_inversions(self) -> bool:
        """Whether the list `TI` may have an entry for each inversion of frames along `contrast`, as mrseq's has."""
        listed_ms = self.ti_list
        return 1 < len(listed_ms) < self.count("contrast") and min(listed_ms) > 0

    @property
    def measurement_id(self) -> str:
        """The id by which later scans name this one; empty if it has none."""
        return self.text("measurementInformation/measurementID")

    @property
    def noise_id(self) -> str:
        """The id of the measurement that holds this scan's noise; empty if it names none."""
        for dependency in self._root.iterfind("measurementInformation/measurementDependency"):
            if dependency.findtext("dependencyType", "").strip().lower() == "noise":
                return dependency.findtext("measurementID", "").strip()
        return ""

    @property
    def coil_names(self) -> list[str]:
        """The name of each channel's coil; none if the header has no labels."""
        labels = self._root.iterfind("acquisitionSystemInformation/coilLabel")
        return [label.findtext("coilName", "").strip() for label in labels]

    @property
    def n_encodings(self) -> int:
        """How many encoding spaces the header declares."""
        return len(self._root.findall("encoding"))

    def count(self, counter: str) -> int:
        """How many values of `counter` (`set`, `repetition`, ...) the header declares; 1 if it is silent."""
        return int(self.number(f"encoding[1]/encodingLimits/{counter}/maximum", 0)) - self.minimum(counter) + 1

    def minimum(self, counter: str) -> int:
        """The first value of `counter` that the header declares; 0 if it is silent."""
        return int(self.number(f"encoding[1]/encodingLimits/{counter}/minimum", 0))
