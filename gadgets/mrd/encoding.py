"""What the header says about one encoding space of raw data."""

from dataclasses import dataclass

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.limits import MAX_MATRIX
from stillheart.models.recon.cartesian import Grid


def declares_lines(header: Header) -> bool:
    """Whether the header gives the limits of k-space, as that of one measurement does, unlike that of an export."""
    return bool(header.text("encoding[1]/encodingLimits/kspace_encoding_step_1/maximum"))


@dataclass(frozen=True)
class Encoding:
    """A 2D Cartesian encoding. `steps` is the range of lines that the header declares, from the centre line."""

    grid: Grid
    field_of_view_mm: tuple[float, float, float]
    centre_line: int
    steps: tuple[int, int]
    acceleration: int
    n_averages: int
    n_proton_density: int
    inversion_recovery: bool

    @classmethod
    def read(cls, header: Header, index: int, *, averages_apart: bool = False) -> "Encoding":
        """The encoding with this `encoding_space_ref`. Only the encoded matrix is required.

        With `averages_apart`, each average is a frame, which is whole once it has each line once.
        """
        root = f"encoding[{index + 1}]"
        trajectory = header.text(f"{root}/trajectory") or "cartesian"
        if trajectory.lower() != "cartesian":
            raise ScanError(f"The trajectory is {trajectory!r}; non-Cartesian raw data cannot be reconstructed here")
        if (partitions := header.number(f"{root}/encodedSpace/matrixSize/z", 1)) > 1:
            raise ScanError(f"The encoding has {partitions:g} partitions; 3D raw data cannot be reconstructed here")

        encoded, final, extent_mm = [], [], []
        for axis in "yx":
            size = header.number(f"{root}/encodedSpace/matrixSize/{axis}")
            side_mm = header.number(f"{root}/encodedSpace/fieldOfView_mm/{axis}", 0)
            final.append(header.number(f"{root}/reconSpace/matrixSize/{axis}", 0) or size)
            extent_mm.append(
                header.number(f"{root}/reconSpace/fieldOfView_mm/{axis}", 0) or side_mm * final[-1] / (size or 1)
            )
            encoded.append(final[-1] * side_mm / extent_mm[-1] if side_mm and extent_mm[-1] else size)
        if not all(2 <= size <= MAX_MATRIX for size in (encoded[0], encoded[1] / 2, *final)):
            raise ScanError(
                f"The header's matrix and field of view give {encoded} pixels; the limits are 2 and {MAX_MATRIX}"
            )

        n_lines = header.number(f"{root}/encodedSpace/matrixSize/y")
        limits = f"{root}/encodingLimits/kspace_encoding_step_1"
        low, high = header.number(f"{limits}/minimum", 0), header.number(f"{limits}/maximum", 0) or n_lines - 1
        centre = header.number(f"{limits}/center", 0) or n_lines // 2
        n_inversion_times = len(header.numbers("sequenceParameters/TI"))
        has_references = averages_apart and n_inversion_times > 0 and 2 in map(header.count, ("set", "contrast"))
        return cls(
            Grid((round(encoded[0]), round(encoded[1])), (round(final[0]), round(final[1]))),
            (extent_mm[1], extent_mm[0], header.number(f"{root}/encodedSpace/fieldOfView_mm/z", 0)),
            int(centre),
            (int(low - centre), int(high - centre)),
            max(1, int(header.number(f"{root}/parallelImaging/accelerationFactor/kspace_encoding_step_1", 1))),
            1 if averages_apart else int(header.number(f"{root}/encodingLimits/average/maximum", 0)) + 1,
            header.n_proton_density,
            has_references or (header.count("set") > 1 and n_inversion_times > 1),
        )
