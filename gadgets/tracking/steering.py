"""The steering stage: each perfusion frame is answered with its slice's pose for the next beat."""

import dataclasses
from collections.abc import Callable, Iterator

import ismrmrd

from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.gadgets.results import Result
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.gadgets.tracking.store import Tagging
from stillheart.models import UnsafePoseError

TRACKING_KEY = "StillheartTracking"
TRACKED, PLANNED = "tracked", "planned slice stands"


class SteeringStage:
    """Images in; a SLICE_UPDATE result out if it is safe, then the image, with a note on what was decided.

    A slice's planned pose is that of its first frame. An update holds for one beat, so to send none is to let
    the planned slice stand.
    """

    def __init__(self, header: Header, find: Callable[[Exam], Tagging]) -> None:
        self._header, self._find = header, find
        self._tagging: Tagging | None = None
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
        yield dataclasses.replace(item, meta=item.meta | {TRACKING_KEY: note})

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _update(self, image: Image) -> Result:
        exam = Exam.of(self._header, image)
        tagging = self._tagging = self._tagging or self._find(exam)
        planned = self._planned.setdefault((image.head.slice, image.head.set), image)
        self._pulse.see(image.head)
        if tagging.model is None:
            raise UnsafePoseError(tagging.refusal)
        if tagging.exam and (problem := exam.mismatch(tagging.exam)):
            raise UnsafePoseError(problem)
        if not (trigger_ms := trigger_delay_ms(image)):
            raise UnsafePoseError("the frame has no trigger delay")
        if (beat_ms := self._pulse.beat_ms(image)) is None:
            raise UnsafePoseError("the heart rate is not known yet")
        plane, sd_mm = tagging.model.pose(planned.plane(), trigger_ms, beat_ms)
        return updates.update(updates.APPLY, image, plane, trigger_ms, sd_mm, repetition=image.head.repetition + 1)
