"""Slice tracking: plane errors, the tag tracker in vivo, the nulling experiment and the schedule's delay."""

import dataclasses

import cv2
import numpy as np

from benchmarks import rivals
from benchmarks.common import SHARED, cases, show, timed
from benchmarks.server import dial, server
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.connection import open_reader
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.tracking import updates
from stillheart.models import track_tags
from stillheart.models.tracking.tags import sampled
from stillheart.simulator.acquisition.sampling import Sampling
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.tracking import nulling_variation_percent, plane_errors_mm, rings_mm

NOISE_FOR_SNR_10 = 0.015  # against the untagged myocardium
FERDIAN_PHASE_MS = 41.0  # the file has no times


def model_of(scan):
    return updates.scheduled_model(process(scan.items, scan.header, Settings("tracking")))


def errors(model, rings):
    still = {name: getattr(model, name)[:, :1].repeat(len(model.trigger_ms), 1) for name in ("position_mm", "normal")}
    found = (plane_errors_mm(each, rings) for each in (model, dataclasses.replace(model, **still)))
    return [f"{error.mean():.2f} / {error.max():.2f}" for error in found]


def planes():
    rows = []
    for name in ("tagged_comb", "tagged_spamm"):
        path = SHARED / "data" / "known_motion" / name
        rows.append(
            [name, *errors(model_of(read_scan(path.with_suffix(".h5"))), np.load(f"{path}_truth.npz")["rings_mm"])]
        )
    for pattern in ("comb", "spamm", "grid"):
        for descent_mm in (5, 17):
            scanner = simulate(
                "tagging", 9, Subject(descent_mm=descent_mm), Sampling(noise=NOISE_FOR_SNR_10), pattern=pattern
            )
            name = f"simulated {pattern}, descent {descent_mm} mm, SNR about 10"
            rows.append([name, *errors(model_of(scanner.scan(images=True)), rings_mm(scanner))])
    show("Plane error in mm, mean / worst", ["cines", "tracked", "untracked"], rows)

    scanner = simulate("tagging", 9)
    figures = [nulling_variation_percent(scanner, model) for model in (None, model_of(scanner.scan()))]
    show("Tag nulling: signal variation (%)", ["untracked", "tracked"], [figures])


def in_vivo():
    case = cases("tagged_ferdian_1")["tagged_ferdian_1"]
    frames, landmarks = case["images"].astype(np.float32), case["landmarks_rc"].astype(float)
    ours = track_tags(frames, FERDIAN_PHASE_MS * np.arange(len(frames)), case["pixel_mm"]).follow(landmarks[0])
    chained, as_bytes = [landmarks[0]], rivals.as_bytes(frames)
    for t in range(1, len(frames)):
        flow = rivals.dis_flows(as_bytes[t - 1 : t + 1], 0)[1]
        chained.append(chained[-1] + np.stack([sampled(flow[..., axis], chained[-1]) for axis in (1, 0)], -1))
    pattern = [frame - cv2.GaussianBlur(frame, (0, 0), 2) for frame in frames]
    rows = []
    for name, points in {
        "none": landmarks[[0] * 20],
        "OpenCV DIS": chained,
        "ours": ours,
        "landmarks": landmarks,
    }.items():
        rms_mm = np.sqrt(np.mean(np.sum(((points - landmarks) * case["pixel_mm"]) ** 2, axis=-1)))
        kept = np.corrcoef([sampled(*pair) for pair in zip(pattern, points)])[0, 1 : int(case["es_frame"]) + 1].mean()
        rows.append([name, rms_mm, kept])
    show("tagged_ferdian_1", ["points", "RMS from the landmarks (mm)", "correlation of their tags over systole"], rows)


def schedule_ms(port, scan):
    """From the last cine image to the last image of the schedule."""
    *earlier, last = scan.items
    with dial(port) as sock:
        replies = iter(open_reader(sock))
        sock.sendall(wire.encode(wire.ChainName("tracking")) + wire.encode(scan.header))
        for image in earlier:
            sock.sendall(wire.encode(image))
            next(replies)
        return 1000 * timed(lambda: (sock.sendall(wire.encode(last) + wire.CLOSE), list(replies)))[1]


def main():
    planes()
    in_vivo()
    rows = []
    for shape in ((144, 192), (384, 512)):
        for pattern in ("comb", "spamm"):
            scan = simulate("tagging", sampling=Sampling(shape), pattern=pattern).scan(images=True)
            scan = dataclasses.replace(scan, items=list(scan.items))
            with server() as (_, port):
                rows.append([f"{pattern}, {shape[0]} x {shape[1]}", *(schedule_ms(port, scan) for _ in range(2))])
    show("Last cine image to whole schedule over TCP (ms), 2 x 20 phases", ["cines", "first scan", "second"], rows)
