"""What scanners state of their scans is believed, in each vendor's places."""

import json
import struct

import disc
import exports
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import Dataset

from stillheart.cli.main import main
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.survey import survey
from stillheart.gadgets.maps.saturation import sequence_of, unstated_readout
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.series import MISSING_FILES_KEY
from stillheart.gadgets.settings import Settings

TEXTURE = np.random.default_rng(0).uniform(1000, 2000, (24, 24))
PERFUSION = Settings("perfusion")
SIEMENS_PASS = {
    "Manufacturer": "SIEMENS",
    "SequenceName": "*tfl2d1_60",
    "ScanOptions": ["SR", "CT"],
    "InversionTime": 160,
    "FlipAngle": 12,
    "EchoTime": 1.0,
}
WHOLE_GRID = {
    "sKSpace.lPhaseEncodingLines": 96,
    "sKSpace.ucPhasePartialFourier": "0x10",
    "sKSpace.unReordering": "0x1",
    "sFastImaging.lEchoSpacing": 2500,
}


def series(n_frames=20, number=5, frames=None, step_s=1.0, each=None, **attributes):
    frames = [TEXTURE] * n_frames if frames is None else frames
    clock = [f"1000{step_s * n:06.3f}" for n in range(len(frames))]
    columns = {name: [value] * len(frames) for name, value in attributes.items()}
    return exports.datasets(frames, number, **{"AcquisitionTime": clock} | columns | (each or {}))


def private(datasets, group, creator, element, kind, value):
    for dataset in datasets:
        dataset.private_block(group, creator, create=True).add_new(element, kind, value)
    return datasets


def prepulse(datasets, kind, delay_ms):
    private(datasets, 0x2001, "Philips Imaging DD 001", 0x1B, "FL", delay_ms)
    return private(datasets, 0x2001, "Philips Imaging DD 001", 0x1C, "CS", kind)


def protocol(datasets, entries, xa=False):
    lines = "".join(f"{name}\t = \t{value}\n" for name, value in entries.items())
    text = (
        f'<XProtocol>\n### ASCCONV BEGIN object=MrProt ###\nsWip.tFree = ""a" (""\n{lines}### ASCCONV END ###'.encode()
    )
    if not xa:
        return private(datasets, 0x29, "SIEMENS CSA HEADER", 0x20, "OB", text)
    item = private([Dataset()], 0x21, "SIEMENS MR SDS 01", 0x19, "OB", text)
    return private(datasets, 0x21, "SIEMENS MR SDS 01", 0xFE, "SQ", item)


def signed(frames, kind, **each):
    return exports.datasets(frames + 2048, kind=kind, RescaleIntercept=[-2048] * len(frames), **each)


def chains(source):
    return [chain for chain, _ in survey([source]).scans]


def pixels(scan):
    return np.array([image.physical() for image in scan.items])


def nifti(path, frames, **sidecar):
    nibabel.Nifti1Image(np.asarray(frames, np.float32).T[:, :, None], np.eye(4)).to_filename(f"{path}.nii")
    path.with_suffix(".json").write_text(json.dumps(sidecar))


def test_a_real_philips_exam_is_sorted_and_whole(shared):
    found = survey([shared / "cases/real/philips_exam"])
    assert [(chain, scan.origin.label[7:]) for chain, scan in found.scans] == [
        ("molli", "3701"),
        ("molli", "5601"),
        ("average", "5901"),
    ]
    assert [each.origin.label[7:] for each in found.passed_over if "Look-Locker" in each.reason] == ["4001", "5701"]
    for number in ("3701", "5601"):
        scan = read_scan(shared / "cases/real/philips_exam", "molli", series=number)
        assert not any(MISSING_FILES_KEY in image.meta for image in scan.items)


def test_without_philips_own_tags_the_names_tell_look_locker_and_late_enhancement(shared, tmp_path):
    datasets = [pydicom.dcmread(path) for path in (shared / "cases/real/philips_exam").glob("s[45][079]01_*")]
    for dataset in datasets:
        dataset.remove_private_tags()
    found = survey([exports.save(tmp_path, datasets)])
    assert [(chain, scan.origin.label) for chain, scan in found.scans] == [("average", "series 5901")]
    assert sum("Look-Locker" in each.reason for each in found.passed_over) == 2


