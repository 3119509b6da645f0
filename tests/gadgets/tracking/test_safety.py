import dataclasses
import itertools

import ismrmrd
import numpy as np
import pytest

from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.identity import Role, SliceKey
from stillheart.gadgets.mrd.records import Image, field_of_view, pose_fields
from stillheart.gadgets.mrd.timing import ticks
from stillheart.gadgets.results import TRACKING_KEY, Result
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.tracking.steering import SteeringStage
from stillheart.models import MotionModel, SlicePlane

HEADER = Header(
    b"<ismrmrdHeader><subjectInformation><patientID>P4711</patientID></subjectInformation>"
    b"<studyInformation><studyInstanceUID>2.25.8131</studyInstanceUID></studyInformation>"
    b"<measurementInformation><frameOfReferenceUID>2.25.5972</frameOfReferenceUID></measurementInformation>"
    b"</ismrmrdHeader>"
)
TAGGED_AT_MS, DELAYS_MS, HEIGHTS_MM = 36_000_000, (200, 330), (60, 40)


def descent(trigger_ms, beat_ms, deepening=0.0):
    """As a share of the height. Systole shortens linearly with the rate, and filling is exponential: not our law."""
    n_more = 60_000 / beat_ms - 60
    systole_ms = 360 - 1.7 * n_more
    if trigger_ms < systole_ms:
        share = np.sin(np.pi / 2 * trigger_ms / systole_ms) ** 2
    else:
        unfilled = np.exp(-(((trigger_ms - systole_ms) / (140 - n_more)) ** 2))
        share = 0.8 * unfilled + 0.2 * min((beat_ms - trigger_ms) / 110, 1)
    return 0.14 * share * (1 + deepening * n_more / 60)


@pytest.fixture
def store(tmp_path):
    trigger_ms, up = np.arange(0.0, 1000, 40), np.eye(3)[2]
    heights_mm = np.outer([20, 50, 80], [1 - descent(each, 1000) for each in trigger_ms])
    model = MotionModel(trigger_ms, heights_mm[..., None] * up, np.tile(up, (3, 25, 1)), 0 * heights_mm, 1000.0)
    store, exam = Store(tmp_path), dataclasses.replace(Exam.named_by(HEADER), table_mm=[0, 0, 0])
    exam = dataclasses.replace(exam, stamp=ticks(TAGGED_AT_MS))
    store.save(exam, Tagging.file, Tagging(exam, model).to_json().encode())
    return store


def frame(key, beat, r_wave_ms, delay_ms, height_mm):
    plane = SlicePlane(np.array([0, 0, height_mm], float), *np.eye(3)[:2], (300, 300), 8)
    stamps = {"acquisition_time_stamp": ticks(r_wave_ms + delay_ms), "physiology_time_stamp": (ticks(delay_ms), 0, 0)}
    fields = pose_fields(plane) | stamps | {"slice": key.slice, "repetition": beat}
    image = Image.of(np.zeros((2, 2), "f4"), ismrmrd.ImageHeader(), {}, field_of_view=field_of_view(plane), **fields)
    return dataclasses.replace(image, key=key)


class Loop:
    """Two slices, each taken where its update says."""

    def __init__(self, store, start_ms=TAGGED_AT_MS + 60_000, first_beat=0):
        self.stage = SteeringStage(HEADER, Settings("perfusion"), store)
        self.r_wave_ms, self.beat = start_ms, first_beat
        self.sent, self.notes = {}, []

    def push(self, image):
        for item in self.stage.push(image):
            if isinstance(item, Result):
                shot = (item.source.head.repetition, item.source.head.slice)
                assert shot not in self.sent
                self.sent[shot] = item
            elif isinstance(item, Image):
                self.notes.append(item.meta[TRACKING_KEY])

    def run(self, beats_ms, moved_mm=(0, 0), arterial=False, delays_ms=DELAYS_MS):
        for beat_ms in beats_ms:
            if arterial:
                self.push(frame(SliceKey(1, 0, Role.ARTERIAL), self.beat, self.r_wave_ms, 50, 75))
            for n, delay_ms in enumerate(delays_ms):
                update = self.sent.get((self.beat, n))
                height_mm = update.source.head.position[2] if update else HEIGHTS_MM[n]
                self.push(frame(SliceKey(n), self.beat, self.r_wave_ms, delay_ms, height_mm + moved_mm[n]))
            self.r_wave_ms, self.beat = self.r_wave_ms + beat_ms, self.beat + 1
        return self

    def beats(self, number):
        return [beat for beat, n in self.sent if n == number]


