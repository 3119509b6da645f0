"""What fitting with the neighbours gains and costs, beside Gaussian smoothing and MP-PCA, and in real walls."""

import dataclasses

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats

from benchmarks import real
from benchmarks.common import cases, on_all_cores, score, show
from benchmarks.ring import Ring
from stillheart.models import MapCorrection, correct_molli, correct_series, correct_t2, fit_sasha, fit_t1, fit_t2
from stillheart.models.anatomy.wall import midwall

FITS = {"molli": fit_t1, "sasha": fit_sasha, "t2": fit_t2}
N_REPEATS, PATCH_PX = 8, 5


def mp_pca(frames):
    """Each pixel keeps the components of its patch that noise does not explain (Veraart, NeuroImage 2016;142:394)."""
    padded = np.pad(frames, ((0, 0), *[(PATCH_PX // 2,) * 2] * 2), mode="reflect")
    patches = np.moveaxis(sliding_window_view(padded, (PATCH_PX,) * 2, axis=(1, 2)), 0, 2)
    patches = patches.reshape(-1, len(frames), PATCH_PX**2).astype(float)
    means = patches.mean(axis=2, keepdims=True)
    variances, directions = np.linalg.eigh((patches - means) @ (patches - means).swapaxes(1, 2) / PATCH_PX**2)
    counts = np.arange(1, len(frames) + 1)
    by_range = (variances - variances[:, :1]) / (4 * np.sqrt(counts / PATCH_PX**2))
    like_noise = by_range < variances.cumsum(axis=1) / counts
    signal = counts > np.max(like_noise * counts, axis=1, keepdims=True)
    kept = directions * signal[:, None]
    middle = (patches - means)[:, :, PATCH_PX**2 // 2, None]
    return (means + kept @ (kept.swapaxes(1, 2) @ middle))[:, :, 0].T.reshape(frames.shape)


def gaussian(sigma_px):
    return lambda frames: ndimage.gaussian_filter(frames, (0, sigma_px, sigma_px))


FILTERS = {"pixelwise": np.asarray, "ours": None, "Gaussian, 0.8 px": gaussian(0.8), "Gaussian, 1.3 px": gaussian(1.3)}
FILTERS["MP-PCA"] = mp_pca


def fitted(kind, frames, times_ms, name):
    return FITS[kind](frames if name == "ours" else FILTERS[name](frames), times_ms, denoise=name == "ours")


def repeats(ring, name):
    return [fitted(ring.kind, ring.frames(seed), ring.times_ms, name) for seed in range(N_REPEATS)]


def mean_ms(ring, name):
    return np.nanmean([each.time_ms for each in repeats(ring, name)], axis=0)


def contrast_kept(ring, time_ms):
    return (time_ms[ring.middle(True)].mean() - time_ms[ring.middle(False)].mean()) / ring.excess_ms


def edge_mm(ring, time_ms):
    """The distance over which a transmural lesion's side rises from 10 to 90%."""
    depth_mm, angle_deg = ring.polar()
    near = (np.abs(depth_mm / ring.wall_mm - 0.5) < 0.25) & (np.abs(angle_deg - 35) < 15)
    shares = (time_ms[near] - np.median(time_ms[ring.middle(False)])) / ring.excess_ms
    return np.mean((shares > 0.1) & (shares < 0.9)) * np.radians(30) * 29


def known_motion_ms(name):
    errors_ms = []
    for case in cases("molli_[dfs]*").values():
        result = correct_molli(case["images"], case["ti_ms"], case["pixel_mm"])
        t1_ms = fitted("molli", result.images, case["ti_ms"], name).t1_ms
        errors_ms.append(score().t1_error(case, t1_ms, score().corrected_material(case, result.displacement_mm)))
    return np.mean(errors_ms)


def compared(name):
    lesion, scar, thin = Ring(excess_ms=100), Ring(excess_ms=300, depth_mm=10), Ring(wall_mm=5)
    row = [name, known_motion_ms(name), 100 * contrast_kept(lesion, mean_ms(lesion, name))]
    return [*row, edge_mm(scar, mean_ms(scar, name)), mean_ms(thin, name)[thin.middle(False)].mean() - 1000]


def honesty(kind, filled):
    ring, row = Ring(kind, filled=filled), [kind, filled]
    for name in ("pixelwise", "ours"):
        found, wall = repeats(ring, name), ring.middle(False)
        spread_ms = np.sqrt(np.nanvar([each.time_ms[wall] for each in found], axis=0, ddof=1).mean())
        row += [spread_ms, np.sqrt(np.nanmean([each.sd_ms[wall] ** 2 for each in found])) / spread_ms]
    return row


def guided(kind, excess_ms):
    """Whether registering to the signal model's prediction biases a still wall or shrinks a lesion."""
    ring, row = Ring(kind, excess_ms=excess_ms, side_px=112), [kind]
    with_model = {"molli": correct_molli, "t2": correct_t2}[kind]
    ways = (
        np.asarray,
        lambda frames: correct_series(frames, ring.pixel_mm).images,
        lambda frames: with_model(frames, ring.times_ms, ring.pixel_mm).images,
    )
    for register in ways:
        maps_ms = [FITS[kind](register(ring.frames(seed)), ring.times_ms).time_ms for seed in range(N_REPEATS)]
        time_ms = np.mean(maps_ms, axis=0)
        row.append(f"{time_ms[ring.middle(False)].mean():.1f} / {100 * contrast_kept(ring, time_ms):.0f}")
    return row


def real_wall(path):
    series = real.Series(path)
    if not (isinstance(result := series.result, MapCorrection) and series.wall.any()):
        return None
    wall = midwall(series.heart.labels, series.pixel_mm)
    alone_ms = dataclasses.replace(result.sequence, denoise=False).fit(result.images, series.used).time_ms[wall]
    ours_ms = result.fit.time_ms[wall]
    spread = stats.iqr(ours_ms, nan_policy="omit") / stats.iqr(alone_ms, nan_policy="omit")
    return path.stem, spread, 100 * (np.nanmedian(ours_ms) / np.nanmedian(alone_ms) - 1)


def main():
    columns = ["fit", "T1 error, known motion (ms)", "lesion kept (%)", "scar's edge (mm)", "5 mm wall's bias (ms)"]
    show("MOLLI", columns, on_all_cores(compared, [(name,) for name in FILTERS]))
    columns = ["map", "zero filling", "pixelwise spread (ms)", "SD over spread", "our spread (ms)", "SD over spread"]
    show("Repeats", columns, on_all_cores(honesty, [(kind, filled) for kind in FITS for filled in (1, 2)]))
    columns = ["map", "not registered", "without the model", "with it"]
    show("Wall (ms) / lesion kept (%)", columns, on_all_cores(guided, [("molli", 100), ("t2", 10)]))
    rows = list(filter(None, on_all_cores(real_wall, [(path,) for path in real.paths()])))
    rows.append(["median", *np.median([row[1:] for row in rows], axis=0)])
    show("Real mid-walls, against the pixelwise fit", ["series", "interquartile range", "median (%)"], rows)


if __name__ == "__main__":
    main()