@pytest.mark.parametrize("removed", [(), ("SequenceName", "ScanOptions", "InversionTime"), (0x00290010,)])
def test_a_real_siemens_first_pass_states_its_whole_readout(shared, tmp_path, removed):
    datasets = [pydicom.dcmread(path) for path in (shared / "cases/real/siemens_rest").iterdir()]
    for dataset in datasets:
        for key in removed:
            del dataset[key]
    header = read_scan(exports.save(tmp_path, datasets), "perfusion").header
    found = sequence_of(header, PERFUSION, arterial=False)
    assert (found.saturation_ms, found.balanced, found.flip_deg, found.n_pulses) == (150, True, 46, 36)
    assert found.tr_ms == pytest.approx(225 / 72, rel=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: series(InversionTime=160, ScanOptions=["SR", "CT"], ScanningSequence=["GR", "IR"]),
        lambda: series(InversionTime=160, SequenceName="*tfiperf2d1"),
        lambda: series(InversionTime=160, SaturationRecovery="YES"),
        lambda: series(InversionTime=160, ProtocolName="stress perfusion"),
        lambda: series(40, InversionTime=100, ScanningSequence=["GR", "IR"]),
        lambda: prepulse(series(), "SAT", 160),
        lambda: prepulse(series(), "NO", 160),
        lambda: protocol(series(InversionTime=160), {"sPrepPulses.ucSatRecovery": 8}, xa=True),
    ],
)
def test_a_first_pass_is_known_by_its_tags_although_no_bolus_shows(tmp_path, make):
    assert chains(exports.save(tmp_path, make())) == ["perfusion"]


def test_a_guess_from_pixels_and_a_disagreement_with_them_name_the_way_to_choose(tmp_path):
    bolus = np.array([TEXTURE] * 20)
    bolus[:8, :12] /= 4
    inverted = {"InversionTime": 300, "ScanOptions": "IR"}
    cases = {
        "guess": (series(InversionTime=300), "average", "run perfusion"),
        "bolus": (series(frames=bolus, **inverted), "perfusion", "run average"),
    }
    for name, (datasets, expected, way) in cases.items():
        ((chain, scan),) = survey([exports.save(tmp_path / name, datasets)]).scans
        assert chain == expected
        assert way in scan.traits.warning
    for name, stated in {"tags": inverted, "name": {"InversionTime": 300, "ProtocolName": "LGE_after_perf"}}.items():
        ((chain, scan),) = survey([exports.save(tmp_path / name, series(**stated))]).scans
        assert (chain, scan.traits.warning) == ("average", "")
    found = survey([exports.save(tmp_path / "times lost", series(frames=exports.magnitudes(), **inverted))])
    assert not found.scans
    assert "--set ti_ms" in found.passed_over[-1].reason


def test_the_list_of_an_exam_says_that_a_scan_gave_no_map(tmp_path, capsys):
    folder = exports.save(tmp_path / "in", series(frames=[exports.magnitudes()[-1]] * 15, **SIEMENS_PASS))
    main(["exam", str(folder), "-o", str(tmp_path / "out")])
    listed = (tmp_path / "out/report.html").read_text(encoding="utf-8").partition("</table>")[0]
    for text in (capsys.readouterr().out, listed):
        assert "no flow map" in text
        assert "stillheart run CHAIN" in text


@pytest.mark.parametrize("step_ms", [40, 160])
def test_a_look_locker_scan_is_named_however_many_beats_it_lasts(tmp_path, step_ms):
    delays = {"TriggerTime": [100 + step_ms * n for n in range(20)]}
    found = survey([exports.save(tmp_path, series(step_s=0, each=delays, ScanningSequence=["GR", "IR"]))])
    assert not found.scans
    assert "Look-Locker" in found.passed_over[-1].reason


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ["average"]),
        ({"ScanningSequence": ["SE", "IR"]}, []),
        ({"InversionTime": 900}, []),
        ({"SeriesDescription": "Survey"}, []),
        ({"ScanOptions": "SR"}, []),
    ],
)
def test_one_inverted_gradient_echo_image_is_late_enhancement(tmp_path, attributes, expected):
    assert chains(exports.save(tmp_path, series(1, **{"InversionTime": 280} | attributes))) == expected


