"""Reading a navigated scan in a thread of its own, so that no answer waits for the frames before it."""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_TEXT_BYTES
from stillheart.gadgets.mrd.records import Image, Readout, Waveform
from stillheart.gadgets.tracking.steering import Navigated

MAX_AHEAD_BYTES = 2**28  # several seconds of 32 coils. Beyond it the reading waits, and updates are late
ITEM_OVERHEAD_BYTES = 2048
# A thread that wants the interpreter lock waits this long each time, and an answer needs it several times. Python's
# own 5 ms would be more than all the time that there is.
SWITCH_INTERVAL_S = 1e-4


class _QuickSwitching:
    """The interval belongs to the process, so it is short for as long as any navigated scan runs."""

    def __init__(self) -> None:
        self._lock, self._n_scans, self._usual_s = threading.Lock(), 0, 0.0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_scans:
                self._usual_s = sys.getswitchinterval()
                sys.setswitchinterval(SWITCH_INTERVAL_S)
            self._n_scans += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_scans -= 1
            if not self._n_scans:
                sys.setswitchinterval(self._usual_s)


_QUICK_SWITCHING = _QuickSwitching()


class ReadAhead(contextlib.AbstractContextManager["ReadAhead"]):
    """Hands a scan's items on in their order, and any error after them. From `Navigated` on, a thread fetches them.

    An item is handed on only once the input is `drained`, so that work on a frame does not compete with a navigator
    that has come with it. Leaving the context ends the thread, for which `interrupt` must make a waiting read fail.
    """

    def __init__(self, interrupt: Callable[[], None], drained: threading.Event) -> None:
        self._interrupt, self._drained, self._cleanup = interrupt, drained, contextlib.ExitStack()
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._n_bytes, self._ended = 0, False
        self._error: Exception | None = None

    def __call__(self, items: Iterator[object]) -> Iterator[object]:
        """The same items."""
        for item in items:
            if isinstance(item, Navigated):
                thread = threading.Thread(target=self._fetch, args=(items,), name="stillheart-navigator")
                self._cleanup.enter_context(_QUICK_SWITCHING)
                thread.start()
                self._cleanup.callback(thread.join)
                yield item
                yield from self._fetched()
                return
            yield item

    def __exit__(self, *_: object) -> None:
        self._end()
        self._interrupt()
        self._cleanup.close()

    def _fetch(self, items: Iterator[object]) -> None:
        try:
            for item in items:
                with self._changed:
                    if self._n_bytes >= MAX_AHEAD_BYTES:
                        self._drained.set()  # no more will be read until there is room
                    self._changed.wait_for(lambda: self._ended or self._n_bytes < MAX_AHEAD_BYTES)
                    if self._ended:
                        return
                    self._queue.append(item)
                    self._n_bytes += _size(item)
                    self._changed.notify()
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _fetched(self) -> Iterator[object]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._ended)
                if not self._queue:
                    break
                item = self._queue.popleft()
                self._n_bytes -= _size(item)
                self._changed.notify()
            self._drained.wait()
            yield item
        if self._error:
            raise self._error

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._drained.set()
            self._changed.notify()


def _size(item: object) -> int:
    match item:
        case Image():
            return ITEM_OVERHEAD_BYTES + item.data.nbytes + len(str(item.meta))
        case Readout():
            return ITEM_OVERHEAD_BYTES + item.data.nbytes + item.trajectory.nbytes
        case Waveform():
            return ITEM_OVERHEAD_BYTES + item.data.nbytes
        case wire.Text() | wire.Feedback() | wire.ChainXml() | wire.GadgetError() | Header():
            return MAX_TEXT_BYTES
    return ITEM_OVERHEAD_BYTES
