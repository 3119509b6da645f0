"""Keeping the pixels of a long scan's results on disk, until they are written to its folder."""

import contextlib
import dataclasses
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply

IN_MEMORY_BYTES = 2**26  # the results of an ordinary scan


class _SpooledImage(Image):
    """Its `data` may be given as a function, which is then called for each use."""

    @property
    def data(self) -> NDArray[Any]:
        held: NDArray[Any] | Callable[[], NDArray[Any]] = vars(self)["data"]
        return held() if callable(held) else held

    @data.setter
    def data(self, pixels: NDArray[Any] | Callable[[], NDArray[Any]]) -> None:
        vars(self)["data"] = pixels


class Spool(contextlib.ExitStack):
    """A file without a name, on the disk of the result `folder`, since the system's temporary folder may be memory."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._n_bytes, self._seeking = folder.absolute(), 0, threading.Lock()
        self._file: IO[bytes] | None = None

    def kept(self, reply: Reply) -> Reply:
        """The same reply. Beyond `IN_MEMORY_BYTES`, its pixels can be read only until the spool is closed."""
        image = reply.image
        self._n_bytes += image.data.nbytes
        if self._n_bytes <= IN_MEMORY_BYTES:
            return reply
        file, shape, dtype = self._file or self._open(), image.data.shape, image.data.dtype
        offset = file.seek(0, os.SEEK_END)
        file.write(image.data.tobytes())

        def read() -> NDArray[Any]:
            with self._seeking:
                file.seek(offset)
                return np.fromfile(file, dtype, np.prod(shape)).reshape(shape)

        fields: dict[str, Any] = vars(image) | {"data": read}
        return dataclasses.replace(reply, image=_SpooledImage(**fields))

    def _open(self) -> IO[bytes]:
        nearest = next(path for path in (self._folder, *self._folder.parents) if path.is_dir())
        self._file = self.enter_context(tempfile.TemporaryFile(dir=nearest))  # noqa: SIM115
        return self._file