@pytest.mark.parametrize(("lost", "n_missing"), [((), None), ((3,), "1"), ((7,), "1")])
def test_gaps_after_maps_are_no_missing_frames_but_others_are(tmp_path, lost, n_missing):
    *frames, t1_map = exports.philips()
    second_map = exports.philips()[-1]
    second_map.SeriesInstanceUID, second_map.InstanceNumber = t1_map.SeriesInstanceUID, t1_map.InstanceNumber + 6
    kept = [frame for n, frame in enumerate(frames) if n not in lost]
    scan = read_scan(exports.save(tmp_path, kept, [t1_map, second_map]), "molli")
    assert scan.items[0].meta.get(MISSING_FILES_KEY) == n_missing


@pytest.mark.parametrize(
    ("changes", "n_pulses"),
    [
        ({}, 48),
        ({"sKSpace.ucPhasePartialFourier": 4}, 24),
        ({"sPat.lAccelFactPE": 2, "sPat.ucRefScanMode": 4, "sPat.lRefLinesPE": 24}, 24),
        ({"sPat.lAccelFactPE": 2, "sPat.ucRefScanMode": 2, "sPat.lRefLinesPE": 24}, 30),
        ({"sKSpace.unReordering": 2}, 1),
        ({"sKSpace.unReordering": 4}, None),
        ({"sKSpace.ucTrajectory": 2}, None),
        ({"sKSpace.lPhaseEncodingLines": 400}, None),
    ],
    ids=["whole", "partial Fourier", "separate", "integrated", "centric", "another order", "radial", "impossible"],
)
@pytest.mark.parametrize("xa", [False, True])
def test_the_pulses_before_the_centre_are_counted_or_else_asked_for(tmp_path, changes, n_pulses, xa):
    folder = exports.save(tmp_path, protocol(series(3, **SIEMENS_PASS), WHOLE_GRID | changes, xa))
    header = read_scan(folder, "perfusion").header
    assert ("n_pulses" in unstated_readout(header, PERFUSION, decay_unknown=False)) == (n_pulses is None)
    assert sequence_of(header, PERFUSION, arterial=False).n_pulses == (n_pulses or 1)


def test_the_arterial_frames_of_a_dual_sequence_have_their_own_readout(tmp_path):
    coarse = series(3, 6, [TEXTURE[:8, :8]] * 3, **SIEMENS_PASS | {"InversionTime": 20})
    wall = protocol(series(3, **SIEMENS_PASS), WHOLE_GRID)
    folder = exports.save(tmp_path, wall, protocol(coarse, WHOLE_GRID | {"sKSpace.unReordering": 2}))
    header = read_scan(folder, "perfusion").header
    found = [sequence_of(header, PERFUSION, arterial=each) for each in (False, True)]
    assert [(each.saturation_ms, each.n_pulses) for each in found] == [(160, 48), (20, 1)]


def test_philips_states_all_but_the_pulses_and_a_damaged_header_stops_nothing(tmp_path):
    philips = prepulse(series(3, Manufacturer="Philips", FlipAngle=50, RepetitionTime=2.5), "SAT", 100)
    private(philips, 0x2001, "Philips Imaging DD 001", 0x20, "LO", "B-TFE")
    header = read_scan(exports.save(tmp_path / "philips", philips), "perfusion").header
    assert unstated_readout(header, PERFUSION, decay_unknown=False) == ["n_pulses"]
    assert sequence_of(header, PERFUSION, arterial=False).balanced
    damaged = private(
        series(3, **SIEMENS_PASS), 0x29, "SIEMENS CSA HEADER", 0x10, "OB", b"SV10" + struct.pack("3I", 0, 9, 77)
    )
    header = read_scan(exports.save(tmp_path / "damaged", damaged), "perfusion").header
    assert unstated_readout(header, PERFUSION, decay_unknown=False) == ["tr_ms", "n_pulses"]


