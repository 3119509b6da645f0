"""The reference data, its scoring, timing and tables."""

import functools
import multiprocessing
import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from scipy import stats

from stillheart.models import OnlineRegistration, correct_perfusion, correct_series

STILLHEART = [sys.executable, "-m", "stillheart.cli"]
SHARED = Path(__file__).resolve().parents[2] / "shared"


@functools.cache
def score():
    return SimpleNamespace(**runpy.run_path(str(SHARED / "score.py")))


def cases(pattern):
    """The cases whose names match, by name."""
    return {
        path.stem: dict(np.load(path))
        for path in sorted(SHARED.glob(f"data/*/{pattern}.npz"))
        if "raw" not in path.stem
    }


def timed(work, repeats=1):
    """The last result, and the median time in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return result, float(np.median(times))


def command_s(*words, repeats=1):
    """The time of one `stillheart` command, as a whole process."""
    return timed(lambda: subprocess.run([*STILLHEART, *words], check=True, capture_output=True), repeats)[1]


def on_all_cores(work, cases):
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.starmap(work, cases, chunksize=1)


def roc_area(risks, wrong):
    """The chance that a wrong result has a higher risk than a right one."""
    if wrong.all() or not wrong.any():
        return np.nan
    return float(stats.mannwhitneyu(risks[wrong], risks[~wrong]).statistic / (wrong.sum() * (~wrong).sum()))


def show(title, columns, rows):
    table = Table(*columns, title=title, box=box.MARKDOWN, title_justify="left")
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float | np.floating) else str(cell) for cell in row))
    Console(width=170).print(table)


def refined(case, plsr=True, rpca=True):
    """Our displacement, by the public function that suits the case."""
    if "time_s" in case and "ti_ms" not in case:
        return correct_perfusion(
            case["images"], case["time_s"], pixel_mm=case["pixel_mm"], plsr=plsr, rpca=rpca
        ).displacement_mm
    return correct_series(case["images"], case["pixel_mm"], rpca=rpca).displacement_mm


def follow(case, plsr=True):
    """Every frame's `OnlineFrame`."""
    registration = OnlineRegistration(case["pixel_mm"], plsr=plsr)
    return [registration.push(image, time_s=t) for image, t in zip(case["images"], case["time_s"])]


def online(case, plsr=True):
    return np.array([frame.displacement_mm for frame in follow(case, plsr)])


def residual(case, displacement_mm):
    figures = score().residual_motion(case, displacement_mm)
    return f"{figures['mean_mm']:.3f} / {figures['worst_frame_mm']:.2f}"
