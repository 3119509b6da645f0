"""Tracking models as planes.json, in a result folder and in the exam's store."""

from typing import Any

import numpy as np

from stillheart.gadgets.tracking.exam_record import ExamRecord
from stillheart.models import MotionModel


class Tagging(ExamRecord[MotionModel]):
    """What an exam's last tagging scan left: a model, or the reason why there is none."""

    file, product, scan, version = "model.json", "tracking model", "tagging scan", 1

    def _entries(self) -> dict[str, Any]:
        if (model := self.model) is None:
            return {"beat_ms": None, "planes": []}
        planes = []
        for plane in zip(model.position_mm, model.normal, model.sd_mm):
            rows = zip(*(array.tolist() for array in (model.trigger_ms, *plane)))
            planes.append(
                {"phases": [dict(zip(("trigger_ms", "position_mm", "normal", "sd_mm"), row)) for row in rows]}
            )
        return {"beat_ms": model.beat_ms, "planes": planes}

    @classmethod
    def _model_in(cls, document: dict[str, Any]) -> MotionModel:
        planes = [plane["phases"] for plane in document["planes"]]
        trigger_ms, position_mm, normal = (
            np.array([[phase[key] for phase in phases] for phases in planes], float)
            for key in ("trigger_ms", "position_mm", "normal")
        )
        sd_mm = np.array([[phase.get("sd_mm", 0) for phase in phases] for phases in planes], float)
        return MotionModel(trigger_ms[0], position_mm, normal, sd_mm, document.get("beat_ms"))
