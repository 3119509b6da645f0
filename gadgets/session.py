"""One scan over one connection, whichever host accepted it."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator

from stillheart.gadgets import chain, updates, wire
from stillheart.gadgets.connection import Connection
from stillheart.gadgets.errors import ScanError, describe
from stillheart.gadgets.header import Header
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import PATHS, Settings
from stillheart.gadgets.store import Store

log = logging.getLogger(__name__)

ErrorForm = Callable[[str], wire.Message]


def error_for_client(reason: str) -> wire.Message:
    """An error as an MRD client takes it."""
    return wire.Text(f"ERROR {reason}")


def serve_scan(
    connection: Connection, error_form: ErrorForm, store: Store, preamble: Iterable[wire.Message] = ()
) -> None:
    """Run the scan that arrives on `connection`, and close it. No failure ends without its reason being sent.

    `preamble` holds the opening messages, where the host has already read them.
    """
    try:
        messages = itertools.chain(preamble, connection.messages)
        settings, header = _opening(messages)
        for name in PATHS:
            if getattr(settings, name):
                raise ScanError(f"The setting {name} names a file, so it is only for offline runs")
        if settings.feedback and error_form is wire.GadgetError:
            raise ScanError("The setting feedback needs a direct connection; Gadgetron cannot pass message 1028 on")
        for image in process(messages, header, settings, store):
            if settings.feedback and image.meta.get(updates.KIND_KEY) == updates.APPLY:
                connection.send(updates.feedback(image))
            connection.send(image)
        log.info("Finished a %s scan", settings.pipeline)
    except Exception as error:
        log.error("Scan failed: %s", describe(error), exc_info=not isinstance(error, (ScanError, OSError)))
        with contextlib.suppress(OSError):
            connection.send(error_form(describe(error)))
    finally:
        connection.close()


def _opening(messages: Iterator[wire.Message]) -> tuple[Settings, Header]:
    match next(messages, None):
        case wire.ChainName(name):
            document = chain.shipped(name)
        case wire.ChainXml(document):
            pass
        case _:
            raise ScanError("A scan must start with its chain (message 1 or 2)")
    settings = Settings.parse(chain.properties(document))
    header = next(messages, None)
    if not isinstance(header, Header):
        raise ScanError("The MRD header (message 3) must follow the chain")
    return settings, header
