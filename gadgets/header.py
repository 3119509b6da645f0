"""The MRD header, read leniently: only a field that is needed can stop a scan."""

from xml.etree import ElementTree

from stillheart.gadgets.errors import ScanError

NAMESPACE = "http://www.ismrm.org/ISMRMRD"
EMPTY = f'<ismrmrdHeader xmlns="{NAMESPACE}"/>'.encode()


def parse_xml(document: bytes, name: str) -> ElementTree.Element:
    """The root of an XML document, with the namespaces taken off its tags. `name` is used in the error."""
    try:
        root = ElementTree.fromstring(document.rstrip(b"\0"))
    except (ElementTree.ParseError, LookupError) as error:
        raise ScanError(f"The {name} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


class Header:
    """An MRD header whose fields are looked up by path, such as `sequenceParameters/TI`."""

    def __init__(self, document: bytes = EMPTY) -> None:
        self.document = document.rstrip(b"\0")
        self._root = parse_xml(document, "MRD header")

    def text(self, path: str) -> str:
        """The first value at `path`, or an empty string."""
        return self._root.findtext(path, "").strip()

    def numbers(self, path: str) -> list[float]:
        """Every value at `path`."""
        texts = [element.text or "" for element in self._root.findall(path)]
        try:
            return [float(text) for text in texts if text.strip()]
        except ValueError as error:
            raise ScanError(f"The MRD header's {path} is not a number ({error})") from None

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
    def n_proton_density(self) -> int:
        """How many of a slice's first frames are declared to show proton density."""
        return int(self.user_number("NumOfProtonDensityImages"))

    def count(self, counter: str) -> int:
        """How many values of `counter` (`set`, `repetition`, ...) the header promises; 1 if it is silent."""
        limits = f"encoding[1]/encodingLimits/{counter}"
        return int(self.number(f"{limits}/maximum", 0) - self.number(f"{limits}/minimum", 0)) + 1
