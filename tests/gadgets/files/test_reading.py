"""Which frames of an export make a scan, in what order and with what times."""

import json
import shutil
import struct

import disc
import exports
import nibabel
import numpy as np
import pydicom
import pytest
from exports import save
from pydicom import Dataset
from support import pixels, stillheart, stored, summary

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.dicom.folder import read_export
from stillheart.gadgets.files.dicom.scans import scans_in
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.timing import times_s
from stillheart.gadgets.series import MISSING_FILES_KEY

TI_MS = [100, 1100, 2100, 3100, 4100, 180, 1180, 2180]
TIME_S = [0, 1, 2, 3, 4, 8, 9, 10]


def clock(start_s, times_s):
    return [f"{10 + t // 3600:02.0f}{t // 60 % 60:02.0f}{t % 60:06.3f}" for t in start_s + np.array(times_s, float)]


def at(offset_mm):
    return [0.8 * offset_mm, -0.6 * offset_mm, 0]


def series(n_frames, number=5, name="heart", offset_mm=0, **each):
    """Tiny frames, each filled with its own index."""
    frames = [np.full((4, 6), n) for n in range(n_frames)]
    return exports.datasets(frames, number, at(offset_mm), SeriesDescription=[name] * n_frames, **each)


def molli(number=5, name="heart", offset_mm=0, start_s=0, **each):
    return series(
        8, number, name, offset_mm, **{"InversionTime": TI_MS, "AcquisitionTime": clock(start_s, TIME_S)} | each
    )


def spread(datasets, sizes, first_number=20):
    """Into series of these sizes, each with a name of its own."""
    for dataset, part in zip(datasets, np.repeat(np.arange(len(sizes)), sizes)):
        dataset.SeriesNumber, dataset.SeriesInstanceUID = first_number + int(part), f"2.25.{first_number + part}"
        dataset.SeriesDescription = f"IR part {part}"
    return datasets


def shown(scan):
    """The frames of each slice, by the index that fills them."""
    slices = sorted({image.head.slice for image in scan.items})
    return [[int(abs(image.data).max()) for image in scan.items if image.head.slice == n] for n in slices]


def inversions(scan):
    return [image.number("InversionTime") for image in scan.items]


def seconds(scan):
    return times_s(scan.items, scan.items[0].head.acquisition_time_stamp)


@pytest.mark.parametrize(
    "name", ["beside_philips_cine", "series_named_by_ti", "siemens_enhanced", "no_preamble", "native_and_post"]
)
def test_each_molli_export_reads_as_the_clean_one(shared, name):
    folder = shared / "cases" / "exports"
    clean = read_scan(folder / "molli_clean", "molli")
    scan = read_scan(folder / f"molli_{name}", "molli", series="3" if name == "native_and_post" else None)
    np.testing.assert_array_equal([image.data for image in scan.items], [image.data for image in clean.items])
    assert inversions(scan) == pytest.approx(inversions(clean), abs=0.51)
    assert not any(MISSING_FILES_KEY in image.meta for image in scan.items)


def test_a_whole_export_gives_each_scan_with_its_name_and_traits(tmp_path):
    beats = clock(600, np.arange(20))
    save(
        tmp_path,
        series(5, 1, "scout", ImagePositionPatient=[at(10 * n) for n in range(5)], AcquisitionTime=clock(0, range(5))),
        series(10, 2, "cine", TriggerTime=list(range(0, 800, 80)), AcquisitionTime=clock(60, [0] * 10)),
        molli(3, "T1_native_base", 0, 100),
        molli(4, "T1_native_apex", 30, 130),
        series(3, 5, "T2", AcquisitionTime=clock(300, [0, 3, 6])),
        series(20, 6, "rest", AcquisitionTime=beats, InversionTime=[100] * 20),
        molli(7, "TI scout", 50, 1500, InversionTime=list(range(80, 400, 40)), TriggerTime=list(range(80, 400, 40))),
        spread(molli(0, "", 0, 1800), [1] * 8),
    )
    found = [
        (scan.name, len(scan.slices), scan.traits.n_frames, scan.traits.inverted, scan.traits.cine)
        for scan in scans_in(read_export(tmp_path).frames)
    ]
    assert found == [
        ("scout", 5, 1, False, False),
        ("cine", 1, 10, False, True),
        ("T1_native", 2, 8, True, False),
        ("T2", 1, 3, False, False),
        ("rest", 1, 20, False, False),
        ("TI scout", 1, 8, True, True),
        ("IR part", 1, 8, True, False),
    ]
    assert shown(read_scan(tmp_path, "perfusion")) == [list(range(20))]
    with pytest.raises(ScanError, match=r"4 \(T1_native_apex, 8 images\); 20,21,22,23,24,25,26,27 \(IR part, 8 im"):
        read_scan(tmp_path, "molli")
    assert inversions(read_scan(tmp_path, "molli", series="20,21,22,23,24,25,26,27")) == TI_MS


