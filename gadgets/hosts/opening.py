"""The opening of a scan: its chain, its header and, from OpenRecon and FIRE, its parameters as JSON."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from stillheart.gadgets.hosts import chain_xml
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.settings import Settings, all_kinds, path_names

SCANNER_BITS = 12
_PARALLEL = "encoding[1]/parallelImaging"


class Opening(NamedTuple):
    """What a peer asked for, and the messages that follow."""

    settings: Settings
    header: Header
    rest: Iterator[wire.Message]


def read_opening(messages: Iterator[wire.Message], defaults: Defaults, *, direct: bool) -> Opening | None:
    """None if the peer only came to see that the server answers. A peer that is not `direct` is Gadgetron.

    The JSON parameters outrank the server's `defaults`, which outrank only those of a shipped chain.
    """
    request = next(messages, None)
    if request is None:
        return None
    if not isinstance(request, wire.ChainName | wire.ChainXml):
        raise ScanError("A scan must start with its chain (message 1 or 2)")
    header = next(messages, None)
    if not isinstance(header, Header):
        raise ScanError("The MRD header (message 3) must follow the chain")
    following = list(itertools.islice(messages, 1))
    parameters = _parameters(following[0]) if following else None

    asked = dict(parameters or {})
    if name := asked.pop("config", "") or _name(request):
        properties = chain_xml.properties(chain_xml.shipped(name))
    else:
        asked = chain_xml.properties(request.document) | asked  # type: ignore[union-attr]
        properties = {"pipeline": defaults.pipeline}
    pipeline = (properties | asked)["pipeline"]
    properties |= defaults.of(pipeline)
    if named := [name for name in path_names(pipeline) if asked.get(name)]:
        raise ScanError(f"The setting {named[0]} names a file, so it is only for offline runs and serve --set")
    stated_bits = header.user_number("BitsStored")
    if direct and (stated_bits or parameters is not None):
        properties["bits"] = f"{stated_bits or SCANNER_BITS:g}"
    settings = Settings.parse(properties | asked)
    if settings.feedback and not direct:
        raise ScanError("The setting feedback needs a direct connection; Gadgetron cannot pass message 1028 on")
    mode = header.text(f"{_PARALLEL}/calibrationMode")
    accelerated = header.number(f"{_PARALLEL}/accelerationFactor/kspace_encoding_step_1", 1) > 1
    if settings.calibrates_each_frame and not direct and accelerated and mode in ("separate", "interleaved"):
        raise ScanError(f"This chain would leave {mode} calibration aliased; use {settings.pipeline}_raw.xml")
    return Opening(settings, header, itertools.chain(following, messages))


def _name(request: wire.ChainName | wire.ChainXml) -> str:
    """FIRE may send a bare name in place of XML."""
    if isinstance(request, wire.ChainName):
        return request.name or " "
    return "" if b"<" in request.document else request.document.decode(errors="replace") or " "


def _parameters(message: wire.Message) -> dict[str, str] | None:
    """OpenRecon allows only letters and digits in a name, so `lookLocker` stands for `look_locker`.

    Its dialog cannot leave a number blank either, so a zero there leaves a setting that may be unknown unset.
    """
    if not (isinstance(message, wire.Text) and message.text.lstrip("\ufeff \t\r\n").startswith("{")):
        return None
    kinds = all_kinds()
    names = {name.replace("_", ""): name for name in kinds}
    try:
        given = json.loads(message.text.encode()).get("parameters", {}).items()
    except (AttributeError, RecursionError, ValueError) as error:
        raise ScanError(f"The JSON parameters cannot be read: {error}") from None
    texts = {names.get(key.lower(), key): str(value) for key, value in given if value not in (None, "")}
    optional = {name for name, kind in kinds.items() if kind in (float | None, int | None)}
    return {name: text for name, text in texts.items() if name not in optional or text.strip("0.")}
