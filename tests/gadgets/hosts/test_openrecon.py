import base64
import json
import os
import re
import socket
import subprocess
from importlib.metadata import version
from pathlib import Path

import disc
import exports
import h5py
import ismrmrd
import numpy as np
import pydicom
import pytest
from support import exchange, exchange_bytes, mrd_header, mrd_images, pixels, stillheart, stored

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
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
        ('{"parameters": {"lookLoker": "true"}}', "did you mean look_locker"),
        ('{"parameters": {"flipAngle": 12}}', "did you mean flip_deg"),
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


def test_the_start_script_sets_the_images_environment_by_itself(tmp_path):
    stub = tmp_path / "stillheart"
    stub.write_text("#!/bin/sh\nenv\n")
    stub.chmod(0o755)
    script, log = ROOT / "docker" / "serve.sh", tmp_path / "log" / "server.log"
    (tmp_path / "serve.sh").write_text(script.read_text().replace("/opt/stillheart/bin", str(tmp_path)))
    subprocess.run(["/bin/sh", tmp_path / "serve.sh", log], env={"PATH": os.defpath}, check=True)
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert set(log.read_text().split()) >= set(re.findall(r"NUMBA_\w+=\S+", dockerfile)) != set()
    assert dockerfile.endswith('"/src/docker/serve.sh"]\n')


RECORD = """<XProtocol>
{{
  <ParamMap."DICOM">
  {{
    <ParamString."SOPInstanceUID">{{ "1.2.3.4.{n}" }}
    <ParamString."SequenceDescription">{{ "Herz ""{{ä}}" }}
    <ParamString."ImageType">{{ "ORIGINAL\\PRIMARY\\M\\ND" }}
    <ParamString."ImageTypeValue3">{{ "M" }}
    <ParamArray."ImageTypeValue4">
    {{
      <DefaultSize> 1
      <Default> <ParamString."">{{ }}
      {{ "ND" }}
    }}
    <ParamLong."SliceNo">{{ }}
    {ti}
  }}
  <ParamMap."CONTROL">
  {{
    <ParamString."SeriesInstanceUID">{{ "1.2.3.4" }}
    <ParamString."SeriesNumberRangeNameUID">{{ "group" }}
  }}
}}
"""


@pytest.mark.parametrize("entry", ['<ParamLong."TI">{{ {:.0f} }}', '<ParamDouble."TI">\n{{\n<Precision> 6\n{:f}\n}}'])
def test_a_scanners_images_give_results_with_identities_of_their_own(port, entry):
    images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS)
    for n, image in enumerate(images):
        ti_ms = float(image.meta.pop("InversionTime"))
        record = base64.b64encode(RECORD.format(n=n, ti=entry.format(ti_ms)).encode()).decode()
        image.meta.update(IceMiniHead=record, PSSeriesInstanceUID="1.2.3.4", WindowCenter="0.4", WindowWidth="0.8")
    (own_map,) = mrd_images(np.abs(MOLLI.images[:1]), MOLLI.pixel_mm, "set", image_series_index=3)
    own_map.meta["IceMiniHead"] = base64.b64encode(
        RECORD.format(n=9, ti="").replace('"ND"', '"T1 MAP"').encode()
    ).decode()
    series = exchange(port, "molli", mrd_header(set=8), [own_map, *images])
    series["its map"] = [series["ORIG"].pop(0)]
    np.testing.assert_allclose(pixels(series["T1"]), pixels(scan(port, None, "molli")["T1"]), atol=1)

    metas = [image.meta for images in series.values() for image in images]
    assert len({meta["SOPInstanceUID"] for meta in metas}) == len(metas)
    for key in ("SeriesInstanceUID", "SeriesNumberRangeNameUID", "SequenceDescription"):
        assert len({meta[key] for meta in metas}) == len(series)
    for meta in metas:
        record = base64.b64decode(meta["IceMiniHead"]).decode()
        assert not re.search(r'"1\.2\.3\.4|ImageTypeValue3', record + json.dumps(dict(meta)))
        for key in ("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumberRangeNameUID"):
            assert re.findall(rf'"{key}">{{ "(.*)" }}', record) == [meta[key]]
        assert '<ParamLong."SliceNo">{ }' in record
        assert meta.get("WindowCenter", "1").isdigit()
        assert meta.get("WindowWidth", "1").isdigit()

    t1, moco = series["T1"][0].meta, series["MOCO"][0].meta
    record = base64.b64decode(t1["IceMiniHead"]).decode()
    assert (t1["SequenceDescription"], t1["SequenceDescriptionAdditional"]) == ('Herz "{ä}_T1', "T1")
    assert '"Herz ""{ä}_T1"' in record
    assert r'"DERIVED\PRIMARY\M\T1 MAP"' in record
    assert not re.search('"ND"|"TI"', record)
    assert (t1["ImageType"][0], t1["DataRole"], moco["DataRole"]) == ("DERIVED", ["T1", "Quantitative"], "MOCO")
    assert (moco["WindowCenter"], moco["WindowWidth"], moco["StillheartWindow"]) == ("1", "2", ["0.4", "0.8"])


