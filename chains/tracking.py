"""Tagged HLA and VLA cines: the tracking model for later scans, and its schedule."""

from collections.abc import Sequence

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.gadgets.tracking.tagging import TrackingStage
from stillheart.gadgets.tracking.updates import scheduled_model


def stages(header: Header, settings: Settings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    pulse = Pulse()
    return [pulse, OriginalsStage(), TrackingStage(header, pulse, store)]


def planes(header: Header, images: Sequence[Image]) -> str | None:
    """The text of planes.json, if the scan gave a schedule."""
    model = scheduled_model(images)
    return Tagging(Exam.of(header, images[0]), model).to_json() if model else None


CHAIN = Chain(
    Settings,
    stages,
    Frames("phase", fewest=2, n_views=2),
    recognises=lambda traits: traits.cine and not (traits.inverted or traits.other_kind),
    documents={"planes.json": planes},
)
