"""The exam's store: the only state that outlives a scan."""

import contextlib
import os
import stat
import tempfile
import time
from pathlib import Path

import platformdirs

from stillheart.gadgets.mrd.exam import MAX_AGE_S, Exam

STATE_VARIABLE = "STILLHEART_STATE"
MAX_BYTES = 256 * 2**20  # of all records; a slice of 192 x 256 pixels takes under 1 MB
IMAGES_SUFFIX = ".npz"  # such records give way first, so that they never displace a motion model
_ANY_RECORD = "*-" + "[0-9a-f]" * 64 + ".*"


class StaleRecordError(OSError):
    """The record was stored more than `MAX_AGE_S` ago."""


class Store:
    """A folder of records, each of one exam and one name, such as `model.json`. Only its owner can read them.

    A record expires after `MAX_AGE_S`. Beyond `MAX_BYTES` in all, the oldest go sooner.

    Parameters
    ----------
    folder
        By default `$STILLHEART_STATE`, or else the user's state folder.
    of_one_exam
        Its owner knows that all who use it are scans of one exam. They then pair without ids, and at any interval.
    """

    def __init__(self, folder: Path | None = None, *, of_one_exam: bool = False) -> None:
        self.of_one_exam = of_one_exam
        self.folder = folder or Path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_path("stillheart"))

    def save(self, exam: Exam, name: str, content: bytes) -> None:
        """Replace one of the exam's records in one step, and `sweep`. Raises `OSError`."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that is there for everyone, or is another's, stays as it is. The files are private all the same.
        if not self.folder.stat().st_mode & stat.S_ISVTX:
            with contextlib.suppress(PermissionError):
                self.folder.chmod(0o700)
        self.sweep(room_bytes=len(content))
        # It is named as a record is, so that what a crash leaves behind expires too.
        handle, partial = tempfile.mkstemp(f"-{exam.digest}.partial", "new_", self.folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
            Path(partial).replace(self._path(exam, name))
        finally:
            Path(partial).unlink(missing_ok=True)

    def sweep(self, room_bytes: int = 0) -> None:
        """Delete the records that have expired, and then the oldest until there is this much room. It never raises."""
        records = sorted(self._records(_ANY_RECORD), key=lambda record: record[0].suffix != IMAGES_SUFFIX)
        excess = room_bytes + sum(status.st_size for _, status in records if not _expired(status)) - MAX_BYTES
        for path, status in records:
            if _expired(status) or excess > 0:
                excess -= 0 if _expired(status) else status.st_size
                with contextlib.suppress(OSError):
                    path.unlink()

    def names(self, exam: Exam, start: str) -> list[str]:
        """The names that start so, among the exam's records that have not expired, oldest first."""
        records = self._records(f"{start}*-{exam.digest}.*")
        return [path.name.replace(f"-{exam.digest}", "") for path, status in records if not _expired(status)]

    def forget(self, exam: Exam, name: str) -> None:
        """Delete one of the exam's records, which works even on a full disk."""
        self._path(exam, name).unlink(missing_ok=True)

    def load(self, exam: Exam, name: str) -> bytes:
        """One of the exam's records. Raises `FileNotFoundError`, `StaleRecordError` or another `OSError`."""
        content = self._path(exam, name).read_bytes()
        if _expired(self._path(exam, name).stat()):
            raise StaleRecordError(name)
        return content

    def version(self, exam: Exam, name: str) -> tuple[int, int] | None:
        """What changes when a record is replaced, or None if it is gone or has expired. It costs one system call."""
        try:
            status = self._path(exam, name).stat()
        except OSError:
            return None
        return None if _expired(status) else (status.st_ino, status.st_mtime_ns)

    def _records(self, pattern: str) -> list[tuple[Path, os.stat_result]]:
        """Oldest first."""
        found = []
        with contextlib.suppress(OSError):
            for path in self.folder.glob(pattern):
                with contextlib.suppress(FileNotFoundError):  # another scan has just deleted it
                    found.append((path, path.stat()))
        return sorted(found, key=lambda record: record[1].st_mtime_ns)

    def _path(self, exam: Exam, name: str) -> Path:
        stem, _, suffix = name.partition(".")
        return self.folder / f"{stem}-{exam.digest}.{suffix}"


def _expired(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_mtime) > MAX_AGE_S
