"""What one peer may ask of a host. Each limit is well above what a scanner sends."""

from stillheart.gadgets.mrd.errors import ScanError

MAX_TEXT_BYTES = 2**22
MAX_XML_DEPTH = 32
MAX_ARRAY_BYTES = 2**29
MAX_MATRIX = 2048
MAX_COILS, MAX_ACCELERATION = 128, 8
MAX_FRAMES_A_SLICE, MAX_SLICES = 4096, 128
MAX_HELD_BYTES = 2**30  # for k-space, and again for images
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
        self._what, self._held = what, 0

    def claim(self, n_bytes: int) -> None:
        """Count bytes that are about to be held or, if negative, that have been let go."""
        check_limit(self._held + n_bytes, MAX_HELD_BYTES, f"bytes of {self._what} in this scan")
        self._held += n_bytes
