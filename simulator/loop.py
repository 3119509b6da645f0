"""The closed loop: the virtual scanner acts on the slice updates that it is sent."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from stillheart.gadgets.mrd.readouts import NAVIGATOR, frame_key
from stillheart.gadgets.mrd.records import Data, Image, Readout, Scan, pose_fields
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import ORIG, SERIES_KEY
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.plan import PLAN_PARAMETER
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.scanner import Scanner

REPLY_LIMIT_S = 5.0
SHORT_LIMIT_S = 0.25  # for a navigator, once the server has let one go unanswered

Key = tuple[int, ...]


class ClosedLoop:
    """A scanner that acquires each frame in the last pose that was sent for it, or else as planned.

    Either call `run`, or give `hear` each of a server's replies while `scan` is being sent. Simulated time stands
    still until a shot's navigators and the slice's last frame have been answered, so the outcome does not depend on
    the machine's speed. Only a server that passes over a navigator in silence has to be timed out. With `states_plan`,
    a navigated scan's header has the planned poses, so that the first shots are steered too.

    Attributes
    ----------
    applied
        The update that each steered frame followed, by its slice and its number in that slice.
    n_late
        How many updates came after their frame had been acquired.
    """

    def __init__(self, scanner: Scanner, *, states_plan: bool = True) -> None:
        self._scanner = scanner
        self._stated: dict[str, Any] = _plan(scanner) if states_plan and scanner.protocol.n_navigators else {}
        self.applied: dict[tuple[int, int], Image] = {}
        self.n_late = 0
        self._changed = threading.Condition()
        self._frame_limit_s = self._navigator_limit_s = REPLY_LIMIT_S
        self._updates: dict[Key, Image] = {}
        self._returned: set[Key] = set()
        self._unanswered: Counter[Key] = Counter()  # navigators
        self._acquired: set[Key] = set()
        self._last_of_slice: dict[int, Shot] = {}
        self._last: Shot | None = None

    def scan(self, *, images: bool = False) -> Scan:
        """The scan, each frame of which is acquired only when it is about to be sent.

        Its header asks the server to say so when a navigator gets no update.
        """
        asked = {updates.ACKNOWLEDGE_PARAMETER: 1} if self._scanner.protocol.n_navigators else {}
        scan = self._scanner.scan(images=images, before=self._steer, **asked, **self._stated)
        return Scan(scan.header, self._counted(scan.items))

    def run(self, settings: Settings, store: Store | None = None, *, images: bool = False) -> Iterator[Image]:
        """The results of a chain in this process. It answers each item before it takes the next, so nothing waits."""
        self._frame_limit_s = self._navigator_limit_s = 0.0
        scan = self._scanner.scan(images=images, before=self._steer, **self._stated)
        for reply in process(scan.items, scan.header, settings, store):
            self.hear(reply)
            yield reply

    def hear(self, reply: Image) -> None:
        """Take one reply."""
        key, kind = frame_key(reply.head), reply.meta.get(updates.KIND_KEY)
        with self._changed:
            if kind == updates.APPLY:
                self._updates[key] = reply
                self.n_late += key in self._acquired
            if (kind or updates.NO_UPDATE_KEY in reply.meta) and self._unanswered[key]:
                self._unanswered[key] -= 1
            if reply.meta.get(SERIES_KEY) == ORIG.name:  # it follows the update that its frame gave rise to
                self._returned.add(key)
            self._changed.notify()

    def _counted(self, items: Iterable[Data]) -> Iterator[Data]:
        """A navigator goes out after the last frame has come back, so that its answer is not taken for the frame's."""
        for item in items:
            if isinstance(item, Readout) and item.head.flags & NAVIGATOR:
                with self._changed:
                    self._await_return(self._last)
                    self._unanswered[frame_key(item.head.idx)] += 1
            yield item

    def _steer(self, shot: Shot) -> None:
        number = shot.counters["slice"]
        with self._changed:
            earlier = self._last_of_slice.get(number)
            if "repetition" in shot.counters:
                self._await_return(earlier)
            if earlier or self._stated:  # or else the shot cannot be steered
                answered = self._changed.wait_for(lambda: not self._unanswered[shot.key], self._navigator_limit_s)
                if not answered:
                    self._navigator_limit_s = min(self._navigator_limit_s, SHORT_LIMIT_S)
            if update := self._updates.get(shot.key):
                self.applied[shot.place] = update
                self._scanner.steered[shot.place] = update.plane()
            self._acquired.add(shot.key)
            self._last = self._last_of_slice[number] = shot

    def _await_return(self, shot: Shot | None) -> None:
        if shot and not self._changed.wait_for(lambda: shot.key in self._returned, self._frame_limit_s):
            self._returned.add(shot.key)  # it is not waited for twice


def _plan(scanner: Scanner) -> dict[str, str]:
    """The user parameters that state each slice's planned pose."""
    return {
        PLAN_PARAMETER.format(number): " ".join(str(value) for row in pose_fields(plane).values() for value in row)
        for number, plane in enumerate(scanner.protocol.planes)
    }
