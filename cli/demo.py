"""`stillheart demo`."""

from pathlib import Path

from stillheart.cli.main import LOOPBACK
from stillheart.cli.output import refuse_overwrite
from stillheart.cli.replay import send
from stillheart.gadgets import wire
from stillheart.gadgets.server import listening
from stillheart.gadgets.settings import Settings
from stillheart.simulator.exam import simulate

SCANS = ("molli", "perfusion")


def main(output: Path, force: bool) -> None:
    """Stream simulated raw data, as it is made, through a server on a free port."""
    for name in SCANS:
        refuse_overwrite(output / name, None, force)
    print("Starting the server (the first start compiles its kernels)")
    with listening(LOOPBACK, 0) as port:
        for name in SCANS:
            send(simulate(name).scan(), wire.ChainName(name), (LOOPBACK, port), vars(Settings(name)), output / name)
