"""The steering stage: each perfusion frame is answered with its slice's pose for the next beat."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ismrmrd

from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.limits import MAX_FRAMES_A_SLICE
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.results import NO_NAVIGATOR, TRACKING_KEY, Result
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.course import Course
from stillheart.gadgets.tracking.tag_guide import TagGuide
from stillheart.models import UnsafePoseError

TRACKED, PLANNED = "tracked", "planned slice stands"
SWITCHED_OFF = "tracking is switched off"


@dataclass(frozen=True, kw_only=True)
class NavigatorSettings(Settings):
    """A single-shot chain whose settings derive from these has its navigators answered, and needs nothing else.

    With `track`, slice updates are sent if the exam has a model. Offline, `breathing` names that of the breath.
    """

    track: bool = True
    breathing: Path | None = None


@dataclass(frozen=True, kw_only=True)
class SteeringSettings(NavigatorSettings):
    """With these, a chain's slices follow the tag planes too. Offline, `planes` names their file."""

    planes: Path | None = None


@dataclass(frozen=True)
class Navigated:
    """From this item on, updates answer the scan's navigators and not its frames."""


@dataclass(frozen=True)
class ShotNote:
    """The attributes for a navigated frame that is still to come, whose `shot` is as `shot_of` gives it."""

    shot: tuple[object, ...]
    meta: Meta


def shot_of(image: Image) -> tuple[object, ...]:
    """What tells a frame from the others, even from an arterial one that has its counters."""
    return *readouts.frame_key(image.head), image.head.average, image.data.shape


class SteeringStage:
    """Images in; a SLICE_UPDATE result out if it is safe, then the image, with a note on what was decided.

    An update holds for one beat, so to send none is to let the planned slice stand. In a navigated scan the decisions
    have been made upstream, and are only written down here.
    """

    def __init__(self, header: Header, settings: NavigatorSettings, store: Store | None) -> None:
        self._track, self._uses_tags = settings.track, isinstance(settings, SteeringSettings)
        self._course = Course(header, settings.chain.frames)
        self._tags = TagGuide(header, getattr(settings, "planes", None) if settings.track else None, store)
        self._navigated = False
        self._shot_notes: dict[tuple[object, ...], Meta] = {}
        self._updated: dict[int, int] = {}  # for each slice number, the repetition of its last update
        self._n_notes: Counter[tuple[SliceKey | None, str]] = Counter()

    def push(self, item: object) -> Iterator[object]:
        """Answer one frame."""
        if isinstance(item, Navigated):
            self._navigated = True
        elif isinstance(item, ShotNote):
            if len(self._shot_notes) < MAX_FRAMES_A_SLICE:
                self._shot_notes[item.shot] = item.meta
        elif not isinstance(item, Image) or item.head.image_type == ismrmrd.IMTYPE_PHASE:
            yield item
        elif self._navigated:
            meta = self._shot_notes.pop(shot_of(item), None)
            yield from self._noted(item, meta or {TRACKING_KEY: f"{PLANNED}: {NO_NAVIGATOR}"})
        elif self._uses_tags:
            try:
                answer, note = [self._update(item)], TRACKED
            except ValueError as reason:
                answer, note = [], f"{PLANNED}: {describe(reason)}"
            yield from answer
            yield from self._noted(item, {TRACKING_KEY: note})
        else:
            yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _noted(self, image: Image, meta: Meta) -> Iterator[object]:
        key, note = image.key, meta[TRACKING_KEY]
        self._n_notes[key, note] += 1
        yield Figure(key, ("tracking", note), self._n_notes[key, note], f"Slice tracking, {note}", "frames")
        yield dataclasses.replace(image, meta=image.meta | meta)

    def _update(self, image: Image) -> Result:
        if not self._track:
            raise UnsafePoseError(SWITCHED_OFF)
        self._tags.pulse.see(image.head)
        track = self._course.take(image)
        if image.key and image.key.arterial:
            raise UnsafePoseError("an arterial frame does not follow the tags")
        (plane, sd_mm), trigger_ms = self._tags.pose(track)
        repetition = image.head.repetition + 1
        if self._updated.get(image.head.slice) == repetition:
            raise UnsafePoseError("another frame with the same counters has been answered")
        self._updated[image.head.slice] = repetition
        track.offered.append(plane)
        return updates.apply(image, plane, trigger_ms, sd_mm, (updates.TAGS,), repetition=repetition)
