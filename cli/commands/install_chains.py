"""`stillheart install-chains`."""

from pathlib import Path

from stillheart.gadgets.hosts.chain_xml import installed
from stillheart.gadgets.hosts.warmup import warm_up


def main(folder: Path, host: str, gadget_port: int, force: bool) -> None:
    """Write each chain in its six forms, and leave the kernels compiled for `<execute>`."""
    chains = {folder / name: document for name, document in installed((host, gadget_port)).items()}
    for path, document in chains.items():
        if not force and path.exists() and path.read_bytes() != document:
            raise FileExistsError(f"{path} exists and differs; --force replaces it")
    folder.mkdir(parents=True, exist_ok=True)
    for path, document in chains.items():
        path.write_bytes(document)
        print(path)
    warm_up()
