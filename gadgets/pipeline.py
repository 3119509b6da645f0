"""A scan's way through its chain. Every host runs it through `replies`."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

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
from stillheart.gadgets.results import Result
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import Stage, flow
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.navigation import NavigatorStage
from stillheart.gadgets.tracking.steering import NavigatorSettings, SteeringStage


class Express(NamedTuple):
    """A host's way to answer navigators ahead of the chain's other work.

    Attributes
    ----------
    read_ahead
        Hands items on unchanged, and may fetch them in another thread.
    send
        Takes each answer, in that thread.
    """

    read_ahead: Callable[[Iterator[object]], Iterator[object]]
    send: Callable[[Reply], None]


def replies(
    items: Iterable[object],
    header: Header,
    settings: Settings,
    store: Store | None = None,
    express: Express | None = None,
) -> Iterator[Reply]:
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
    express
        With it, the answers to navigators go that way and are not among the results.

    Raises
    ------
    ScanError
        If the scan cannot be processed, after the results of all that could.
    """
    chain = settings.chain
    recon = ReconStage(header, store, averages_apart="average" in chain.frames.pooled)
    stages: list[Stage] = [DicomMetaStage(), PartialStage(header), recon]
    stages += [IdentityStage(header, chain.frames), ClockStage(header, settings)]
    if isinstance(settings, NavigatorSettings):
        items = flow(items, [NavigatorStage(header, settings, store)])
        if express:
            items = express.read_ahead(_diverted(items, _finishing(header, settings), express.send))
        stages.append(SteeringStage(header, settings, store))
    stages += [*chain.stages(header, settings, store), GatherStage(), *_finishing(header, settings)]
    return cast("Iterator[Reply]", flow(items, stages))


def _finishing(header: Header, settings: Settings) -> list[Stage]:
    """The stages that make a `Reply` of each `Result`."""
    labels = LabelStage(f"{header.document!r}{settings}")
    return [labels, IntegerStage(settings.bits)] if settings.bits else [labels]


def _diverted(items: Iterable[object], finishing: list[Stage], send: Callable[[Reply], None]) -> Iterator[object]:
    """All items but the results, which are sent. `finishing` holds nothing back, so it may be closed after each."""
    for item in items:
        if isinstance(item, Result):
            for reply in flow([item], finishing):
                send(cast("Reply", reply))
        else:
            yield item


def process(items: Iterable[object], header: Header, settings: Settings, store: Store | None = None) -> Iterator[Image]:
    """The MRD images of `replies`, which describes the arguments."""
    return (reply.image for reply in replies(items, header, settings, store))
