"""The rules that every model in the exam's store obeys: whose it is, when it expires, and what withdraws it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.store import StaleRecordError, Store
from stillheart.gadgets.stored_json import as_record
from stillheart.gadgets.verdict import Finding, Outcome

UNNAMED = "the header does not name the patient, study and frame of reference, or has placeholders for them"
NOT_STORED, NOT_GIVEN = "for this patient, study and frame of reference", "was given"
ABSENCES = (UNNAMED, NOT_STORED, NOT_GIVEN)  # a refusal that ends in one of these only says that there is no model
Model = TypeVar("Model")
Record = TypeVar("Record", bound="ExamRecord[Any]")


@dataclass(frozen=True)
class ExamRecord(Generic[Model]):
    """What the exam's last scan of one kind left: a model, or the reason why there is none.

    A kind of record names its `file` in the store, and says what messages call its `product` and its `scan`.
    """

    file: ClassVar[str]
    product: ClassVar[str]
    scan: ClassVar[str]
    version: ClassVar[int]  # of its format

    exam: Exam | None
    model: Model | None
    refusal: str = ""

    def to_json(self) -> str:
        """The text of its file."""
        document = {
            "version": self.version,
            "exam": self.exam and asdict(self.exam),
            **({"refusal": self.refusal} if self.refusal else {}),
            **self._entries(),
        }
        return json.dumps(document, indent=1, default=np.ndarray.tolist) + "\n"

    @classmethod
    def from_json(cls: type[Record], content: bytes) -> Record:
        """What its file holds. Raises `ScanError` if that is something else."""
        try:
            document = json.loads(content)
            if document["version"] != cls.version:
                raise ValueError(f"its version is {document['version']}, and this release reads {cls.version}")
            exam = as_record(Exam, document["exam"]) if document.get("exam") else None
            if document.get("refusal"):
                return cls(exam, None, str(document["refusal"]))
            return cls(exam, cls._model_in(document))
        except (LookupError, TypeError, ValueError) as error:
            raise ScanError(f"The file is not a {cls.product}: {describe(error)}") from None

    def _entries(self) -> dict[str, Any]:
        """The model, as entries of the file."""
        raise NotImplementedError

    @classmethod
    def _model_in(cls, document: dict[str, Any]) -> Model:
        """The reverse of `_entries`."""
        raise NotImplementedError

    @classmethod
    def stored(cls: type[Record], store: Store, exam: Exam) -> Record:
        """The exam's record. Whatever is wrong with it is given as a refusal."""
        if not exam.digest:
            return cls(None, None, UNNAMED)
        try:
            return cls.from_json(store.load(exam, cls.file))
        except FileNotFoundError:
            return cls(None, None, f"there is no {cls.product} {NOT_STORED}")
        except StaleRecordError:
            return cls(None, None, f"the {cls.product} is stale: it was made more than an hour ago")
        except (OSError, ScanError):
            return cls(None, None, f"the stored {cls.product} cannot be read")

    def mismatch(self, exam: Exam) -> str:
        """Why the model does not fit a scan of this exam, or an empty string."""
        return exam.mismatch(self.exam, self.product, self.scan) if self.exam else ""


class RecordKeeper(Generic[Model]):
    """Keeps the record of a scan that makes a model.

    The earlier model is withdrawn as soon as the header has come, because the scan may have been repeated for a reason.
    A full disk costs the model, and not the scan's images.
    """

    def __init__(self, kind: type[ExamRecord[Model]], header: Header, store: Store | None) -> None:
        self._kind, self._store, self._named = kind, store, Exam.named_by(header)
        self._earlier = kind.stored(store, self._named).exam if store else None
        self._unsaved: OSError | None = None
        self.exam: Exam | None = None
        self.withdraw()

    def see(self, exam: Exam) -> str:
        """Note the exam as one frame shows it. Returns why it is not that of the first frame, or an empty string."""
        if self.exam is None:
            self.exam = exam
            self.withdraw()
        return exam.mismatch(self.exam, self._kind.product, self._kind.scan)

    def withdraw(self) -> None:
        """Leave the exam without a model."""
        self._save(None, f"the last {self._kind.scan} gave no {self._kind.product}")

    def keep(self, model: Model) -> Iterator[Finding]:
        """Store the model, or say why that must not be done."""
        refusal = "" if self._named.digest else UNNAMED
        if self.exam and self._earlier and self.exam.seconds_since(self._earlier) < 0:
            refusal = f"the match is ambiguous: this exam's {self._kind.scan}s arrived out of order"
        self._save(None if refusal else model, refusal)
        if self._store and refusal:
            yield Finding("model_not_stored", f"no {self._kind.product} was stored: {refusal}", Outcome.INCOMPLETE)

    def close(self) -> None:
        """Raise `ScanError` if the store could not be written."""
        if self._unsaved:
            raise ScanError(f"The {self._kind.product} could not be stored: {self._unsaved.strerror}")

    def _save(self, model: Model | None, refusal: str) -> None:
        if self._store and self._named.digest:
            record = self._kind(self.exam or self._earlier, model, refusal)
            try:
                self._store.save(self._named, record.file, record.to_json().encode())
                self._unsaved = None
            except OSError as error:
                self._unsaved = error
                with contextlib.suppress(OSError):
                    self._store.forget(self._named, record.file)
