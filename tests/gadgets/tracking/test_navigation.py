import dataclasses
import socket
import struct
import threading

import ismrmrd
import numpy as np
import pytest
from support import by_name, configuration

from stillheart.gadgets import online
from stillheart.gadgets.hosts import read_ahead
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import readouts, wire
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.clock import ClockStage
from stillheart.gadgets.recon.identity import IdentityStage
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.results import LEFT_OUT_KEY, NO_UPDATE, OFF_PLANE_KEY, TRACKING_KEY, Result
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.stage import flow
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.navigation import NavigatorStage
from stillheart.gadgets.tracking.steering import SteeringStage
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.loop import ClosedLoop
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.steering import muscle_mm, off_plane_mm

SUBJECT = Subject(breath_mm=14, gasp_share=0, missed_trigger_share=0, individual=True)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("state"))
    for chain, sequence in (("tracking", "tagging"), ("breathing", "breathing")):
        scan = simulate(sequence, 0, SUBJECT).scan(images=True)
        list(process(scan.items, scan.header, Settings(chain), store))
    return {name: store.load(Exam.named_by(scan.header), name) for name in ("model.json", "breathing.json")}


@pytest.fixture
def store(records, tmp_path):
    store = Store(tmp_path / "state")
    for name, content in records.items():
        store.save(exam(), name, content)
    return store


def scanner(chain="perfusion", navigators=1, **faults):
    options = {"n_slices": 2, "n_beats": 6} if chain == "perfusion" else {}
    return simulate(chain, 0, SUBJECT, Sampling((48, 64), n_coils=4, **faults), navigators=navigators, **options)


def exam():
    return Exam.named_by(scanner().scan().header)


def steer(
    source, store, chain="perfusion", *, images=True, obeys=True, after=lambda frame: None, stated=(), **settings
):
    """The updates and the frames of a closed loop through the stages that steer, without the correction."""
    sent, frames = [], []

    def before(shot):
        for update in sent if obeys else ():
            if all(getattr(update.source.head, name) == value for name, value in shot.counters.items()):
                source.steered[shot.place] = update.source.plane()

    scan, settings = source.scan(images=images, before=before, **dict(stated)), Settings(chain, **settings)
    header = scan.header
    stages = [NavigatorStage(header, settings, store), ReconStage(header), IdentityStage(header, settings.chain.frames)]
    for item in flow(scan.items, [*stages, ClockStage(header, settings), SteeringStage(header, settings, store)]):
        if isinstance(item, Result):
            sent.append(item)
        elif isinstance(item, Image):
            frames.append(item)
            after(item)
    return sent, frames


def shots(sent):
    return [(update.source.head.repetition, update.source.head.slice) for update in sent]


def follows(sent):
    return [update.meta[updates.FOLLOWS_KEY] for update in sent]


@pytest.mark.parametrize("images", [False, True])
def test_each_navigator_is_answered_once_from_the_second_beat_on(store, images):
    sent, frames = steer(scanner(), store, images=images)
    assert shots(sent) == [(beat, number) for beat in range(1, 6) for number in (0, 1)]
    assert set(follows(sent)) == {"tags and breathing"}
    assert not any(updates.SD_NOTE_KEY in update.meta for update in sent)
    assert [frame.meta[TRACKING_KEY] == "tracked" for frame in frames] == [False] * 2 + [True] * 10
    assert not any(OFF_PLANE_KEY in frame.meta for frame in frames)


def test_either_model_works_alone_and_together_their_shifts_add(store, records, tmp_path):
    both, frames = steer(scanner(), store, obeys=False)
    for name, content in records.items():
        (tmp_path / name).write_bytes(content)
    breath, _ = steer(scanner(), None, obeys=False, breathing=tmp_path / "breathing.json")
    tags, _ = steer(scanner(), None, obeys=False, planes=tmp_path / "model.json")
    assert (set(follows(breath)), set(follows(tags))) == ({"breathing"}, {"tags"})
    assert {update.meta[updates.SD_NOTE_KEY] for update in tags} == {"breathing is left out"}
    moves = [
        np.subtract(sent[shots(sent).index((3, 1))].source.head.position, frames[1].head.position)
        for sent in (both, breath, tags)
    ]
    assert np.linalg.norm(moves, axis=1).min() > 0.5
    np.testing.assert_allclose(moves[0], moves[1] + moves[2], atol=0.05)


