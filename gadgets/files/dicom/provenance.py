"""Where a frame came from and how it was taken, carried in its meta attributes from DICOM to DICOM."""

from collections.abc import Iterable

import pydicom

from stillheart.gadgets.files.dicom.frames import DicomFrame
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Meta

SOURCE_KEY = "StillheartSource"  # the SOP class, the SOP instance and, in a file of several frames, the frame's number
# Each parameter's DICOM keyword, which is also its meta attribute, and its name in an MRD header.
_SEQUENCE = {"RepetitionTime": "TR", "EchoTime": "TE", "FlipAngle": "flipAngle_deg"}


def provenance(frame: DicomFrame) -> Meta:
    """The meta attributes of a frame that was read. Its results inherit them."""
    stated = {keyword: frame.number(keyword) for keyword in _SEQUENCE}
    stated["EchoTime"] = stated["EchoTime"] or frame.number("EffectiveEchoTime")
    stated["TriggerTime"] = frame.trigger_ms
    meta: Meta = {keyword: str(value) for keyword, value in stated.items() if value}
    uids = [frame.get("SOPClassUID"), frame.get("SOPInstanceUID")]
    if all(uids):
        number = [frame.index + 1] if "NumberOfFrames" in frame.dataset else []
        meta[SOURCE_KEY] = [str(each) for each in (*uids, *number)]
    return meta


def sequence_parameters(image: Image, header: Header) -> dict[str, float | None]:
    """By DICOM keyword: the image's own value, or else the header's if it states just one."""
    found = {}
    for keyword, name in _SEQUENCE.items():
        listed = set(header.numbers(f"sequenceParameters/{name}"))
        found[keyword] = image.number(keyword) or (listed.pop() if len(listed) == 1 else None)
    return found


def source_images(images: Iterable[Image]) -> list[pydicom.Dataset]:
    """The items of a Source Image Sequence, for those of the `images` that came from DICOM files."""
    items = []
    for image in images:
        match image.meta.get(SOURCE_KEY):
            case [sop_class, instance, *number]:
                items.append(item := pydicom.Dataset())
                item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, instance
                if number:
                    item.ReferencedFrameNumber = number
    return items
