import csv

import numpy as np
import pytest
from support import by_name, stillheart, stored, summary

from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.maps import perfusion
from stillheart.gadgets.maps.perfusion import FLOW_KEY
from stillheart.gadgets.maps.saturation import sequence_of
from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Scan
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth import perfusion as judge
from stillheart.simulator.truth.frames import truth_of


def small(**options):
    scan = simulate("perfusion", 6, sampling=Sampling((96, 128)), n_slices=1, n_beats=40, **options).scan(images=True)
    return Scan(scan.header, list(scan.items))


@pytest.fixture(scope="module")
def scan():
    return small()


@pytest.fixture(scope="module")
def dual():
    return small(dual=True)


def results(scan, **settings):
    return by_name(process(scan.items, scan.header, Settings("perfusion", **settings)))


def sector_flows(series):
    measured = [each for images in series.values() for image in images for each in Reply.read(image).measurements]
    return {each.name[2]: each.value for each in measured if isinstance(each, Figure) and each.name[3:] == ("flow",)}


@pytest.mark.parametrize(("flow", "dual"), [(0.6, False), (3.5, False), (2.0, True)])
def test_raw_data_under_free_breathing_gives_the_flow_and_both_defects(flow, dual):
    """The tissue and the pulses are ideal, so that any error is one of reconstruction, registration or masks."""
    scanner = simulate("perfusion", 5, n_slices=1, n_beats=42, flow_ml_min_g=flow, dual=dual, ideal=True)
    series, truth = results(scanner.scan(), displacement=True), truth_of(scanner)
    fields = np.array([image.data[:, 0] for image in series["DISPLACEMENT"] if image.head.slice == dual])
    labels, (found,) = judge.corrected_tissue(truth, int(dual), fields), series["FLOW"]
    assert (found.meta["Units"], found.head.slice) == ("mL/min/g", dual)
    errors = judge.flow_errors_percent(np.where(found.physical(), found.physical(), np.nan), labels, truth)
    assert (np.abs(errors) < 10)[truth.flow_ml_min_g_by_tissue[list(judge.REGIONS)] >= 0.6].all()
    if flow > 1:
        assert judge.defect_dice(series["FACTOR"][3].physical(), labels).min() > 0.8


