"""The attributes by which a scanner files a result: its UIDs, name and type, in the meta and in `IceMiniHead`.

A result that keeps its source's `SeriesInstanceUID` or `SeriesNumberRangeNameUID` is filed under that source, whatever
its series index. The names follow the OpenRecon apps of neurodesk, whose authors tried them on scanners.
"""

import hashlib
import uuid
from dataclasses import dataclass, replace

from stillheart.gadgets.mrd import minihead
from stillheart.gadgets.mrd.errors import printable
from stillheart.gadgets.mrd.minihead import MiniHead
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import FRAME_SERIES, ORIG, WINDOW_KEYS, Series

LONGEST_NAME, LONGEST_TYPE = 64, 16  # DICOM's LO and CS
_PARENT_UIDS = ("MultiFrameSOPInstanceUID", "PSMultiFrameSOPInstanceUID", "PSSeriesInstanceUID")
_THIRD_TYPE = "ImageTypeValue3"  # some sequences reject an image that brings this back
_NOT_HANDED_DOWN = (
    *_PARENT_UIDS,
    _THIRD_TYPE,
    minihead.KEY,
    "DicomEngineDimString",
    "DicomJson",
    "MFInstanceNumber",
    "ReferencedGSPS",
    "ReferencedImageSequence",
)


def uid_of(seed: str, image: Image) -> str:
    """A DICOM UID that is a digest of a `seed` and an image, so only the same result gets the same one again."""
    digest = hashlib.sha256(f"{seed}{image.meta}".encode(errors="replace"))
    digest.update(image.head)
    digest.update(image.data.tobytes())
    return f"2.25.{uuid.UUID(bytes=digest.digest()[:16], version=5).int}"


@dataclass(frozen=True)
class Filing:
    """The identity of one series of results. `variant` counts the earlier series of its kind in the scan."""

    series: Series
    variant: int
    uid: str

    def stamped(self, image: Image) -> Image:
        """An image of the series, in whose meta its source's identity has given way to its own."""
        meta, record = image.meta, MiniHead(image.meta)

        def stated(*keys: str) -> str:
            found = (text for key in keys for text in (meta.get(key), record.text(key)) if text)
            text = next(found, "")
            return printable("_".join(text) if isinstance(text, list) else str(text))

        suffix = f"{self.series.name}_{self.variant + 1}" if self.variant else self.series.name
        source_name = stated("SequenceDescription", "SeriesDescription", "ProtocolName")
        own: dict[str, minihead.Value] = {
            "SeriesInstanceUID": self.uid,
            "SOPInstanceUID": uid_of(self.uid, image),
            "SeriesNumberRangeNameUID": f"{stated('SeriesNumberRangeNameUID') or source_name or 'Stillheart'}_{suffix}",
            "NumberInSeries": image.head.image_index,
        }
        if source_name:  # without one, the scanner's own name stands, and gets the additional description
            name = f"{source_name[: LONGEST_NAME - len(suffix) - 1]}_{suffix}"
            own |= {"SequenceDescription": name, "SeriesDescription": name}
        in_meta, in_record = dict(own), dict(own)
        if self.series is not ORIG:
            words = ["DERIVED", "PRIMARY", "M", self._type_word()]
            joined = "\\".join(words)
            both = {"ComplexImageComponent": "MAGNITUDE"}
            in_meta |= both | {"ImageType": words, "DicomImageType": joined, "ImageTypeValue4": words[3]}
            in_record |= both | {"ImageType": joined, "ImageTypeValue4": words[3:]}
        if record:
            in_meta[minihead.KEY] = record.edited(in_record, self._outdated(), add=True)
        kept = {key: value for key, value in meta.items() if not key.startswith(_NOT_HANDED_DOWN)}
        return replace(image, meta=kept | in_meta)

    def _type_word(self) -> str:
        """As a scanner types its own results, such as MOCO and T1 MAP."""
        word = "MOCO" if self.series in FRAME_SERIES else self.series.name.upper()
        return (f"{word} MAP" if self.series.is_map else word)[:LONGEST_TYPE]

    def _outdated(self) -> list[str]:
        """The entries of the source's record that are untrue of this series. The meta has their new values."""
        names = [*_PARENT_UIDS, _THIRD_TYPE]
        if self.series is not ORIG:
            names += ["RescaleSlope", "RescaleIntercept"]
        if self.series not in FRAME_SERIES:
            names += ["TI", "InversionTime", *WINDOW_KEYS]
        return names
