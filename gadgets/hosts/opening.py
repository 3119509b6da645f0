"""The opening of a scan: its chain, its header and, from OpenRecon and FIRE, its parameters as JSON."""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from stillheart.gadgets.hosts import chain_xml, stock_forms
from stillheart.gadgets.hosts.adjustments import is_adjustment_chain, is_adjustment_scan
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.hosts.parameters import Parameters, read_parameters
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.recon.dicom_meta import is_converted
from stillheart.gadgets.recon.noise import keep_noise
from stillheart.gadgets.settings import Settings, path_names
from stillheart.gadgets.store import Store

log = logging.getLogger(__name__)

SCANNER_BITS, DICOM_BITS = 12, 16


class Opening(NamedTuple):
    """What a peer asked for, and the messages that follow.

    `ignored` are those of its parameters that mean nothing here. Its images are `converted` if they were DICOM files.
    """

    settings: Settings
    header: Header
    rest: Iterator[wire.Message]
    ignored: list[str]
    converted: bool


def read_opening(messages: Iterator[wire.Message], defaults: Defaults, store: Store, *, direct: bool) -> Opening | None:
    """None if the peer wants no images, as in an adjustment or a query. A peer that is not `direct` is Gadgetron.

    The JSON parameters outrank the server's `defaults`, which outrank only those of a shipped chain.
    """
    request = next(messages, None)
    if request is None:
        return None
    if not isinstance(request, wire.ChainName | wire.ChainXml):
        raise ScanError("A scan must start with its chain (message 1 or 2)")
    document = request.document if isinstance(request, wire.ChainXml) else b""
    if is_adjustment_chain(_name(request), document):
        _pass_over(messages, store)
        return None
    if (header := _header(messages)) is None:
        return None
    if is_adjustment_scan(header):
        _pass_over(itertools.chain([header], messages), store)
        return None
    following = list(itertools.islice(messages, 1))
    parameters = read_parameters(following[0]) if following else None
    if parameters:
        following = list(itertools.islice(messages, 1))
    converted = any(map(is_converted, following))

    name, asked, ignored = parameters or Parameters("", {}, [])
    if name := name or _name(request):
        properties = chain_xml.properties(chain_xml.shipped(name))
    else:
        asked = chain_xml.properties(document) | asked
        properties = {"pipeline": defaults.pipeline}
    pipeline = (properties | asked)["pipeline"]
    properties |= defaults.of(pipeline)
    if named := [name for name in path_names(pipeline) if asked.get(name)]:
        raise ScanError(f"The setting {named[0]} names a file, so it is only for offline runs and serve --set")
    stated_bits = header.user_number("BitsStored")
    if direct and (stated_bits or parameters is not None):
        properties["bits"] = f"{stated_bits or SCANNER_BITS:g}"
    if converted:  # they go back to DICOM, which holds only integers
        properties.setdefault("bits", str(DICOM_BITS))
    settings = Settings.parse(properties | asked)
    if settings.feedback and not direct:
        raise ScanError("The setting feedback needs a direct connection; Gadgetron cannot pass message 1028 on")
    rest: Iterator[wire.Message] = itertools.chain(following, messages)
    if not direct:
        stock_forms.check_header(header, settings)
        rest = stock_forms.checked(rest, settings)
    return Opening(settings, header, rest, ignored, converted)


def _pass_over(messages: Iterator[wire.Message], store: Store) -> None:
    """Read an adjustment scan or a query to its end. Later scans may depend on its noise."""
    header = next(messages, None)
    keep_noise(header if isinstance(header, Header) else Header(), messages, store)
    log.info("Passed over an adjustment scan or a query")


def _header(messages: Iterator[wire.Message]) -> Header | None:
    """None if the peer closes at once, as a query does."""
    header = next(messages, None)
    if header is None or isinstance(header, Header):
        return header
    raise ScanError("The MRD header (message 3) must follow the chain")


def _name(request: wire.ChainName | wire.ChainXml) -> str:
    """FIRE may send a bare name in place of XML."""
    if isinstance(request, wire.ChainName):
        return request.name or " "
    return "" if b"<" in request.document else request.document.decode(errors="replace") or " "
