"""One encoding space of raw data: what the header says of it and, where that is silent, what its first line shows."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from stillheart.gadgets.mrd import trajectory
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_MATRIX
from stillheart.models.recon.cartesian import Grid

PULSEQ_PARTITIONS = 2  # what Siemens declares for a 2D Pulseq scan. A second one that does come is refused then
OVERSAMPLING_RANGE = (0.99, 4.01)
MAX_PIXEL_RATIO = 1.5  # of a pixel's sides; twofold oversampling that nothing states would make it 2
REFERENCE_SCAN_MODES = ("separate", "external")


def declares_lines(header: Header) -> bool:
    """Whether the header gives the limits of k-space, as that of one measurement does, unlike that of an export."""
    return bool(header.text("encoding[1]/encodingLimits/kspace_encoding_step_1/maximum"))


class FirstLine(NamedTuple):
    """What the first line of an encoding shows.

    Attributes
    ----------
    n_samples
        Its length, were it sampled as far on both sides of its centre.
    step_per_m
        From sample to sample, or zero without a trajectory.
    """

    n_samples: int
    step_per_m: float


class _Axis(NamedTuple):
    """The encoded and the final matrix along one axis, and their fields of view. Zero is not stated."""

    size: float
    side_mm: float
    final: float
    extent_mm: float

    @classmethod
    def read(cls, header: Header, root: str, axis: str) -> "_Axis":
        spaces, fields = ("encodedSpace", "reconSpace"), ("matrixSize", "fieldOfView_mm")
        return cls(*(header.number(f"{root}/{space}/{field}/{axis}", 0) for space in spaces for field in fields))

    def completed(self) -> "_Axis":
        """The final matrix and extent follow from the rest, and the size is counted in the final pixels."""
        kept = self.extent_mm / self.side_mm if self.extent_mm and self.side_mm else 1
        final = self.final or self.size * kept
        extent_mm = self.extent_mm or self.side_mm * final / self.size
        size = final * self.side_mm / extent_mm if self.side_mm and extent_mm else self.size
        return _Axis(size, self.side_mm, final, extent_mm)


@dataclass(frozen=True)
class Encoding:
    """A 2D Cartesian encoding.

    Attributes
    ----------
    steps
        The range of lines that the header declares, from the centre line.
    acceleration
        The header's, which is 1 where it is silent.
    has_reference_scan
        The calibration lines are a scan of their own, and belong to no frame.
    grid_unproven
        The header does not call it Cartesian, so the readouts' trajectory must show that it is.
    """

    grid: Grid
    field_of_view_mm: tuple[float, float, float]
    centre_line: int
    steps: tuple[int, int]
    acceleration: int
    n_averages: int
    n_proton_density: int
    inversion_recovery: bool
    has_reference_scan: bool
    grid_unproven: bool

    @classmethod
    def read(
        cls, header: Header, index: int, first: FirstLine | None = None, *, averages_apart: bool = False
    ) -> "Encoding":
        """The encoding with this `encoding_space_ref`. It needs the encoded matrix, or else its `first` line.

        With `averages_apart`, each average is a frame, which is whole once it has each line once.
        """
        root = f"encoding[{index + 1}]"
        kind = (header.text(f"{root}/trajectory") or "cartesian").lower()
        if kind != "cartesian" and not (kind == "other" and first):
            raise ScanError(f"The trajectory is {kind!r}; {trajectory.NOT_CARTESIAN}")
        if (partitions := header.number(f"{root}/encodedSpace/matrixSize/z", 1)) > PULSEQ_PARTITIONS:
            raise ScanError(f"The encoding has {partitions:g} partitions; 3D raw data cannot be reconstructed here")

        rows, columns = _Axis.read(header, root, "y"), _Axis.read(header, root, "x")
        limits = f"{root}/encodingLimits/kspace_encoding_step_1"
        low, high = header.number(f"{limits}/minimum", 0), header.number(f"{limits}/maximum", 0) or rows.size - 1
        centre = header.number(f"{limits}/center", 0) or (rows.size or high + 1) // 2
        if (high < low and not rows.size) or not (columns.size or first):
            raise ScanError(f"The MRD header lacks {root}/encodedSpace/matrixSize")
        rows = rows._replace(size=rows.size or 2 * max(centre - low, high + 1 - centre))
        if partitions == PULSEQ_PARTITIONS and rows.final == 2 * rows.size:  # Siemens doubles those of such a scan
            rows = rows._replace(final=rows.size, extent_mm=rows.side_mm)
        rows, columns = rows.completed(), _with_oversampling(columns, rows, first).completed()
        if not all(2 <= size <= MAX_MATRIX for size in (rows.size, columns.size / 2, rows.final, columns.final)):
            raise ScanError(
                f"The header's matrix and field of view give {[rows.size, columns.size]} pixels; "
                f"the limits are 2 and {MAX_MATRIX}"
            )

        n_inversion_times = len(header.ti_list)
        has_references = averages_apart and n_inversion_times > 0 and 2 in map(header.count, ("set", "contrast"))
        return cls(
            Grid((round(rows.size), round(columns.size)), (round(rows.final), round(columns.final))),
            (columns.extent_mm, rows.extent_mm, header.number(f"{root}/encodedSpace/fieldOfView_mm/z", 0)),
            int(centre),
            (int(low - centre), int(high - centre)),
            max(1, int(header.number(f"{root}/parallelImaging/accelerationFactor/kspace_encoding_step_1", 1))),
            1 if averages_apart else int(header.number(f"{root}/encodingLimits/average/maximum", 0)) + 1,
            header.n_proton_density,
            has_references or (header.count("set") > 1 and n_inversion_times > 1) or header.lists_inversions,
            header.text(f"{root}/parallelImaging/calibrationMode").lower() in REFERENCE_SCAN_MODES,
            kind == "other",
        )

    def centred_on(self, step: int, acceleration: int) -> "Encoding":
        """The same with another centre line, for a header that does not know that the scan is accelerated.

        Its writer has counted the lines from the first that was acquired to the last, and so missed those that were
        skipped at the edges. They are put back, where that makes the pixels square.
        """
        (n_rows, n_samples), (n_final_rows, n_columns) = self.grid.encoded, self.grid.final
        low, high = self.steps[0] - step, self.steps[1] - step
        width_mm, height_mm, _ = self.field_of_view_mm
        n_square = round(n_columns * height_mm / width_mm) if width_mm else 0
        n_needed = n_square if 0 < n_square - n_rows < 2 * acceleration else max(n_rows, -2 * low)
        grid = Grid((n_needed, n_samples), (n_needed, n_columns)) if n_rows == n_final_rows else self.grid
        return dataclasses.replace(self, grid=grid, centre_line=self.centre_line + step, steps=(low, high))


def _with_oversampling(columns: _Axis, rows: _Axis, first: FirstLine | None) -> _Axis:
    """The readout's axis with all its samples, and the field of view that they cover.

    Writers of Pulseq data give the final field of view for the encoded one too.
    """
    stated, extent_mm = columns.size, columns.extent_mm or columns.side_mm
    size = stated or (first.n_samples if first else 0)
    columns = columns._replace(size=size)
    if not extent_mm or (columns.side_mm and not math.isclose(columns.side_mm, extent_mm)):
        return columns
    if columns.final:
        oversampled = columns.extent_mm and size > columns.final and not 0 < rows.final < rows.size
        return columns._replace(side_mm=extent_mm * size / columns.final) if oversampled else columns
    if stated or not first:
        return columns
    factor = 1000 / (first.step_per_m * extent_mm) if first.step_per_m else 0
    if OVERSAMPLING_RANGE[0] < factor < OVERSAMPLING_RANGE[1]:
        return _Axis(size, extent_mm * size / round(size / factor), round(size / factor), extent_mm)
    if (rows.side_mm or rows.extent_mm) / rows.size < MAX_PIXEL_RATIO * extent_mm / size:
        return columns
    raise ScanError(
        f"It is not known how much the {size:g} samples of a readout are oversampled; "
        "give the header a reconSpace/matrixSize, or the readouts their trajectory in 1/m"
    )