def test_run_writes_the_curves_of_sectors_that_follow_the_anatomy(scan, tmp_path):
    write_scan(tmp_path / "scan.h5", scan)
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path) == 0
    sectors = summary(tmp_path)["slices"][0]["curves"]["sectors"]
    assert list(sectors) == ["anterior", "septal", "inferior", "lateral"]
    assert sectors["inferior"]["flow"] < 0.5 * sectors["septal"]["flow"]
    assert sum(s["dispersion_after"] for s in sectors.values()) < 0.7 * sum(
        s["dispersion_before"] for s in sectors.values()
    )
    with (tmp_path / "curves.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["sector"] == "septal"]
    assert [float(row["after"]) for row in rows] == sectors["septal"]["after"]
    assert len(rows) == 38
    names = [image.meta["StillheartFactor"] for image in stored(tmp_path, 6)]
    assert names == ["right ventricle", "left ventricle", "myocardium", "defect"]


def test_a_mirrored_display_gives_the_same_sectors(scan):
    turned = [
        Image.of(
            i.physical().T,
            i.head,
            {},
            read_dir=i.head.phase_dir,
            phase_dir=i.head.read_dir,
            field_of_view=(270, 360, 8),
        )
        for i in scan.items
    ]
    assert sector_flows(results(Scan(scan.header, turned))) == pytest.approx(sector_flows(results(scan)), rel=0.1)


def test_flow_is_absolute_only_when_the_sequence_is_stated(scan):
    silent = Scan(Header(scan.header.document.replace(b"saturation_ms", b"other")), scan.items)
    (relative,), (absolute,) = results(silent)["FLOW"], results(silent, saturation_ms=110)["FLOW"]
    assert (relative.meta["Units"], absolute.meta["Units"]) == ("relative", "mL/min/g")
    assert "relative" in relative.meta["ImageComments"]


@pytest.fixture(scope="module")
def by_baseline_t1():
    """A scan without proton-density frames, and its results once its baseline T1 is given."""
    options = {"n_slices": 1, "n_beats": 42, "flow_ml_min_g": 1.0, "proton_density": False}
    scanner = simulate("perfusion", 4, Subject(earlier_dose=True, lesions=False), Sampling((96, 128)), **options)
    scan = scanner.scan(images=True)
    scan = Scan(scan.header, list(scan.items))
    text = ",".join(f"{t1_ms:.0f}" for t1_ms in truth_of(scanner).baseline_t1_ms)
    series = results(
        scan, baseline_t1_ms=Settings.parse({"pipeline": "perfusion", "baseline_t1_ms": text}).baseline_t1_ms
    )
    return scan, series


def test_without_proton_density_frames_flow_needs_the_baseline_t1(by_baseline_t1):
    scan, series = by_baseline_t1
    assert "baseline_t1_ms is not known" in results(scan)["FLOW"][0].meta["ImageComments"]
    assert series["FLOW"][0].meta["Units"] == "mL/min/g"
    measured = [each for images in series.values() for image in images for each in Reply.read(image).measurements]
    (sd_percent,) = {
        each.value for each in measured if isinstance(each, Figure) and each.name[-1] == "flow_shared_sd_percent"
    }
    assert np.mean(list(sector_flows(series).values())) == pytest.approx(1, rel=sd_percent / 100)


@pytest.mark.xfail(strict=True, reason="it reads 14% high, of which 5 points come from an incomplete saturation")
def test_a_baseline_t1_gives_the_flow_within_a_tenth(by_baseline_t1):
    assert np.mean(list(sector_flows(by_baseline_t1[1]).values())) == pytest.approx(1, rel=0.1)


def test_a_scan_that_does_not_describe_its_readout_gets_relative_flow(scan):
    document = scan.header.document
    whole = Scan(Header(document), scan.items)
    bare = Scan(Header(document.replace(b"n_pulses", b"other").replace(b"te_ms", b"another")), scan.items)
    (stated,), (unstated,) = (results(each, baseline_t1_ms=(1000, 1600))["FLOW"] for each in (whole, bare))
    assert "readout" not in stated.meta["ImageComments"]
    assert (stated.meta["Units"], unstated.meta["Units"]) == ("mL/min/g", "relative")
    assert "give the settings n_pulses, echo_ms" in unstated.meta["ImageComments"]


def test_a_balanced_readout_is_read_from_the_header():
    scan = small(balanced=True, dual=True, flow_ml_min_g=2.0)
    stated, balanced, spoiled = (sector_flows(results(scan, balanced=each))["anterior"] for each in (None, True, False))
    assert stated == balanced
    assert abs(balanced - 2) < 0.5 * abs(spoiled - 2)


def test_the_arterial_frames_may_have_a_readout_of_their_own(dual):
    settings = Settings("perfusion", balanced=True, n_pulses=37, arterial_balanced=False, arterial_n_pulses=8)
    wall, blood = (sequence_of(dual.header, settings, arterial=each) for each in (False, True))
    assert [(each.saturation_ms, each.balanced, each.n_pulses, each.tr_ms) for each in (wall, blood)] == [
        (110, True, 37, 2.4),
        (25, False, 8, 2.4),
    ]


def test_a_second_echo_takes_the_decay_out_of_the_arterial_input():
    """The ideal scan has no decay. It is given one that follows the enhancement, as the agent's does."""
    clean = small(dual=True, ideal=True)
    arterial = np.array([image.data for image in clean.items if image.head.slice == 0])
    rise = (arterial - arterial[4]).clip(0) * (np.arange(len(arterial)) > 4)[:, None, None, None, None]

    def with_echoes(*times_ms):
        for image in clean.items:
            for contrast, te_ms in enumerate(times_ms) if image.head.slice == 0 else ():
                pixels = image.data * np.exp(-0.45 * te_ms * rise[image.head.repetition] / rise.max())
                yield Image.of(pixels, image.head, image.meta | {"EchoTime": str(te_ms)}, contrast=contrast)
            if image.head.slice:
                yield image

    true, one, two = (
        np.median(list(sector_flows(results(Scan(clean.header, items))).values()))
        for items in (clean.items, with_echoes(0.8), with_echoes(0.8, 1.9))
    )
    assert one > 1.15 * true
    assert two == pytest.approx(true, rel=0.04)


def test_arterial_frames_without_a_bolus_say_so_and_leave_the_flow_relative(dual):
    still = [Image.of(dual.items[4].data, i.head, {}) if i.head.slice == 0 else i for i in dual.items]
    series = results(Scan(dual.header, still))
    assert "the arterial frames give no input" in series["FLOW"][0].meta["ImageComments"]
    assert (series["FLOW"][0].meta["Units"], series["MOCO"][0].meta["StillheartVerdict"]) == ("relative", "incomplete")


def test_without_frame_times_nothing_is_labelled_in_seconds(scan, tmp_path):
    np.savez(tmp_path / "scan.npz", images=[image.physical() for image in scan.items], pixel_mm=270 / 96)
    assert stillheart("run", "perfusion", tmp_path / "scan.npz", "-o", tmp_path) == 0
    assert [stored(tmp_path, index)[0].meta["Units"] for index in (10, 12)] == ["baseline/frame", "frames"]
    curves = summary(tmp_path)["slices"][0]["curves"]
    assert (curves["time_s"], curves["frame"]) == ([None] * 38, list(range(2, 40)))
    rows = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    assert ({row["time_s"] for row in rows}, rows[0]["frame"]) == ({""}, "2")
    assert "Time (s)" not in (tmp_path / "report.html").read_text()


def test_a_bolus_with_a_long_gap_is_unreliable_in_every_segment(scan, tmp_path):
    write_scan(tmp_path / "scan.h5", Scan(scan.header, scan.items[:14] + scan.items[20:]))
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path) == 0
    (found,) = summary(tmp_path)["slices"]
    assert (found["verdict"], found["quality"]["flow_risk"] > 1) == ("unreliable", True)
    assert "while the bolus passes; repeat the scan" in found["reason"]
    assert not any(segment["reliable"] for segment in found["segments"])


