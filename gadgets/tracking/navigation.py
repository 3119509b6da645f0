"""The navigator stage: each navigator is answered with the pose for the shot that follows it.

It is the first stage of a scan and needs only the headers of the frames. So a host can run it ahead of all the others,
and its answers do not depend on how far they have come.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import ismrmrd
import numpy as np

from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd import readouts
from stillheart.gadgets.mrd.clock import Clock
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.mrd.records import Image, Meta, Readout
from stillheart.gadgets.mrd.timing import Tick, elapsed_ms, trigger_delay_ms
from stillheart.gadgets.results import NO_NAVIGATOR, OFF_PLANE_KEY, TRACKING_KEY, Result
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.breathing_file import Scouting, navigator_samples
from stillheart.gadgets.tracking.course import Course, Track, same_pose
from stillheart.gadgets.tracking.model_in_use import ModelInUse
from stillheart.gadgets.tracking.shots import Shots
from stillheart.gadgets.tracking.steering import (
    PLANNED,
    SWITCHED_OFF,
    TRACKED,
    Navigated,
    NavigatorSettings,
    ShotNote,
    SteeringSettings,
    shot_of,
)
from stillheart.gadgets.tracking.tag_guide import TagGuide
from stillheart.models import UnsafePoseError
from stillheart.models.quality.positions import OTHER_POSITION_MM
from stillheart.models.tracking.breathing import BreathFollower, HeartShift
from stillheart.models.tracking.motion_model import MAX_SD_MM, MAX_SHIFT_MM, TrackedSlice

NEGLIGIBLE_MM = 1.0  # a frame that missed a smaller move is as good as its neighbours
NOT_STATED = "the header does not state the planned pose, so the first frame cannot be steered"
TOO_LATE = "the navigators began after a slice's second frame"


@dataclass
class _Shot:
    """What one shot's navigators gave: the latest shift from the plan, and the first update or why there is none."""

    counters: tuple[int, ...] = ()
    breath: HeartShift | None = None
    update: Result | None = None
    refusal: str = NO_NAVIGATOR