@pytest.mark.parametrize("delays_ms", [np.arange(8) * 100, np.arange(8) * 900, 200 + np.arange(8) * 900])
def test_a_philips_cine_or_dynamic_is_no_molli(tmp_path, delays_ms):
    (dataset,) = exports.enhanced()
    for frame, delay_ms in zip(dataset.PerFrameFunctionalGroupsSequence, delays_ms):
        frame.CardiacSynchronizationSequence[0].NominalCardiacTriggerDelayTime = float(delay_ms)
    with pytest.raises(ScanError, match="without 4 inversion times"):
        read_scan(save(tmp_path, [dataset]), "molli")


def test_a_molli_is_no_first_pass_unless_it_is_named(tmp_path):
    with pytest.raises(ScanError, match="No series has the frames"):
        read_scan(save(tmp_path, molli()), "perfusion")
    assert shown(read_scan(tmp_path, "perfusion", series="5")) == [list(range(8))]


@pytest.mark.parametrize(
    "later",
    [
        {"start_s": 1800},
        {"name": "MOLLI post", "AcquisitionTime": [""] * 8},
        {"ContrastBolusAgent": ["Gd"] * 8},
        {"name": "MOLLI stress"},
        {"name": "MOLLI adenosine"},
        {"ProtocolName": ["T1Regadenoson"] * 8},
    ],
)
def test_other_slices_after_contrast_or_under_stress_are_another_scan(tmp_path, later):
    save(tmp_path, molli(), molli(**{"number": 9, "offset_mm": 8, "start_s": 60} | later))
    with pytest.raises(ScanError, match="different scans"):
        read_scan(tmp_path, "molli")


@pytest.mark.parametrize("names", [("stress base", "adenosine apex"), ("rest base", "pre-stress apex")])
def test_slices_of_one_condition_are_one_scan_whatever_words_name_it(tmp_path, names):
    save(tmp_path, molli(5, names[0]), molli(9, names[1], offset_mm=8, start_s=60))
    assert len(shown(read_scan(tmp_path, "molli"))) == 2


@pytest.mark.parametrize("sizes", [[1] * 8, [5, 3], [3, 5], [2, 2, 2, 2]])
@pytest.mark.parametrize("times", [clock(0, TIME_S), [""] * 8])
def test_a_molli_is_joined_however_it_is_spread(tmp_path, sizes, times):
    scan = read_scan(save(tmp_path, spread(molli(AcquisitionTime=times), sizes)), "molli")
    assert (inversions(scan), shown(scan)) == (TI_MS, [list(range(8))])


def test_spread_scans_stay_apart_even_if_their_times_all_differ(tmp_path):
    post = molli(start_s=1200, InversionTime=[ti + 15 for ti in TI_MS])
    save(tmp_path, spread(molli(), [1] * 8), spread(post, [1] * 8, 40))
    assert [scan.traits.n_frames for scan in scans_in(read_export(tmp_path).frames)] == [8, 8]


def first_pass(places_mm, delays_ms, by=("AcquisitionTime",)):
    """`places_mm` is (beat, slice)."""
    beat, n = np.indices(np.shape(places_mm)).reshape(2, -1)
    each = {
        "AcquisitionTime": clock(0, beat + np.array(delays_ms)[n] / 1000),
        "TemporalPositionIdentifier": (beat + 1).tolist(),
    }
    return series(
        len(n),
        ImagePositionPatient=[at(mm) for mm in np.ravel(places_mm).tolist()],
        TriggerTime=[delays_ms[k] for k in n],
        **{key: each[key] for key in by},
    )


