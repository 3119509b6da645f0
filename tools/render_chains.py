"""Render the XML of every shipped chain from one template: `python tools/render_chains.py [FOLDER]`."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import jinja2

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Recon:
    """When and how Gadgetron's own gadgets reconstruct a chain's frames.

    Attributes
    ----------
    why_trigger
        The reason for the trigger, which becomes a comment.
    trigger_dimension
        The counter whose change starts a reconstruction, or `none` for the close. Without it, a frame's last line does.
    n_dimension, s_dimension, split_slices
        The properties of `BucketToBufferGadget`.
    shares_calibration
        All frames of a buffer get the same coil maps.
    calibrates_each_frame
        Every frame needs calibration lines of its own.
    """

    why_trigger: str
    trigger_dimension: str | None = None
    n_dimension: str = "set"
    s_dimension: str = "contrast"
    split_slices: bool = False
    shares_calibration: bool = False
    calibrates_each_frame: bool = True


BY_FRAME = Recon("A trigger on a counter would hold each frame until the next one began.")
BY_SLICE = Recon(
    "A shot and its reference must share their coil maps, or the sign is lost. So they stay in one bucket.",
    trigger_dimension="slice",
    shares_calibration=True,
)
BY_REPETITION = Recon(
    "A flag would end a segmented cine with its first phase, while the others still lack lines.",
    trigger_dimension="repetition",
    n_dimension="none",
    s_dimension="none",
    split_slices=True,
)
AT_THE_CLOSE = Recon(
    "Nothing is reconstructed before the close, so that each view meets its calibration whenever that was taken.",
    trigger_dimension="none",
    n_dimension="phase",
    s_dimension="set",
    split_slices=True,
    calibrates_each_frame=False,
)

# Each chain's purpose and its reconstruction. With None, Gadgetron passes the raw data on.
CHAINS: dict[str, tuple[str, Recon | None]] = {
    "average": ("Free-breathing late enhancement: motion correction, then the mean of the shots and PSIR.", BY_SLICE),
    "breathing": ("A free-breathing scout with navigators: the breathing model for later scans.", None),
    "moco": ("Motion correction alone, for any series.", BY_REPETITION),
    "molli": ("Inversion recovery: motion correction, then T1 and SD maps.", BY_FRAME),
    "perfusion": ("First-pass perfusion: slice updates, motion correction, then flow maps.", BY_FRAME),
    "recon": ("Reconstruction alone: only the originals come back.", BY_REPETITION),
    "sasha": ("Saturation recovery: motion correction, then T1 and SD maps.", BY_FRAME),
    "t2": ("T2 preparation: motion correction, then T2 and SD maps.", BY_FRAME),
    "tracking": (
        "Tagged HLA and VLA cines: the tracking model for the perfusion scan, and its schedule.",
        AT_THE_CLOSE,
    ),
}


def render(folder: Path) -> None:
    """Write NAME.xml for each chain into a folder."""
    template = jinja2.Template(
        (HERE / "chain.xml.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    for pipeline, (purpose, recon) in CHAINS.items():
        document = template.render(pipeline=pipeline, purpose=purpose, recon=recon)
        (folder / f"{pipeline}.xml").write_bytes(document.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=HERE.parent / "chains", help="by default, chains/")
    render(parser.parse_args().folder)
