"""Faults that users of neighbouring software have met, and every file of the reference data."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import ismrmrd
import numpy as np
import pytest
from cone import TaggedHeart
from scipy import ndimage
from support import by_name, stillheart, stored

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.arrays import Picture, scan_of
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd import readouts, wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Readout, Scan
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.clients.replay import Replay
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.tracking import plane_errors_mm

# The chain for each kind of file, and the words of its refusal if it is to be refused.
EXPECTED = {
    "stone": ("molli", ""),
    "molli": ("molli", ""),
    "siemens_shmolli": ("molli", ""),
    "multimapping": ("molli", "no inversion times"),
    "perfusion": ("perfusion", ""),
    "ge_perfusion": ("perfusion", ""),
    "tagged_comb": ("tracking", ""),
    "tagged_spamm": ("tracking", ""),
    "tagged": ("tracking", "only one"),
    "siemens_grappa3": ("recon", ""),
    "julia": ("recon", ""),
    "bonn_images": ("recon", "--series"),
    "bonn_spiral": ("recon", "non-Cartesian"),
}


@pytest.fixture(scope="module")
def scanner():
    return simulate("molli", 3, Subject(heart_rate_bpm=67, rate_variation=0.17, missed_trigger_share=0.2, breath_mm=0))


@pytest.fixture(scope="module")
def uneven(scanner):
    """A raw 5(3)3 scan with beats of 600 to 1200 ms and missed triggers, and its healthy mid-wall."""
    gaps_s = np.diff([shot.time_s for shot in scanner.protocol.shots[:5]])
    assert gaps_s.max() > 1.6 * gaps_s.min()
    scan = scanner.scan()
    return Scan(scan.header, list(scan.items)), ndimage.binary_erosion(
        truth_of(scanner).tissue[0, 0] == Tissue.MYOCARDIUM
    )


def t1_and_sd(scan, wall, change=lambda readout: readout):
    items = [change(item) if isinstance(item, Readout) else item for item in scan.items]
    series = by_name(process(filter(None, items), scan.header, Settings("molli")))
    (t1,), (sd,) = series["T1"], series["T1SD"]
    return np.median(t1.physical()[wall]), np.median(sd.physical()[wall])


def with_dwell_time(factor):
    def change(readout):
        head = ismrmrd.AcquisitionHeader.from_buffer_copy(readout.head)
        head.sample_time_us *= factor if head.flags & readouts.NOISE else 1
        return Readout(head, readout.data)

    return change


def test_uneven_beats_and_missed_triggers_do_not_bias_t1(uneven, scanner):
    assert t1_and_sd(*uneven)[0] == pytest.approx(scanner.protocol.t1_ms[Tissue.MYOCARDIUM], rel=0.02)


@pytest.mark.parametrize(
    ("change", "within"),
    [
        (lambda r: Readout(r.head, r.data * np.float32(1e-6)), (0.001, 0.02)),
        (lambda r: Readout(r.head, r.data * np.float32(1e6)), (0.001, 0.02)),
        (with_dwell_time(0), (0, 0)),
        (with_dwell_time(2), (0, 0)),
        (lambda r: None if r.head.flags & readouts.NOISE else r, (0.01, 0.25)),
    ],
    ids=["tiny", "huge", "no dwell time", "double dwell time", "no noise scan"],
)
def test_scale_and_noise_metadata_do_not_change_the_maps(uneven, change, within):
    for found, expected, share in zip(t1_and_sd(*uneven, change), t1_and_sd(*uneven), within):
        assert found == pytest.approx(expected, rel=share)


def test_only_a_header_field_that_is_needed_stops_a_scan(uneven):
    scan, wall = uneven
    document = scan.header.document.replace(b"patientPosition", b"unknown").replace(b"systemFieldStrength_T", b"other")
    assert t1_and_sd(Scan(Header(document), scan.items), wall) == t1_and_sd(*uneven)
    document = document.replace(b"matrixSize", b"other")  # the readouts and the limits of the lines show it
    assert t1_and_sd(Scan(Header(document), scan.items), wall) == t1_and_sd(*uneven)
    with pytest.raises(ScanError, match="lacks encoding.1./encodedSpace/matrixSize"):  # noqa: RUF043
        t1_and_sd(Scan(Header(document.replace(b"encodingLimits", b"other")), scan.items), wall)


def test_two_replays_share_a_read_only_file(uneven, port, tmp_path):
    write_scan(tmp_path / "scan.h5", uneven[0])
    (tmp_path / "scan.h5").chmod(0o444)
    before = (tmp_path / "scan.h5").read_bytes()
    replays = [Replay(read_scan(tmp_path / "scan.h5"), wire.ChainName("molli"), ("127.0.0.1", port)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(list, replays)
    np.testing.assert_array_equal(first[-1].data, second[-1].data)
    assert (tmp_path / "scan.h5").read_bytes() == before


@pytest.mark.parametrize(("position", "handedness"), [("HFS", 1), ("FFS", -1)])
def test_updates_point_toward_the_apex_whatever_the_header_counts_and_the_patient_position(
    tmp_path, position, handedness
):
    heart, about = TaggedHeart(8), {"measurementInformation/patientPosition": position}
    cines = heart.cines(2.5 * np.round(np.linspace(8, 310, 24)), 2.5 * np.round(np.linspace(8, 310, 27)))
    views = [[Picture(frame, c.plane, trigger_ms=ms) for frame, ms in zip(c.images, c.trigger_ms)] for c in cines]
    scan = scan_of(views, "phase", about)
    header = Header(scan.header.document.replace(b"<maximum>26<", b"<maximum>29<"))
    model = updates.scheduled_model(process(scan.items, header, Settings("tracking")))
    assert plane_errors_mm(model, heart.rings_mm(model.trigger_ms)).mean() < 0.25

    (tmp_path / "planes.json").write_text(Tagging(None, model).to_json())
    planned = heart.short_axis(0.8 * heart.length)
    planned = dataclasses.replace(planned, read_dir=handedness * planned.read_dir)
    scan = scan_of([[Picture(np.ones((24, 32)), planned, trigger_ms=320, beat_ms=900)]], "repetition", about)
    frames = [Image.of(image.data, image.head, image.meta, slice_dir=tuple(heart.axes[2])) for image in scan.items]
    update = next(process(frames, scan.header, Settings("perfusion", planes=str(tmp_path / "planes.json"))))
    ring_mm = heart.rings_mm([320], [0.8 * heart.length])[0, 0]
    assert np.abs((ring_mm - update.head.position[:]) @ update.head.slice_dir[:]).max() < 0.6
    assert np.dot(update.head.slice_dir, heart.axes[2]) > 0.99
    assert np.dot(update.head.read_dir, planned.read_dir) > 0.99


def test_a_non_square_image_keeps_its_rows_and_columns_through_a_file(tmp_path):
    np.savez(tmp_path / "scan.npz", images=np.random.default_rng(0).random((2, 96, 128)), pixel_mm=(2.5, 1.5))
    assert stillheart("run", "recon", tmp_path / "scan.npz", "-o", tmp_path) == 0
    image = stored(tmp_path, 1)[0]
    assert (image.data.shape[2:], image.getHead().matrix_size[:2], image.field_of_view[:2]) == (
        (96, 128),
        [128, 96],
        [192, 240],
    )


def test_every_reference_file_gives_a_result_or_its_reason(shared, tmp_path, capsys):
    paths = [path for pattern in ("*/*.npz", "*/*.h5", "dicom/*") for path in shared.glob(f"data/{pattern}")]
    for path in sorted(path for path in paths if "truth" not in path.name):
        chain, refusal = next(value for start, value in EXPECTED.items() if path.name.startswith(start))
        status = stillheart("run", chain, path, "-o", tmp_path, "--force")
        assert (status, refusal in capsys.readouterr().err) == (int(bool(refusal)), True), path.name
        assert refusal or json.loads((tmp_path / "summary.json").read_text())["verdict"] == "ok", path.name
