"""Results as DICOM MR images, which a viewer files in the study that they came from."""

import datetime
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from stillheart.gadgets.files.arrays import FIELD_PATH
from stillheart.gadgets.files.dicom.provenance import sequence_parameters, source_images
from stillheart.gadgets.files.dicom.quantities import image_type, value_mappings
from stillheart.gadgets.files.dicom.study import study_attributes
from stillheart.gadgets.mrd.errors import printable
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import time_of_day_ms, trigger_delay_ms
from stillheart.gadgets.output.integers import as_integers, keeps_whole_numbers, step_for, values_of
from stillheart.gadgets.results import COMMENT_KEY, UNITS_KEY, window_of
from stillheart.models import SlicePlane

BITS = 16
SERIES_NUMBER_STRIDE = 1000
LONGEST_TEXT = {"LO": 64, "PN": 64, "SH": 16, "CS": 16, "ST": 1024, "LT": 10240}


class Exported(NamedTuple):
    """An image to be written, where it lies, and the frames that it was made from."""

    image: Image
    plane: SlicePlane
    sources: Sequence[Image]


class DicomWriter:
    """Writes the series of one result. A header without UIDs gets a new study and frame of reference."""

    def __init__(self, header: Header, settings: Mapping[str, object]) -> None:
        self._header, self._study = header, study_attributes(header)
        self._settings = ", ".join(
            f"{name}={value}" for name, value in settings.items() if value not in (None, "", [], ())
        )
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
            self._study[keyword] = self._study[keyword] or uid.generate_uid(None)
        self._source_number = int(header.number("measurementInformation/initialSeriesNumber", 0)) % 10**6
        self._made = datetime.datetime.now()

    def write(self, paths: Sequence[Path], name: str, images: Sequence[Exported]) -> None:
        """One series, with one scale and one window, as a file for each of `paths`."""
        values = np.concatenate([values_of(each.image).ravel() for each in images])
        first, top = images[0].image, float(np.quantile(values[::7], 0.995)) or 1.0
        step = step_for(values, BITS, whole=keeps_whole_numbers(first))
        centre, width = window_of(first) or (top / 2, top)
        shared = self._study | {
            "SeriesInstanceUID": uid.generate_uid(None),
            "SeriesNumber": SERIES_NUMBER_STRIDE * self._source_number + first.head.image_series_index,
            "SeriesDescription": series_description(self._study, name),
            "WindowCenter": _decimals(centre),
            "WindowWidth": _decimals(width),
            "VOILUTFunction": "LINEAR_EXACT",
            "ContentDate": f"{self._made:%Y%m%d}",
            "ContentTime": f"{self._made:%H%M%S}",
            "SoftwareVersions": f"Stillheart {version('stillheart')}",
            "DerivationDescription": f"Stillheart {name}: {self._settings}",
            "ImageType": image_type(name, first),
            "MagneticFieldStrength": _decimals(self._header.number(FIELD_PATH, 0) or None),
        }
        for number, (path, (image, plane, sources)) in enumerate(zip(paths, images), start=1):
            whole = as_integers(image, step)
            own = image_attributes(whole, plane) | {"InstanceNumber": number}
            own |= {keyword: _decimals(value) for keyword, value in sequence_parameters(image, self._header).items()}
            sequences = {
                "SourceImageSequence": source_images(sources),
                "RealWorldValueMappingSequence": value_mappings(name, whole, BITS),
            }
            own |= {keyword: items for keyword, items in sequences.items() if items}
            dataset = dataset_of(shared | own)
            dataset.set_pixel_data(whole.data[0, 0], "MONOCHROME2", BITS, generate_instance_uid=False)
            dataset.save_as(path, enforce_file_format=True)


def series_description(study: Mapping[str, str], name: str) -> str:
    """That of the source, followed by our name and the result's."""
    return f"{study['SeriesDescription'][:44]} Stillheart {name}".strip()


def dataset_of(attributes: Mapping[str, Any]) -> pydicom.Dataset:
    """A data set from its attributes by keyword."""
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, _fitted(keyword, value))
    return dataset


def image_attributes(image: Image, plane: SlicePlane) -> dict[str, Any]:
    """The attributes of one image of integers, by keyword."""
    shape, ti_ms = (image.data.shape[2], image.data.shape[3]), image.number("InversionTime")
    taken = datetime.datetime.min + datetime.timedelta(milliseconds=time_of_day_ms(image))
    return {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.MRImageStorage,
        "SOPInstanceUID": uid.generate_uid(None),
        "Modality": "MR",
        "BodyPartExamined": "HEART",
        "ImageComments": f"{image.meta.get(COMMENT_KEY, '')}. Research use only.",
        "PositionReferenceIndicator": "",
        "ImagePositionPatient": _decimals(*plane.to_patient(np.zeros(2), shape)),
        "ImageOrientationPatient": _decimals(*plane.read_dir, *plane.phase_dir),
        "PixelSpacing": _decimals(*plane.pixel_mm(shape)),
        "SliceThickness": _decimals(plane.thickness_mm) if plane.thickness_mm else None,
        "RescaleSlope": _decimals(image.number("RescaleSlope")),
        "RescaleIntercept": _decimals(image.number("RescaleIntercept")),
        "RescaleType": str(image.meta.get(UNITS_KEY, "US")),
        "ScanningSequence": "RM" if ti_ms is None else ["RM", "IR"],
        "SequenceVariant": "NONE",
        "ScanOptions": "CG",
        "MRAcquisitionType": "2D",
        "EchoTrainLength": None,
        "TriggerTime": _decimals(image.number("TriggerTime") or trigger_delay_ms(image) or None),
        "AcquisitionTime": f"{taken:%H%M%S.%f}",
        **({} if ti_ms is None else {"InversionTime": _decimals(ti_ms)}),
    }


def _decimals(*numbers: Any) -> list[str]:
    return [format_number_as_ds(float(f"{number:.8g}")) for number in numbers if number is not None]


def _fitted(keyword: str, value: Any) -> Any:
    """Text that stays one value of its attribute, whatever it holds."""
    longest = LONGEST_TEXT.get(pydicom.datadict.dictionary_VR(keyword))
    return printable(value).replace("\\", "/")[:longest] if longest and isinstance(value, str) else value
