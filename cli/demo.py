"""`stillheart demo`."""

from pathlib import Path

import numpy as np

from stillheart.cli.main import LOOPBACK
from stillheart.cli.output import collect, refuse_overwrite
from stillheart.gadgets import wire
from stillheart.gadgets.arrays import scan_from_arrays
from stillheart.gadgets.server import listening
from stillheart.gadgets.settings import Settings
from stillheart.simulator import disc
from stillheart.simulator.client import stream


def main(output: Path, force: bool) -> None:
    """Stream a simulated MOLLI scan and a simulated first pass through a server on a free port."""
    molli, perfusion = disc.molli(), disc.perfusion()
    scans = {
        "molli": scan_from_arrays(np.abs(molli.images), molli.pixel_mm, ti_ms=disc.MOLLI_TI_MS, time_s=molli.time_s),
        "perfusion": scan_from_arrays(np.abs(perfusion.images), perfusion.pixel_mm, time_s=perfusion.time_s),
    }
    for name in scans:
        refuse_overwrite(output / name, None, force)
    print("Starting the server (the first start compiles its kernels)")
    with listening(LOOPBACK, 0) as port:
        for name, scan in scans.items():
            collect(
                stream(scan, wire.ChainName(name), (LOOPBACK, port)),
                scan.header,
                vars(Settings(name)),
                output / name,
            )
