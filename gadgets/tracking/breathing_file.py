"""Breathing models as breathing.json, in a result folder and in the exam's store, and the navigators that they read."""

from dataclasses import asdict
from typing import Any

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.records import Readout
from stillheart.gadgets.stored_json import as_record
from stillheart.gadgets.tracking.exam_record import ExamRecord
from stillheart.models import NavigatorModel
from stillheart.models.core.arrays import Complexes


def navigator_samples(readout: Readout) -> Complexes:
    """A navigator's k-space (coil, sample) in rising order of frequency, without the samples that it says to discard.

    Where its echo lies does not matter, since only the magnitude of the beam is used.
    """
    head = readout.head
    data = readout.data[:, head.discard_pre : max(head.number_of_samples - head.discard_post, 0)]
    return data[:, ::-1] if head.flags & readouts.REVERSED else data


class Scouting(ExamRecord[NavigatorModel]):
    """What an exam's last breathing scout left: a model, or the reason why there is none."""

    file, product, scan, version = "breathing.json", "breathing model", "breathing scout", 1

    def _entries(self) -> dict[str, Any]:
        return {"breathing": self.model and asdict(self.model)}

    @classmethod
    def _model_in(cls, document: dict[str, Any]) -> NavigatorModel:
        return as_record(NavigatorModel, document["breathing"])
