"""The chain `mean`: motion correction, then the mean of each slice's refined frames."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.chain import Chain, Frames
from stillheart.gadgets.maps.stage import MapStage
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.online import OnlineStage
from stillheart.gadgets.recon.originals import OriginalsStage
from stillheart.gadgets.refine import RefinedSlice, RefineSettings, RefineStage
from stillheart.gadgets.results import Series
from stillheart.gadgets.stage import Stage
from stillheart.gadgets.store import Store
from stillheart.gadgets.verdict import Outcome

MEAN = Series("MEAN", 50, "Mean of the refined frames", palette="gray")


@dataclass(frozen=True, kw_only=True)
class MeanSettings(RefineSettings):
    """The settings of the correction, and `fewest_frames`: a mean of fewer is unreliable."""

    fewest_frames: int = 2


class MeanStage(MapStage):
    """`RefinedSlice` in; a MEAN result out."""

    product = "mean"

    def __init__(self, settings: MeanSettings) -> None:
        super().__init__()
        self._fewest = settings.fewest_frames

    def analyse(self, item: RefinedSlice) -> Iterator[object]:
        """Average one slice."""
        frames = np.abs(item.images[item.usable])
        yield item.result(MEAN, frames.mean(axis=0))
        yield Figure(item.key, ("n_averaged",), len(frames), "Averaged", "frames")
        if len(frames) < self._fewest:
            yield item.finding("few_frames", f"the mean is of fewer than {self._fewest} frames", Outcome.UNRELIABLE)


def stages(header: Header, settings: MeanSettings, store: Store | None) -> list[Stage]:
    """The stages of one scan."""
    return [OriginalsStage(), OnlineStage(header, settings), RefineStage(header, settings), MeanStage(settings)]


CHAIN = Chain(MeanSettings, stages, Frames("repetition", repeats="set"), series=(MEAN,))
