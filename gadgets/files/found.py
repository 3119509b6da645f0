"""What a look through a scanner's export finds: scans that could be processed, and everything else."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stillheart.gadgets.chain import Chain, Traits
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.sidecar import is_nifti, sidecar_path
from stillheart.gadgets.mrd.errors import one_line
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.records import Scan
from stillheart.gadgets.verdict import Outcome

HIDDEN = "..."
SHORTEST_SECRET = 2  # an initial names no one
LONG_SECRET = 4  # from this length on, a word is hidden inside other words too


@dataclass(frozen=True)
class Study:
    """Whose scans these are. Scans are of one study only if all of this is equal.

    Attributes
    ----------
    identity
        What the scans state of the patient and the study.
    place
        Where the scans lie, if their ids are missing or are an anonymiser's placeholders. Else None.
    """

    identity: tuple[str, ...]
    place: tuple[object, ...] | None

    @classmethod
    def of(cls, patient_id: str, study_uid: str, name: str, *place: object) -> "Study":
        """A study's UID identifies it. A patient may have several studies, so that id alone does not."""
        return cls((patient_id, study_uid, name.strip("^ ")), place if is_placeholder(study_uid) else None)

    @property
    def is_identified(self) -> bool:
        """Whether the scans themselves show that they belong together."""
        return self.place is None


@dataclass(frozen=True)
class Origin:
    """Where something was found.

    Attributes
    ----------
    label
        Its name in a report, such as "series 12" or "file 3 (.npz)". It holds nothing that identifies the patient.
    paths
        Its files, whose names may.
    secrets
        What its headers state of the patient.
    series
        Its series numbers, if it states any.
    """

    label: str
    paths: tuple[Path, ...]
    secrets: tuple[str, ...] = ()
    series: tuple[int, ...] = ()

    def redact(self, message: str) -> str:
        """A message about it, without its paths or the patient's identity."""
        paths = [*self.paths, *map(sidecar_path, filter(is_nifti, self.paths))]
        names = {*map(str, paths), *(path.name for path in paths)}
        for name in sorted(names, key=len, reverse=True):
            # A DICOM file may be called 12, and that number may also be one of the message's own.
            message = re.sub(rf"^{name}(?= )" if name.isdigit() else _whole_word(name), "the file", message)
        return without(self.secrets, message)


@dataclass(frozen=True)
class Candidate:
    """A scan, before any chain has claimed it.

    Attributes
    ----------
    start_s
        The time of day of its first frame, or None if that is not known.
    description
        The name of its protocol, without the patient's identity.
    read
        Gives it as a chain takes it.
    """

    origin: Origin
    study: Study
    traits: Traits
    start_s: float | None
    description: str
    read: Callable[[Chain[Any], Choice], Scan]


@dataclass(frozen=True)
class PassedOver:
    """Something that gave no result, and why. With a `severity` other than `ok`, it should have given one."""

    origin: Origin
    reason: str
    study: Study | None = None
    description: str = ""
    severity: Outcome = Outcome.OK


def without(secrets: Iterable[str], text: str) -> str:
    """A text in which each secret, and each word of one, is hidden."""
    words = {
        word for secret in secrets if not is_placeholder(secret) for word in (secret, *re.split(r"[\W_]+", secret))
    }
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= LONG_SECRET:
            text = re.sub(re.escape(word), HIDDEN, text, flags=re.IGNORECASE)
        elif len(word) >= SHORTEST_SECRET and not word.isdigit():
            text = re.sub(_whole_word(word), HIDDEN, text, flags=re.IGNORECASE)
    return one_line(text)


def _whole_word(word: str) -> str:
    return rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
