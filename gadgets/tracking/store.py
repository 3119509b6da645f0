"""Tracking models on disk: the planes.json format, and the folder that carries a model to the next scan."""

import json
import os
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import platformdirs

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import MAX_AGE_S, Exam
from stillheart.models import MotionModel

FORMAT_VERSION = 1
STATE_VARIABLE = "STILLHEART_STATE"
_PATTERN = "model-{}.json"


@dataclass(frozen=True)
class Tagging:
    """What an exam's last tagging scan left: a model, or the reason why there is none."""

    exam: Exam | None
    model: MotionModel | None
    refusal: str = ""

    def to_json(self) -> str:
        """The text of planes.json."""
        model, planes = self.model, []
        for plane in zip(model.position_mm, model.normal, model.sd_mm) if model else ():
            rows = zip(*(array.tolist() for array in (model.trigger_ms, *plane)))  # type: ignore[union-attr]
            planes.append(
                {"phases": [dict(zip(("trigger_ms", "position_mm", "normal", "sd_mm"), row)) for row in rows]}
            )
        document = {
            "version": FORMAT_VERSION,
            "exam": self.exam and asdict(self.exam),
            "beat_ms": model and model.beat_ms,
            **({"refusal": self.refusal} if self.refusal else {}),
            "planes": planes,
        }
        return json.dumps(document, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Tagging":
        """The content of a planes.json."""
        try:
            document = json.loads(path.read_bytes())
            if document["version"] != FORMAT_VERSION:
                raise ValueError(f"its version is {document['version']}, and this release reads {FORMAT_VERSION}")
            exam = Exam(**document["exam"]) if document.get("exam") else None
            if document.get("refusal"):
                return cls(exam, None, str(document["refusal"]))
            planes = [plane["phases"] for plane in document["planes"]]
            trigger_ms, position_mm, normal = (
                np.array([[phase[key] for phase in phases] for phases in planes], float)
                for key in ("trigger_ms", "position_mm", "normal")
            )
            sd_mm = np.array([[phase.get("sd_mm", 0) for phase in phases] for phases in planes], float)
            return cls(exam, MotionModel(trigger_ms[0], position_mm, normal, sd_mm, document.get("beat_ms")))
        except (LookupError, TypeError, ValueError) as error:
            raise ScanError(f"{path.name} is not a tracking model: {describe(error)}") from None


class Store:
    """One file for each exam. By default the folder is `$STILLHEART_STATE`, or else the user's state folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_path("stillheart"))

    def save(self, exam: Exam, model: MotionModel | None, refusal: str = "") -> None:
        """Replace the exam's record in one step, and delete those that have expired."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for path in self.folder.glob(_PATTERN.format("*")):
            if _expired(path):
                path.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            partial = Path(scratch, "model")
            partial.write_text(Tagging(exam, model, refusal).to_json(), encoding="utf-8")
            partial.replace(self._path(exam))

    def forget(self, exam: Exam) -> None:
        """Delete the exam's record, which works even on a full disk."""
        self._path(exam).unlink(missing_ok=True)

    def load(self, exam: Exam) -> Tagging:
        """The exam's record. Whatever is wrong with it is given as a refusal."""
        if not exam.digest:
            return Tagging(None, None, "the header does not name the patient, study and frame of reference")
        try:
            found = Tagging.read(self._path(exam))
        except FileNotFoundError:
            return Tagging(None, None, "there is no tracking model for this patient, study and frame of reference")
        except (OSError, ScanError):
            return Tagging(None, None, "the stored tracking model cannot be read")
        if _expired(self._path(exam)):
            return Tagging(None, None, "the tracking model is stale: it was made more than an hour ago")
        return found

    def _path(self, exam: Exam) -> Path:
        return self.folder / _PATTERN.format(exam.digest)


def _expired(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) > MAX_AGE_S
    except FileNotFoundError:  # another scan has just deleted it
        return True