def test_arterial_frames_may_share_the_number_of_a_myocardial_slice(dual):
    scan = dual
    shared = [Image.of(image.data, image.head, {}, slice=0) for image in scan.items]
    assert sector_flows(results(Scan(scan.header, shared))) == sector_flows(results(scan))


def test_arterial_frames_may_all_come_first(dual):
    scan = dual
    apart = results(Scan(scan.header, sorted(scan.items, key=lambda image: image.head.slice)))
    assert (len(apart["FLOW"]), sector_flows(apart)) == (1, sector_flows(results(scan)))


def test_arterial_frames_that_share_a_number_keep_a_verdict_and_a_report_of_their_own(dual, tmp_path):
    items = [Image.of(image.data, image.head, {}, slice=0) for image in dual.items]
    write_scan(tmp_path / "scan.h5", Scan(dual.header, items[:20] + items[21:]))  # one arterial frame is lost
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path, "--set", "displacement=true") == 0
    wall, blood = summary(tmp_path)["slices"]
    assert [(each["role"], each["verdict"]) for each in (wall, blood)] == [
        ("myocardial", "ok"),
        ("arterial", "incomplete"),
    ]
    assert (wall["flow"], wall["images"]["MOCO"], blood["images"]["MOCO"]) == ("flow is in mL/min/g", 40, 39)
    with np.load(tmp_path / "displacement.npz") as fields:
        assert (len(fields["displacement_mm_0"]), len(fields["displacement_mm_0_arterial"])) == (40, 39)
    assert stillheart("run", "perfusion", tmp_path / "images.h5", "-o", tmp_path / "again") == 0
    assert summary(tmp_path / "again")["slices"][0]["curves"] == wall["curves"]


def test_each_repeat_has_its_own_input_and_curves_though_a_frame_is_lost(dual, tmp_path):
    header = Header(
        dual.header.document.replace(b"<set><minimum>0</minimum><maximum>0", b"<set><minimum>0</minimum><maximum>1")
    )
    second = [  # with an input that is 20% weaker after the proton-density frames
        Image.of(i.data * (0.8 if i.head.slice == 0 < i.head.repetition - 1 else 1), i.head, {}, set=1)
        for i in dual.items
    ]
    write_scan(tmp_path / "scan.h5", Scan(header, dual.items[:-1] + second))
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path) == 0
    first, other = (each["curves"]["sectors"]["septal"]["flow"] for each in summary(tmp_path)["slices"][2:])
    assert first == pytest.approx(sector_flows(results(dual))["septal"], rel=0.03)
    assert other > 1.15 * first
    assert {row["repeat"] for row in csv.DictReader((tmp_path / "curves.csv").read_text().splitlines())} == {"0", "1"}


