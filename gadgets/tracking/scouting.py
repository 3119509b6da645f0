"""The scout stage: a free-breathing scout and its navigators become a breathing model."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.measurements import Chart, Figure, Line, rounded
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import Budget, check_limit
from stillheart.gadgets.mrd.readouts import NAVIGATOR
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import Tick, elapsed_ms
from stillheart.gadgets.results import NOTES, PARTIAL_KEY, Result
from stillheart.gadgets.stage import Cut
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.breathing_file import Scouting, navigator_samples
from stillheart.gadgets.tracking.exam_record import RecordKeeper
from stillheart.gadgets.verdict import Finding, counted
from stillheart.models import BreathingFit, NavigatorModel, ScoutFrame, fit_breathing
from stillheart.models.core.arrays import magnitude

BEAT_AXIS = "Beat"
MODEL_KEY = "StillheartBreathingModel"
MAX_BEATS, MAX_NAVIGATORS = 300, 10_000


class ScoutStage:
    """Navigators and images in; at the end, the figures of the fit and a NOTES result that carries the model."""

    def __init__(self, header: Header, store: Store | None) -> None:
        self._header, self._keeper = header, RecordKeeper(Scouting, header, store)
        self._images: list[Image] = []
        self._navigators: dict[tuple[int, int], list[Readout]] = defaultdict(list)
        self._budget, self._n_navigators, self._cut = Budget("navigators"), 0, False

    def push(self, item: object) -> Iterator[object]:
        """Keep one navigator or frame."""
        self._cut |= isinstance(item, Cut)
        if isinstance(item, Readout) and item.head.flags & NAVIGATOR:
            self._n_navigators += 1
            check_limit(self._n_navigators, MAX_NAVIGATORS, "navigators")
            self._budget.claim(item.data.nbytes)
            self._navigators[item.head.idx.slice, item.head.idx.repetition].append(item)
        elif not isinstance(item, Image):
            yield item
        elif item.head.image_type != ismrmrd.IMTYPE_PHASE and PARTIAL_KEY not in item.meta:
            if problem := self._keeper.see(Exam.of(self._header, item)):
                raise ScanError(f"The scout's frames do not belong together: {problem}")
            self._images.append(item)
            check_limit(len(self._images), MAX_BEATS, "beats in a breathing scout")

    def close(self) -> Iterator[object]:
        """Fit the model and store it."""
        if self._cut:
            return
        try:
            fit = fit_breathing(self._frames())
        except ValueError as error:
            raise ScanError(f"No breathing model: {describe(error)}") from None
        yield from self._keeper.keep(fit.model)
        if not (tick := Tick.of(self._images[-1])).ms:
            yield Finding("no_hysteresis", f"the breathing model leaves out hysteresis: {tick.note}")
        if n_left_out := len(self._images) - len(fit.frames):
            yield Finding("beats_left_out", f"the breathing model leaves out {counted(n_left_out, 'beat')}")
        yield from _measurements(fit, timed=bool(fit.model.response_mm[1].any()))
        source = dataclasses.replace(self._images[0], meta={}, key=None)
        yield Result(NOTES, np.zeros((1, 1), np.float32), source, meta={MODEL_KEY: Scouting(None, fit.model).to_json()})
        self._keeper.close()

    def _frames(self) -> list[ScoutFrame]:
        """In the order of the navigators, since a file or a reconstruction may give the images view by view."""
        if self._images and not self._navigators:
            raise ValueError("the scout has no navigators: no readout has the flag IS_NAVIGATION_DATA")
        shots = [(image.head.slice, image.head.repetition) for image in self._images]
        if len(set(shots)) < len(shots):
            raise ValueError("two frames have the same slice and repetition, so their navigators cannot be told apart")
        if not shots:
            return []
        places = {shot: place for place, shot in enumerate(self._navigators)}
        since = next(iter(self._navigators.values()))[0].head.acquisition_time_stamp
        tick_ms, frames = Tick.of(self._images[-1]).ms, []
        for shot, image in sorted(zip(shots, self._images), key=lambda pair: places.get(pair[0], len(places))):
            readouts = self._navigators.get(shot, [])
            time_s = [elapsed_ms(each.head.acquisition_time_stamp, since, tick_ms) / 1000 for each in readouts]
            navigators = [navigator_samples(each) for each in readouts]
            frames.append(ScoutFrame(magnitude(image.physical()), image.plane(), navigators, time_s))
        return frames


def carried_model(images: Iterable[Image]) -> NavigatorModel | None:
    """The model that one of a scout's results carries."""
    texts = [str(image.meta[MODEL_KEY]) for image in images if MODEL_KEY in image.meta]
    return Scouting.from_json(texts[-1].encode()).model if texts else None


def _measurements(fit: BreathingFit, *, timed: bool) -> Iterator[object]:
    direction = fit.model.response_mm[0] / np.linalg.norm(fit.model.response_mm[0])
    yield Figure(None, ("breathing", "n_beats"), len(fit.frames), "Breathing model, learned from", "beats")
    for name, value, title, units in (
        ("travel_mm", fit.travel_mm, "Travel of the heart", "mm"),
        ("error_mm", fit.error_mm, "Error under cross-validation", "mm"),
        ("hysteresis_mm", fit.loop_mm if timed else None, "Hysteresis", "mm"),
        ("period_s", fit.model.period_s if timed else None, "Length of a breath", "s"),
    ):
        yield Figure(None, ("breathing", name), value and rounded(value, 3), title * (value is not None), units)
    yield Figure(None, ("breathing", "direction"), tuple(direction.round(3).tolist()))
    lines = (
        Line("registered", tuple(fit.measured_mm.round(2).tolist())),
        Line("predicted without that beat", tuple(fit.predicted_mm.round(2).tolist())),
    )
    yield Chart(None, "The heart in the scout", BEAT_AXIS, "Shift in its view (mm)", tuple(fit.frames.tolist()), lines)