def test_an_arterial_frame_that_shares_a_slice_number_changes_no_update(store):
    alone, dual = Loop(store).run([1000] * 5), Loop(store).run([1000] * 5, arterial=True)
    assert dual.beats(1) == [2, 3, 4, 5]
    np.testing.assert_array_equal(*([each.pixels for each in loop.sent.values()] for loop in (alone, dual)))


def test_a_stream_that_resumes_in_a_tracked_pose_is_not_shifted_again(store):
    loop = Loop(store, first_beat=12).run([1000] * 5, moved_mm=(-5, -5))
    assert not loop.sent
    assert "does not begin with the scan's first beat" in loop.notes[-1]


def test_a_slice_that_the_operator_moves_is_not_steered_back(store):
    loop = Loop(store).run([1000] * 4).run([1000] * 4, moved_mm=(10, 0))
    assert loop.beats(0) == loop.beats(1) == [2, 3, 4]
    assert "slice 0 was moved" in loop.notes[-1]


@pytest.mark.parametrize(
    ("upset_ms", "most_after"),
    [([720, 1240, 660, 1010, 1330, 800], 3), ([260] * 6, 3), ([470, 1530] * 3, 4), ([900, 780, 690, 600, 520, 430], 6)],
    ids=["fibrillation", "very short beats", "bigeminy", "a racing heart"],
)
def test_an_uneven_pulse_stops_tracking_for_good_in_all_slices(store, upset_ms, most_after):
    loop = Loop(store).run([1000] * 6 + upset_ms + [1000] * 20, delays_ms=(100, 200))
    assert loop.beats(0) == loop.beats(1) == list(range(2, max(loop.beats(0)) + 1))
    assert 7 <= max(loop.beats(0)) <= 6 + most_after
    assert "irregular" in loop.notes[-1]


@pytest.mark.parametrize("upset_ms", [[2000], [470, 1530], [470, 530], [700, 1100], [2000, 1000, 470, 1530]])
@pytest.mark.parametrize("n_before", [1, 6])
def test_a_missed_trigger_or_an_ectopic_beat_neither_stops_nor_moves_the_slices(store, upset_ms, n_before):
    loop = Loop(store).run([1000] * n_before + upset_ms + [1000] * 10)
    assert loop.beats(0) == loop.beats(1) == list(range(2, loop.beat + 1))
    assert np.ptp([loop.sent[beat, 0].pixels for beat in loop.beats(0)], axis=0).max() < 0.01


def test_a_scan_that_begins_out_of_range_does_not_start_tracking_later(store):
    assert not Loop(store).run([1500] * 6 + list(range(1450, 900, -50))).sent


def test_a_model_that_is_withdrawn_during_the_scan_gives_no_more_updates(store):
    loop, exam = Loop(store).run([1000] * 4), Exam.named_by(HEADER)
    store.save(exam, Tagging.file, Tagging(None, None, "a new scan has begun").to_json().encode())
    assert loop.run([1000] * 3).beats(0) == loop.beats(1) == [2, 3, 4]
    assert "withdrawn" in loop.notes[-1]


def test_perfusion_that_is_stamped_before_the_tags_is_not_tracked(store):
    loop = Loop(store, TAGGED_AT_MS - 5000).run([1000] * 10)
    assert not loop.sent
    assert "stamped before" in loop.notes[-1]


def test_up_to_twice_the_rate_the_error_is_small_and_the_uncertainty_covers_it(store):
    errors_mm, sds_mm = [], []
    for rate, deepening, delays_ms in itertools.product((60, 80, 100, 120), (-0.1, 0.1), ((100, 200), (300, 400))):
        loop = Loop(store).run([60_000 / rate] * 2, delays_ms=delays_ms)
        for n, delay_ms in enumerate(delays_ms):
            true_mm = HEIGHTS_MM[n] * (1 - descent(delay_ms, 60_000 / rate, deepening))
            errors_mm.append(abs(loop.sent[2, n].source.head.position[2] - true_mm))
            sds_mm.append(float(loop.sent[2, n].meta[updates.SD_KEY]))
    assert np.mean(errors_mm[-8:]) < 1
    assert np.mean(np.array(errors_mm) <= 2 * np.array(sds_mm)) >= 0.9
    assert np.mean(sds_mm[:8]) < np.mean(sds_mm[-8:]) < 1


def test_a_rate_that_rises_as_under_adenosine_is_followed_without_a_break(store):
    loop = Loop(store).run([1000] * 5 + list(60_000 / np.linspace(60, 115, 30)) + [60_000 / 115] * 8)
    assert loop.beats(0) == loop.beats(1) == list(range(2, 44))
    true_mm = HEIGHTS_MM[0] * (1 - descent(DELAYS_MS[0], 60_000 / 115))
    assert loop.sent[43, 0].source.head.position[2] == pytest.approx(true_mm, abs=0.5)
