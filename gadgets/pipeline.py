"""A scan's way through its chain. Every host runs it through `replies`."""

from collections.abc import Iterable, Iterator
from typing import cast

from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.gather import GatherStage
from stillheart.gadgets.output.integers import IntegerStage
from stillheart.gadgets.output.labels import LabelStage
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.recon.clock import ClockStage
from stillheart.gadgets.recon.dicom_meta import DicomMetaStage
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.recon.partial import PartialStage
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage, flow
from stillheart.gadgets.store import Store


def replies(items: Iterable[object], header: Header, settings: Settings, store: Store | None = None) -> Iterator[Reply]:
    """The results of one scan, each as soon as it exists. The next item is read only after that.

    Parameters
    ----------
    items
        The scan's readouts or images, in the order of acquisition.
    header
        Its MRD header.
    settings
        They name the chain.
    store
        Carries the exam's records from scan to scan. Without one, nothing outlives the scan.

    Raises
    ------
    ScanError
        If the scan cannot be processed, after the results of all that could.
    """
    chain = settings.chain
    stages: list[Stage] = [DicomMetaStage(), PartialStage(header), ReconStage(header)]
    stages += [
        IdentityStage(header, chain.frames),
        ClockStage(header, settings),
        *chain.stages(header, settings, store),
        GatherStage(),
        LabelStage(f"{header.document!r}{settings}"),
    ]
    if settings.bits:
        stages.append(IntegerStage(settings.bits))
    return cast("Iterator[Reply]", flow(items, stages))


def process(items: Iterable[object], header: Header, settings: Settings, store: Store | None = None) -> Iterator[Image]:
    """The MRD images of `replies`, which describes the arguments."""
    return (reply.image for reply in replies(items, header, settings, store))
