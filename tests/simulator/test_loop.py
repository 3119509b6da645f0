"""The closed loop, against a stand-in that answers navigators from another thread."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stillheart.gadgets.mrd.readouts import FRAME_COUNTERS, frame_key
from stillheart.gadgets.mrd.records import Image, field_of_view, pose_fields
from stillheart.gadgets.results import ORIG, SERIES_KEY
from stillheart.gadgets.tracking import updates
from stillheart.simulator import loop as loops
from stillheart.simulator.exam import simulate_from

HEADWARD = np.array([0, 0, 1])


def test_a_shot_follows_its_last_update_and_stands_without_one(monkeypatch):
    monkeypatch.setattr(loops, "REPLY_LIMIT_S", 0.5)
    scanner = simulate_from("molli", 0, navigators=2, shape=(32, 32))
    loop, planned, heard, unanswered = loops.ClosedLoop(scanner), scanner.protocol.planes[0], [], (0, 7)

    def answer(item):
        if isinstance(item, Image):
            loop.hear(Image(item.head, item.data, {SERIES_KEY: ORIG.name}))
            return
        heard.append(item)
        if item.head.idx.set not in unanswered:
            plane = dataclasses.replace(planned, position_mm=planned.position_mm + len(heard) * HEADWARD)
            fields = dict(zip(FRAME_COUNTERS, frame_key(item.head.idx))) | pose_fields(plane)
            meta = {updates.KIND_KEY: updates.APPLY}
            loop.hear(Image.of(first.data, first.head, meta, field_of_view=field_of_view(plane), **fields))

    first = next(item for item in scanner.scan(images=True).items if isinstance(item, Image))
    moved_mm = []
    with ThreadPoolExecutor(1) as server:
        for item in loop.scan(images=True).items:
            server.submit(answer, item)
            if isinstance(item, Image):
                moved_mm.append(round(item.head.position[2] - planned.position_mm[2]))
    assert moved_mm == [0, 4, 6, 8, 10, 12, 14, 0]
    assert loop.n_late == 0
