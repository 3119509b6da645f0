"""Users' own files, and batches, as whole processes."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.common import SHARED, command_s, show

DICOM = SHARED / "data" / "dicom"
N_COPIES = 4


def main():
    with tempfile.TemporaryDirectory() as name:
        out, cohort = Path(name, "out"), Path(name, "cohort")
        inputs = {
            "molli, 7 x 288 x 384 with phase": "siemens_shmolli_phantom",
            "perfusion, 79 x 256 x 256": "ge_perfusion",
        }
        rows = [
            [
                title,
                *(
                    command_s("run", title.split(",")[0], DICOM / folder, "-o", out, "--force", *more)
                    for more in ([], ["--export", "dicom"], ["--export", "nifti"])
                ),
            ]
            for title, folder in inputs.items()
        ]
        show("run on DICOM, with its report (s)", ["scan", "plain", "and DICOM out", "and NIfTI out"], rows)

        cohort.mkdir()
        for path in SHARED.glob("data/invivo/stone_*.npz"):
            for n in range(N_COPIES):
                shutil.copy(path, cohort / f"{path.stem}_{n}.npz")
        one_s, two_s = (command_s("batch", "molli", cohort, "-o", out, "--force", "-j", n) for n in "12")
        show(
            f"batch of {len(list(cohort.iterdir()))} STONE series",
            ["one core (s)", "two (s)", "ratio"],
            [[one_s, two_s, one_s / two_s]],
        )