def test_the_navigators_of_one_shot_get_the_same_pose(store):
    sent, _ = steer(scanner("molli", navigators=2), store, "molli", obeys=False)
    assert [update.source.head.set for update in sent] == [n for n in range(1, len(sent) // 2 + 1) for _ in range(2)]
    poses = np.array([update.pixels for update in sent])
    np.testing.assert_array_equal(poses[::2], poses[1::2])
    assert np.ptp(poses, axis=0).max() > 1
    assert set(follows(sent)) == {"breathing"}


@pytest.mark.parametrize("fault", ["noisy", "lost", "stray", "missing"])
def test_a_bad_navigator_gives_no_update_and_marks_its_frame(store, fault):
    source = scanner(**{f"{fault}_navigators": (7,)})
    sent, frames = steer(source, store)
    assert len(sent) == 9
    assert (3, 1) not in shots(sent)
    assert [n for n, frame in enumerate(frames) if OFF_PLANE_KEY in frame.meta] == [7]


def test_an_arterial_frame_that_shares_a_slice_number_brings_no_second_pose(store):
    source = simulate("perfusion", 0, SUBJECT, Sampling((48, 64)), navigators=1, n_slices=1, n_beats=4, dual=True)
    scan = source.scan(images=True)
    items = list(scan.items)
    for item in items:
        (item.head if isinstance(item, Image) else item.head.idx).slice = 0
    stage = NavigatorStage(scan.header, Settings("perfusion"), store)
    sent = [item for item in flow(items, [stage]) if isinstance(item, Result)]
    assert shots(sent) == [(1, 0), (1, 0), (2, 0), (2, 0), (3, 0), (3, 0)]
    np.testing.assert_array_equal([each.pixels for each in sent[::2]], [each.pixels for each in sent[1::2]])
    assert set(follows(sent)) == {"tags and breathing"}


def test_a_resumed_stream_has_no_navigator_answered(store):
    scan = scanner().scan(images=True)
    stage = NavigatorStage(scan.header, Settings("perfusion"), store)
    assert not any(isinstance(item, Result) for item in flow(list(scan.items)[8:], [stage]))


def test_no_frame_is_marked_if_the_scanner_ignores_updates(store):
    _, frames = steer(scanner(lost_navigators=(7,)), store, obeys=False)
    assert not any(OFF_PLANE_KEY in frame.meta for frame in frames)


def test_a_slice_is_steered_without_its_first_navigator(store):
    sent, _ = steer(scanner(missing_navigators=(0,)), store)
    assert shots(sent)[:3] == [(1, 0), (1, 1), (2, 0)]


def molli(*, inhaled, **faults):
    """A MOLLI whose first shot comes near the top or the bottom of a breath."""
    for repeat in range(100):
        source = scanner("molli", **faults)
        first_s, pose = source.protocol.shots[0].time_s, source.physiology.pose
        depth_mm = pose(first_s + repeat / 10).diaphragm_mm
        if depth_mm > 11 if inhaled else depth_mm < 0.2:
            source.physiology._breaths_s -= repeat / 10
            return source
    raise AssertionError("the subject does not breathe")


def misses_mm(source):
    muscle = muscle_mm(source, scout=simulate("breathing", 0, SUBJECT))
    return np.abs(off_plane_mm(source, muscle)[0].mean(axis=1))


def plan_of(source, moved_mm=0):
    (plane,) = source.protocol.planes
    pose = [plane.position_mm + moved_mm, plane.read_dir, plane.phase_dir, plane.normal]
    return {"planned_pose_0": ", ".join(f"{value:.4f}" for value in np.ravel(pose))}


def left_out(replies):
    return [n for n, image in enumerate(by_name(replies)["MOCO"]) if LEFT_OUT_KEY in image.meta]


def test_a_scan_that_starts_in_inspiration_shows_the_planned_muscle_and_leaves_its_first_frame_out(store):
    source = molli(inhaled=True)
    assert left_out(ClosedLoop(source, states_plan=False).run(Settings("molli"), store, images=True)) == [0]
    first_mm, *later_mm = misses_mm(source)
    assert first_mm > 3
    assert np.mean(later_mm) < 0.8


def test_a_first_frame_at_expiration_is_not_marked(store):
    assert not any(OFF_PLANE_KEY in frame.meta for frame in steer(molli(inhaled=False), store, "molli")[1])


@pytest.mark.parametrize("fault", ["lost", "missing"])
def test_a_first_frame_whose_place_is_unknown_stays_out_of_the_map(store, fault):
    source = molli(inhaled=False, **{f"{fault}_navigators": (0,)})
    assert left_out(ClosedLoop(source).run(Settings("molli"), store, images=True)) == [0]


def test_the_first_frame_stays_in_the_map_if_the_scanner_ignores_updates(store):
    scan = molli(inhaled=True).scan(images=True)
    replies = list(process(scan.items, scan.header, Settings("molli"), store))
    assert OFF_PLANE_KEY in by_name(replies)["ORIG"][0].meta
    assert 0 not in left_out(replies)


@pytest.mark.parametrize("images", [False, True])
def test_a_stated_plan_has_the_first_shot_steered(store, images):
    source = molli(inhaled=True)
    sent, frames = steer(source, store, "molli", images=images, stated=plan_of(source))
    assert len(sent) == len(frames)
    assert not any(OFF_PLANE_KEY in frame.meta for frame in frames)
    assert misses_mm(source).max() < 1.2


@pytest.mark.parametrize("text", ["1 2 3", "here", "0 " * 12, "nan 0 0 1 0 0 0 1 0 0 0 1"])
def test_a_stated_plan_that_is_no_pose_is_named_and_steers_nothing(store, text):
    sent, frames = steer(scanner("molli"), store, "molli", stated={"planned_pose_0": text})
    assert not sent
    assert all("planned_pose_0 is not the 12 numbers" in frame.meta[TRACKING_KEY] for frame in frames)


def test_a_slice_that_lies_elsewhere_than_stated_is_steered_no_further(store):
    source = scanner("molli")
    sent, frames = steer(source, store, "molli", obeys=False, stated=plan_of(source, moved_mm=5))
    assert len(sent) == 1
    assert "from the pose that the header states" in frames[-1].meta[TRACKING_KEY]


def test_the_first_shot_is_not_steered_once_the_table_has_moved(store):
    source = scanner("molli")
    scan = source.scan(images=True, **plan_of(source))
    items = list(scan.items)
    for item in items:
        item.head.patient_table_position[2] = 20
    stage = NavigatorStage(scan.header, Settings("molli"), store)
    assert not any(isinstance(item, Result) for item in flow(items, [stage]))


@pytest.mark.parametrize(("withdrawn", "left"), [("breathing.json", "tags"), ("model.json", "breathing")])
def test_a_withdrawn_model_stops_and_the_other_carries_on(store, withdrawn, left):
    def withdraw(frame):
        if (frame.head.repetition, frame.head.slice) == (2, 1):
            store.forget(exam(), withdrawn)

    assert follows(steer(scanner(), store, after=withdraw)[0]) == ["tags and breathing"] * 4 + [left] * 6


def test_navigators_are_answered_while_the_pipeline_is_held_up(store, monkeypatch):
    scan, released, push = scanner(lost_navigators=(7,)).scan(), threading.Event(), online.OnlineStage.push
    asking = f"<userParameters><userParameterLong><name>{updates.ACKNOWLEDGE_PARAMETER}</name><value>1</value>"
    ending = f"{asking}</userParameterLong></userParameters></ismrmrdHeader>".encode()
    header = Header(scan.header.document.replace(b"</ismrmrdHeader>", ending))

    def held_up(stage, item):
        assert not isinstance(item, Image) or released.wait(20)
        return push(stage, item)

    opening = [wire.ChainXml(configuration(pipeline="perfusion", feedback="true").encode()), header]
    with listening("127.0.0.1", 0, state=store.folder) as port, socket.create_connection(("127.0.0.1", port)) as sock:
        monkeypatch.setattr(online.OnlineStage, "push", held_up)
        sock.sendall(b"".join(map(wire.encode, [*opening, *scan.items])))
        replies, answers, counters = iter(open_reader(sock)), [], []
        while len(answers) < 12:
            if isinstance(reply := next(replies), wire.Feedback):
                counters.append(struct.unpack_from("<3I", reply.payload)[:0:-1])
            elif reply.head.image_series_index in (9, NO_UPDATE.index):
                answers.append(reply)
        released.set()
        sock.sendall(wire.CLOSE)
        assert any(isinstance(reply, Image) and reply.head.image_series_index == 3 for reply in list(replies))
    refusals = [answer for answer in answers if updates.KIND_KEY not in answer.meta]
    assert [(each.head.repetition, each.head.slice) for each in refusals] == [(0, 0), (0, 1), (3, 1)]
    assert "diaphragm" in refusals[2].meta[updates.NO_UPDATE_KEY]
    assert not any(refusals[2].head.read_dir)
    assert counters == [(each.head.repetition, each.head.slice) for each in answers if updates.KIND_KEY in each.meta]


def test_an_error_in_the_pipeline_ends_the_reading_ahead_even_with_a_full_queue(store, monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_AHEAD_BYTES", 20_000)
    scan = scanner().scan()
    items = list(scan.items)[:150]
    line = next(i for i in reversed(items) if isinstance(i, Readout) and not i.head.flags & readouts.NAVIGATOR)
    head = ismrmrd.AcquisitionHeader.from_buffer_copy(line.head)
    head.active_channels = 1
    items.append(dataclasses.replace(line, head=head, data=line.data[:1]))
    with listening("127.0.0.1", 0, state=store.folder) as port, socket.create_connection(("127.0.0.1", port)) as sock:
        sock.sendall(b"".join(map(wire.encode, [wire.ChainName("perfusion"), scan.header, *items])))
        assert "number of coils changed" in list(open_reader(sock))[-1].text
        assert not any(thread.name == "stillheart-navigator" for thread in threading.enumerate())