@pytest.mark.parametrize(("gap_mm", "delays_ms"), [(20, [200, 200]), (4, [150, 500]), (4, [0, 0])])
@pytest.mark.parametrize("by", [("AcquisitionTime",), ("TemporalPositionIdentifier",), ()])
def test_close_perfusion_slices_stay_apart(tmp_path, gap_mm, delays_ms, by):
    scan = read_scan(save(tmp_path, first_pass([[0, gap_mm]] * 4, delays_ms, by)), "perfusion")
    assert shown(scan) == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize(("gap_mm", "delays_ms"), [(20, [200, 200]), (4, [150, 500])])
def test_close_slices_that_follow_the_breath_keep_their_order(tmp_path, gap_mm, delays_ms):
    places_mm = np.add.outer([0, 4, 19, 7], [0, gap_mm])
    assert shown(read_scan(save(tmp_path, first_pass(places_mm, delays_ms)), "perfusion")) == [
        [0, 2, 4, 6],
        [1, 3, 5, 7],
    ]


@pytest.mark.parametrize("sizes", [[1] * 8, [2] * 4, [2, 6]])
def test_a_first_pass_is_joined_however_it_is_spread(tmp_path, sizes):
    save(tmp_path, spread(first_pass([[0, 20]] * 4, [200, 200]), sizes))
    assert shown(read_scan(tmp_path, "perfusion")) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_a_cine_is_joined_from_a_series_for_each_phase(tmp_path):
    save(tmp_path, spread(series(8, TriggerTime=list(range(0, 400, 50)), AcquisitionTime=clock(0, [0] * 8)), [1] * 8))
    assert shown(read_scan(tmp_path, "tracking")) == [list(range(8))]


def test_delays_that_jitter_make_no_cine(tmp_path):
    delays_ms = [600, 650, 612, 631, 590, 640, 620, 675]
    assert inversions(read_scan(save(tmp_path / "molli", molli(TriggerTime=delays_ms)), "molli")) == TI_MS
    frames = spread(series(8, TriggerTime=delays_ms, AcquisitionTime=clock(0, range(8))), [1] * 8)
    assert shown(read_scan(save(tmp_path / "perfusion", frames), "perfusion")) == [list(range(8))]


def test_the_time_of_the_series_tells_scans_apart_that_have_no_other(tmp_path):
    untimed = {"AcquisitionTime": [""] * 8}
    save(tmp_path, molli(SeriesTime=["1000"] * 8, **untimed), molli(9, offset_mm=8, SeriesTime=["1020"] * 8, **untimed))
    with pytest.raises(ScanError, match="different scans"):
        read_scan(tmp_path, "molli")


def test_the_echoes_of_a_first_pass_are_not_further_frames(tmp_path):
    save(tmp_path, series(6, EchoTime=[1.8, 0.7] * 3, AcquisitionTime=clock(0, [0, 0, 1, 1, 2, 2])))
    scan = read_scan(tmp_path, "perfusion")
    assert shown(scan) == [[1, 0, 3, 2, 5, 4]]
    assert [(i.head.repetition, i.head.contrast) for i in scan.items] == [(n, e) for n in range(3) for e in range(2)]


def in_comments(dataset, ti_ms):
    dataset.ImageComments = f"TIeff {ti_ms} ms"


def in_a_moved_philips_block(dataset, ti_ms):
    dataset.private_block(0x2005, "Philips MR Imaging DD 006", create=True).add_new(0x72, "FL", ti_ms)


def in_siemens_sequence(dataset, ti_ms):
    item = Dataset()
    item.add_new(0x00210011, "LO", "SIEMENS MR SDI 02")
    item.add_new(0x00211189, "UN", struct.pack("<d", ti_ms))
    dataset.add_new(0x00210011, "LO", "SIEMENS MR SDI 02")
    dataset.add_new(0x002111FE, "SQ", [item])


