"""`stillheart simulate`."""

from pathlib import Path
from typing import Any

import numpy as np

from stillheart.cli.results.folder import all_at_once, refuse_existing
from stillheart.gadgets.files.mrd import write_scan
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.steering import heart_shift_mm, muscle_mm
from stillheart.simulator.truth.tracking import rings_mm


def main(sequence: str, output: Path, force: bool, seed: int, images: bool, **options: Any) -> None:
    """Write FILE.h5 and FILE_truth.npz."""
    scanner = simulate_from(sequence, seed, **options)
    truth = output.with_name(f"{output.stem}_truth.npz")
    refuse_existing([output, truth], force)
    motion: dict[str, Any] = {"heart_shift_mm": heart_shift_mm(scanner)}
    if sequence == "tagging":
        motion["rings_mm"] = rings_mm(scanner)
    elif sequence != "breathing":
        motion["muscle_mm"] = muscle_mm(scanner)
    with all_at_once(output.parent) as partial:
        write_scan(partial / output.name, scanner.scan(images=images))
        np.savez(partial / truth.name, **vars(truth_of(scanner)), **motion)
    print(output, truth, sep="\n")