@pytest.mark.parametrize("late", [0, 1], ids=["arterial", "myocardial"])
def test_a_revised_slice_keeps_its_input_and_a_revised_input_reaches_its_slices(dual, late):
    header = Header(dual.header.document.replace(b"<maximum>39<", b"<maximum>38<"))
    items = [*dual.items[:-2], dual.items[late - 2]]
    series = results(Scan(header, items))
    assert [(image.meta["StillheartRevision"], image.meta["Units"]) for image in series["FLOW"]] == [
        ("0", "mL/min/g"),
        ("1", "mL/min/g"),
    ]
    assert sector_flows(series) == pytest.approx(sector_flows(results(Scan(dual.header, items))), rel=0.001)


def test_a_fault_in_flow_mapping_fails_the_scan_and_keeps_the_images(scan, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(perfusion, "map_perfusion", lambda *_, **__: 1 / 0)
    write_scan(tmp_path / "scan.h5", scan)
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path) == 1
    assert "no flow map: ZeroDivisionError" in capsys.readouterr().err
    assert (summary(tmp_path)["slices"][0]["verdict"], len(stored(tmp_path, 3))) == ("failed", 40)


def test_a_replay_gets_the_summary_and_the_curves_of_a_run(dual, port, tmp_path):
    write_scan(tmp_path / "scan.h5", dual)
    off = ["--set", "track=false"]
    assert stillheart("run", "perfusion", tmp_path / "scan.h5", "-o", tmp_path / "a", *off) == 0
    assert (
        stillheart("replay", tmp_path / "scan.h5", "--chain", "perfusion", "--port", port, "-o", tmp_path / "b", *off)
        == 0
    )
    assert summary(tmp_path / "a")["slices"] == summary(tmp_path / "b")["slices"]
    assert (tmp_path / "a" / "curves.csv").read_bytes() == (tmp_path / "b" / "curves.csv").read_bytes()


def test_pixels_as_coarse_as_the_wall_is_thick_show_no_false_defect():
    """The tissue is ideal, because the level of a stress flow is otherwise less certain than these limits."""
    scanner = simulate("perfusion", 24, sampling=Sampling((64, 96)), n_slices=1, n_beats=42, ideal=True)
    flows = sector_flows(results(scanner.scan(images=True)))
    normal, defect, _ = scanner.protocol.flow_ml_min_g[list(judge.REGIONS)]
    assert (flows["anterior"], flows["septal"], flows["inferior"]) == pytest.approx((normal, normal, defect), rel=0.2)


def test_a_scan_without_a_bolus_is_corrected_and_says_why_it_has_no_map():
    series = results(small(bolus=False))
    assert set(series) == {"ORIG", "MOCO_ONLINE", "MOCO"}
    assert "no bolus" in series["MOCO"][0].meta[FLOW_KEY]


def test_the_papers_method_is_a_setting(scan):
    settings = Settings.parse({"pipeline": "perfusion", "method": "paper", "navigator": "30, 20, 60, 50"})
    series = results(scan, method=settings.method, navigator=settings.navigator)
    np.testing.assert_allclose(series["MOCO"][-1].data, series["ORIG"][-1].data, atol=1e-4)
    assert not np.allclose(series["MOCO"][20].data, series["ORIG"][20].data, atol=1e-2)


@pytest.mark.parametrize(
    "properties",
    [
        {"baseline_t1_ms": "1050"},
        {"saturation_ms": "nan"},
        {"saturation_ms": "1,5"},
        {"method": "best"},
        {"navigator": "1,2,3,4"},
    ],
)
def test_a_wrong_setting_is_refused_by_name(properties):
    with pytest.raises(ScanError, match=next(iter(properties))):
        Settings.parse({"pipeline": "perfusion"} | properties)
