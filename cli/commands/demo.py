"""`stillheart demo`."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from stillheart.cli.arguments import LOOPBACK
from stillheart.cli.commands.exam import run_exam
from stillheart.cli.commands.replay import send
from stillheart.cli.results.folder import REPORT, ResultFolder
from stillheart.cli.results.summary import announce
from stillheart.gadgets.files.mrd import write_scan
from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.settings import Settings
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.exam import simulate
from stillheart.simulator.loop import ClosedLoop
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth.steering import muscle_mm, off_plane_mm

SEED, SUBJECT = 0, Subject(breath_mm=16, individual=True)
STRESS_BPM = 90
STRESS_ML_MIN_G, REST_ML_MIN_G = 3.0, 1.0
HELD_BREATH_MM = 3
LEARNING_CHAINS = ("tracking", "breathing")  # they answer nothing, so the scanner has nothing to wait for


def exam() -> dict[str, Scanner]:
    """The scans by their chains, in order. The last two breathe freely and have navigators."""
    stressed = dataclasses.replace(SUBJECT, heart_rate_bpm=STRESS_BPM)
    return {
        "tracking": simulate("tagging", SEED, SUBJECT),
        "breathing": simulate("breathing", SEED, SUBJECT),
        "molli": simulate("molli", SEED, SUBJECT, navigators=1),
        "perfusion": simulate("perfusion", SEED, stressed, navigators=1),
    }


def tissue_exam() -> list[Scanner]:
    """One slice: native T1 and T2, a stress and a rest first pass, late enhancement, and T1 after contrast."""
    held = dataclasses.replace(SUBJECT, breath_mm=HELD_BREATH_MM)
    stressed = dataclasses.replace(SUBJECT, heart_rate_bpm=STRESS_BPM)
    rested = dataclasses.replace(SUBJECT, earlier_dose=True)
    return [
        simulate("molli", SEED, held, start_s=0),
        simulate("t2", SEED, SUBJECT, start_s=120),
        simulate("perfusion", SEED, stressed, start_s=480, n_slices=1, flow_ml_min_g=STRESS_ML_MIN_G),
        simulate("perfusion", SEED, rested, start_s=1080, n_slices=1, flow_ml_min_g=REST_ML_MIN_G, ischaemic=False),
        simulate("average", SEED, SUBJECT, start_s=1680),
        simulate("molli", SEED, held, start_s=1980, post_contrast=True, scheme="4(1)3(1)2"),
    ]


def main(output: Path, force: bool) -> None:
    """Show steering through the server, and then a whole tissue exam from its files."""
    whole = ResultFolder(output / "exam", force)
    whole.check()
    _stream(output, force)
    print("Simulating a tissue exam, and processing its files as `stillheart exam` does")
    with tempfile.TemporaryDirectory() as export:
        for number, scanner in enumerate(tissue_exam(), start=1):
            write_scan(Path(export, f"{number}.h5"), scanner.scan(images=True))
        summary, _ = run_exam(Defaults().of_all(), [Path(export)], None, whole)
    announce(summary, whole.path / REPORT)


def _stream(output: Path, force: bool) -> None:
    """Stream raw data, as it is made, through a server on a free port that steers the scanner."""
    scanners = exam()
    folders = {chain: ResultFolder(output / chain, force) for chain in scanners}
    for folder in folders.values():
        folder.check()
    print("Starting the server (the first start compiles its kernels)")
    with tempfile.TemporaryDirectory() as state, listening(LOOPBACK, 0, state=Path(state)) as port:
        for chain, scanner in scanners.items():
            loop, settings = ClosedLoop(scanner), Settings(chain)
            send(
                scanner.scan() if chain in LEARNING_CHAINS else loop.scan(),
                wire.ChainName(chain),
                (LOOPBACK, port),
                settings.chain,
                settings.public(),
                folders[chain],
                on_reply=loop.hear,
            )
            if loop.applied:
                print(_steering(scanner, scanners["breathing"], len(loop.applied), follows_tags=chain == "perfusion"))


def _steering(scanner: Scanner, scout: Scanner, n_steered: int, *, follows_tags: bool) -> str:
    """What the updates have done, by the simulator's truth."""
    muscle = muscle_mm(scanner, at_diastole=follows_tags, scout=scout)
    steered_mm, planned_mm = (np.abs(off_plane_mm(scanner, muscle, steered=each)).mean() for each in (True, False))
    return (
        f"  {n_steered} of {len(scanner.protocol.shots)} frames were steered. A slice lay {steered_mm:.1f} mm from its"
        f" muscle on average; as planned it would have been {planned_mm:.1f} mm."
    )
