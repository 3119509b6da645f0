"""The rPCA paper's Table 1 and Figure 4. The first run trains the paper's two networks, which takes ten minutes."""

from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

from benchmarks import rivals
from benchmarks.common import cases, command_s, score, show, timed
from stillheart.models import correct_series, fit_t1, load_network
from stillheart.models.network.learned import Learned
from stillheart.models.registration.groupwise import align
from stillheart.models.registration.pyramid import pyramid_for

FOLDER = Path(__file__).resolve().parents[1] / "build" / "networks"
AS_PUBLISHED = ["--series", "1500", "--contrast", "native", "--supervision", "0", "--no-hints"]
GROUPS = {
    "simulated, native": ["molli_free", "molli_deep"],
    "simulated, post-contrast": ["molli_post"],
    "in vivo, native (three STONE series)": slice(0, 3),
    "in vivo, unseen contrast (multimapping)": ["multimapping_*"],
}


def trained(similarity):
    path = FOLDER / f"{similarity}.npz"
    command_s("train", "-o", path, "--similarity", similarity, *AS_PUBLISHED, *["--resume"] * path.exists())
    with path.open("rb") as file:
        return load_network(file)


def by(**options):
    return lambda case: correct_series(case["images"], case["pixel_mm"], **options).displacement_mm


def network_control(case, network, rpca=True):
    frames = case["images"].astype(np.float32)
    pyramid = pyramid_for(frames.shape[1:], tuple(case["pixel_mm"].tolist()))
    return pyramid.grid.at_pixels(frames.shape[1:]), align(pyramid, frames, None, Learned(network, rpca=rpca))


def unguarded(network, rpca=True):
    """The network's own field, even where `correct_series` would find it worse and return the originals."""

    def correct(case):
        at_pixels, control_mm = network_control(case, network, rpca)
        return at_pixels(control_mm)

    return correct


def network_then_optimiser(case):
    return by(start_mm=network_control(case, load_network())[1])(case)


def wall_of(case, field_mm):
    """The inner myocardium of the corrected frames, and its true T1 if that is known."""
    if "mask" in case:
        masks = [score().sample(m.astype(float), d, 1) for m, d in zip(case["mask"], score().to_px(case, field_mm))]
        return ndimage.binary_erosion(np.mean(masks, axis=0) > 0.5), None
    at = score().corrected_material(case, field_mm) / case["pixel_mm"][:, None, None]
    at += np.array(case["myocardium"].shape)[:, None, None] / 2 - 0.5
    wall = ndimage.binary_erosion(ndimage.map_coordinates(case["myocardium"].astype(float), at, order=1) > 0.5)
    return wall, ndimage.map_coordinates(case["true_t1_ms"], at, order=0)


def measured(case, correct):
    """T1 SD, the wall's T1 (less the truth, where known), D_PCA, residual or Dice, time; and the T1 map."""
    field_mm, seconds = timed(lambda: correct(case))
    frames, (wall, true_ms) = score().warp(case, field_mm), wall_of(case, field_mm)
    (box,) = ndimage.find_objects(ndimage.binary_dilation(wall, iterations=20).astype(int))
    share = 100 * np.linalg.eigvalsh(np.corrcoef(frames[:, box[0], box[1]].reshape(len(frames), -1)))[-1] / len(frames)
    figure = score().dice(case, field_mm) if "mask" in case else score().residual_motion(case, field_mm)["mean_mm"]
    if "ti_ms" not in case:
        return [np.nan, np.nan, share, figure, seconds], None
    fit = fit_t1(frames, case["ti_ms"], look_locker=true_ms is not None)
    t1_ms = np.nanmean((fit.t1_ms - (0 if true_ms is None else true_ms))[wall])
    return [np.nanmean(fit.sd_ms[wall]), t1_ms, share, figure, seconds], fit.t1_ms[box]


def save_maps(maps, path):
    """One row a series and one column a method, from 0 to 2000 ms."""
    tiles = [
        [PIL.Image.fromarray(np.nan_to_num(t1_ms) / 2000 * 255).resize((200, 200)) for t1_ms in row] for row in maps
    ]
    PIL.Image.fromarray(np.block([[np.clip(tile, 0, 255) for tile in row] for row in tiles]).astype(np.uint8)).save(
        path
    )


def main():
    nmi, ncc = trained("nmi"), trained("ncc")
    methods = {
        "none": lambda case: np.zeros((len(case["images"]), 2, *case["images"].shape[1:])),
        "elastix PCA": rivals.elastix_groupwise,
        "NMI network, no rPCA": unguarded(nmi, rpca=False),
        "NMI network, rPCA": unguarded(nmi),
        "NCC network, no rPCA": unguarded(ncc, rpca=False),
        "NCC network, rPCA": unguarded(ncc),
        "shipped network": by(backbone="cnn"),
        "default": by(),
    }
    stone, maps = cases("stone_*"), {}
    for warming in ("shipped network", "default"):
        methods[warming](next(iter(stone.values())))
    for title, names in GROUPS.items():
        names = list(stone)[names] if isinstance(names, slice) else names
        data = {name: case for pattern in names for name, case in cases(pattern).items()}
        rows = []
        for method, correct in methods.items():
            found = {name: measured(case, correct) for name, case in data.items()}
            sd_ms, t1_ms, *rest = np.mean([figures for figures, _ in found.values()], axis=0)
            rows.append([method, sd_ms, f"{t1_ms:.1f}", *rest])
            for name, (_, t1_map) in found.items():
                if t1_map is not None:
                    maps.setdefault(name, []).append(t1_map)
        known = title.startswith("simulated")
        columns = [
            "T1 SD (ms)",
            "T1 bias (ms)" if known else "T1 (ms)",
            "D_PCA (%)",
            "residual (mm)" if known else "Dice",
        ]
        show(title, ["method", *columns, "seconds"], rows)
    save_maps(maps.values(), FOLDER / "t1_maps.png")

    rows, in_vivo = [], stone | cases("multimapping_*")
    for method, correct in {
        "shipped network": by(backbone="cnn"),
        "shipped network, no rPCA": by(backbone="cnn", rpca=False),
        "network, then optimiser": network_then_optimiser,
        "default": by(),
    }.items():
        fields = {name: correct(case) for name, case in in_vivo.items()}
        dice = [score().dice(in_vivo[name], field_mm) for name, field_mm in fields.items()]
        jacobian = min(score().jacobian(d).min() for n, f in fields.items() for d in score().to_px(in_vivo[n], f))
        rows.append(
            [method, np.mean(dice[: len(stone)]), min(dice[: len(stone)]), np.mean(dice[len(stone) :]), jacobian]
        )
    show("Dice on every in-vivo series", ["method", "STONE", "worst", "multimapping", "least Jacobian"], rows)

    frames = cases("molli_free")["molli_free"]["images"][np.arange(11) % 8]
    sizes = {"11 x 96 x 128": (frames[:, ::2, ::2], 2.8), "11 x 192 x 256": (frames, 1.4)}
    sizes["11 x 384 x 512"] = (frames.repeat(2, 1).repeat(2, 2), 0.7)
    rows = [
        [name, timed(lambda size=size: correct_series(*size, backbone="cnn"), 5)[1]] for name, size in sizes.items()
    ]
    show("The shipped network, all rounds", ["series", "seconds"], rows)
