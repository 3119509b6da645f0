"""The parameters that OpenRecon and FIRE send as JSON, after the header."""

import difflib
import json
from collections.abc import Iterable
from typing import NamedTuple

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import RENAMED, all_kinds

CHAIN_KEY, CUSTOM_CHAIN_KEY = "config", "customconfig"
STOCK_NAMES = ("sendoriginal", "options")  # those of python-ismrmrd-server's example, from which most sites start
# A name is taken for a mistyped setting if it is this like one by difflib's ratio, or starts with the same letters.
MISTYPED_LIKENESS, MISTYPED_LETTERS = 0.7, 4


class Parameters(NamedTuple):
    """The chain that was named, if any; our settings as text; and the names that mean nothing here."""

    chain: str
    settings: dict[str, str]
    ignored: list[str]


def read_parameters(message: wire.Message) -> Parameters | None:
    """None unless the message is JSON text. Raises `ScanError` if it is garbled, or a setting is mistyped.

    OpenRecon allows only letters and digits in a name, so `lookLocker` stands for `look_locker`. Its dialog cannot
    leave a number blank either, so a zero there leaves a setting that may be unknown unset.
    """
    if not (isinstance(message, wire.Text) and message.text.lstrip("\ufeff \t\r\n").startswith("{")):
        return None
    try:
        given = json.loads(message.text.encode()).get("parameters", {}).items()
    except (AttributeError, RecursionError, ValueError) as error:
        raise ScanError(f"The JSON parameters cannot be read: {error}") from None
    kinds = all_kinds() | dict.fromkeys(RENAMED, float | None)  # so that the settings can give the new name
    names = {_plain(name): name for name in (*kinds, CHAIN_KEY, CUSTOM_CHAIN_KEY)}
    settings, ignored = {}, []
    for key, value in given:
        if value in (None, "") or _plain(key) in STOCK_NAMES:
            continue
        if name := names.get(_plain(key)):
            if kinds.get(name) not in (float | None, int | None) or str(value).strip("0."):
                settings[name] = str(value)
        elif meant := _resembled(_plain(key), names):
            raise ScanError(f"Unknown setting {key!r}; did you mean {names[meant]}?")
        else:
            ignored.append(key)
    chain, custom_chain = settings.pop(CHAIN_KEY, ""), settings.pop(CUSTOM_CHAIN_KEY, "")
    return Parameters(custom_chain or chain, settings, ignored)


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _resembled(name: str, known: Iterable[str]) -> str:
    """The known name of which this may be a slip, or an empty string."""
    alike = difflib.get_close_matches(name, known, 1, MISTYPED_LIKENESS)
    alike += [each for each in known if each[:MISTYPED_LETTERS] == name[:MISTYPED_LETTERS]]
    return alike[0] if alike else ""
