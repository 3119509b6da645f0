"""The scans that Gadgetron's own gadgets would reconstruct wrongly. Each refusal names the form that takes them."""

from collections.abc import Iterable, Iterator

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.encoding import REFERENCE_SCAN_MODES
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NAVIGATOR
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.settings import Settings

NAVIGATORS = "would take the navigators for lines of an image"


def check_header(header: Header, settings: Settings) -> None:
    """Raise `ScanError` if the header shows such a scan. That is before Gadgetron has failed on any of its data."""
    if not settings.calibrates_each_frame:
        return
    for root in (f"encoding[{n + 1}]" for n in range(header.n_encodings)):
        mode = header.text(f"{root}/parallelImaging/calibrationMode").lower()
        accelerated = header.number(f"{root}/parallelImaging/accelerationFactor/kspace_encoding_step_1", 1) > 1
        if accelerated and mode in (*REFERENCE_SCAN_MODES, "interleaved"):
            raise _refusal(f"would leave {mode} calibration aliased", settings)
        if header.number(f"{root}/encodedSpace/matrixSize/y", 0) == 1:
            raise _refusal(NAVIGATORS, settings)


def checked(messages: Iterable[wire.Message], settings: Settings) -> Iterator[wire.Message]:
    """The messages, up to an image that was made with a navigator, which need not have an encoding of its own."""
    for message in messages:
        if isinstance(message, Image) and any(head.flags & NAVIGATOR for head in message.readout_heads or ()):
            raise _refusal(NAVIGATORS, settings)
        yield message


def _refusal(why: str, settings: Settings) -> ScanError:
    name = settings.pipeline
    return ScanError(f"Gadgetron's gadgets in this chain {why}; use {name}_raw.xml, or {name}_raw_connect.xml")
