"""The MRD and Gadgetron wire format: a little-endian 16-bit id, then a body with no outer length."""

import ctypes
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, BinaryIO

import ismrmrd
import numpy as np
from numpy.typing import DTypeLike, NDArray

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_ARRAY_BYTES, MAX_MATRIX, MAX_TEXT_BYTES, check_limit
from stillheart.gadgets.mrd.records import PIXEL_TYPES, Data, Image, Readout, Waveform, format_meta, parse_meta

CHAIN_NAME_BYTES = 1024
IMAGE_ARRAY_RANK, MAX_IMAGES_IN_ARRAY = 7, 2**14
MAX_READOUTS_IN_ARRAY = 2**20


class Id(IntEnum):
    """Message ids."""

    CHAIN_NAME = 1
    CHAIN_XML = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    GADGET_ERROR = 8
    READOUT = 1008
    IMAGE = 1022
    RECON_DATA = 1023
    IMAGE_ARRAY = 1024
    WAVEFORM = 1026
    FEEDBACK = 1028
    BUCKET = 1050


@dataclass(frozen=True)
class ChainName:
    """A request for a chain that the server already has."""

    name: str


@dataclass(frozen=True)
class ChainXml:
    """A whole chain from a client, or a gadget's own configuration from Gadgetron."""

    document: bytes


@dataclass(frozen=True)
class Text:
    """A log line or, when it starts with ERROR, the reason why a scan failed."""

    text: str


@dataclass(frozen=True)
class GadgetError:
    """The reason why a scan failed, in the only form that Gadgetron takes from a gadget."""

    text: str


@dataclass(frozen=True)
class Feedback:
    """Named bytes for the running sequence, as several public forks of the MRD servers send them."""

    name: str
    payload: bytes


Message = ChainName | ChainXml | Header | Text | GadgetError | Feedback | Data
CLOSE = struct.pack("<H", Id.CLOSE)


def encode(message: Message) -> bytes:
    """The bytes of one message."""
    parts: list[Any]
    match message:
        case ChainName(name):
            kind, parts = Id.CHAIN_NAME, [struct.pack(f"{CHAIN_NAME_BYTES - 1}sx", name.encode())]
        case ChainXml(document):
            kind, parts = Id.CHAIN_XML, _counted("<I", document)
        case Header():
            kind, parts = Id.HEADER, _counted("<I", message.document)
        case Text(text):
            kind, parts = Id.TEXT, _counted("<I", text.encode())
        case GadgetError(text):
            kind, parts = Id.GADGET_ERROR, _counted("<Q", text.encode())
        case Feedback(name, payload):
            kind, parts = Id.FEEDBACK, [*_counted("<I", name.encode() + b"\0"), *_counted("<I", payload)]
        case Readout(head, data, trajectory):
            kind, parts = Id.READOUT, [head, trajectory, np.ascontiguousarray(data)]
        case Waveform(head, samples):
            kind, parts = Id.WAVEFORM, [head, np.ascontiguousarray(samples)]
        case Image(head, pixels, meta):
            attributes = format_meta(meta).encode()
            head = ismrmrd.ImageHeader.from_buffer_copy(head)
            head.attribute_string_len = len(attributes)
            kind, parts = Id.IMAGE, [head, *_counted("<Q", attributes), np.ascontiguousarray(pixels)]
    return b"".join([struct.pack("<H", kind), *parts])


def _counted(length_format: str, body: bytes) -> list[bytes]:
    return [struct.pack(length_format, len(body)), body]


