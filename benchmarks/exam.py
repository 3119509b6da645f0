"""Each chain's time for a slice, and a whole exam from its DICOM export, on simulated scans of 192 x 256."""

import csv
import datetime
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid

from benchmarks.common import command_s, show, timed
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import time_of_day_ms, trigger_delay_ms
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.simulator.exam import simulate_from

SHAPE, LEVELS, SEED = (192, 256), (0.7, 0.55, 0.35), 0
SLICE_TARGET_S, EXAM_TARGET_S = 0.15, 10.0
BREATH_HOLDS_APART_S = 30.0
# The name of each scan of the exam, with its start in seconds, its sequence and its options.
EXAM = {
    "MOLLI native": (0, "molli", {}),
    "T2 map": (150, "t2", {}),
    "perfusion stress": (600, "perfusion", {"n_slices": 3, "flow_ml_min_g": 3.0, "heart_rate_bpm": 90}),
    "perfusion rest": (1200, "perfusion", {"n_slices": 3, "flow_ml_min_g": 1.0, "earlier_dose": True}),
    "MOLLI post": (2100, "molli", {"post_contrast": True, "scheme": "4(1)3(1)2"}),
}
# The sequence that each chain is timed on, with its options.
SLICES = {
    "molli": ("molli", {}),
    "t2": ("t2", {}),
    "sasha": ("sasha", {}),
    "average": ("average", {}),
    "moco": ("molli", {}),
    "perfusion": ("perfusion", {"n_slices": 1}),
}


def images_of(sequence, **options):
    scan = simulate_from(sequence, SEED, shape=SHAPE, **options).scan(images=True)
    return scan.header, [item for item in scan.items if isinstance(item, Image)]


def write_series(folder, number, name, header, images):
    """As a Siemens scanner exports a series: a classic file of 12 bits for each frame."""
    series, scale = uid.generate_uid(), 4000 / max(image.data.max() for image in images)
    for n, image in enumerate(images, start=1):
        plane, dataset = image.plane(), pydicom.Dataset()
        taken = datetime.datetime.min + datetime.timedelta(milliseconds=time_of_day_ms(image))
        dataset.update(
            {
                "SOPClassUID": uid.MRImageStorage,
                "SOPInstanceUID": uid.generate_uid(),
                "PatientID": f"simulated-{SEED}",
                "StudyInstanceUID": "2.25.1042",
                "FrameOfReferenceUID": "2.25.2042",
                "SeriesInstanceUID": series,
                "SeriesNumber": number,
                "SeriesDescription": name,
                "InstanceNumber": n,
                "ImageType": ["ORIGINAL", "PRIMARY", "M"],
                "MagneticFieldStrength": 1.5,
                "AcquisitionTime": f"{taken:%H%M%S.%f}",
                "TriggerTime": round(trigger_delay_ms(image), 1),
                "ImagePositionPatient": plane.to_patient(np.zeros(2), SHAPE).round(4).tolist(),
                "ImageOrientationPatient": np.round([*plane.read_dir, *plane.phase_dir], 6).tolist(),
                "PixelSpacing": np.round(plane.pixel_mm(SHAPE), 6).tolist(),
                "SliceThickness": plane.thickness_mm,
            }
        )
        if "InversionTime" in image.meta:
            dataset.InversionTime = image.meta["InversionTime"]
        if header.user_number("T2PrepDuration_1"):
            prepared_ms = header.user_number(f"T2PrepDuration_{n - 1}")
            dataset.ImageComments = f"T2 prep. duration = {prepared_ms:g} ms"
        dataset.set_pixel_data(np.rint(scale * image.data[0, 0]).astype(np.uint16), "MONOCHROME2", 12)
        dataset.save_as(folder / f"{number:03d}_{n:04d}.dcm", enforce_file_format=True)


def write_export(folder):
    """A series for each slice of a map, and one for each first pass."""
    folder.mkdir()
    number = 0
    for name, (start_s, sequence, options) in EXAM.items():
        for n, place in enumerate([{}] if sequence == "perfusion" else [{"level": level} for level in LEVELS]):
            scan = images_of(sequence, start_s=start_s + n * BREATH_HOLDS_APART_S, **options, **place)
            write_series(folder, number := number + 1, name, *scan)


def slice_row(chain, sequence, options):
    header, images = images_of(sequence, **options)

    def work():
        return list(replies(images, header, Settings(chain)))

    work()
    return [chain, len(images), timed(work, 5)[1], SLICE_TARGET_S]


def run_exam(export, out, repeats=3):
    """What was mapped, and the time. DICOM does not state the first pass's sequence, so the settings do."""
    stated = simulate_from("perfusion", SEED).protocol.stated
    settings = [word for key, value in stated.items() for word in ("--set", f"perfusion.{key}={value}")]
    seconds = command_s("exam", export, "-o", out, "--force", *settings, repeats=repeats)
    with (out / "segments.csv").open(newline="", encoding="utf-8") as file:
        walls = Counter(row["quantity"] for row in csv.DictReader(file) if row["segment"] == "wall")
    return ", ".join(f"{count} {quantity}" for quantity, count in walls.items()), seconds


def main():
    rows = [slice_row(chain, *scan) for chain, scan in SLICES.items()]
    show("One slice of 192 x 256, warm, from images to segments", ["chain", "frames", "seconds", "target"], rows)
    with tempfile.TemporaryDirectory() as name:
        write_export(export := Path(name, "export"))
        exam_row = [len(list(export.iterdir())), *run_exam(export, Path(name, "out")), EXAM_TARGET_S]
    title = "3 native, 3 post-contrast and 3 T2 slices and two 3-slice first passes, as a whole process"
    show(title, ["DICOM files", "slices of each quantity", "seconds", "target"], [exam_row])
