"""What one peer may ask of a host. Each limit is well above what a scanner sends."""

from collections import Counter

from stillheart.gadgets.mrd.errors import ScanError

MAX_TEXT_BYTES = 2**22
MAX_XML_DEPTH = 32
MAX_ARRAY_BYTES = 2**29
MAX_MATRIX = 2048
MAX_COILS, MAX_ACCELERATION = 128, 8
MAX_FRAMES_A_SLICE, MAX_SLICES = 4096, 128
MAX_HELD_BYTES = 2**30  # for k-space, and again for images
MAX_REFINING_BYTES = 3 * 2**30  # with the program itself, that stays within 4 GB
USUAL_COPIES, MOST_COPIES = 11, 16  # of a slice while it is refined and mapped; see benchmarks/memory.py
MAX_BACKLOG_BYTES = 2**30
MAX_CONNECTIONS = 16
IDLE_S = 600.0  # between messages, while the operator prepares the injection
STALL_S = 20.0  # before the first message, inside one, or while a reply waits to be read


def check_limit(count: float, limit: float, what: str) -> None:
    """Refuse a count of `what`, such as "coils", that is beyond its limit."""
    if not count <= limit:
        raise ScanError(f"There are {count:.0f} {what}; the limit is {limit}")


class Budget:
    """The bytes of `what` that a scan holds on to."""

    def __init__(self, what: str) -> None:
        self._what, self.held = what, 0

    def claim(self, n_bytes: int) -> None:
        """Count bytes that are about to be held or, if negative, that have been let go."""
        check_limit(self.held + n_bytes, MAX_HELD_BYTES, f"bytes of {self._what} in this scan")
        self.held += n_bytes


class RefiningBudget:
    """The bytes that a scan will need when it is refined and mapped, which takes `n_copies` of one slice at a time.

    Every other slice is then held twice, as it came and corrected.
    """

    def __init__(self, n_copies: int) -> None:
        self._n_copies = n_copies
        self._sizes: Counter[int] = Counter()

    def claim(self, number: int, n_bytes: int) -> None:
        """Count a frame of the slice with this `number`."""
        self._sizes[number] += n_bytes
        needed = 2 * self._sizes.total() + (self._n_copies - 2) * max(self._sizes.values())
        what = f"bytes needed to refine this scan, at {self._n_copies} times the size of its largest slice"
        check_limit(needed, MAX_REFINING_BYTES, what)
