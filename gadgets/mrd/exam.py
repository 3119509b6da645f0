"""Which exam a scan belongs to, without saying who the patient is."""

import hashlib
import json
import math
import re
import uuid
from dataclasses import dataclass, replace
from xml.dom import minidom

from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.placeholders import is_placeholder
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import elapsed_ms, ticks, time_of_day_ms

MAX_AGE_S = 3600.0
TABLE_TOLERANCE_MM = 1.0
# No table travels this far. Siemens's raw data gives micrometres, from an origin that is over a metre away.
FURTHEST_TABLE_MM = 5000.0


@dataclass(frozen=True)
class Exam:
    """`digest` covers the patient, study and frame of reference, and is empty if any is missing or a placeholder.

    `stamp` is the time of day in our own ticks, or zero if that is not known. `placeholder_digest` covers ids
    among which is a placeholder. It can show that two exams differ, and never that they are the same.
    """

    digest: str
    patient_position: str
    table_mm: list[float]
    stamp: int
    placeholder_digest: str = ""

    @classmethod
    def named_by(cls, header: Header) -> "Exam":
        """The exam as far as the header shows it, which is without the table and the time."""
        digest = _digest(_ids(header))
        position = header.text("measurementInformation/patientPosition")
        return cls(digest, position, [], 0, "" if digest else _digest(_ids(header, with_placeholders=True)))

    @classmethod
    def of(cls, header: Header, image: Image) -> "Exam":
        """The exam as one image of a scan shows it."""
        table_mm = _in_mm(image.head.patient_table_position[:])
        return replace(cls.named_by(header), table_mm=table_mm, stamp=ticks(time_of_day_ms(image)))

    def seconds_since(self, other: "Exam") -> float:
        """On the scanner's clock; zero if either scan has no time stamps."""
        return elapsed_ms(self.stamp, other.stamp) / 1000 if self.stamp and other.stamp else 0.0

    def mismatch(self, source: "Exam", product: str = "tracking model", scan: str = "tagging scan") -> str:
        """Why the `product` of the `source` exam's `scan` does not fit this one, or an empty string."""
        ours, theirs = (exam.digest or exam.placeholder_digest for exam in (self, source))
        if ours and theirs and ours != theirs:
            return f"the {product} is of another patient, study or frame of reference"
        if moved := self.why_moved(source, scan):
            return moved
        return f"the {product} is stale: the scans are more than an hour apart" if self.is_stale(source) else ""

    def why_moved(self, source: "Exam", scan: str) -> str:
        """Why positions in the `source` exam's `scan` do not hold in this one, or an empty string."""
        if self.patient_position != source.patient_position:
            return f"the patient's position has changed since the {scan}"
        if not math.dist(_in_mm(self.table_mm), _in_mm(source.table_mm)) <= TABLE_TOLERANCE_MM:
            return f"the table has moved since the {scan}"
        return ""

    def is_stale(self, source: "Exam") -> bool:
        """Whether the scanner's clock puts the two more than `MAX_AGE_S` apart."""
        return abs(self.seconds_since(source)) > MAX_AGE_S


def are_different_exams(first: Header, second: Header) -> bool:
    """Whether a patient, study or frame of reference that both headers name is not the same in them."""
    identities = (_ids(header, with_placeholders=True) for header in (first, second))
    return any(ours and theirs and ours != theirs for ours, theirs in zip(*identities))


def subject_of(header: Header) -> str:
    """A digest of the patient's id or, without a real one, of the study's. It is empty if the header has neither."""
    patient, study, _ = _ids(header)
    return hashlib.sha256((patient or study).encode()).hexdigest() if patient or study else ""


def of_measurement(header: Header, measurement_id: str) -> Exam:
    """The key of one measurement of the header's patient. Its digest is empty unless both are named.

    A scanner's adjustments need not share the frame of reference of the scans that depend on them.
    """
    patient = _ids(header)[0]
    return Exam("" if is_placeholder(measurement_id) else _digest([patient, measurement_id]), "", [], 0)


def _digest(ids: list[str]) -> str:
    """It is empty if any of the ids is."""
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest() if all(ids) else ""


def _ids(header: Header, *, with_placeholders: bool = False) -> list[str]:
    """Those of the patient, the study and the frame of reference. One that the header lacks is empty."""

    def read(path: str) -> str:
        text = header.text(path)
        return text if with_placeholders or not is_placeholder(text) else ""

    patient, study = _in_measurement_id(header)
    return [
        read("subjectInformation/patientID") or patient,
        read("studyInformation/studyInstanceUID") or read("studyInformation/studyID") or study,
        read("measurementInformation/frameOfReferenceUID"),
    ]


def _in_measurement_id(header: Header) -> tuple[str, str]:
    """The patient and study in Siemens's SCANNER_PATIENT_STUDY_MEASUREMENT, or empty strings.

    They are numbers in one scanner's database. Philips's converter writes the same placeholders for everyone.
    """
    parts = header.text("measurementInformation/measurementID").split("_")
    from_siemens = "siemens" in header.vendor or (not header.vendor and all(map(str.isdigit, parts)))
    if not from_siemens or len(parts) != 4 or any(re.fullmatch("[xX0.]*", part) for part in parts[1:3]):
        return "", ""  # an anonymiser leaves crosses or zeros
    scanner, patient, study, _ = parts
    return f"{scanner}_{patient}", f"{scanner}_{study}"


def _in_mm(table: list[float]) -> list[float]:
    """A table position that may be in micrometres."""
    return [value / 1000 for value in table] if math.hypot(*table) > FURTHEST_TABLE_MM else table


def for_replay(header: Header) -> Header:
    """The header in a frame of reference of its own, which is the same for every replay of that exam.

    So replayed scans find each other's tracking models, and can never reach those of a real exam.
    """
    _, _, real = _ids(header)
    if not real:
        return header
    document = minidom.parseString(header.document)
    for field in document.getElementsByTagNameNS("*", "frameOfReferenceUID"):
        field.childNodes[:] = [document.createTextNode(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, real).int}")]
    return Header(document.toxml("utf-8"))
