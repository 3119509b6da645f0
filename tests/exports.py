"""DICOM as scanners export it, made from the disc phantom."""

import copy
import struct

import disc
import numpy as np
import pydicom
from pydicom import Dataset, uid

MOLLI = disc.molli()
ORIENTATION = np.array([[0.6, 0.8, 0], [0, 0, -1]])
STUDY = uid.generate_uid()


def datasets(frames, number=5, corner_mm=(-40, 10, 25), kind="M", **each):
    """One dataset a frame. Each of `each` is a list with a value a frame."""
    series, out = uid.generate_uid(), []
    for n, frame in enumerate(frames):
        dataset = Dataset()
        dataset.update(
            {
                "SpecificCharacterSet": "ISO_IR 100",
                "SOPClassUID": uid.MRImageStorage,
                "SOPInstanceUID": uid.generate_uid(),
                "StudyInstanceUID": STUDY,
                "SeriesInstanceUID": series,
                "FrameOfReferenceUID": "2.25.7",
                "PatientName": "Müller^<Zoë>",
                "PatientID": "secret-77",
                "StudyDate": "20260102",
                "StudyTime": "0930",
                "StudyID": "4",
                "AccessionNumber": "A12",
                "PatientPosition": "HFS",
                "SeriesNumber": number,
                "SeriesDescription": "heart",
                "InstanceNumber": n + 1,
                "ImageType": ["ORIGINAL", "PRIMARY", kind],
                "ImagePositionPatient": list(corner_mm),
                "ImageOrientationPatient": ORIENTATION.ravel().tolist(),
                "PixelSpacing": list(MOLLI.pixel_mm),
                "SliceThickness": 8,
            }
            | {name: values[n] for name, values in each.items()}
        )
        dataset.set_pixel_data(np.rint(frame).astype(np.uint16), "MONOCHROME2", 12, generate_instance_uid=False)
        out.append(dataset)
    return out


def magnitudes():
    return np.abs(MOLLI.images) * (4000 / np.abs(MOLLI.images).max())


def siemens(**options):
    return datasets(magnitudes(), InversionTime=list(disc.MOLLI_TI_MS), **options)


def philips():
    """The inversion time in a private tag of unknown type, and a map in the same series."""
    *frames, t1_map = datasets([*magnitudes(), 0 * magnitudes()[0] + 900])
    t1_map.ImageType = ["ORIGINAL", "PRIMARY", "T1 MAP", "T1", "UNSPECIFIED"]
    for dataset, ti_ms in zip(frames, disc.MOLLI_TI_MS):
        dataset.add_new(0x20051572, "UN", struct.pack("<f", ti_ms))
    return [*frames, t1_map]


def enhanced():
    """One file, with an inversion time of zero and the real one in each frame's trigger delay."""

    def group(**macros):
        out = Dataset()
        for name, attributes in macros.items():
            setattr(out, name, [Dataset()])
            getattr(out, name)[0].update(attributes)
        return out

    dataset = copy.deepcopy(siemens()[0])
    moved = {key: dataset[key].value for key in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")}
    for key in (*moved, "InversionTime"):
        del dataset[key]
    dataset.SOPClassUID = uid.EnhancedMRImageStorage
    dataset.set_pixel_data(np.rint(magnitudes()).astype(np.uint16), "MONOCHROME2", 12)
    dataset.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasuresSequence={"PixelSpacing": moved["PixelSpacing"]},
            PlaneOrientationSequence={"ImageOrientationPatient": moved["ImageOrientationPatient"]},
            MRModifierSequence={"InversionTimes": 0.0},
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        group(
            PlanePositionSequence={"ImagePositionPatient": moved["ImagePositionPatient"]},
            CardiacSynchronizationSequence={"NominalCardiacTriggerDelayTime": float(ti_ms)},
        )
        for ti_ms in disc.MOLLI_TI_MS
    ]
    return [dataset]


def save(folder, *series):
    """Under names that are out of order, in subfolders, beside stray files."""
    everything = [dataset for members in series for dataset in members]
    for n, dataset in zip(np.random.default_rng(0).permutation(len(everything)), everything):
        (folder / f"part {n % 3}").mkdir(parents=True, exist_ok=True)
        pydicom.dcmwrite(folder / f"part {n % 3}" / f"Z{n}", dataset, enforce_file_format=True)
    (folder / "README.txt").write_text("exported")
    (folder / ".DS_Store").write_bytes(bytes(300))
    return folder