class Reader:
    """The messages of a buffered stream, up to its close. An ImageArray comes out as single images.

    A stream that ends early, an unknown id and an impossible size each raise `ScanError`.
    """

    def __init__(self, stream: BinaryIO, await_message: Callable[[], None] = lambda: None) -> None:
        self._stream, self._await_message = stream, await_message

    def __iter__(self) -> Iterator[Message]:
        while True:
            self._await_message()
            if (kind := self._integer("<H")) == Id.CLOSE:
                return
            if kind == Id.IMAGE_ARRAY:
                yield from self._image_array()
            else:
                yield self._message(kind)

    def _message(self, kind: int) -> Message:
        match kind:
            case Id.READOUT:
                head = self._struct(ismrmrd.AcquisitionHeader)
                trajectory = self._array(np.float32, head.number_of_samples * head.trajectory_dimensions)
                data = self._array(np.complex64, head.active_channels, head.number_of_samples)
                return Readout(head, data, trajectory)
            case Id.IMAGE:
                return self._image()
            case Id.WAVEFORM:
                return self._waveform()
            case Id.CHAIN_NAME:
                return ChainName(self._bytes(CHAIN_NAME_BYTES).partition(b"\0")[0].decode(errors="replace"))
            case Id.CHAIN_XML:
                return ChainXml(self._counted("<I"))
            case Id.HEADER:
                return Header(self._counted("<I"))
            case Id.TEXT:
                return Text(self._counted("<I").decode(errors="replace"))
            case Id.GADGET_ERROR:
                return GadgetError(self._counted("<Q").decode(errors="replace"))
            case Id.FEEDBACK:
                name = self._counted("<I").decode(errors="replace")
                return Feedback(name, self._bytes(self._integer("<I"), MAX_TEXT_BYTES))
            case Id.RECON_DATA | Id.BUCKET:
                raise ScanError(
                    f"Message {kind} is buffered k-space; put Stillheart after Gadgetron's reconstruction gadgets"
                )
        raise ScanError(f"Unknown message id {kind}")

    def _image(self) -> Image:
        head = self._struct(ismrmrd.ImageHeader)
        check_limit(max(head.matrix_size), MAX_MATRIX, "pixels along a side")
        meta = parse_meta(self._counted("<Q"))
        if head.data_type not in PIXEL_TYPES:
            raise ScanError(f"An image has the unknown pixel type {head.data_type}")
        return Image(head, self._array(PIXEL_TYPES[head.data_type], head.channels, *head.matrix_size[::-1]), meta)

    def _waveform(self) -> Waveform:
        head = self._struct(ismrmrd.WaveformHeader)
        return Waveform(head, self._array(np.uint32, head.channels, head.number_of_samples))

    def _image_array(self) -> list[Image]:
        """Gadgetron's [x, y, z, channel, N, S, slice] array, with a header and meta for each image."""
        shape = self._shape()
        shape = (1,) * (IMAGE_ARRAY_RANK - len(shape)) + shape
        check_limit(max(shape[-4:]), MAX_MATRIX, "pixels along a side")
        frames = self._array(np.complex64, math.prod(shape[:-4]), *shape[-4:])
        heads = [self._struct(ismrmrd.ImageHeader) for _ in self._entries(math.prod(self._shape()))]
        metas = [parse_meta(self._counted("<Q")) for _ in self._entries(self._integer("<Q"))]
        if self._integer("B"):
            for _ in range(self._integer("<Q")):
                self._waveform()
        readout_heads = self._readout_heads(len(frames)) if self._integer("B") else None
        if len(heads) != len(frames) or len(metas) not in (0, len(frames)):
            raise ScanError(
                f"An ImageArray has {len(frames)} images, {len(heads)} headers and {len(metas)} sets of attributes"
            )
        images = [Image.of(frames[n], heads[n], metas[n] if metas else {}) for n in range(len(frames))]
        if readout_heads is None:
            return images
        return [replace(image, readout_heads=own) for image, own in zip(images, readout_heads)]

    def _readout_heads(self, n_images: int) -> list[tuple[Any, ...]] | None:
        """Those of each image, from a [y, z, N, S, slice] array in which a line that was not acquired is all zeros.

        None if the array does not match the images, as after a gadget that has combined them.
        """
        shape, kind = self._shape(), ismrmrd.AcquisitionHeader
        lines = self._array(np.uint8, math.prod(shape), ctypes.sizeof(kind))
        if not lines.any() or math.prod(shape[:-2]) != n_images:
            return None
        check_limit(len(lines), MAX_READOUTS_IN_ARRAY, "readout headers in an ImageArray")
        by_image = ([kind.from_buffer_copy(line) for line in own] for own in np.split(lines, n_images))
        return [tuple(head for head in heads if head.number_of_samples) for heads in by_image]

    def _entries(self, count: int) -> range:
        check_limit(count, MAX_IMAGES_IN_ARRAY, "images in an ImageArray")
        return range(count)

    def _shape(self) -> tuple[int, ...]:
        """The sizes of a Gadgetron array, slowest axis first."""
        rank = self._integer("<Q")
        if rank > IMAGE_ARRAY_RANK:
            raise ScanError(f"An array claims {rank} dimensions; Gadgetron's have at most {IMAGE_ARRAY_RANK}")
        sizes = self._array(np.uint64, rank).tolist()
        check_limit(math.prod(size or 1 for size in sizes), MAX_ARRAY_BYTES, "elements in an array")
        return tuple(sizes[::-1]) or (0,)

    def _array(self, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
        return np.frombuffer(self._bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)

    def _struct(self, kind: Any) -> Any:
        return kind.from_buffer_copy(self._bytes(ctypes.sizeof(kind)))

    def _counted(self, length_format: str) -> bytes:
        return self._bytes(self._integer(length_format), MAX_TEXT_BYTES).rstrip(b"\0")

    def _integer(self, layout: str) -> int:
        return int(struct.unpack(layout, self._bytes(struct.calcsize(layout)))[0])

    def _bytes(self, count: int, limit: int = MAX_ARRAY_BYTES) -> bytes:
        if count > limit:
            raise ScanError(f"A message claims {count} bytes; the limit is {limit}")
        data = self._stream.read(count)
        if len(data) < count:
            raise ScanError("The connection ended before the close message")
        return data
