"""How long a heartbeat can be."""

BEAT_RANGE_MS = (280.0, 2500.0)  # from 214 down to 24 beats a minute


def is_beat(length_ms: float) -> bool:
    """Whether a length of time can be that of one heartbeat."""
    return BEAT_RANGE_MS[0] < length_ms < BEAT_RANGE_MS[1]
