"""Hidden folders for results that are being written. They hold patients' images, so none may be left behind."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PREFIX, LOCK = ".partial-", "lock"


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder under `parent`. It goes on leaving or, if the process is killed, with the next run there."""
    remove_abandoned(parent)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name, Path(name, LOCK).open("wb") as lock:
        _try_lock(lock)
        (scratch := Path(name, "files")).mkdir()
        yield scratch


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders in `parent` that no living process holds."""
    for folder in parent.glob(f"{PREFIX}*"):
        if not folder.is_symlink():
            with contextlib.suppress(OSError):  # it is another user's, or has just gone
                with (folder / LOCK).open("ab") as lock:
                    abandoned = _try_lock(lock)
                if abandoned:
                    shutil.rmtree(folder)


def _try_lock(file: BinaryIO) -> bool:
    """Lock a file until it is closed, or its process dies. False if another holds the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # any other error is that of a file system without locks
        return not isinstance(error, BlockingIOError | PermissionError)
    return True
