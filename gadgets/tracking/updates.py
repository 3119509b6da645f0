"""Slice updates: tiny images whose header, meta and pixels each hold a pose."""

import dataclasses
import struct
from collections.abc import Iterable
from typing import Any

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.records import Image, Meta
from stillheart.gadgets.mrd.timing import INTERVAL_KEY
from stillheart.gadgets.output.reply import REVISION_KEY
from stillheart.gadgets.results import NO_UPDATE, SLICE_UPDATE, Result
from stillheart.models import MotionModel, SlicePlane

KIND_KEY, TRIGGER_KEY, SD_KEY = "StillheartUpdate", "TriggerTime", "StillheartUncertainty"
FOLLOWS_KEY, SD_NOTE_KEY, NO_UPDATE_KEY = "StillheartFollows", "StillheartUncertaintyNote", "StillheartNoUpdate"
ACKNOWLEDGE_PARAMETER = "acknowledge_navigators"  # a user parameter of the header, which asks for `no_update`
TAGS, BREATH = "tags", "breathing"
APPLY, SCHEDULE = "apply", "schedule"
POSE_KEYS = {"position": "SlicePosition", "read_dir": "ReadDir", "phase_dir": "PhaseDir", "slice_dir": "SliceDir"}
FEEDBACK_NAME, FEEDBACK_VERSION = "StillheartSlice", 1


def update(kind: str, like: Image, plane: SlicePlane, trigger_ms: float, sd_mm: float, **counters: Any) -> Result:
    """The pose of a slice at one trigger delay. `slice_dir` keeps the handedness that it has in `like`."""
    mirrored = np.linalg.det([like.head.read_dir[:], like.head.phase_dir[:], like.head.slice_dir[:]]) < 0
    pose = np.array([plane.position_mm, plane.read_dir, plane.phase_dir, (-1 if mirrored else 1) * plane.normal])
    meta: Meta = {key: list(map(str, row)) for key, row in zip(POSE_KEYS.values(), pose.tolist())}
    meta |= {KIND_KEY: kind, TRIGGER_KEY: str(trigger_ms), SD_KEY: f"{sd_mm:.3f}"}
    fields = {name: tuple(row) for name, row in zip(POSE_KEYS, pose.tolist())}
    source = Image.of(pose.astype(np.float32), like.head, {}, **fields, **counters)
    return Result(SLICE_UPDATE, source.data, dataclasses.replace(source, key=like.key), meta=meta)


def apply(
    like: Image, plane: SlicePlane, trigger_ms: float, sd_mm: float, follows: tuple[str, ...], **counters: Any
) -> Result:
    """An update to act on. It says which of `TAGS` and `BREATH` it `follows`, and what its uncertainty leaves out."""
    result = update(APPLY, like, plane, trigger_ms, sd_mm, **counters)
    left_out = {} if BREATH in follows else {SD_NOTE_KEY: "breathing is left out"}
    return dataclasses.replace(result, meta=result.meta | {FOLLOWS_KEY: " and ".join(follows)} | left_out)


def no_update(navigator: ismrmrd.ImageHeader, reason: str) -> Result:
    """Word that a navigator gets no update: one pixel in a series of its own, with the counters and with no pose."""
    source = Image.of(np.zeros((1, 1), np.float32), navigator, {}, **dict.fromkeys(POSE_KEYS, (0, 0, 0)))
    return Result(NO_UPDATE, source.data, source, meta={NO_UPDATE_KEY: reason})


def schedule(model: MotionModel, view: Image, revision: int) -> Iterable[Result]:
    """Every plane, as `slice`, at every `phase`. Their in-plane axes start square to a long-axis `view`."""
    like = Image.of(view.data, view.head, {}, slice_dir=(0, 0, 0))
    for number in range(len(model.position_mm)):
        for phase, plane in enumerate(model.slices(number, view.plane())):
            trigger_ms, sd_mm = model.trigger_ms[phase], model.sd_mm[number, phase]
            result = update(SCHEDULE, like, plane, trigger_ms, sd_mm, slice=number, phase=phase)
            stated = {INTERVAL_KEY: str(model.beat_ms)} if model.beat_ms else {}
            yield dataclasses.replace(result, meta=result.meta | stated, revision=revision)


def scheduled_model(images: Iterable[Image]) -> MotionModel | None:
    """The model whose last `schedule` is among `images`."""
    found = [image for image in images if image.meta.get(KIND_KEY) == SCHEDULE]
    if not found:
        return None
    found = [image for image in found if image.meta[REVISION_KEY] == found[-1].meta[REVISION_KEY]]
    trigger_ms, position_mm, normal, sd_mm = (
        np.array([image.meta[key] for image in found], float).reshape(found[-1].head.slice + 1, -1, size)
        for key, size in ((TRIGGER_KEY, 1), (POSE_KEYS["position"], 3), (POSE_KEYS["slice_dir"], 3), (SD_KEY, 1))
    )
    return MotionModel(trigger_ms[0, :, 0], position_mm, normal, sd_mm[..., 0], found[0].number(INTERVAL_KEY))


def feedback(image: Image) -> wire.Feedback:
    """An update as message 1028."""
    counters = struct.pack("<3I", FEEDBACK_VERSION, image.head.slice, image.head.repetition)
    pose = np.array([image.meta[key] for key in POSE_KEYS.values()], "<f4")
    return wire.Feedback(FEEDBACK_NAME, counters + pose.tobytes())
