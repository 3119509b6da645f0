"""Breathing models as breathing.json, in a result folder and in the exam's store, and the navigators that they read."""

import json
from dataclasses import asdict

import numpy as np

from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.records import Readout
from stillheart.gadgets.tracking.exam_record import ExamRecord
from stillheart.models import NavigatorModel
from stillheart.models.core.arrays import Complexes
from stillheart.models.tracking.diaphragm import DiaphragmEdge

FORMAT_VERSION = 1


def navigator_samples(readout: Readout) -> Complexes:
    """A navigator's k-space (coil, sample) in rising order of frequency, without the samples that it says to discard.

    Where its echo lies does not matter, since only the magnitude of the beam is used.
    """
    head = readout.head
    data = readout.data[:, head.discard_pre : max(head.number_of_samples - head.discard_post, 0)]
    return data[:, ::-1] if head.flags & readouts.REVERSED else data


class Scouting(ExamRecord[NavigatorModel]):
    """What an exam's last breathing scout left: a model, or the reason why there is none."""

    file, product, scan = "breathing.json", "breathing model", "breathing scout"

    def to_json(self) -> str:
        """The text of breathing.json."""
        document = {
            "version": FORMAT_VERSION,
            "exam": self.exam and asdict(self.exam),
            **({"refusal": self.refusal} if self.refusal else {}),
            "breathing": self.model and asdict(self.model),
        }
        return json.dumps(document, indent=1, default=np.ndarray.tolist) + "\n"

    @classmethod
    def from_json(cls, content: bytes) -> "Scouting":
        """What a breathing.json holds. Raises `ScanError` if it is not one."""
        try:
            document = json.loads(content)
            if document["version"] != FORMAT_VERSION:
                raise ValueError(f"its version is {document['version']}, and this release reads {FORMAT_VERSION}")
            exam = Exam(**document["exam"]) if document.get("exam") else None
            if document.get("refusal"):
                return cls(exam, None, str(document["refusal"]))
            model, edge = document["breathing"], document["breathing"]["edge"]
            edge |= {"search": tuple(edge["search"]), "shape": np.array(edge["shape"], float)}
            model |= {key: np.array(model[key], float) for key in ("response_mm", "response_sd_mm")}
            model |= {"edge": DiaphragmEdge(**edge), "learned": tuple(model["learned"])}
            return cls(exam, NavigatorModel(**model))
        except (LookupError, TypeError, ValueError) as error:
            raise ScanError(f"The file is not a breathing model: {describe(error)}") from None
