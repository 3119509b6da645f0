"""The exam's store: the only state that outlives a scan."""

import os
import tempfile
import time
from pathlib import Path

import platformdirs

from stillheart.gadgets.mrd.exam import MAX_AGE_S, Exam

STATE_VARIABLE = "STILLHEART_STATE"
_ANY_RECORD = "*-" + "[0-9a-f]" * 64 + ".*"


class StaleRecordError(OSError):
    """The record was stored more than `MAX_AGE_S` ago."""


class Store:
    """A folder of records, each of one exam and one name, such as `model.json`. Only its owner can read them.

    Parameters
    ----------
    folder
        By default `$STILLHEART_STATE`, or else the user's state folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_path("stillheart"))

    def save(self, exam: Exam, name: str, content: bytes) -> None:
        """Replace one of the exam's records in one step, and delete all that have expired. Raises `OSError`."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for path in self.folder.glob(_ANY_RECORD):
            if _expired(path):
                path.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            partial = Path(scratch, name)
            partial.touch(0o600)
            partial.write_bytes(content)
            partial.replace(self._path(exam, name))

    def forget(self, exam: Exam, name: str) -> None:
        """Delete one of the exam's records, which works even on a full disk."""
        self._path(exam, name).unlink(missing_ok=True)

    def load(self, exam: Exam, name: str) -> bytes:
        """One of the exam's records. Raises `FileNotFoundError`, `StaleRecordError` or another `OSError`."""
        content = self._path(exam, name).read_bytes()
        if _expired(self._path(exam, name)):
            raise StaleRecordError(name)
        return content

    def version(self, exam: Exam, name: str) -> tuple[int, int] | None:
        """What changes when a record is replaced, or None if it is gone or has expired. It costs one system call."""
        try:
            status = self._path(exam, name).stat()
        except OSError:
            return None
        return None if abs(time.time() - status.st_mtime) > MAX_AGE_S else (status.st_ino, status.st_mtime_ns)

    def _path(self, exam: Exam, name: str) -> Path:
        stem, _, suffix = name.partition(".")
        return self.folder / f"{stem}-{exam.digest}.{suffix}"


def _expired(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) > MAX_AGE_S
    except FileNotFoundError:  # another scan has just deleted it
        return True
