"""DICOM that python-ismrmrd-server's dicom2mrd.py has made into MRD images, and results for its mrd2dicom.py.

The first attaches each file's header as `DicomJson`. From that the export is put together again and read like any
other, so every vendor's timing and scaling holds. The second departs from MRD in its geometry and its clocks, and
results are written in its conventions, so that the DICOM that it makes is right.
"""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.dicom.folder import Export, frames_in
from stillheart.gadgets.files.dicom.frames import DicomFrame
from stillheart.gadgets.files.dicom.reader import read_dicom
from stillheart.gadgets.files.dicom.study import study_attributes
from stillheart.gadgets.files.dicom.timing import DAY_S
from stillheart.gadgets.files.dicom.writer import dataset_of, image_attributes, series_description
from stillheart.gadgets.mrd.errors import reading
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.mrd.timing import TICK_MS, Tick, time_of_day_ms, trigger_delay_ms
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.recon.dicom_meta import KEY

STAMPS_PER_MS = 2.5  # mrd2dicom.py divides a stamp by 2.5 where it should multiply
_FROM_META = ("InversionTime", "RescaleSlope", "RescaleIntercept")  # where a sender has added them, they hold
_IDENTITY = ("SOPInstanceUID", "SeriesInstanceUID", "ImageType")


class _Decoded(pydicom.Dataset):
    """A DICOM header, and the pixels that the converter has already decoded."""

    decoded: NDArray[Any]

    @property
    def pixel_array(self) -> NDArray[Any]:
        return self.decoded


def read_converted(images: Sequence[Image], chain: Chain[Any], choice: Choice) -> Scan:
    """The scan that `read_dicom` would make of the files that these images were."""
    return read_dicom(Path("The scan"), export_of(images), chain, choice)


def export_of(images: Sequence[Image], path: Path | None = None) -> Export:
    """The files that these images were. In errors they go by their numbers, or else by the `path` that holds them."""
    frames: list[DicomFrame] = []
    for number, image in enumerate(images, start=1):
        name = f"the {KEY} of image {number}"
        with reading(name):
            frames += frames_in(path or Path(name), _dataset(image, number))
    return Export(frames, [])


def _dataset(image: Image, number: int) -> pydicom.Dataset:
    """What an anonymiser has taken from the DICOM header is made up from the MRD one."""
    dataset, head = _Decoded.from_json(base64.b64decode(image.meta[KEY])), image.head
    assert isinstance(dataset, _Decoded)
    dataset.decoded, (dataset.Rows, dataset.Columns) = image.data, image.data.shape[2:]
    minutes, seconds = divmod(head.acquisition_time_stamp * TICK_MS / 1000 % DAY_S, 60)
    stand_ins = {
        "AcquisitionTime": f"{minutes // 60:02.0f}{minutes % 60:02.0f}{seconds:09.6f}",
        "ImageOrientationPatient": [*head.read_dir, *head.phase_dir],
        "InstanceNumber": number,
        "PhotometricInterpretation": "MONOCHROME2",
        "SeriesInstanceUID": f"2.25.{head.image_series_index}",
        "SeriesNumber": head.image_series_index,
        "SliceThickness": head.field_of_view[2],
    }
    added = {keyword: value for keyword, value in stand_ins.items() if dataset.get(keyword) in (None, "")}
    added |= {keyword: image.number(keyword) for keyword in _FROM_META if keyword in image.meta}
    for keyword, value in added.items():
        setattr(dataset, keyword, value)
    return dataset


def for_converter(reply: Reply, header: Header) -> Image:
    """A result of integers as mrd2dicom.py must be given it.

    That script takes the position for the first pixel's, and the field of view as (height, width). It joins the two
    descriptions with nothing between them, and makes a file name of them. Some versions start from `DicomJson`.
    """
    image, study = reply.image, study_attributes(header)
    shape, plane = image.data.shape[2:], image.plane()
    description = series_description(study, reply.name).replace("/", "-")
    identity = {key: image.meta[key] for key in _IDENTITY if key in image.meta}
    attributes = study | image_attributes(image, plane) | identity
    attributes |= {"SeriesDescription": description, "SeriesNumber": image.head.image_series_index}
    meta = {key: value for key, value in image.meta.items() if key != "ImageComment"}  # it takes this for a list
    meta["SeriesDescription"] = description.removesuffix(reply.name)
    meta[KEY] = base64.b64encode(dataset_of(attributes).to_json().encode()).decode()
    trigger_ms = image.number("TriggerTime") or trigger_delay_ms(image)
    return Image.of(
        image.data,
        image.head,
        Tick(1 / STAMPS_PER_MS).written_into(meta),
        position=tuple(plane.to_patient(np.zeros(2), shape)),
        field_of_view=(*plane.size_mm, plane.thickness_mm),
        acquisition_time_stamp=round(time_of_day_ms(image) * STAMPS_PER_MS),
        physiology_time_stamp=(round(trigger_ms * STAMPS_PER_MS), 0, 0),
    )