def test_stock_parameters_are_taken_and_foreign_ones_named(port):
    stock = {"config": "molli", "customconfig": "recon", "sendOriginal": "False", "options": "roi"}
    assert set(scan(port, stock)) == {"ORIG"}
    series = scan(port, stock | {"freetext": "x"})
    assert len(series["ORIG"]) == 8
    assert re.fullmatch("WARNING .*freetext.*", *series["text"])


def adjustments():
    noise = ismrmrd.Acquisition.from_array(np.ones((2, 16), np.complex64))
    noise.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    line, coil_map = ismrmrd.Acquisition.from_array(np.ones((2, 16), np.complex64)), mrd_header()
    coil_map.measurementInformation = ismrmrd.xsd.measurementInformationType(
        patientPosition=ismrmrd.xsd.patientPositionType.HFS, protocolName="AdjCoilSens"
    )
    local = "<configuration><stream><gadget><classname>NoiseAdjustGadget</classname></gadget></stream></configuration>"
    return [
        ("default_measurement_dependencies.xml", mrd_header(), [noise, line]),
        (local, mrd_header(), [noise, line]),
        ("molli", coil_map, [noise, line]),
        ("molli", mrd_header(), [noise]),
    ]


@pytest.mark.parametrize(("chain", "header", "items"), adjustments())
def test_an_adjustment_scan_is_closed_without_a_word(port, chain, header, items):
    assert not exchange(port, chain, header, items)


@pytest.mark.parametrize("chain", ["default_measurement_dependencies.xml", "molli"])
def test_a_query_without_a_header_is_closed_without_a_word(port, chain):
    query = wire.encode(wire.ChainName(chain)) + wire.CLOSE
    assert exchange_bytes(socket.create_connection(("127.0.0.1", port)), query) == wire.CLOSE


def converted(datasets):
    """Images whose MRD headers say nothing useful, with their DICOM headers attached."""
    images = [ismrmrd.Image.from_array(dataset.pixel_array, transpose=False) for dataset in datasets]
    for image, dataset in zip(images, datasets):
        del dataset.PixelData
        image.meta["DicomJson"] = base64.b64encode(dataset.to_json().encode()).decode()
    return images


def test_converted_dicom_comes_back_as_the_converter_reads_it(port, tmp_path):
    assert stillheart("run", "molli", exports.save(tmp_path / "in", exports.philips()), "-o", tmp_path / "out") == 0
    sources = exports.philips()
    (t1,) = exchange(port, "molli", mrd_header(), converted(sources))["T1"]
    assert t1.data.dtype == np.uint16
    np.testing.assert_allclose(physical(t1), pixels(stored(tmp_path / "out", 4))[0], atol=0.51)
    np.testing.assert_allclose(np.divide(t1.field_of_view[:2], t1.data.shape[2:]), MOLLI.pixel_mm, rtol=1e-6)
    np.testing.assert_allclose(t1.position[:], sources[0].ImagePositionPatient, atol=1e-3)
    dataset = pydicom.Dataset.from_json(base64.b64decode(t1.meta["DicomJson"]))
    assert (dataset.PatientID, dataset.ImageType[0]) == (sources[0].PatientID, "DERIVED")
    assert dataset.SeriesInstanceUID == t1.meta["SeriesInstanceUID"] != sources[0].SeriesInstanceUID


def test_converted_dicom_keeps_a_trigger_time_that_counts_up(port, tmp_path):
    counted = {"TriggerTime": [1000 * n for n in range(8)], "AcquisitionTime": ["000100"] * 8}
    images = converted(exports.datasets(exports.magnitudes(), **counted))
    originals = exchange(port, "recon", mrd_header(), images)["ORIG"]
    assert [image.acquisition_time_stamp / 2500 for image in originals] == list(range(60, 68))
    with ismrmrd.Dataset(tmp_path / "in.h5") as file:
        for image in images:
            file.append_image("image_0", image)
    items = read_scan(tmp_path / "in.h5").items
    assert [image.head.acquisition_time_stamp / 400 for image in items] == list(range(60, 68))


def test_a_file_of_mrd_version_2_is_refused_by_that_name(tmp_path):
    (tmp_path / "scan.mrd").write_bytes(b"yardl\x01\0\0\0")
    (tmp_path / "scan.ndjson").write_text('{"yardl": {"version": 1}}\n')
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["Mrd/$yardl_schema"] = "{}"
    for path in tmp_path.iterdir():
        with pytest.raises(ScanError, match="MRD version 2"):
            read_scan(path)
