import importlib.util
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import require

from stillheart.gadgets.hosts.server import listening

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def state(tmp_path_factory):
    """Keeps the tests' tracking models out of the user's own state folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STILLHEART_STATE", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(scope="session")
def tool():
    """Runs one of the programs from the Debian packages that .ci/run installs."""

    def run(name, *arguments):
        require(shutil.which(name), f"{name} is not installed")
        subprocess.run([name, *map(str, arguments)], check=True, capture_output=True)

    return run


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    require(SHARED.is_dir(), "the reference data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def score(shared):
    spec = importlib.util.spec_from_file_location("score", shared / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def case(shared):
    def load(name):
        (path,) = shared.glob(f"data/*/{name}.npz")
        with np.load(path) as archive:
            return dict(archive)

    return load


@pytest.fixture(scope="session")
def transcript(shared):
    return lambda name: (shared / "gadgetron" / "transcripts" / name).read_bytes()


@pytest.fixture(scope="session")
def port():
    with listening("127.0.0.1", 0) as bound:
        yield bound


@pytest.fixture(scope="session")
def gadget_port():
    with listening("127.0.0.1", 0, for_gadgetron=True) as bound:
        yield bound
