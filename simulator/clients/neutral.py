"""The conformance check's client. It frames its messages with the `ismrmrd` package and none of our code."""

import contextlib
import io
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ismrmrd

from stillheart.gadgets.hosts.connection import PromptReceiver
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import for_replay
from stillheart.gadgets.mrd.readouts import LAST_OF_FRAME, NAVIGATOR, frame_key
from stillheart.gadgets.mrd.records import Data, Image, Readout, Scan
from stillheart.gadgets.results import MOCO_ONLINE, SERIES_KEY
from stillheart.simulator.clients.replay import connect, frame_of

REPLY_LIMIT_S = 5.0  # for one online frame; a gadget that Gadgetron has just started needs some of it
SILENCE_LIMIT_S = 60.0


@dataclass
class Exchange:
    """What a server answered. `latency_ms` has an entry for each frame that was corrected before the next was sent."""

    images: list[Any] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    latency_ms: list[float] = field(default_factory=list)


def exchange(
    scan: Scan,
    chain: str,
    address: tuple[str, int],
    *,
    inline: bool = True,
    on_reply: Callable[[Image], None] = lambda _: None,
) -> Exchange:
    """Send a scan a frame at a time. If `inline`, wait for each online correction until one fails to come."""
    if not hasattr(ismrmrd, "ConfigFile"):
        raise ScanError("The check needs version 1.15 or later of the ismrmrd package")
    out, arrived = Exchange(), threading.Condition()
    corrected: dict[object, float] = {}

    def receive(sock: socket.socket) -> None:
        try:
            stream = io.BufferedReader(PromptReceiver(sock, SILENCE_LIMIT_S))
            for reply in ismrmrd.ProtocolDeserializer(stream).deserialize():
                if isinstance(reply, str) and "ERROR" in reply:
                    out.errors.append(reply.strip("\0\n "))
                elif isinstance(reply, ismrmrd.Image):
                    out.images.append(reply)
                    on_reply(own_form(reply))
                    if reply.meta.get(SERIES_KEY) == MOCO_ONLINE.name:
                        with arrived:
                            corrected[frame_key(reply)] = time.perf_counter()
                            arrived.notify()
        except Exception as error:
            out.errors.append(f"no proper close: {describe(error)}")

    def corrected_in_time(frame: object) -> bool:
        with arrived:
            arrived.wait_for(lambda: frame in corrected or out.errors, REPLY_LIMIT_S)
        return frame in corrected

    with connect(address) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(SILENCE_LIMIT_S)
        receiver = threading.Thread(target=receive, args=(sock,), daemon=True)
        receiver.start()
        # A server that hangs up is reported by the receiver, with its reason.
        with contextlib.suppress(OSError), sock.makefile("wb") as stream, ismrmrd.ProtocolSerializer(stream) as sender:
            sender.serialize(ismrmrd.ConfigFile(chain))
            sender.serialize(ismrmrd.xsd.CreateFromDocument(for_replay(scan.header).document))
            for item in scan.items:
                sender.serialize(_package_form(item))
                flags = item.head.flags if isinstance(item, Readout) else 0
                ends_frame, sent_at = isinstance(item, Image) or flags & LAST_OF_FRAME, time.perf_counter()
                if ends_frame or flags & NAVIGATOR:
                    stream.flush()
                if ends_frame and inline:
                    inline = corrected_in_time(frame_of(item))
                    if inline:
                        out.latency_ms.append(1000 * (corrected[frame_of(item)] - sent_at))
        receiver.join()
    return out


def own_form(image: Any) -> Image:
    """Our record of an image of the `ismrmrd` package."""
    return Image(image.getHead(), image.data, image.meta)


def _package_form(item: Data) -> Any:
    if isinstance(item, Image):
        return ismrmrd.Image(item.head, meta=ismrmrd.Meta(item.meta), data=item.data)
    packaged = (ismrmrd.Acquisition if isinstance(item, Readout) else ismrmrd.Waveform)(item.head)
    packaged.data[:] = item.data
    return packaged
