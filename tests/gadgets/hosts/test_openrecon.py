import base64
import json
import re
from importlib.metadata import version
from pathlib import Path

import disc
import numpy as np
import pytest
from support import exchange, mrd_header, mrd_images, pixels, stillheart

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.output.integers import IntegerStage
from stillheart.gadgets.output.reply import Reply

ROOT = Path(__file__).resolve().parents[3]
LABEL = json.loads((ROOT / "docker" / "openrecon.json").read_bytes())
MOLLI = disc.molli()


def scan(port, parameters, chain="openrecon"):
    images = mrd_images(
        np.abs(MOLLI.images), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS, read_dir=(0, 1, 0), phase_dir=(0, 0, -1)
    )
    text = [] if parameters is None else [json.dumps({"version": "1.1.0", "parameters": parameters}) + "\0"]
    return exchange(port, chain, mrd_header(set=8), [*text, *images])


def physical(image):
    return image.data[0, 0] * float(image.meta["RescaleSlope"]) + float(image.meta["RescaleIntercept"])


def test_the_labels_own_defaults_give_twelve_bit_images_of_the_same_values(port):
    series = scan(port, {parameter["id"]: str(parameter["default"]) for parameter in LABEL["parameters"]})
    floating = scan(port, None, "molli")
    for name, images in floating.items():
        for whole, exact in zip(series[name], images, strict=True):
            assert (whole.data.dtype, whole.meta["Keep_image_geometry"]) == (np.uint16, "1")
            assert 0 < whole.data.max() <= 4095
            np.testing.assert_allclose(
                physical(whole), exact.data[0, 0], atol=0.501 * float(whole.meta["RescaleSlope"])
            )
            assert list(map(float, whole.meta["ImageRowDir"] + whole.meta["ImageColumnDir"])) == [0, 1, 0, 0, 0, -1]


def test_the_parameters_outrank_the_chains_name(port):
    assert "T1" not in scan(port, {"config": "recon"}, "molli")
    plain, corrected = (pixels(scan(port, {"lookLocker": on}, "molli")["T1"]) for on in (False, "true"))
    assert not np.array_equal(plain, corrected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"parameters": ', "cannot be read"),
        ('{"parameters": {"config": "../x"}}', "Unknown chain"),
        ('{"parameters": {"weights": "x"}}', "names a file"),
    ],
)
def test_wrong_parameters_end_the_scan(port, text, cause):
    assert cause in exchange(port, "molli", mrd_header(), [text])["text"][0]


@pytest.mark.parametrize(
    ("values", "meta"),
    [
        ([0, 4500], {"Units": "ms"}),
        ([-3000, 0, 2500], {}),
        ([0, 0.68, 5], {}),
        ([0, 1e-9, 3e-6], {}),
        ([0, 7, 4e9], {}),
    ],
)
def test_nothing_wraps_round_or_is_lost_to_rounding(values, meta):
    source = scan_from_arrays(np.array([[values]], np.float32), 1.0).items[0]
    (reply,) = IntegerStage(12).push(Reply(Image(source.head, source.data, meta), "T1", None))
    image = reply.image
    assert image.data.max() <= 4095
    np.testing.assert_allclose(image.physical()[0], values, atol=np.ptp(values) / 3000)


def test_a_server_can_have_defaults_and_a_health_check():
    with listening("127.0.0.1", 0, defaults={"bits": "12"}) as port:
        assert scan(port, None, "molli")["MOCO"][0].data.dtype == np.uint16
        assert stillheart("health", "--port", port) == 0


def test_the_dockerfile_carries_the_label_of_this_version():
    encoded = re.search(r'openrecon\.metadata:1\.1\.0="(.*)"', (ROOT / "Dockerfile").read_text())[1]
    assert json.loads(base64.b64decode(encoded)) == LABEL
    assert LABEL["general"]["version"] == version("stillheart")
    assert len(LABEL["parameters"]) <= 14
    assert all(parameter["id"].isalnum() for parameter in LABEL["parameters"])
