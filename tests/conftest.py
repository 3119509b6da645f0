import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

from stillheart.gadgets.server import listening

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    if not SHARED.is_dir():
        stop = pytest.fail if os.environ.get("STILLHEART_REQUIRE_SHARED") else pytest.skip
        stop("the reference data in ../shared is absent")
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
