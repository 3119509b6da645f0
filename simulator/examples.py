"""Series to train on: the thorax with a random build, view, motion, contrast and noise."""

import numpy as np
from scipy import ndimage

from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Doubles, Floats, PixelSize
from stillheart.models.core.geometry import unit
from stillheart.simulator import anatomy
from stillheart.simulator.phantom import thorax, tissues
from stillheart.simulator.phantom.motion import Pose

SIDE_PX = 96
PIXEL_SIZES_MM = (1.4, 1.7, 2.0, 2.4, 2.9)
N_FRAMES = (4, 11)
HEART_EMPHASIS, HEART_REACH_MM = 4.0, 45.0
# By `Tissue`: the values about which each example's T1 is spread. The shipped weights were trained with these.
NATIVE_T1_MS = np.array([1000.0, 280, 950, 450, 1200, 590, 1500, 2200, 1500, 1550, 996, 996, 996, 996, 996, 1180])
POST_CONTRAST_T1_MS = np.array([1000.0, 250, 650, 380, 450, 380, 330, 2200, 320, 320, 500, 500, 500, 500, 500, 330])


def example(random: np.random.Generator, contrast: str = "any") -> tuple[Floats, PixelSize, Floats]:
    """Images (frame, row, column), their pixel size, and the `truth` of a `models.network.training.Example`.

    The `contrast` is that of native or post-contrast inversion recovery, or also any other.
    """
    pixel_mm, n_frames = float(random.choice(PIXEL_SIZES_MM)), int(random.integers(*N_FRAMES, endpoint=True))
    plane = _view(random, SIDE_PX * pixel_mm * random.uniform(0.75, 1.25))
    scale = plane.size_mm[0] / (SIDE_PX * pixel_mm)
    points_mm = plane.points_mm((SIDE_PX, SIDE_PX)) + _smooth(random, 6, 3) * random.uniform(0, 7)

    depth_mm, beating = 32 * random.random() ** 1.5, random.uniform(0, 0.25)
    sway_mm = _smooth(random, 4, 2) * random.uniform(0, 0.12) + random.normal(0, 0.2, 2)
    jitter_mm, squeeze = random.uniform(0, 0.8) * (depth_mm > 1), random.uniform(0, 0.8)
    textures = 1 + random.uniform(0, 0.25) * _smooth(random, int(random.integers(15, 70)), 2)
    shading, noise = np.exp(random.uniform(0, 0.4) * _smooth(random, 3, 1)[..., 0]), random.uniform(0.002, 0.035)
    signal, blur_px = _signals(random, n_frames, contrast), random.uniform(0.4, 0.9)

    images, truth = [], []
    for t in range(n_frames):
        breath_mm = depth_mm * (random.random() ** 1.5 - 0.3)
        ribs_mm = breath_mm * random.uniform(0.5, 1.5)
        pose = Pose(breath_mm, ribs_mm, contraction=float(np.clip(squeeze + beating * random.normal(), 0, 1)))
        in_plane_mm = breath_mm * sway_mm + jitter_mm * _smooth(random, 7, 2)
        seen = thorax.sample(points_mm + in_plane_mm @ plane.axes, np.zeros((1, 3)), pose, lesions=True)
        tissue = seen.tissue[0]
        resting_mm = np.moveaxis((seen.material_mm[0] - plane.position_mm) @ plane.axes.T, -1, 0)
        at = resting_mm / scale / pixel_mm + SIDE_PX / 2
        density, mixing = (ndimage.map_coordinates(textures[..., n], at, order=1, mode="reflect") for n in range(2))
        values = signal[t, tissue] + (mixing - 1) * signal[t, anatomy.Tissue.FAT] * (tissue != anatomy.Tissue.AIR) * 0.3
        clean = ndimage.gaussian_filter(values * density * seen.density[0] * shading, blur_px)
        images.append(np.hypot(clean + random.normal(0, noise, clean.shape), random.normal(0, noise, clean.shape)))
        near = np.exp(-np.sum((seen.material_mm[0] - anatomy.HEART_CENTRE_MM) ** 2, axis=-1) / (2 * HEART_REACH_MM**2))
        weight = np.where(tissues.DENSITY[tissue] > 0.1, 1 + HEART_EMPHASIS * near, 0.2)
        truth.append([*(resting_mm / scale), weight])
    return np.array(images, np.float32), (pixel_mm, pixel_mm), np.array(truth, np.float32)


def _view(random: np.random.Generator, side_mm: float) -> SlicePlane:
    """Mostly a short axis, at any height, turned and mirrored at random."""
    up = anatomy.HEART_AXES[2]
    normal = unit(up + random.normal(0, 0.2 if random.random() < 0.8 else 3, 3))
    read_dir = unit(np.cross(normal, random.normal(size=3)))
    phase_dir = np.cross(normal, read_dir) * random.choice([-1, 1])
    centre_mm = anatomy.HEART_CENTRE_MM + random.uniform(-22, 28) * up + random.normal(0, 15, 2) @ [read_dir, phase_dir]
    return SlicePlane(centre_mm, read_dir, phase_dir, (side_mm, side_mm), thorax.THICKNESS_MM)


def _smooth(random: np.random.Generator, n_points: int, n_fields: int) -> Doubles:
    """Random fields (row, column, field) of about unit size, with `n_points` independent values a side."""
    weights = ndimage.zoom(np.eye(n_points), (SIDE_PX / n_points, 1), order=3, mode="nearest")
    return np.asarray(np.moveaxis(weights @ random.normal(size=(n_fields, n_points, n_points)) @ weights.T, 0, -1))


def _signals(random: np.random.Generator, n_frames: int, contrast: str) -> Doubles:
    """The signed signal (frame, tissue). The wall's lesions differ only a little from the rest of it."""
    n_tissues = len(tissues.DENSITY)

    def varied(values: Doubles, spread: float) -> Doubles:
        factors = random.lognormal(0, spread, n_tissues)
        factors[anatomy.FIRST_WALL_TISSUE :] = (
            factors[anatomy.Tissue.PAPILLARY] * factors[anatomy.FIRST_WALL_TISSUE :] ** 0.3
        )
        return values * factors

    density = varied(tissues.DENSITY, 0.35)
    kind = random.choice(["native", "native", "post", "mixed"]) if contrast == "any" else contrast
    if kind == "mixed":
        looks = np.array([varied(density, 0.7) for _ in range(3)])
        return np.asarray(random.dirichlet([0.4] * 3, n_frames) @ looks)
    t1_ms = varied(NATIVE_T1_MS if kind == "native" else POST_CONTRAST_T1_MS, 0.2)
    ti_ms = np.where(
        random.random(n_frames) < 0.35, random.uniform(90, 400, n_frames), random.uniform(400, 4500, n_frames)
    )
    return np.asarray(density * (1 - random.uniform(1.6, 2) * np.exp(-ti_ms[:, None] / t1_ms)))