@pytest.mark.parametrize("state", [in_comments, in_a_moved_philips_block, in_siemens_sequence])
@pytest.mark.parametrize("public_ms", [[100] * 8, [100] * 5 + [260] * 3])
def test_inversion_times_come_from_the_place_that_varies(tmp_path, state, public_ms):
    datasets = molli(InversionTime=public_ms)
    for dataset, ti_ms in zip(datasets, TI_MS):
        state(dataset, ti_ms)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    assert inversions(read_scan(save(tmp_path, datasets), "molli")) == TI_MS


@pytest.mark.parametrize("form", ["marked", "meta", "implicit", "explicit"])
def test_files_without_a_preamble_are_read(tmp_path, form):
    for path in save(tmp_path, exports.siemens()).glob("*/Z*"):
        if form in ("marked", "meta"):
            path.write_bytes(path.read_bytes()[128 if form == "marked" else 132 :])
        else:
            pydicom.dcmwrite(path, Dataset(dict(pydicom.dcmread(path).items())), implicit_vr=form == "implicit")
    (tmp_path / "unrelated").write_bytes(b"\x08\x00" + bytes(range(200)))
    scan = read_scan(tmp_path, "molli")
    np.testing.assert_array_equal([image.physical() for image in scan.items], np.rint(exports.magnitudes()))


@pytest.mark.parametrize("key", ["TemporalPositionIdentifier", "AcquisitionNumber", "PatientAge"])
def test_the_order_is_the_scanners_or_is_not_known(tmp_path, key):
    stated = {key: list(range(1, 9))} if key != "PatientAge" else {}
    save(tmp_path, series(8, InstanceNumber=[None] * 8, **stated))
    if stated:
        assert shown(read_scan(tmp_path, "perfusion")) == [list(range(8))]
    else:
        with pytest.raises(ScanError, match="order of the frames of series 5 is not known"):
            read_scan(tmp_path, "perfusion")


def lacking(folder, chain):
    return {image.head.slice: image.number(MISSING_FILES_KEY) for image in read_scan(folder, chain).items}


@pytest.mark.parametrize(("n", "content"), [(0, None), (3, None), (3, b""), (7, b""), (7, bytes(900))])
def test_a_missing_or_empty_file_is_counted(tmp_path, n, content):
    for k, dataset in enumerate(molli()):
        if k != n:
            pydicom.dcmwrite(tmp_path / f"IM{k}", dataset, enforce_file_format=True)
        elif content is not None:
            (tmp_path / f"IM{k}").write_bytes(content)
    (tmp_path / "LOCKFILE").touch()
    assert lacking(tmp_path, "molli") == {0: 1}


def test_a_gap_is_laid_to_its_own_slice_or_series(tmp_path):
    frames = first_pass([[0, 20]] * 6, [200, 400])
    assert lacking(save(tmp_path / "one", frames[::2]), "perfusion") == {0: None}
    assert lacking(save(tmp_path / "two", frames[:5], frames[6:]), "perfusion") == {0: None, 1: 1}
    frames = first_pass([[0, 20, 40, 60]] * 3, [100, 250, 400, 550])
    spread(frames[1::4], [3])  # one slice is a series of its own, and all are counted together
    assert not any(lacking(save(tmp_path / "apart", frames), "perfusion").values())
    assert lacking(save(tmp_path / "last", molli(ImagesInAcquisition=[8] * 8)[:7]), "molli") == {0: 1}
    frames = spread(molli(), [1] * 8)
    assert lacking(save(tmp_path / "spread", frames[:3], frames[4:]), "molli") == {0: 1}
    frames = series(5, TemporalPositionIdentifier=[1, 2, 3, 4, 5], NumberOfTemporalPositions=[7] * 5)
    assert lacking(save(tmp_path / "short", frames), "perfusion") == {0: 2}


def test_a_missing_file_makes_the_result_incomplete(tmp_path):
    frames = exports.siemens()
    assert stillheart("run", "molli", save(tmp_path / "in", frames[:3], frames[4:]), "-o", tmp_path / "out") == 0
    assert summary(tmp_path / "out")["verdict"] == "incomplete"
    assert "lacks 1 file" in summary(tmp_path / "out")["reason"]


