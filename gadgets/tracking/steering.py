"""The steering stage: each perfusion frame is answered with its slice's pose for the next beat."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ismrmrd

from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import Tick, trigger_delay_ms
from stillheart.gadgets.results import Result
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.models import UnsafePoseError

TRACKING_KEY = "StillheartTracking"
TRACKED, PLANNED = "tracked", "planned slice stands"


@dataclass(frozen=True, kw_only=True)
class SteeringSettings(Settings):
    """With `track`, slice updates are sent if the exam has a tracking model. Offline, `planes` names its file."""

    track: bool = True
    planes: Path | None = None


class SteeringStage:
    """Images in; a SLICE_UPDATE result out if it is safe, then the image, with a note on what was decided.

    A slice's planned pose is that of its first frame. An update holds for one beat, so to send none is to let
    the planned slice stand.
    """

    def __init__(self, header: Header, settings: SteeringSettings, store: Store | None) -> None:
        self._header, self._store = header, store
        self._tagging: Tagging | None = None
        if not settings.track:
            self._tagging = Tagging(None, None, "tracking is switched off")
        elif settings.planes:
            self._tagging = Tagging.from_json(Path(settings.planes).read_bytes())
        self._n_notes: Counter[tuple[SliceKey | None, str]] = Counter()
        self._planned: dict[tuple[int, int], Image] = {}
        self._pulse = Pulse()

    def push(self, item: object) -> Iterator[object]:
        """Answer one frame."""
        if not isinstance(item, Image) or item.head.image_type == ismrmrd.IMTYPE_PHASE:
            yield item
            return
        try:
            answer, note = [self._update(item)], TRACKED
        except ValueError as reason:
            answer, note = [], f"{PLANNED}: {describe(reason)}"
        yield from answer
        self._n_notes[item.key, note] += 1
        yield Figure(item.key, ("tracking", note), self._n_notes[item.key, note], f"Slice tracking, {note}", "frames")
        yield dataclasses.replace(item, meta=item.meta | {TRACKING_KEY: note})

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _update(self, image: Image) -> Result:
        exam = Exam.of(self._header, image)
        if self._tagging is None and self._store:
            self._tagging = Tagging.stored(self._store, exam)
        tagging = self._tagging or Tagging(None, None, "no tracking model was given")
        planned = self._planned.setdefault((image.head.slice, image.head.set), image)
        self._pulse.see(image.head)
        if tagging.model is None:
            raise UnsafePoseError(tagging.refusal)
        if tagging.exam and (problem := exam.mismatch(tagging.exam)):
            raise UnsafePoseError(problem)
        Tick.of(image).require()
        if not (trigger_ms := trigger_delay_ms(image)):
            raise UnsafePoseError("the frame has no trigger delay")
        if (beat_ms := self._pulse.beat_ms(image)) is None:
            raise UnsafePoseError("the heart rate is not known yet")
        plane, sd_mm = tagging.model.pose(planned.plane(), trigger_ms, beat_ms)
        return updates.update(updates.APPLY, image, plane, trigger_ms, sd_mm, repetition=image.head.repetition + 1)
