"""A sequence's side of steering, as docs/sequence.md describes it. It needs only `ismrmrd` 1.15 or later.

Recordings stand in for the scanner, so a steered shot gets its new pose but keeps its recorded samples.
"""

import argparse
import socket
import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import ismrmrd
from ismrmrd import xsd
from ismrmrd.serialization import ConfigFile, ProtocolDeserializer, ProtocolSerializer

POSE = ("position", "read_dir", "phase_dir", "slice_dir")
NOT_IMAGING = (ismrmrd.ACQ_IS_NAVIGATION_DATA, ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
DEADLINE_S = 1.0  # a recording can wait; a real sequence has a few milliseconds

Shot = tuple[int, int, int, int]


def shot_of(counters: ismrmrd.EncodingCounters | ismrmrd.Image) -> Shot:
    """What a navigator, its update and its shot have in common."""
    return counters.slice, counters.repetition, counters.set, counters.contrast


class Answers:
    """The server's answers, which are read on a thread of their own while the scan is sent."""

    def __init__(self) -> None:
        self._by_shot: dict[Shot, ismrmrd.Image] = {}
        self._changed = threading.Condition()

    def read(self, replies: Iterable[object]) -> None:
        """Keep the answers to navigators. A scanner would show the other images."""
        for reply in replies:
            if isinstance(reply, str) and reply.startswith("ERROR"):
                raise SystemExit(reply)
            meta = reply.meta if isinstance(reply, ismrmrd.Image) else {}
            if meta.get("StillheartUpdate") == "apply" or "StillheartNoUpdate" in meta:
                with self._changed:
                    self._by_shot[shot_of(reply)] = reply
                    self._changed.notify()

    def update_for(self, shot: Shot) -> ismrmrd.Image | None:
        """The shot's update, unless there is none by the deadline."""
        with self._changed:
            answer = self._changed.wait_for(lambda: self._by_shot.get(shot), DEADLINE_S)
        return answer if answer and "StillheartUpdate" in answer.meta else None


def state_plan(header: xsd.ismrmrdHeader, readouts: list[ismrmrd.Acquisition]) -> None:
    """Put each slice's planned pose into the header, and ask to be told when no update will come."""
    parameters = header.userParameters = header.userParameters or xsd.userParametersType()
    parameters.userParameterLong.append(xsd.userParameterLongType(name="acknowledge_navigators", value=1))
    imaging = [readout for readout in readouts if not any(map(readout.is_flag_set, NOT_IMAGING))]
    first_of_slice = {readout.idx.slice: readout for readout in reversed(imaging)}
    for number, readout in first_of_slice.items():
        pose = " ".join(str(value) for field in POSE for value in getattr(readout, field))
        parameters.userParameterString.append(xsd.userParameterStringType(name=f"planned_pose_{number}", value=pose))


def play(readouts: list[ismrmrd.Acquisition], sender: ProtocolSerializer, answers: Answers | None) -> int:
    """Send each readout in its shot's pose, which is fixed once, after the navigators. Counts the steered shots."""
    navigated: set[Shot] = set()
    updates: dict[Shot, ismrmrd.Image | None] = {}
    for readout in readouts:
        shot = shot_of(readout.idx)
        if readout.is_flag_set(ismrmrd.ACQ_IS_NAVIGATION_DATA):
            navigated.add(shot)
        elif answers and shot in navigated:
            if shot not in updates:
                updates[shot] = answers.update_for(shot)
            if update := updates[shot]:  # here a real sequence moves its slice
                for field in POSE:
                    getattr(readout, field)[:] = getattr(update, field)
        sender.serialize(readout)
    return sum(update is not None for update in updates.values())


def scan(path: str, chain: str, address: tuple[str, int], frame_of_reference: str) -> int:
    """Send one recording through a chain, and count its steered shots."""
    with ismrmrd.File(path, "r") as recording:
        header, readouts = recording["dataset"].header, recording["dataset"].acquisitions[:]
    header.measurementInformation.frameOfReferenceUID = frame_of_reference
    state_plan(header, readouts)
    answers = Answers()
    with ThreadPoolExecutor(1) as reader, socket.create_connection(address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("wb", buffering=0) as outgoing, connection.makefile("rb") as incoming:
            reading = reader.submit(answers.read, ProtocolDeserializer(incoming).deserialize())
            try:
                with ProtocolSerializer(outgoing) as sender:
                    sender.serialize(ConfigFile(chain))
                    sender.serialize(header)
                    n_steered = play(readouts, sender, None if chain == "breathing" else answers)
            finally:
                reading.result()  # the server's error says more than a broken connection
    return n_steered


def main() -> None:
    """Send a scout, and then a scan that follows the breath."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scout", help="a breathing scout, as MRD raw data")
    parser.add_argument("scan", help="a scan with navigators, as MRD raw data")
    parser.add_argument("--chain", default="molli")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9002)
    given = parser.parse_args()
    frame_of_reference = f"2.25.{uuid.uuid4().int}"  # of its own, so that a recording never steers a real exam
    address = (given.host, given.port)
    scan(given.scout, "breathing", address, frame_of_reference)
    print(f"{given.chain}: {scan(given.scan, given.chain, address, frame_of_reference)} shots were steered")


if __name__ == "__main__":
    main()
