"""Raw data: reconstruction, files, the simulator, replay and the demo."""

import itertools
import tempfile
from pathlib import Path

import ismrmrd
import numpy as np
import pygrappa

from benchmarks.common import command_s, show, timed
from benchmarks.first_passes import through_the_chain
from benchmarks.server import server
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import CALIBRATION
from stillheart.gadgets.mrd.records import Readout
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.results import SERIES_KEY
from stillheart.gadgets.settings import Settings
from stillheart.models.core.compute import serial_blas
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.clients.replay import Replay, frame_of
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.perfusion import inner


def reconstruction():
    sampling = Sampling(n_coils=16)
    scan = simulate("perfusion", sampling=sampling, n_slices=1, n_beats=20).scan()
    frames = {}
    for item in scan.items:
        frames.setdefault(frame_of(item), []).append(item)
    stage = ReconStage(scan.header)
    with serial_blas():
        _, first_s, *later_s = (
            timed(lambda items=items: [out for item in items for out in stage.push(item)])[1]
            for items in frames.values()
        )

    # pygrappa gets k-space that is already assembled and free of oversampling, and keeps its weights.
    kspace, centre = np.zeros((2, *sampling.shape, 16), complex), sampling.calibration_lines
    for readout in frames[0, 0, 0, 0, 0]:
        kspace[[1] if readout.head.flags & CALIBRATION else [0, 1], readout.head.idx.kspace_encode_step_1] = (
            readout.data.T[::2]
        )
    calibration = kspace[1, centre.start : centre.stop]
    (_, weights), whole_s = timed(lambda: pygrappa.mdgrappa(kspace[0], calibration, (5, 5), ret_weights=True))
    rivals_s = {
        "pygrappa mdgrappa": [
            whole_s,
            timed(lambda: pygrappa.mdgrappa(kspace[0], calibration, (5, 5), weights=weights), 3)[1],
        ],
        "pygrappa cgrappa": [timed(lambda: pygrappa.cgrappa(kspace[0], calibration, (5, 5)), 3)[1], np.nan],
    }
    rows = [
        [name, *(1000 * np.array(times))]
        for name, times in ({"ours": [first_s, np.median(later_s)]} | rivals_s).items()
    ]
    show("Recon of 192 x 144, 16 coils, twofold", ["method", "with calibration (ms)", "calibrated (ms)"], rows)


def wall_t1_ms(scanner):
    """(setting, pixel), without and with denoising. Calibration that is called separate stays out of the frames."""
    scan, maps = scanner.scan(), []
    items, wall = list(scan.items), inner(truth_of(scanner).still_tissue[0, 0], Tissue.MYOCARDIUM)
    for denoise, mode in itertools.product((False, True), (b"separate", b"embedded")):
        header = Header(scan.header.document.replace(b"embedded", mode))
        images = process(items, header, Settings("molli", denoise=denoise))
        maps += [image.data[0, 0][wall] for image in images if image.meta[SERIES_KEY] == "T1"]
    return np.array(maps)


def kept_lines():
    rows = []
    for acceleration in (2, 3):
        sampling, totals_ms, noise_ms = Sampling((144, 256), acceleration=acceleration), [], []
        for seed in range(3):
            scanners = (simulate("molli", seed, Subject(breath_mm=0), sampling, repeat=n) for n in (0, 1))
            first, second = map(wall_t1_ms, scanners)
            totals_ms.append(first.std(axis=1))
            noise_ms.append((first - second).std(axis=1) / np.sqrt(2))
        rows.append([acceleration, "all", *np.mean(totals_ms, axis=0)])
        rows.append([acceleration, "noise", *np.mean(noise_ms, axis=0)])
    columns = ["acceleration", "scatter", "dropped", "kept", "dropped, denoised", "kept, denoised"]
    show("SD of the wall's T1 (ms) at 256 x 144, by what becomes of 24 calibration lines", columns, rows)


def interleaved():
    rows = []
    for calibration in ("interleaved", "separate", "embedded"):
        sampling = Sampling(acceleration=3, calibration=calibration)
        scanners = (simulate("perfusion", seed, sampling=sampling, n_slices=1, dual=True) for seed in range(3))
        rows.append(
            [calibration, *(through_the_chain(each, False).error_percent(Tissue.MYOCARDIUM) for each in scanners)]
        )
    show("Error of absolute flow (%), dual sequence, threefold", ["calibration", "seed 0", "seed 1", "seed 2"], rows)


def files_and_replay(folder):
    path = folder / "scan.h5"
    rows = [["simulate perfusion, 3 x 60, whole process", command_s("simulate", "perfusion", "-o", path)]]
    stamps, ours_s = timed(
        lambda: [r.head.acquisition_time_stamp for r in read_scan(path).items if isinstance(r, Readout)]
    )
    with ismrmrd.Dataset(path, mode="r") as file:
        loop_s = 10 * timed(lambda: [file.read_acquisition(n).scan_counter for n in range(len(stamps) // 10)])[1]
    rows += [
        ["read it", ours_s],
        ["read it with read_acquisition (from a tenth)", loop_s],
        ["the scan itself", np.ptp(stamps) / 400],
    ]
    rows.append(["run perfusion, whole process", command_s("run", "perfusion", path, "-o", folder / "run")])
    with server() as (_, port):
        replay_s = command_s("replay", path, "--chain", "perfusion", "--port", str(port), "-o", folder / "replay")
        rows += [["replay at full speed, whole process", replay_s], ["check", command_s("check", "--port", str(port))]]
    show("Raw data", ["task", "seconds"], [*rows, ["demo", command_s("demo", "-o", folder / "demo")]])


def real_time(folder):
    rows = []
    for n_coils in (8, 16):
        path = folder / "fast.h5"
        write_scan(path, simulate("perfusion", 0, Subject(heart_rate_bpm=120), Sampling(n_coils=n_coils)).scan())
        with server() as (_, port):
            replay = Replay(read_scan(path), wire.ChainName("perfusion"), ("127.0.0.1", port), realtime=True)
            list(replay)
        times = replay.latencies_ms
        rows.append([n_coils, *np.percentile(times, [50, 99, 100]), np.median(times[:30]), np.median(times[-30:])])
    columns = ["coils", "median", "99th percentile", "worst", "first 30", "last 30"]
    show("Last readout to corrected image (ms), 3 slices at 120 beats a minute", columns, rows)


def main():
    reconstruction()
    kept_lines()
    interleaved()
    with tempfile.TemporaryDirectory() as folder:
        files_and_replay(Path(folder))
        real_time(Path(folder))
