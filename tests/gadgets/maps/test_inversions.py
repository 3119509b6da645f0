"""What the chain `molli` recognises, refuses and says about its fit."""

import disc
import numpy as np
import pytest
from support import by_name, exchange, mrd_header, mrd_images, pixels, stillheart, summary

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.models import correct_molli
from stillheart.simulator.exam import simulate_from

MOLLI = disc.molli(breath_mm=0)


def run(folder, *settings, **arrays):
    """The exit status of a run on these arrays, and the severity and message of its findings by code."""
    folder.mkdir(exist_ok=True)
    np.savez(folder / "scan.npz", **arrays)
    options = [word for setting in settings for word in ("--set", setting)]
    status = stillheart("run", "molli", folder / "scan.npz", "-o", folder / "result", *options)
    return status, {
        each["code"]: (each["severity"], each["message"]) for each in summary(folder / "result")["findings"]
    }


def simulated(**options):
    scanner = simulate_from("molli", 1, breath_mm=0.0, **options)
    images = np.abs([image.physical() for image in scanner.scan(images=True).items])
    pixel_mm = scanner.protocol.planes[0].pixel_mm(images.shape[1:])
    return {"images": images, "pixel_mm": pixel_mm, "ti_ms": [shot.ti_ms for shot in scanner.protocol.shots]}


def codes(images):
    return {value[0] for key, value in images["T1"][0].meta.items() if key.startswith("StillheartFinding")}


def test_stone_is_named_in_a_note_unless_the_setting_decided(tmp_path):
    arrays = simulated(scheme="stone")
    assert run(tmp_path / "auto", "look_locker=auto", **arrays)[1]["no_look_locker"][0] == "ok"
    assert "no_look_locker" not in run(tmp_path / "told", "look_locker=false", **arrays)[1]


def test_an_untimed_scan_is_unreliable_only_if_its_rests_cost_the_wall_much(tmp_path):
    slow = simulated(scheme="5(3)3", heart_rate_bpm=55)
    fast = simulated(scheme="3(3)3(3)5", heart_rate_bpm=115, field_t=3.0)
    assert run(tmp_path / "slow", **slow)[1]["rests_unknown"][0] == "ok"
    severity, message = run(tmp_path / "fast", **fast)[1]["rests_unknown"]
    assert severity == "unreliable"
    assert "rests as short as 3 beats" in message
    assert "rests_unknown" not in run(tmp_path / "plain", "short_rests=false", **fast)[1]


def test_python_doubts_an_untimed_fast_heart_as_the_chain_does(tmp_path):
    arrays = simulated(scheme="3(3)3(3)5", heart_rate_bpm=95, field_t=3.0)
    severity, message = run(tmp_path, **arrays)[1]["rests_unknown"]
    assert severity == "unreliable"
    assert all(part in correct_molli(**arrays).doubt for part in message.split("; "))


def test_gadgetrons_numbers_show_one_image_to_an_inversion_without_time_stamps(port):
    def found(inversions):
        images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS, acquisition_time_stamp=0)
        for image, ti_ms, number in zip(images, disc.MOLLI_TI_MS, inversions):
            image.user_int[4:6] = int(ti_ms), number
        return codes(exchange(port, "molli", mrd_header(set=8), images))

    assert "no_look_locker" in found(range(8))
    assert "no_look_locker" not in found([0] * 5 + [1] * 3)


def test_frames_with_saturation_times_are_refused_by_name(port):
    images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set")
    for n, image in enumerate(images):
        image.meta["GADGETRON_TS"] = str(130 + 70 * n)
    assert "chain sasha" in exchange(port, "molli", mrd_header(set=8), images)["text"][-1]


def test_saturation_recovery_is_refused_by_name(tmp_path, capsys):
    ts_ms = np.array([10000, *range(130, 700, 70)], float)
    images = np.abs(MOLLI.images[4]) * (1 - np.exp(-ts_ms / 1000))[:, None, None]
    status, found = run(tmp_path, images=images, pixel_mm=MOLLI.pixel_mm, ti_ms=ts_ms)
    assert status != 0
    assert "chain sasha" in found["no_map"][1]

    np.savez(tmp_path / "named.npz", images=images, pixel_mm=MOLLI.pixel_mm, ts_ms=ts_ms)
    capsys.readouterr()
    assert stillheart("run", "molli", tmp_path / "named.npz", "-o", tmp_path / "named") != 0
    assert "chain sasha" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"), [({"inversion_efficiency": "1.0365"}, "0.965"), ({"look_locker": "maybe"}, "look_locker")]
)
def test_a_wrong_setting_is_refused_before_the_scan(change, cause):
    with pytest.raises(ScanError, match=cause):
        Settings.parse({"pipeline": "molli"} | change)


def test_the_efficiency_reaches_the_map():
    scan = scan_from_arrays(MOLLI.images, MOLLI.pixel_mm, disc.MOLLI_TI_MS)
    plain, allowed = (
        pixels(by_name(process(scan.items, scan.header, Settings("molli", inversion_efficiency=each)))["T1"])
        for each in (1.0, 0.9)
    )
    assert np.median(allowed[plain > 0] / plain[plain > 0]) == pytest.approx(1 / 0.9, rel=1e-3)
