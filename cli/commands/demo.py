"""`stillheart demo`."""

import tempfile
from pathlib import Path

from stillheart.cli.arguments import LOOPBACK
from stillheart.cli.commands.replay import send
from stillheart.cli.results.folder import ResultFolder
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.settings import Settings
from stillheart.simulator.exam import simulate
from stillheart.simulator.loop import ClosedLoop

SEQUENCE_OF_CHAIN = {"tracking": "tagging", "perfusion": "perfusion", "molli": "molli"}


def main(output: Path, force: bool) -> None:
    """Stream an exam's raw data, as it is made, through a server on a free port that steers the scanner."""
    folders = {chain: ResultFolder(output / chain, force) for chain in SEQUENCE_OF_CHAIN}
    for folder in folders.values():
        folder.check()
    print("Starting the server (the first start compiles its kernels)")
    with tempfile.TemporaryDirectory() as state, listening(LOOPBACK, 0, state=Path(state)) as port:
        for chain, sequence in SEQUENCE_OF_CHAIN.items():
            loop, settings = ClosedLoop(simulate(sequence)), Settings(chain)
            send(
                loop.scan(),
                wire.ChainName(chain),
                (LOOPBACK, port),
                settings.chain,
                settings.public(),
                folders[chain],
                on_reply=loop.hear,
            )
