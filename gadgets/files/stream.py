"""Scans in files that hold the messages of an MRD stream, as siemens_to_ismrmrd writes them from version 1.3 on."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.mrd import scan_of_series
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import NOT_A_LINE
from stillheart.gadgets.mrd.records import Image, Readout, Scan, Waveform
from stillheart.gadgets.mrd.wire import CHAIN_NAME_BYTES, Message, Reader

# The id, the length and the start of a chain's XML or of a header. A chain's name may come before that.
_START = re.compile(rb"(\x01\0.{%d})?[\x02\x03]\0.{4}(\xef\xbb\xbf)?\s*<" % CHAIN_NAME_BYTES, re.DOTALL)


class Contents(NamedTuple):
    """A stream without its lines: their headers, its series of images by name, and its other readouts and waveforms."""

    header: Header
    line_heads: list[Any]
    series: dict[str, list[Image]]
    beside: list[Readout | Waveform]


def is_stream(path: Path) -> bool:
    """Whether a file starts as an MRD stream does, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_START.match(file.read(2 * CHAIN_NAME_BYTES)))


def read_stream(path: Path, chain: Chain[Any], choice: Choice) -> Scan:
    """Its images, if a series is chosen or it has images and no lines; or else its raw data, read as it is used."""
    found = contents_of(path, stop_at_first_line=choice.series is None)
    if choice.series is None and (found.line_heads or not found.series):
        return Scan(found.header, (each for each in _messages(path) if isinstance(each, Readout | Waveform)))
    return scan_of_series(found.header, found.series, found.beside, chain, choice)


def contents_of(path: Path, *, stop_at_first_line: bool = False) -> Contents:
    """One pass through a file. Its series are named as in HDF5."""
    header, heads, series, beside = Header(), [], defaultdict(list), list[Readout | Waveform]()
    for message in _messages(path):
        match message:
            case Header():
                header = message
            case Image():
                series[f"image_{message.head.image_series_index}"].append(message)
            case Readout() if not message.head.flags & NOT_A_LINE:
                heads.append(message.head)
                if stop_at_first_line:
                    break
            case Readout() | Waveform():
                beside.append(message)
    return Contents(header, heads, dict(series), beside)


def _messages(path: Path) -> Iterator[Message]:
    """A file may end without the close message, but not within another."""
    with reading(path), path.open("rb") as file:

        def stop_at_the_end() -> None:
            if not file.peek(1):
                raise EOFError

        n_headers = 0
        try:
            with contextlib.suppress(EOFError):
                for message in Reader(file, stop_at_the_end):
                    if (n_headers := n_headers + isinstance(message, Header)) > 1:
                        break
                    yield message
        except ScanError as error:
            cause = error if file.peek(1) else "it ends within a message"
            raise ScanError(f"{path} is a damaged MRD stream: {cause}") from None
        if n_headers > 1 or file.peek(1):
            raise ScanError(f"{path} goes on after its first scan; write each measurement to a file of its own")
