"""Chain XML: the pipeline and settings that a chain names, and the forms derived from a shipped chain."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from stillheart.gadgets import chain
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import parse_xml
from stillheart.gadgets.settings import Settings

# Gadgetron reconstructs; it passes the raw data on for us to reconstruct; it is sent images.
FORMS = ("", "_raw", "_images")
IMAGE_READER = "<reader><dll>gadgetron_core_readers</dll><classname>ImageReader</classname></reader>"


def installed(warm_server: tuple[str, int]) -> dict[str, bytes]:
    """Every form of every chain, by the name of its file in Gadgetron's folder, such as `molli_raw_connect.xml`."""
    return {
        f"{name}{form}{suffix}.xml": derive(name, form=form, connect=connect)
        for name in chain.names()
        for form in FORMS
        for suffix, connect in (("", None), ("_connect", warm_server))
    }


def shipped(name: str) -> bytes:
    """The installed chain called `molli`, `molli.xml` or `molli_raw.xml`, say. The name is never used as a path."""
    return chain.xml_of(name.strip().removesuffix(".xml").removesuffix("_raw"))


def load(name: str) -> bytes:
    """A shipped chain, or the chain in a file. For the command line only: a client may never name a path."""
    path = Path(name)
    return path.read_bytes() if name not in chain.names() and path.is_file() else shipped(name)


def properties(document: bytes) -> dict[str, str]:
    """The Stillheart properties of a whole chain, or of the bare configuration that Gadgetron gives a gadget.

    Our hosts do not imitate Gadgetron's gadgets, so a chain must have either those of a shipped chain or none.
    """
    root = parse_xml(document, "chain")
    stream = root.find("stream")
    if stream is None:
        return _properties(root)
    configurations = stream.findall("external/configuration")
    if len(configurations) != 1:
        raise ScanError("The chain must have one <external> node, whose <configuration> names a pipeline")
    found = _properties(configurations[0])
    if (pipeline := found.get("pipeline", "")) in chain.names():
        own = _nodes(root)
        stock = (_nodes(parse_xml(shipped(name), "chain")) for name in (pipeline, *chain.names()))
        if not any(own in (nodes, nodes[-1:]) for nodes in stock):
            raise ScanError(
                f"The chain's gadgets differ from those of the shipped {pipeline} chain; only Gadgetron can run it"
            )
    return found


def settings_of(name: str, changes: Mapping[str, str]) -> Settings:
    """The settings of the chain that `load` finds, with a user's changes."""
    return Settings.parse(properties(load(name)) | dict(changes))


def with_changes(document: bytes, changes: Mapping[str, str]) -> bytes:
    """A chain whose Stillheart properties have been given new values."""
    root = parse_xml(document, "chain")
    configuration = root.find("stream/external/configuration") if root.find("stream") is not None else root
    if configuration is None:
        raise ScanError("The chain has no <external> node with a <configuration> to take the settings")
    merged = _properties(configuration) | dict(changes)
    configuration[:] = [Element("property", name=name, value=value) for name, value in merged.items()]
    return bytes(ElementTree.tostring(root))


def derive(name: str, *, form: str = "", connect: tuple[str, int] | None = None) -> bytes:
    """A shipped chain in one of its `FORMS`, which may dial a warm server at `connect`."""
    root = ElementTree.fromstring(shipped(name))
    (stream,), (external,) = root.findall("stream"), root.findall("stream/external")
    if form:
        stream[:] = [external]
        external[1][:] = [node for node in external[1] if node.get("name") != "calibrates_each_frame"]
    if form == "_images":
        (readers,) = root.findall("readers")
        # The others stay, because navigators come as readouts beside the images.
        others = [reader for reader in readers if reader.findtext("classname") != "ImageReader"]
        readers[:] = [ElementTree.fromstring(IMAGE_READER), *others]
    if connect:
        external[0] = Element("connect", address=connect[0], port=str(connect[1]))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True)) + b"\n"


def _nodes(root: Element) -> list[tuple[str, str, dict[str, str]]]:
    """The stream's nodes, without what only decides when and in which kind of message the frames are handed on."""
    nodes = [(node.tag, node.findtext("classname", "").strip(), _properties(node)) for node in root.findall("stream/*")]
    return [
        (tag, name, {key: value for key, value in settings.items() if key != "trigger_dimension"})
        for tag, name, settings in nodes
        if name != "ImageArraySplitGadget"
    ]


def _properties(parent: Element) -> dict[str, str]:
    """Gadgetron allows a property's name and value as attributes or as child elements."""
    found: dict[str, str] = {}
    for node in parent.findall("property"):
        name, value = (node.get(key, node.findtext(key, "")).strip() for key in ("name", "value"))
        if found.setdefault(name, value) != value:
            raise ScanError(f"The chain sets {name} to both {found[name]!r} and {value!r}")
    return found
