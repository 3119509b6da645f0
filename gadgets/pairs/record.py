"""A mapped slice that waits for its pair, and its forms in the exam's store and in a result."""

import base64
import dataclasses
import io
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.stored_json import as_record
from stillheart.gadgets.verdict import Outcome
from stillheart.models import SliceMap
from stillheart.models.core.arrays import Mask

FACTS_KEY, SUSPECT_KEY = "StillheartPairing", "StillheartSuspect"  # attributes of a SEGMENTATION image
Facts = dict[str, Any]  # as JSON has them


@dataclass(frozen=True)
class SliceRecord:
    """One slice of one scan. Nothing in it names the patient.

    Attributes
    ----------
    map
        Its T1 or flow.
    number
        Its MRD slice counter.
    exam
        Whose it is, as a digest, and where the table stood.
    outcome, reason
        Its own verdict, before any pairing.
    facts
        What its kind of pair must know of how it was made.
    """

    map: SliceMap
    number: int
    exam: Exam
    outcome: Outcome
    reason: str
    facts: Facts

    @property
    def usable(self) -> bool:
        """Whether its numbers can be used."""
        return self.outcome.usable

    def meta(self) -> Meta:
        """What a result must hold, beside its images, to be paired later. Only the heart's suspect pixels count."""
        bits = np.packbits(self.map.suspect & (self.map.labels > 0)).tobytes()
        facts = {"outcome": self.outcome.value, "reason": self.reason, "facts": self.facts}
        return {FACTS_KEY: json.dumps(facts), SUSPECT_KEY: base64.b64encode(zlib.compress(bits)).decode()}

    def to_bytes(self) -> bytes:
        """The content of its file in the store: a NumPy archive."""
        arrays = {name: value for name, value in vars(self.map).items() if name != "plane"}
        about = vars(self) | {"map": None, "exam": dataclasses.asdict(self.exam), "outcome": self.outcome.value}
        about["plane"] = self.map.plane and {name: np.array(v).tolist() for name, v in vars(self.map.plane).items()}
        file = io.BytesIO()
        np.savez(file, about=json.dumps(about), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "SliceRecord":
        """What `to_bytes` wrote. A damaged file raises `ValueError`, or whatever NumPy does."""
        with np.load(io.BytesIO(content)) as archive:
            arrays = dict(archive)
        about = json.loads(str(arrays.pop("about")))
        about["map"] = arrays | {"pixel_mm": arrays["pixel_mm"].tolist(), "plane": about.pop("plane")}
        return as_record(cls, about)


def stated_in(labels: Image) -> tuple[Mask, Outcome, str, Facts]:
    """The suspect pixels, outcome, reason and facts that `SliceRecord.meta` gave a SEGMENTATION image."""
    bits = np.frombuffer(zlib.decompress(base64.b64decode(labels.meta[SUSPECT_KEY])), np.uint8)
    suspect = np.unpackbits(bits, count=labels.data.size).reshape(labels.data.shape[2:]).astype(bool)
    stated = json.loads(labels.meta[FACTS_KEY])
    return suspect, Outcome(stated["outcome"]), stated["reason"], stated["facts"]
