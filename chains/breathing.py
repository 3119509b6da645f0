"""A free-breathing scout with navigators: the breathing model for later scans."""

from collections.abc import Sequence

from stillheart.gadgets.chain import Chain
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.breathing_file import Scouting
from stillheart.gadgets.tracking.scouting import ScoutStage, carried_model


def stages(header: Header, settings: Settings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [OriginalsStage(), ScoutStage(header, store)]


def document(header: Header, images: Sequence[Image]) -> str | None:
    """The text of breathing.json, if the scan gave a model."""
    model = carried_model(images)
    return Scouting(Exam.of(header, images[0]), model).to_json() if model else None


# DICOM holds no navigators, so no series of an export is a scout.
CHAIN = Chain(Settings, stages, recognises=lambda _: False, documents={Scouting.file: document})