class NavigatorStage:
    """All items pass. A navigator is preceded by its answer, and a frame by a `ShotNote` for `SteeringStage`.

    A scan is navigated if the exam has a breathing model, and a navigator comes before any slice's second frame.
    Up to then, each update could still come from either stage; after it, only one of them sends any.
    """

    def __init__(self, header: Header, settings: NavigatorSettings, store: Store | None) -> None:
        self._header, self._settings = header, settings
        self._acknowledges = bool(header.user_number(updates.ACKNOWLEDGE_PARAMETER))
        self._counter, self._repeats = settings.chain.frames.counters(header)
        self._frames, self._course = Shots(header, settings), Course(header, settings.chain.frames)
        self._breathing = ModelInUse(Scouting, header, settings.breathing if settings.track else None, store)
        self._tags: TagGuide | None = None
        if isinstance(settings, SteeringSettings) and settings.track:
            self._tags = TagGuide(header, settings.planes, store)
        self._follower: BreathFollower | None = None
        self._unnavigated = "" if settings.track else SWITCHED_OFF
        self._first_stamp: int | None = None
        self._tick = Tick(0)
        self._shots: dict[int, _Shot] = {}  # by slice number
        self._tag_poses: dict[SliceKey | None, TrackedSlice] = {}

    def push(self, item: object) -> Iterator[object]:
        """Answer a navigator, or take note of a frame."""
        if isinstance(item, Readout) and item.head.flags & readouts.NAVIGATOR:
            yield from self._navigator(item)
        elif not self._unnavigated:
            for frame in self._frames.see(item):
                if self._follower is None and frame.key in self._course.tracks:
                    self._unnavigated = TOO_LATE
                meta = self._frame(frame)
                if self._follower:
                    yield ShotNote(shot_of(frame), meta)
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()

    def _navigator(self, readout: Readout) -> Iterator[object]:
        navigator = Image(ismrmrd.ImageHeader.from_acquisition(readout.head), np.zeros((1, 1, 0, 0)))
        if self._first_stamp is None:
            self._first_stamp = readout.head.acquisition_time_stamp
            yield from self._begin(navigator)
        answer: Result | None = None
        try:
            answer = self._answer(readout, navigator.head)
        except ValueError as reason:
            if self._acknowledges:
                answer = updates.no_update(navigator.head, describe(reason))
        if answer:
            yield answer

    def _begin(self, navigator: Image) -> Iterator[object]:
        try:
            if not self._unnavigated:
                self._follower = BreathFollower(self._breathing.get())
        except UnsafePoseError as reason:
            self._unnavigated = describe(reason)
        if self._unnavigated:
            yield Figure(None, ("navigators",), f"not followed: {self._unnavigated}", "Navigators")
        else:
            self._tick = Clock(self._header, self._settings.tick_ms, first_pass=False, cine=False).tick(navigator)
            yield Navigated()

    def _answer(self, readout: Readout, head: ismrmrd.ImageHeader) -> Result:
        """A shot's later navigators repeat its first update, so that no two conflict."""
        if self._follower is None:
            raise UnsafePoseError(self._unnavigated)
        if self._tags:
            self._tags.pulse.see(head)
        track, counters = self._track_of(head), readouts.frame_key(head)
        if track and self._has_been_taken(head, track):
            raise UnsafePoseError("its shot has been taken")
        shot = self._shots.get(head.slice)
        if shot is None or shot.counters != counters:
            shot = self._shots[head.slice] = _Shot(counters)
        try:
            self._course.check()
            breath = None
            if self._follows_breath():
                time_ms = elapsed_ms(head.acquisition_time_stamp, self._first_stamp or 0, self._tick.ms)
                heart = self._follower.see(navigator_samples(readout), time_ms / 1000)
                planned = self._breathing.get().planned
                breath = HeartShift(heart.shift_mm - planned.shift_mm, math.hypot(heart.sd_mm, planned.sd_mm))
                shot.breath = breath
            shot.update = shot.update or self._update(track or self._before_first_frame(head), head, breath)
        except ValueError as reason:
            shot.refusal = describe(reason)
            raise
        return shot.update

    def _before_first_frame(self, head: ismrmrd.ImageHeader) -> Track:
        """No frame has shown yet that the model fits the table and the time, so the navigator must."""
        if (track := self._course.ahead(head)) is None:
            raise UnsafePoseError(NOT_STATED)
        if mismatch := self._breathing.mismatch(Image(head, np.zeros((1, 1, 0, 0)), self._tick.written_into({}))):
            raise UnsafePoseError(mismatch)
        return track

    def _track_of(self, head: ismrmrd.ImageHeader) -> Track | None:
        """An arterial series is steered only if it has a slice number of its own."""
        key = SliceKey(head.slice, getattr(head, self._repeats) if self._repeats else 0)
        return self._course.tracks.get(key) or self._course.tracks.get(key._replace(role=Role.ARTERIAL))

    def _has_been_taken(self, head: ismrmrd.ImageHeader, track: Track) -> bool:
        """A navigator need not state any counter but `slice` and `repetition`, so a zero in another says nothing."""
        if self._settings.chain.frames.pooled:  # a shot and its reference share all else, so only time can tell
            return elapsed_ms(head.acquisition_time_stamp, track.last.head.acquisition_time_stamp) < 0
        number = getattr(head, self._counter)
        return bool(number == getattr(track.last.head, self._counter) and (number or self._counter == "repetition"))

    def _follows_breath(self) -> bool:
        with contextlib.suppress(UnsafePoseError):
            self._breathing.get()
        return not self._breathing.refusal

    def _update(self, track: Track, head: ismrmrd.ImageHeader, breath: HeartShift | None) -> Result:
        """Once one model has been given up, the other carries on alone."""
        frame, tagged = track.last, self._tag_pose(track)
        plane, sd_mm = tagged or (track.planned, 0.0)
        follows = (updates.TAGS,) * bool(tagged) + (updates.BREATH,) * bool(breath)
        if not follows:
            raise UnsafePoseError(self._breathing.refusal)
        if breath:
            plane = dataclasses.replace(plane, position_mm=plane.position_mm + breath.shift_mm)
            # The breath's is the length of an error in three dimensions. The bound is for the one through the plane,
            # since registration mends the other two, and a shot without an update misses the whole of the breath.
            through_plane_sd_mm, sd_mm = math.hypot(sd_mm, breath.sd_mm / math.sqrt(3)), math.hypot(sd_mm, breath.sd_mm)
            if not math.dist(plane.position_mm, track.planned.position_mm) <= MAX_SHIFT_MM:
                raise UnsafePoseError(f"the shift is beyond the bound of {MAX_SHIFT_MM:g} mm")
            if not through_plane_sd_mm <= MAX_SD_MM:
                raise UnsafePoseError(f"the slice's place is uncertain by more than {MAX_SD_MM:g} mm")
        track.offered.append(plane)
        fields = {name: getattr(head, name) for name in (*readouts.FRAME_COUNTERS, "average", "acquisition_time_stamp")}
        return updates.apply(frame, plane, trigger_delay_ms(frame), sd_mm, follows, **fields)

    def _tag_pose(self, track: Track, *, anew: bool = False) -> TrackedSlice | None:
        """It is worked out `anew` at each frame, where there is time, and kept for the slice's next navigator."""
        key = track.last.key
        if self._tags is None or key is None or key.arterial:
            return None
        try:
            if anew or key not in self._tag_poses:
                self._tag_poses[key] = self._tags.pose(track)[0]
            else:
                self._tags.model.get()
        except UnsafePoseError:
            return None
        return self._tag_poses[key]

    def _frame(self, frame: Image) -> Meta:
        """The attributes that say how a frame was steered."""
        self._tick = Tick.of(frame)
        shot = self._shots.get(frame.head.slice, _Shot())
        if not (frame.key and frame.key.arterial):  # the slice that shares its number is still to come
            self._shots.pop(frame.head.slice, None)
        if shot.counters and shot.counters[readouts.FRAME_COUNTERS.index("repetition")] != frame.head.repetition:
            shot = _Shot()
        if self._tags:
            self._tags.pulse.see(frame.head)
        first = frame.key not in self._course.tracks
        try:
            track = self._course.take(frame)
        except (ScanError, UnsafePoseError) as reason:
            return {TRACKING_KEY: f"{PLANNED}: {describe(reason)}"}
        if self._follower is None:
            return {}
        with contextlib.suppress(UnsafePoseError):
            self._breathing.fitting(frame)
        if self._track_of(frame.head) is not track:
            return {TRACKING_KEY: f"{PLANNED}: another series has its slice number"}
        meta = {TRACKING_KEY: TRACKED if shot.update else f"{PLANNED}: {shot.refusal}"}
        if self._is_off_plane(track, shot, first=first):
            meta[OFF_PLANE_KEY] = "its update was not acted on" if shot.update else shot.refusal
        self._tag_pose(track, anew=True)
        return meta

    def _is_off_plane(self, track: Track, shot: _Shot, *, first: bool) -> bool:
        """Whether a frame that was taken as planned has missed its muscle, or may have.

        Until it could have shown otherwise, the scanner is presumed to act on updates.
        """
        if self._breathing.refusal or not same_pose(track.last.plane(), track.planned):
            return False
        if first and (self._header.n_proton_density or track.last.has_role("PD")):  # it gives only the coils' shading
            return False
        if first and shot.breath:  # this one matters most to a map, so it is given up less readily
            return bool(abs(shot.breath.shift_mm @ track.planned.normal) > OTHER_POSITION_MM)
        if shot.update and math.dist(track.offered[-1].position_mm, track.planned.position_mm) < NEGLIGIBLE_MM:
            return False
        tracks = self._course.tracks.values()
        return first or not any(each.offered for each in tracks) or any(each.steered for each in tracks)
