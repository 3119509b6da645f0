"""The slices of an earlier result folder, for a later scan to be paired with."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stillheart.gadgets.files.mrd import read_images
from stillheart.gadgets.maps.segments import SEGMENTATION
from stillheart.gadgets.mrd.errors import ScanError, reading
from stillheart.gadgets.mrd.exam import Exam, are_different_exams
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pairs.record import FACTS_KEY, SliceRecord, stated_in
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.results import LEFT_OUT_KEY, MOCO, ORIG, Series
from stillheart.gadgets.settings import Settings
from stillheart.models import Segmentation, SliceMap

IMAGES, SUMMARY = "images.h5", "summary.json"

# The settings with which to process a result of the first release again, from those that its summary states.
Again = Callable[[dict[str, Any]], Settings]


def read_earlier(
    header: Header, settings: Settings, setting: str, series: Series, again: Again | None = None
) -> list[SliceRecord] | None:
    """The slices that have a map of `series`, in the result that a `setting` names; None if it names none.

    The first release had no segmentation, judged less and fitted otherwise, so the originals in such a result are
    processed `again`.

    Raises
    ------
    ScanError
        If it is no result of this chain, has no such map, or is of another exam than the `header`.
    """
    if not (path := settings.paths().get(setting)):
        return None
    folder, subject = path.parent if path.name in (IMAGES, SUMMARY) else path, f"The result that {setting} names"
    if not ((folder / IMAGES).is_file() and (folder / SUMMARY).is_file()):
        raise ScanError(f"The setting {setting} must name a result folder, with {IMAGES} and {SUMMARY}")
    with reading(subject):
        stated = json.loads((folder / SUMMARY).read_bytes())["settings"]
        scan = read_images(folder / IMAGES)
        found = [Reply.read(image) for image in scan.items if isinstance(image, Image)]
    if stated.get("pipeline", settings.pipeline) != settings.pipeline:
        raise ScanError(f"{subject} is of the chain {stated['pipeline']}, not {settings.pipeline}")
    if are_different_exams(header, scan.header):
        raise ScanError(f"{subject} is of another patient, study or frame of reference")
    if not any(each.name == series.name for each in found):
        raise ScanError(f"{subject} has no {series.name} map")
    with reading(subject):
        if again and not any(FACTS_KEY in each.image.meta for each in found):
            originals = [each.image for each in found if each.name == ORIG.name]
            found = list(replies(originals, scan.header, again(stated)))
        slices = _last_revisions(found).values()
        return [_record(each, series, scan.header) for each in slices if each[series.name] and each[SEGMENTATION.name]]


def _last_revisions(found: Iterable[Reply]) -> dict[SliceKey, dict[str, list[Image]]]:
    """Each slice's images by series."""
    slices: dict[SliceKey, dict[str, list[Image]]] = {}
    revisions: dict[SliceKey, int] = {}
    for reply in sorted(found, key=lambda reply: reply.revision):
        if reply.key is not None:
            if revisions.get(reply.key) != reply.revision:
                slices[reply.key], revisions[reply.key] = defaultdict(list), reply.revision
            slices[reply.key][reply.name].append(reply.image)
    return dict(sorted(slices.items()))


def _record(images: dict[str, list[Image]], series: Series, header: Header) -> SliceRecord:
    values, labels = images[series.name][0], images[SEGMENTATION.name][0]
    suspect, outcome, reason, facts = stated_in(labels)
    frames = [image.physical() for image in images[MOCO.name] if LEFT_OUT_KEY not in image.meta]
    pixel_mm, heart = values.pixel_mm(header), Segmentation(np.rint(labels.physical()).astype(np.uint8))
    found = SliceMap.of(values.physical(), frames, heart, pixel_mm, values.plane_or_transverse(pixel_mm), suspect)
    return SliceRecord(found, values.head.slice, Exam.of(header, values), outcome, reason, facts)
