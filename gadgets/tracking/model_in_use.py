"""The model that a scan is steered by, for as long as it may be."""

from pathlib import Path
from typing import Generic

from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.exam_record import NOT_GIVEN, ExamRecord, Model
from stillheart.models import UnsafePoseError

STAMP_ROUNDING_S = 2.0  # a converter may keep whole seconds; no real scan fits into so short a time


class ModelInUse(Generic[Model]):
    """The model in `path` or else in the store, where it is looked up at its first use. Any refusal is for good."""

    def __init__(self, kind: type[ExamRecord[Model]], header: Header, path: Path | None, store: Store | None) -> None:
        self._kind, self._header, self._named = kind, header, Exam.named_by(header)
        self._record = kind.from_json(Path(path).read_bytes()) if path else None
        self._store = None if path else store
        self._version: object = None
        self.refusal = ""

    def get(self) -> Model:
        """The model. Raises `UnsafePoseError` if there is none, or if it has been refused or withdrawn."""
        kind = self._kind
        version = self._store and self._store.version(self._named, kind.file)
        if self._record is None:
            absent = kind(None, None, f"no {kind.product} {NOT_GIVEN}")
            self._record, self._version = kind.stored(self._store, self._named) if self._store else absent, version
        self.refuse(self._record.refusal)
        if version != self._version:
            self.refuse(f"the {kind.product} was withdrawn, or has expired, since the scan began")
        if self.refusal or self._record.model is None:
            raise UnsafePoseError(self.refusal)
        return self._record.model

    def fitting(self, image: Image) -> Model:
        """As `get`, but the model must also fit this frame's exam, table and time."""
        model = self.get()
        self.refuse(self.mismatch(image))
        if self.refusal:
            raise UnsafePoseError(self.refusal)
        return model

    def mismatch(self, image: Image) -> str:
        """Why the model that `get` has given does not fit this frame's exam, table or time, or an empty string."""
        if not (self._record and self._record.exam):
            return ""
        exam = Exam.of(self._header, image)
        too_early = exam.seconds_since(self._record.exam) < -STAMP_ROUNDING_S
        return self._record.mismatch(exam) or (f"the scan is stamped before the {self._kind.scan}" if too_early else "")

    def refuse(self, reason: str) -> None:
        """Give the model up, if there is a reason. The first one stands."""
        self.refusal = self.refusal or reason
