"""A verdict, and the findings that it is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np

from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.models.checks import Check, Rule
from stillheart.models.core.arrays import Mask


class Outcome(Enum):
    """How far a result can be used, from best to worst."""

    OK = "ok"
    INCOMPLETE = "incomplete"
    UNRELIABLE = "unreliable"
    WORSE = "worse"
    FAILED = "failed"

    @property
    def usable(self) -> bool:
        """Whether the numbers of a result with this outcome can be used."""
        return self in (Outcome.OK, Outcome.INCOMPLETE)


@dataclass(frozen=True)
class Finding:
    """One thing that a user should know about a result. A stage yields it, and it reaches every output.

    Attributes
    ----------
    code
        A name that programs can rely on, such as `frames_missing`.
    message
        What was found and, where there is one, the remedy. It must not hold anything that identifies the patient.
    severity
        The best outcome that a result with this finding can have. With `Outcome.OK` it is only a note.
    frames
        The frames that it concerns, counted from zero in the order of the slice's MOCO series.
    key
        The series that it concerns, or None for the whole scan.
    """

    code: str
    message: str
    severity: Outcome = Outcome.OK
    frames: tuple[int, ...] = ()
    key: SliceKey | None = None


@dataclass(frozen=True)
class Verdict:
    """Findings, taken together. `first | second` has those of both, each once."""

    findings: tuple[Finding, ...] = ()

    def __or__(self, other: "Verdict | Finding") -> "Verdict":
        more = other.findings if isinstance(other, Verdict) else (other,)
        return Verdict(tuple(dict.fromkeys(self.findings + more)))

    @property
    def outcome(self) -> Outcome:
        """The worst severity."""
        return max((finding.severity for finding in self.findings), key=list(Outcome).index, default=Outcome.OK)

    @property
    def reason(self) -> str:
        """Why the outcome is not `ok`, or an empty string."""
        return "; ".join(dict.fromkeys(each.message for each in self.findings if each.severity is not Outcome.OK))

    @property
    def notes(self) -> list[str]:
        """The messages of the findings that leave the outcome as it is."""
        return list(dict.fromkeys(each.message for each in self.findings if each.severity is Outcome.OK))


def findings_of(checks: Iterable[Check], key: SliceKey | None) -> Iterator[Finding]:
    """A finding for each of the `checks` that failed."""
    for check in checks:
        if check.failed:
            severity = Outcome.WORSE if check.rule is Rule.MADE_WORSE else Outcome.UNRELIABLE
            yield Finding(check.rule.code, str(check), severity, check.frames, key)


def frame_numbers(marked: Mask) -> tuple[int, ...]:
    """The numbers of the marked frames, as a finding lists them."""
    return tuple(np.flatnonzero(marked).tolist())


def counted(count: int, noun: str) -> str:
    """A number with its noun, for a message: "1 frame", "3 frames"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
