"""One scan over one connection, whichever host accepted it."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from stillheart.gadgets import updates, wire
from stillheart.gadgets.connection import Connection
from stillheart.gadgets.errors import ScanError, describe
from stillheart.gadgets.opening import read_opening
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What a host brings to each scan. `defaults` are settings, as text."""

    for_gadgetron: bool
    store: Store = field(default_factory=Store)
    defaults: Mapping[str, str] = field(default_factory=dict)

    def error(self, reason: str) -> wire.Message:
        """An error in the form that this host's peers take."""
        return wire.GadgetError(reason) if self.for_gadgetron else wire.Text(f"ERROR {reason}")


def serve_scan(connection: Connection, host: Host, preamble: Iterable[wire.Message] = ()) -> None:
    """Run the scan that arrives on `connection`, and close it. No failure ends without its reason being sent.

    `preamble` holds the opening messages, where the host has already read them.
    """
    try:
        messages = itertools.chain(preamble, connection.messages)
        if opening := read_opening(messages, host.defaults, direct=not host.for_gadgetron):
            for image in process(opening.rest, opening.header, opening.settings, host.store):
                if opening.settings.feedback and image.meta.get(updates.KIND_KEY) == updates.APPLY:
                    connection.send(updates.feedback(image))
                connection.send(image)
            log.info("Finished a %s scan", opening.settings.pipeline)
    except Exception as error:
        log.error("Scan failed: %s", describe(error), exc_info=not isinstance(error, (ScanError, OSError)))
        with contextlib.suppress(OSError):
            connection.send(host.error(describe(error)))
    finally:
        connection.close()
