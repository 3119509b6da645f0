"""The gate of real data: every real series as it is, turned, cropped, padded, and with one frame's heart moved.

It needs no labels. Each series is held against itself, in the wall that our own segmentation finds in it.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cmap import Colormap
from PIL import Image, ImageDraw
from scipy import ndimage

from benchmarks.common import SHARED, on_all_cores, show
from stillheart.models import (
    LEFT_CAVITY,
    WALL,
    MapCorrection,
    OnlineRegistration,
    correct_molli,
    correct_perfusion,
    correct_series,
    correct_t2,
    segment_heart,
)
from stillheart.models.anatomy.wall import midwall
from stillheart.models.quality.judgement import judge

PATTERNS = ("*/invivo/stone_*", "*/*/multimapping_*", "*/invivo/perfusion_*", "cases/[ir]*/molli_*", "cases/real/t2_*")
SHEET = Path("build/real.png")
MOVE_MM, RIGID_MM, RAMP_MM = 7.0, 12.0, 30.0  # the heart moves whole up to RIGID_MM beyond its wall, and then less
CROP_MM, PAD_PX = 190.0, 40
BLOOD_MARGIN_MM = 4.0
# A value is impossible if there is none, or if it lies this far from its tissue's median.
WALL_SPREAD, BLOOD_SPREAD = 0.4, 0.2
N_MOVES = 3
TILE_PX, TILE_MM, TILES_A_ROW = 150, 120.0, 3


def paths():
    return sorted({path for pattern in PATTERNS for path in SHARED.glob(f"{pattern}.npz")}, key=lambda path: path.stem)


@dataclass
class Series:
    """A real series, with its correction as it is and the heart in that."""

    path: Path

    def __post_init__(self):
        self.data = dict(np.load(self.path))
        self.frames, self.pixel_mm = self.data["images"].astype(np.float32), self.data["pixel_mm"]
        self.result = self.corrected(self.frames)
        self.used = ~self.result.left_out
        mapped = isinstance(self.result, MapCorrection)
        self.heart = self.result.heart if mapped else segment_heart(self.result.images[self.used], self.pixel_mm)
        self.wall, self.ventricle = self.heart.labels == WALL, np.isin(self.heart.labels, (LEFT_CAVITY, WALL))

    @property
    def is_first_pass(self):
        return self.path.stem.startswith("perfusion")

    def corrected(self, frames, pixel_mm=None):
        pixel_mm = self.pixel_mm if pixel_mm is None else pixel_mm
        if "ti_ms" in self.data:
            return correct_molli(frames, self.data["ti_ms"], pixel_mm)
        if "te_ms" in self.data:
            return correct_t2(frames, self.data["te_ms"], pixel_mm)
        if self.is_first_pass:
            return correct_perfusion(frames, self.data.get("time_s"), pixel_mm=pixel_mm)
        return correct_series(frames, pixel_mm)

    def failed(self):
        """The codes of the checks that it failed."""
        result = self.result
        if isinstance(result, MapCorrection):
            quality = result.quality
        else:
            quality = judge(result.images, result.displacement_mm, self.used, tuple(self.pixel_mm), self.heart)
        return sorted({check.rule.code for check in (*result.checks, *quality.checks) if check.failed})

    def blood(self):
        return ndimage.distance_transform_edt(self.heart.labels == LEFT_CAVITY, self.pixel_mm) > BLOOD_MARGIN_MM

    def impossible_percent(self):
        """Of the mid-wall and of the blood. T2 maps are not made to measure blood."""
        if not (isinstance(self.result, MapCorrection) and self.wall.any()):
            return np.nan, np.nan
        shares = []
        for region, spread in ((midwall(self.heart.labels, self.pixel_mm), WALL_SPREAD), (self.blood(), BLOOD_SPREAD)):
            values = np.nan_to_num(self.result.fit.time_ms[region])
            shares.append(100 * np.mean(~(np.abs(values - np.median(values)) < spread * values)))
        return shares[0], shares[1] if "ti_ms" in self.data else np.nan

    def apart_mm(self, displacement_mm, used=True):
        """For each frame, the wall's mean distance from where `result` has it, in whatever pose all frames share."""
        used = self.used & used
        differences_mm = (displacement_mm - self.result.displacement_mm)[:, :, self.wall]
        distances_mm = np.linalg.norm(differences_mm - np.median(differences_mm[used], axis=0), axis=1).mean(axis=1)
        return np.where(used, distances_mm, np.nan)

    def views(self):
        """By name: the same frames in another view, corrected, and how far its worst frame then lies from `result`."""
        half_px = np.rint(CROP_MM / 2 / self.pixel_mm).astype(int)
        centre_px = np.rint(ndimage.center_of_mass(self.ventricle)).astype(int)
        rows, columns = (slice(max(at - half, 0), at + half) for at, half in zip(centre_px, half_px))
        mirrored = self.corrected(self.frames[:, :, ::-1])
        transposed = self.corrected(self.frames.swapaxes(1, 2), self.pixel_mm[::-1])
        cropped = self.corrected(self.frames[:, rows, columns])
        padded = self.corrected(np.pad(self.frames, ((0, 0), (PAD_PX, 0), (0, PAD_PX))))
        uncropped_mm = np.zeros_like(self.result.displacement_mm)
        uncropped_mm[:, :, rows, columns] = cropped.displacement_mm
        fields_mm = {
            "mirrored": (mirrored, mirrored.displacement_mm[..., ::-1] * np.reshape([1, -1], (2, 1, 1))),
            "transposed": (transposed, transposed.displacement_mm[:, ::-1].swapaxes(2, 3)),
            "cropped": (cropped, uncropped_mm),
            "padded": (padded, padded.displacement_mm[:, :, PAD_PX:, :-PAD_PX]),
        }
        return {
            name: np.nanmax(self.apart_mm(field_mm, ~each.left_out)) for name, (each, field_mm) in fields_mm.items()
        }

    def moved(self, frame, angle):
        """The frames, with the heart of one moved by `MOVE_MM`, and that move (2,) in mm."""
        move_mm = MOVE_MM * np.array([np.sin(angle), np.cos(angle)])
        own_mm = self.result.displacement_mm[frame][:, self.ventricle].mean(axis=1)
        there = ndimage.shift(self.ventricle, np.rint((own_mm + move_mm) / self.pixel_mm), order=0)
        beyond = np.clip((ndimage.distance_transform_edt(~there, self.pixel_mm) - RIGID_MM) / RAMP_MM, 0, 1)
        at_px = np.indices(there.shape) - np.multiply.outer(move_mm / self.pixel_mm, np.cos(np.pi / 2 * beyond) ** 2)
        frames = self.frames.copy()
        frames[frame] = np.abs(ndimage.map_coordinates(frames[frame], at_px, order=3, mode="nearest"))
        return frames, move_mm

    def move_error_mm(self, frame, angle):
        """How far off the moved heart comes back, or infinity if its frame was left out for it."""
        frames, move_mm = self.moved(frame, angle)
        other = self.corrected(frames)
        displacement_mm = other.displacement_mm.copy()
        displacement_mm[frame] -= move_mm[:, None, None]
        return np.nan_to_num(self.apart_mm(displacement_mm, ~other.left_out)[frame], nan=np.inf)

    def move_errors_mm(self, count=N_MOVES):
        """For frames that are spread over the series, from its first or, in a first pass, from the bolus on."""
        numbers = np.flatnonzero(self.used)[self.used.sum() // 4 * self.is_first_pass :]
        chosen = numbers[np.linspace(0, len(numbers) - 1, count).astype(int)]
        return [self.move_error_mm(frame, 1.0 + 2.4 * frame + n) for n, frame in enumerate(chosen)]

    def online_mm(self):
        """For each frame, how far the wall of the online stage lies from the refined one."""
        online = OnlineRegistration(self.pixel_mm)
        times_s = self.data.get("time_s", np.arange(len(self.frames)))
        pushed = [online.push(frame, float(time_s)) for frame, time_s in zip(self.frames, times_s)]
        fields_mm = np.array([each.displacement_mm * (not each.worse) for each in pushed])
        # The online frames have the pose of the first. So their fields are read where that frame has the wall.
        at_px = np.indices(self.wall.shape) + self.result.displacement_mm[0] / self.pixel_mm[:, None, None]
        return self.apart_mm(
            np.array([[ndimage.map_coordinates(part, at_px, order=1) for part in each] for each in fields_mm])
        )

    def tiles(self):
        """The mean of the frames before and after correction, and the map or else the segmentation."""
        centre_px = ndimage.center_of_mass(self.ventricle if self.ventricle.any() else ~self.ventricle)
        offsets_px = np.multiply.outer(1 / self.pixel_mm, np.linspace(-TILE_MM / 2, TILE_MM / 2, TILE_PX))
        at_px = np.meshgrid(*(at + offsets for at, offsets in zip(centre_px, offsets_px)), indexing="ij")
        shown = []
        for frames in (self.frames, self.result.images[self.used]):
            mean = ndimage.map_coordinates(np.mean(frames / frames.mean(axis=(1, 2), keepdims=True), axis=0), at_px)
            shown.append(Colormap("gray")(mean / np.quantile(mean, 0.98), bytes=True))
        values = self.heart.labels / 3
        if isinstance(self.result, MapCorrection):
            values = self.result.fit.time_ms
            values = np.nan_to_num(values / (2 * np.nanmedian(values[self.wall] if self.wall.any() else values)))
        return [*shown, Colormap("google:turbo")(ndimage.map_coordinates(values, at_px, order=0), bytes=True)]


def measured(path):
    series = Series(path)
    found = {"name": path.stem, "failed": series.failed(), "left_out": np.flatnonzero(~series.used).tolist()}
    found |= {"impossible": series.impossible_percent(), "tiles": series.tiles(), "views": {}, "moves": []}
    if series.wall.any():
        found |= {"views": series.views(), "moves": series.move_errors_mm()}
        if series.is_first_pass:
            found["online"] = series.online_mm()
    return found


def write_sheet(found):
    sheet = Image.new("RGB", (3 * TILES_A_ROW * TILE_PX, -(-len(found) // TILES_A_ROW) * TILE_PX))
    for n, each in enumerate(found):
        corner = 3 * TILE_PX * (n % TILES_A_ROW), TILE_PX * (n // TILES_A_ROW)
        sheet.paste(Image.fromarray(np.hstack(each["tiles"])), corner)
        ImageDraw.Draw(sheet).text(corner, each["name"], "yellow")
    SHEET.parent.mkdir(exist_ok=True)
    sheet.save(SHEET)


def main(only=""):
    found, rows = on_all_cores(measured, [(path,) for path in paths() if only in path.stem]), []
    for each in found:
        online = f"{np.nanmean(each['online']):.2f} / {np.nanmax(each['online']):.1f}" if "online" in each else ""
        row = [each["name"], ", ".join(each["failed"]) or "ok", each["left_out"] or ""]
        row.append(" / ".join("-" if np.isnan(share) else f"{share:.0f}" for share in each["impossible"]))
        row += [" ".join(f"{mm:.2f}" for mm in figures) for figures in (each["views"].values(), each["moves"])]
        rows.append([*row, online])
    columns = ["series", "verdict", "left out", "impossible: wall / blood (%)"]
    columns += ["mirrored, transposed, cropped, padded: worst frame (mm)", "moved hearts (mm)", "online: mean / worst"]
    show("Real series", columns, rows)
    moves_mm = np.concatenate([each["moves"] for each in found])
    views_mm = np.array([mm for each in found for mm in each["views"].values()])
    rows = [
        [name, len(each_mm), np.median(each_mm), np.sum(each_mm > 1), np.sum(np.isinf(each_mm))]
        for name, each_mm in (("moved hearts", moves_mm), ("other views, worst frame", views_mm))
    ]
    show("In all", ["", "count", "median (mm)", "over 1 mm or left out", "left out"], rows)
    write_sheet(found)
    print(f"Look at {SHEET}")


if __name__ == "__main__":
    main(*sys.argv[1:])
