"""Whether a scan follows its tag planes. Tracking starts within its first beats or never, and a stop is for good."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

from stillheart.gadgets.mrd.errors import describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.mrd.timing import INTERVAL_KEY, Tick, trigger_delay_ms
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking.course import Track
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.tracking.model_in_use import ModelInUse
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.models import MotionModel, UnsafePoseError
from stillheart.models.tracking.motion_model import BEAT_RATIO_RANGE, TrackedSlice
from stillheart.models.tracking.rhythm import Rhythm, rhythm_of

N_TRIAL_BEATS = 4  # within which a refusal may only be due to a missed trigger or an ectopic beat
# To follow each wobble of the mean beat would add scatter to the slice's place. So its first length is kept until the
# rate has plainly changed, and only then is it followed closely. Both are shares of a beat.
STEADY_WITHIN, FOLLOWED_WITHIN = 0.12, 0.03
SD_STEP_MS = 10.0  # to which a beat's variation is rounded up, so that most poses are not worked out again


class TagGuide:
    """The poses that the tag planes give to one scan's slices. Its `pulse` must see each frame's header."""

    def __init__(self, header: Header, planes: Path | None, store: Store | None) -> None:
        self.model = ModelInUse(Tagging, header, planes, store)
        self.pulse = Pulse()
        self._beat_ms, self._within = 0.0, STEADY_WITHIN
        self._delays_ms: dict[SliceKey | None, float] = {}
        self._poses: dict[SliceKey | None, Callable[..., TrackedSlice]] = {}
        self._tracked: set[SliceKey | None] = set()
        self._refused: dict[SliceKey | None, str] = {}

    def pose(self, track: Track) -> tuple[TrackedSlice, float]:
        """A slice's pose at the trigger delay of its last frame, and that delay. Or else `UnsafePoseError`.

        What stops one slice that was being tracked stops them all.
        """
        key = track.last.key
        model = self.model.fitting(track.last)
        if key in self._refused:
            raise UnsafePoseError(self._refused[key])
        intervals_ms = self.pulse.intervals_ms(Tick.of(track.last).ms)
        try:
            answer = self._pose(model, track, intervals_ms)
        except ValueError as error:
            if key in self._tracked:
                self.model.refuse(describe(error))
            elif len(intervals_ms) >= N_TRIAL_BEATS:
                self._refused[key] = describe(error)
            raise UnsafePoseError(describe(error)) from None
        self._tracked.add(key)
        return answer

    def _pose(self, model: MotionModel, track: Track, intervals_ms: list[float]) -> tuple[TrackedSlice, float]:
        image = track.last
        Tick.of(image).require()
        trigger_ms = self._delays_ms[image.key] = trigger_delay_ms(image) or self._delays_ms.get(image.key, 0)
        if not trigger_ms:
            raise UnsafePoseError("the frame has no trigger delay")
        if intervals_ms:
            rhythm = rhythm_of(intervals_ms, BEAT_RATIO_RANGE[1] * (model.beat_ms or math.inf))
        elif stated_ms := image.number(INTERVAL_KEY):
            rhythm = Rhythm(stated_ms, 0, regular=True)
        else:
            raise UnsafePoseError("the heart rate is not known yet")
        if not rhythm.regular:
            raise UnsafePoseError("the heartbeat is irregular")
        if abs(self._beat_ms / rhythm.beat_ms - 1) > self._within:
            self._within = FOLLOWED_WITHIN if self._tracked else STEADY_WITHIN
            self._beat_ms = rhythm.beat_ms
        beat_sd_ms = math.hypot(rhythm.sd_ms, rhythm.beat_ms - self._beat_ms)
        timing = (trigger_ms, self._beat_ms, SD_STEP_MS * math.ceil(beat_sd_ms / SD_STEP_MS))
        if image.key not in self._poses:
            self._poses[image.key] = functools.lru_cache(functools.partial(model.pose, track.planned))
        return self._poses[image.key](*timing), trigger_ms
