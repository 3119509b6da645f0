"""The patient and study, carried from DICOM into the MRD header and back."""

import contextlib
import re

import pydicom

from stillheart.gadgets.files.arrays import field_strength
from stillheart.gadgets.mrd.header import Header

_ACCESSION = "userParameters/userParameterString"
# In the order of the MRD schema.
_PATHS = {
    "PatientName": "subjectInformation/patientName",
    "PatientID": "subjectInformation/patientID",
    "PatientBirthDate": "subjectInformation/patientBirthdate",
    "PatientSex": "subjectInformation/patientGender",
    "StudyDate": "studyInformation/studyDate",
    "StudyTime": "studyInformation/studyTime",
    "StudyID": "studyInformation/studyID",
    "ReferringPhysicianName": "studyInformation/referringPhysicianName",
    "StudyDescription": "studyInformation/studyDescription",
    "StudyInstanceUID": "studyInformation/studyInstanceUID",
    "PatientPosition": "measurementInformation/patientPosition",
    "SeriesNumber": "measurementInformation/initialSeriesNumber",
    "SeriesDescription": "measurementInformation/seriesDescription",
    "FrameOfReferenceUID": "measurementInformation/frameOfReferenceUID",
    "Manufacturer": "acquisitionSystemInformation/systemVendor",
}


def header_fields(dataset: pydicom.Dataset, name: str) -> dict[str, str]:
    """The MRD header's fields, by path, for a scan of this `name`."""
    fields = {}
    for keyword, path in _PATHS.items():
        text = str(dataset.get(keyword) or "")
        if keyword.endswith("Date"):
            text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
        elif keyword.endswith("Time") and text:
            text = re.sub(r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3", text.ljust(6, "0"))
        fields[path] = name if keyword == "SeriesDescription" else text
    with contextlib.suppress(TypeError, ValueError):
        fields |= field_strength(float(dataset.get("MagneticFieldStrength")))
    if accession := dataset.get("AccessionNumber"):  # the header's own field holds only digits
        fields |= {f"{_ACCESSION}/name": "AccessionNumber", f"{_ACCESSION}/value": str(accession)}
    fields[_PATHS["PatientPosition"]] = fields[_PATHS["PatientPosition"]] or "HFS"  # the schema requires one
    return {path: text for path, text in fields.items() if text}


def study_attributes(header: Header) -> dict[str, str]:
    """DICOM attributes by keyword. Those that the header lacks are empty."""
    found = {keyword: header.text(path) for keyword, path in _PATHS.items()}
    for keyword in ("PatientBirthDate", "StudyDate", "StudyTime"):
        found[keyword] = re.sub(r"[+-]\d\d:\d\d$|[-:Z]", "", found[keyword])
    accession = header.text(f"{_ACCESSION}[name='AccessionNumber']/value")
    return found | {"AccessionNumber": accession or header.text("studyInformation/accessionNumber")}
