"""`stillheart install-chains`."""

from pathlib import Path

from stillheart.gadgets.chain import derive
from stillheart.gadgets.settings import PIPELINES
from stillheart.gadgets.warmup import warm_up


def main(folder: Path, host: str, gadget_port: int, force: bool) -> None:
    """Write each chain in its four forms, and leave the kernels compiled for `<execute>`."""
    chains = {
        folder / f"{name}{'_images' * images}{'_connect' * bool(connect)}.xml": derive(
            name, images=images, connect=connect
        )
        for name in PIPELINES
        for images in (False, True)
        for connect in (None, (host, gadget_port))
    }
    for path, document in chains.items():
        if not force and path.exists() and path.read_bytes() != document:
            raise FileExistsError(f"{path} exists and differs; --force replaces it")
    folder.mkdir(parents=True, exist_ok=True)
    for path, document in chains.items():
        path.write_bytes(document)
        print(path)
    warm_up()
