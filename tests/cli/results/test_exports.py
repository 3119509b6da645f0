"""What exported files say of their sources, and what replacing them spares."""

import json
import shutil

import exports
import numpy as np
import pydicom
import pytest
from exports import save, siemens
from support import stillheart

from stillheart.gadgets.files.arrays import scan_from_arrays
from stillheart.gadgets.files.nifti_writer import write_nifti
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.results import PART_KEY

BOTH = ("--export", "dicom", "--export", "nifti")
STATED = {"RepetitionTime": 280.5, "EchoTime": 1.12, "FlipAngle": 35, "MagneticFieldStrength": 3, "TriggerTime": 650}
SOURCES = siemens(**{keyword: [value] * 8 for keyword, value in STATED.items()})


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    options = ["--set", "inversion_efficiency=0.96", *BOTH]
    assert stillheart("run", "molli", save(folder / "export", SOURCES), "-o", folder / "out", *options) == 0
    return folder / "out"


def test_exported_dicom_keeps_the_sequence_and_refers_to_its_sources(result):
    t1, third = (pydicom.dcmread(result / "dicom" / path) for path in ("T1/00001.dcm", "MOCO/00003.dcm"))
    for dataset in (t1, third):
        assert {keyword: dataset[keyword].value for keyword in STATED} == STATED
        assert "inversion_efficiency=0.96" in dataset.DerivationDescription
    uids = [each.SOPInstanceUID for each in SOURCES]
    assert [item.ReferencedSOPInstanceUID for item in t1.SourceImageSequence] == uids
    assert [item.ReferencedSOPInstanceUID for item in third.SourceImageSequence] == [uids[2]]
    assert third.InversionTime == SOURCES[2].InversionTime


def test_a_map_is_typed_and_states_its_units(result):
    t1, frame = (pydicom.dcmread(result / "dicom" / name / "00001.dcm") for name in ("T1", "MOCO"))
    assert (t1.ImageType[2], frame.ImageType[2]) == ("T1 MAP", "OTHER")
    (mapping,) = t1.RealWorldValueMappingSequence
    (units,) = mapping.MeasurementUnitsCodeSequence
    assert (units.CodeValue, units.CodingSchemeDesignator) == ("ms", "UCUM")
    assert (mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept) == (t1.RescaleSlope, t1.RescaleIntercept)
    assert "RealWorldValueMappingSequence" not in frame


def test_factor_images_are_named_in_their_sidecar(tmp_path):
    frame, names = scan_from_arrays(np.ones((1, 8, 8)), 2.0).items[0], ["left ventricle", "myocardium"]
    images = [Image.of(frame.data, frame.head, {PART_KEY: name}) for name in names]
    write_nifti(tmp_path / "a.nii.gz", tmp_path / "a.json", images, frame.plane())
    assert json.loads((tmp_path / "a.json").read_text())["VolumeNames"] == names


@pytest.mark.parametrize("again", [BOTH, ()], ids=["exported again", "not exported"])
def test_force_spares_the_users_files_among_the_exports(result, tmp_path, again):
    out = shutil.copytree(result, tmp_path / "out")
    ours = {path for path in out.glob("[dn]i*/**/*") if path.is_file()}
    own = {
        out / name for name in ("nifti/T1_slice0_mask.nii.gz", "nifti/T1_slice1.json", "dicom/T1/00002.dcm", "dicom/a")
    }
    for path in own:
        path.write_text("mine")
    source = save(tmp_path / "export", exports.philips())
    assert stillheart("run", "molli", source, "-o", out, "--force", *again) == 0
    assert {path for path in out.glob("[dn]i*/**/*") if path.is_file()} == (own | ours if again else own)
    assert {path.read_text() for path in own} == {"mine"}
    assert (out / "dicom" / "MOCO").exists() == bool(again)
