"""The closed loop: the virtual scanner acts on the slice updates that a server sends it."""

import threading

from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.results import ORIG, SERIES_KEY
from stillheart.gadgets.tracking import updates
from stillheart.models import SlicePlane
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.scanner import Scanner

REPLY_LIMIT_S = 5.0


class ClosedLoop:
    """Give `hear` each of the server's replies while `scan` is being sent.

    Simulated time stands still until the slice's last frame has been answered, so the outcome does not depend on
    the machine's speed. An update that has not come by then is too late, and the planned slice is acquired.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._changed = threading.Condition()
        self._answered: set[tuple[int, int]] = set()
        self._updates: dict[tuple[int, int], SlicePlane] = {}

    def scan(self, *, images: bool = False) -> Scan:
        """The scan, each frame of which is acquired only when it is about to be sent."""
        return self._scanner.scan(images=images, before=self._steer)

    def hear(self, reply: Image) -> None:
        """Take one reply."""
        key = (reply.head.slice, reply.head.repetition)
        with self._changed:
            if reply.meta.get(updates.KIND_KEY) == updates.APPLY:
                self._updates[key] = reply.plane()
            elif reply.meta.get(SERIES_KEY) == ORIG.name:  # it follows the update, if there is one
                self._answered.add(key)
                self._changed.notify()

    def _steer(self, shot: Shot) -> None:
        number, beat = shot.counters["slice"], shot.counters.get("repetition", 0)
        with self._changed:
            self._changed.wait_for(lambda: beat == 0 or (number, beat - 1) in self._answered, REPLY_LIMIT_S)
            if (number, beat) in self._updates:
                self._scanner.steered[number, beat] = self._updates[number, beat]
