"""Tracking models as planes.json, in a result folder and in the exam's store."""

import json
from dataclasses import asdict

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.tracking.exam_record import ExamRecord
from stillheart.models import MotionModel

FORMAT_VERSION = 1


class Tagging(ExamRecord[MotionModel]):
    """What an exam's last tagging scan left: a model, or the reason why there is none."""

    file, product, scan = "model.json", "tracking model", "tagging scan"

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
    def from_json(cls, content: bytes) -> "Tagging":
        """What a planes.json holds. Raises `ScanError` if it is not one."""
        try:
            document = json.loads(content)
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
            raise ScanError(f"The planes are not a tracking model: {describe(error)}") from None
