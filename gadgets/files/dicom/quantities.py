"""How DICOM says that an image is a map, and of what."""

import pydicom

from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import UNITS_KEY

UCUM_UNITS = {"ms", "s", "min", "mm", "mL", "g", "%"}
LONGEST_CODE = 16  # characters, in a code string or a code value


def image_type(name: str, image: Image) -> list[str]:
    """Image Type. The standard defines T1 MAP and T2 MAP, and lets other maps be named alike."""
    kind = f"{name.upper()[: LONGEST_CODE - len(' MAP')]} MAP" if UNITS_KEY in image.meta else "OTHER"
    return ["DERIVED", "SECONDARY", kind]


def value_mappings(name: str, image: Image, bits: int) -> list[pydicom.Dataset]:
    """The Real World Value Mapping Sequence of an image of integers. It is empty unless the pixels have units."""
    if not (units := str(image.meta.get(UNITS_KEY, ""))):
        return []
    # UCUM puts what is no unit, such as "baseline", in braces.
    ucum = "/".join(part if part in UCUM_UNITS else f"{{{part.replace(' ', '_')}}}" for part in units.split("/"))
    code = pydicom.Dataset()
    setattr(code, "CodeValue" if len(ucum) <= LONGEST_CODE else "LongCodeValue", ucum)
    code.CodingSchemeDesignator, code.CodeMeaning = "UCUM", units
    mapping = pydicom.Dataset()
    mapping.LUTLabel, mapping.LUTExplanation = name[:LONGEST_CODE], f"{name} in {units}"
    mapping.MeasurementUnitsCodeSequence = [code]
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", 2**bits - 1)
    mapping.RealWorldValueSlope = image.number("RescaleSlope")
    mapping.RealWorldValueIntercept = image.number("RescaleIntercept")
    return [mapping]