@pytest.mark.parametrize(
    ("listed", "numbers", "expected"),
    [
        ({0: 25.0, 1: 55.0}, [1, 2, 3], [0, 25, 55]),
        ({1: 25.0, 2: 55.0}, [1, 2, 3], [0, 25, 55]),
        ({0: 40.0}, [1, 2, 3], None),
        ({0: 25.0, 1: 40.0, 2: 55.0}, [1, 3, 4], None),
    ],
    ids=["first unlisted", "zero left out", "any protocol's", "a frame lost"],
)
def test_t2_preparation_times_come_from_the_protocol(tmp_path, listed, numbers, expected):
    entries = {f"sPrepPulses.adT2PrepDuration[{n}]": time_ms for n, time_ms in listed.items()}
    folder = exports.save(tmp_path, protocol(series(3, each={"InstanceNumber": numbers}), entries, xa=True))
    assert chains(folder) == ["t2"] * bool(expected)
    if expected:
        assert [image.number("T2PrepDuration") for image in read_scan(folder, "t2").items] == expected


def test_real_and_imaginary_images_are_one_complex_scan(tmp_path):
    frames = exports.MOLLI.images * np.exp(1j) * 2000 / np.abs(exports.MOLLI.images).max()
    times = {"InversionTime": list(disc.MOLLI_TI_MS)}
    real, imaginary = signed(frames.real, "R", **times), signed(frames.imag, "I", number=6, **times)
    magnitudes = exports.datasets(np.abs(frames), 4, **times)
    for name, parts in {"two": [real, imaginary], "three": [magnitudes, real, imaginary]}.items():
        folder = exports.save(tmp_path / name, *parts)
        assert chains(folder) == ["molli"]
        np.testing.assert_allclose(pixels(read_scan(folder, "molli")), frames, atol=1)
    with pytest.raises(ScanError, match="do not pair up"):
        read_scan(exports.save(tmp_path / "cut", real, imaginary[1:]), "molli")
    (folder := tmp_path / "nifti").mkdir()
    for name, part in {"real": frames.real, "imaginary": frames.imag}.items():
        nifti(folder / name, part, ImageType=[name.upper()], InversionTime=list(map(float, disc.MOLLI_TI_MS)))
    assert chains(folder) == ["molli"]
    np.testing.assert_allclose(pixels(read_scan(folder, "molli")), frames, atol=0.01)


def test_phase_sensitive_shots_keep_their_sign_and_count_once_beside_their_magnitudes(tmp_path):
    frames, tags = np.array([TEXTURE - 1200] * 4), {"InversionTime": [280] * 4}
    psir = signed(frames, "R", **tags)
    np.testing.assert_allclose(pixels(read_scan(exports.save(tmp_path / "alone", psir), "average")), frames, atol=0.5)
    both = survey([exports.save(tmp_path / "both", psir, exports.datasets(np.abs(frames), 4, **tags))])
    assert [(chain, scan.origin.label) for chain, scan in both.scans] == [("average", "series 4")]


@pytest.mark.parametrize(("sequence", "expected"), [("GR", []), ("SE", ["t2"])])
@pytest.mark.parametrize("apart", [False, True])
def test_a_sidecar_tells_gradient_echoes_from_spin_echoes(tmp_path, sequence, expected, apart):
    echoes_s = [0.01, 0.02, 0.03, 0.04]
    for n, own in enumerate(echoes_s if apart else [echoes_s]):
        nifti(tmp_path / f"e{n}", [TEXTURE] * np.size(own), EchoTime=own, ScanningSequence=sequence)
    assert chains(tmp_path) == expected
    if not expected:
        with pytest.raises(ScanError, match="gradient echoes"):
            read_scan(tmp_path, "t2")


@pytest.mark.parametrize("already_undone", [0, 1])
def test_philips_scale_for_display_is_undone_once(tmp_path, already_undone):
    for n, (slope, scale) in enumerate([(1.0, 0.5), (2.0, 0.75), (3.0, 0.25)]):
        stated = {"PhilipsRescaleSlope": slope, "PhilipsScaleSlope": scale, "T2PrepDuration": 0.025 * n}
        shown = TEXTURE if already_undone else TEXTURE * slope * scale
        nifti(tmp_path / f"t2_{n}", [shown], UsePhilipsFloatNotDisplayScaling=already_undone, **stated)
    np.testing.assert_allclose(pixels(read_scan(tmp_path, "t2")), [TEXTURE] * 3, rtol=1e-5)