@pytest.mark.parametrize(
    ("shape", "step", "unit", "sidecar", "step_s"),
    [
        ((6, 4, 1, 5), 0.9, "sec", {}, 0.9),
        ((6, 4, 1, 5, 1), 900, "msec", {}, 0.9),
        ((6, 4, 1, 1, 5), 1, "sec", {"RepetitionTime": 1}, 1),
        ((6, 4, 1, 5), 0.007, "sec", {"RepetitionTime": 0.007, "TriggerDelayTime": 2800}, 0.7),  # dcm2niix of GE
        ((6, 4, 1, 5), 0.17, "sec", {"RepetitionTime": 0.17}, 0),  # dcm2niix where the clock stands still
        ((6, 4, 1, 5), 1, "sec", {}, 0),
        ((6, 4, 1, 5), 0.9, "unknown", {}, 0),
    ],
)
def test_a_nifti_step_is_taken_only_if_it_can_be_the_time_between_frames(tmp_path, shape, step, unit, sidecar, step_s):
    file = nibabel.Nifti1Image(np.zeros(shape, np.int16), np.eye(4))
    file.header["pixdim"][4] = step
    file.header.set_xyzt_units("mm", unit)
    file.to_filename(tmp_path / "a.nii")
    (tmp_path / "a.json").write_text(json.dumps(sidecar))
    assert seconds(read_scan(tmp_path / "a.nii", "perfusion")) == pytest.approx(step_s * np.arange(5), abs=0.003)


def test_a_setting_gives_the_inversion_times_that_a_conversion_lost(tmp_path, capsys):
    affine = np.diag([*exports.MOLLI.pixel_mm[::-1], 8, 1])
    nibabel.Nifti1Image(exports.magnitudes().T[:, :, None], affine).to_filename(tmp_path / "a.nii")
    (tmp_path / "a.json").write_text('{"InversionTime": 0.1, "RepetitionTime": 1.25}')
    command = "run", "molli", tmp_path / "a.nii", "-o", tmp_path / "out"
    assert stillheart(*command) == stillheart(*command, "--set", "ti_ms=100,200") == 1
    errors = capsys.readouterr().err
    assert "lost in the conversion" in errors
    assert "2 inversion times for a slice of 8 frames" in errors
    np.savez(tmp_path / "a.npz", images=exports.magnitudes(), pixel_mm=exports.MOLLI.pixel_mm, ti_ms=disc.MOLLI_TI_MS)
    assert stillheart("run", "molli", tmp_path / "a.npz", "-o", tmp_path / "stated") == 0
    assert stillheart(*command, "--set", f"ti_ms={','.join(map(str, disc.MOLLI_TI_MS))}") == 0
    np.testing.assert_allclose(pixels(stored(tmp_path / "out", 4)), pixels(stored(tmp_path / "stated", 4)), atol=1)


@pytest.mark.parametrize(
    ("key", "per_ms", "timing"), [("InversionTime", 0.001, None), ("TriggerDelayTime", 1, "trigger")]
)
def test_a_nifti_file_for_each_frame_is_one_scan(tmp_path, key, per_ms, timing):
    for n, ti_ms in enumerate(TI_MS):
        nibabel.Nifti1Image(np.full((6, 4, 1), n, np.int16), np.eye(4)).to_filename(tmp_path / f"t{ti_ms}.nii")
        sidecar = {key: ti_ms * per_ms, "AcquisitionTime": f"10:00:{TIME_S[n]}.5"}
        (tmp_path / f"t{ti_ms}.json").write_text(json.dumps(sidecar))
    shutil.copy(tmp_path / "t100.nii", tmp_path / "t100_ph.nii")
    (tmp_path / "t100_ph.json").write_text('{"ImageType": ["ORIGINAL", "PRIMARY", "P", "PHASE"]}')
    scan = read_scan(tmp_path, "molli", timing=timing)
    assert (inversions(scan), shown(scan)) == (pytest.approx(TI_MS), [list(range(8))])
    assert seconds(scan) == pytest.approx(TIME_S)
    with pytest.raises(ScanError, match="give their folder"):
        read_scan(tmp_path / "t100.nii", "molli")
