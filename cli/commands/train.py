"""`stillheart train`."""

import hashlib
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from multiprocessing.pool import AsyncResult
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from stillheart.cli.progress import progress_bar
from stillheart.cli.results.folder import all_at_once, refuse_existing
from stillheart.cli.results.slices import ScanResults
from stillheart.gadgets.files import read_scan
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.models.core.arrays import Floats, PixelSize, checked_pixels
from stillheart.models.core.extras import require_extra
from stillheart.simulator import examples
from stillheart.simulator.drawn.examples import examples_of

SHIPPED_SERIES = {"registration": 5000, "heart": 150_000}
SLICES_AT_ONCE = 250  # drawn for the heart's network, whose views are shuffled among themselves
SERIES_BETWEEN_SAVES = 100
N_VALIDATION, VALIDATION_SEED = 12, 2**31
MAX_SIDE_PX, MIN_FRAMES = 160, 3

Source = Callable[[np.random.Generator], tuple[Any, ...]]


def main(
    network: str, sources: list[Path], output: Path, force: bool, resume: bool, n_series: int | None, **options: Any
) -> None:
    """Train, saving as it goes. Each example is seeded by its number, so a resumed run ends as an unbroken one."""
    n_series = SHIPPED_SERIES[network] if n_series is None else n_series
    if network == "registration":
        _train_registration(sources, output, force, resume, n_series=n_series, **options)
    elif sources or set(options) != {"seed"}:
        raise ValueError("the heart's network learns from drawn slices alone; it takes only --series and --seed")
    else:
        _train_heart(output, force, resume, n_series, options["seed"])


def _train_heart(output: Path, force: bool, resume: bool, n_series: int, seed: int) -> None:
    """One thread learns while another process draws, so the result does not depend on the number of cores."""
    require_extra("torch", "training")
    require_extra("onnxscript", "training")
    from stillheart.models.network.heart_training import HeartTrainer

    trainer, unfinished = HeartTrainer(n_series, seed), output.with_name(f"{output.name}.unfinished")
    if resume:
        with unfinished.open("rb") as file:
            trainer.resume(file)
    refuse_existing([output] if resume else [output, unfinished], force)
    lots = [range(n, min(n + SLICES_AT_ONCE, n_series)) for n in range(trainer.n_learned, n_series, SLICES_AT_ONCE)]

    with progress_bar() as progress, threadpool_limits(1), closing(_drawn_ahead(seed, lots)) as drawn_lots:
        task = progress.add_task("training", total=n_series, completed=trainer.n_learned)
        for lot, (channels, truth) in zip(lots, drawn_lots):
            loss = trainer.learn(channels, truth, len(lot))
            progress.advance(task, len(lot))
            with all_at_once(output.parent) as partial, (partial / unfinished.name).open("wb") as saved:
                trainer.save(saved)
            print(f"series {trainer.n_learned}: loss on new slices {loss:.4f}", flush=True)
    with all_at_once(output.parent) as partial:
        (partial / output.name).write_bytes(trainer.exported())
    unfinished.unlink()


def _drawn_ahead(seed: int, lots: list[range]) -> Generator[tuple[Floats, Floats], None, None]:
    """The examples of each lot of slices. The next lot is drawn while the caller works on this one."""
    with multiprocessing.get_context("spawn").Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        pending: deque[AsyncResult[tuple[Floats, Floats]]] = deque()
        for lot in lots:
            pending.append(pool.apply_async(examples_of, (seed, lot)))
            if len(pending) > 1:
                yield pending.popleft().get()
        yield from (result.get() for result in pending)


def _train_registration(
    sources: list[Path],
    output: Path,
    force: bool,
    resume: bool,
    contrast: str = "any",
    device: str = "cpu",
    **options: Any,
) -> None:
    require_extra("torch", "torch")
    from stillheart.models.network import weights
    from stillheart.models.network.training import Example, Recipe, Trainer

    if output.resolve() in [path.resolve() for path in sources]:
        raise FileExistsError(f"{output} is an input; choose another output")
    trainer = Trainer(recipe := Recipe(**options), weights.checked_device(device))
    draw, draw_held_out, data = _own(sources) if sources else _simulated(contrast)
    if resume:
        with output.open("rb") as file:
            weights.resume(trainer, file, data)
    else:
        refuse_existing([output], force)
    held_out = [Example(*draw_held_out(np.random.default_rng([VALIDATION_SEED, n]))) for n in range(N_VALIDATION)]

    with progress_bar() as progress:
        task = progress.add_task("training", total=recipe.n_series, completed=trainer.n_learned)
        print(f"series {trainer.n_learned}: validation loss {trainer.validate(held_out):.4f}", flush=True)
        while trainer.n_learned < recipe.n_series:
            trainer.learn(Example(*draw(np.random.default_rng([recipe.seed, trainer.n_learned]))))
            progress.advance(task)
            if trainer.n_learned % SERIES_BETWEEN_SAVES == 0 or trainer.n_learned == recipe.n_series:
                with all_at_once(output.parent) as partial, (partial / output.name).open("wb") as saved:
                    weights.save(trainer, saved, data)
                print(f"series {trainer.n_learned}: validation loss {trainer.validate(held_out):.4f}", flush=True)


def _simulated(contrast: str) -> tuple[Source, Source, str]:
    def draw(random: np.random.Generator) -> tuple[Any, ...]:
        return examples.example(random, contrast)

    return draw, draw, f"simulated, {contrast} contrast"


def _own(sources: list[Path]) -> tuple[Source, Source, str]:
    """Every slice of the inputs is a series. The last tenth of them is held out."""
    series: list[tuple[Floats, PixelSize]] = []
    for path in sources:
        scan = read_scan(path)
        for results in ScanResults(replies(scan.items, scan.header, Settings("recon"))).slices:
            frames = checked_pixels(results.frames("ORIG"), ("frame", "row", "column"))
            if len(frames) < MIN_FRAMES:
                raise ValueError(f"{results.key} of {path} has {len(frames)} frames; training needs {MIN_FRAMES}")
            series.append((frames, results.series["ORIG"][0].pixel_mm(scan.header)))
    if len(series) < 2:
        raise ValueError("Training needs two or more series, because one is held out for validation")
    split = len(series) - max(1, len(series) // 10)
    digest = hashlib.sha256(b"".join(hashlib.sha256(frames.data).digest() for frames, _ in series)).hexdigest()
    return _crops(series[:split]), _crops(series[split:]), f"{len(series)} own series, {digest[:16]}"


def _crops(series: list[tuple[Floats, PixelSize]]) -> Source:
    def draw(random: np.random.Generator) -> tuple[Any, ...]:
        frames, pixel_mm = series[random.integers(len(series))]
        top, left = (random.integers(max(n - MAX_SIDE_PX, 0) + 1) for n in frames.shape[1:])
        chosen = frames[random.permutation(len(frames))[: examples.N_FRAMES[1]]]
        crop = chosen[:, top : top + MAX_SIDE_PX, left : left + MAX_SIDE_PX]
        return crop[:, :: random.choice([-1, 1]), :: random.choice([-1, 1])].copy(), pixel_mm

    return draw
