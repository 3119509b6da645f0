"""One scan over one connection, whichever host accepted it."""

import contextlib
import itertools
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stillheart.gadgets.hosts.adjustments import Watched
from stillheart.gadgets.hosts.connection import Connection
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.hosts.opening import Opening, read_opening
from stillheart.gadgets.hosts.read_ahead import ReadAhead
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError, describe, one_line
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.output.tally import Tally
from stillheart.gadgets.pipeline import Express, replies
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What a host brings to each scan. Setting `stop` ends every scan."""

    for_gadgetron: bool
    store: Store = field(default_factory=Store)
    defaults: Defaults = field(default_factory=Defaults)
    stop: threading.Event = field(default_factory=threading.Event)

    def error(self, reason: str) -> wire.Message:
        """An error in the form that this host's peers take."""
        return wire.GadgetError(reason) if self.for_gadgetron else wire.Text(f"ERROR {reason}")


def serve_scan(sock: socket.socket, host: Host, preamble: Iterable[wire.Message] = (), refusal: str = "") -> None:
    """Run the scan that arrives on a socket, and close it. No failure ends without its reason being sent.

    `preamble` holds the opening messages, where the host has already read them. With a `refusal`, that is the
    only answer.
    """
    connection = Connection(sock, host.stop, opened=bool(preamble))
    try:
        if refusal:
            raise ScanError(refusal)
        _run(connection, host, preamble)
    except Exception as error:
        log.error("Scan failed: %s", describe(error), exc_info=not isinstance(error, (ScanError, OSError)))
        with contextlib.suppress(OSError):
            connection.send(host.error(describe(error)))
    finally:
        try:
            connection.close()
        except OSError as error:
            log.error("Not all replies were delivered: %s", describe(error))


def _replies(messages: Iterable[wire.Message], opening: Opening, store: Store, express: Express) -> Iterator[Reply]:
    if opening.converted:
        from stillheart.gadgets.hosts.exports import replies_to_export  # pydicom takes a while to import

        return replies_to_export(messages, opening.settings, store)
    return replies(messages, opening.header, opening.settings, store, express)


def _messages_of(reply: Reply, *, feedback: bool) -> list[wire.Message]:
    if feedback and reply.image.meta.get(updates.KIND_KEY) == updates.APPLY:
        return [updates.feedback(reply.image), reply.image]
    return [reply.image]


def _run(connection: Connection, host: Host, preamble: Iterable[wire.Message]) -> None:
    messages = itertools.chain(preamble, connection.messages)
    if not (opening := read_opening(messages, host.defaults, host.store, direct=not host.for_gadgetron)):
        return
    tally, watched = Tally(), Watched(opening.rest)
    feedback = opening.settings.feedback
    try:
        with ReadAhead(connection.stop_reading, connection.drained) as read_ahead:
            express = Express(read_ahead, lambda reply: connection.send_first(_messages_of(reply, feedback=feedback)))
            for reply in _replies(watched, opening, host.store, express):
                for message in _messages_of(reply, feedback=feedback):
                    connection.send(message)
                tally.add(reply)
    except ScanError:
        if not watched.only_adjusted:
            raise
        log.info("Passed over a scan of noise or coil maps alone")
    warnings = tally.warnings()
    if opening.ignored:
        warnings.append(one_line(f"These parameters are not Stillheart's, and were ignored: {opening.ignored}"))
    if not host.for_gadgetron:  # Gadgetron aborts on text
        for warning in warnings:
            connection.send(wire.Text(f"WARNING {warning}"))
    log.info("Finished a %s scan", opening.settings.pipeline)
