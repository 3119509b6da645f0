"""Raw data of Pulseq sequences, as mrseq acquires it and as each of three writers describes it."""

import copy

import ismrmrd
import numpy as np
import pytest
from support import by_name

from stillheart.gadgets.files import read_scan
from stillheart.gadgets.hosts.chain_xml import settings_of
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import CALIBRATION_AND_IMAGING
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.recon.reconstruction import ReconStage
from stillheart.gadgets.stage import flow
from stillheart.models.core.fourier import frequencies, resized, to_kspace

SIDE, SIDE_MM = 64, 192
WRITERS = ["mrzero", "raw2ismrmrd", "siemens"]
Y, X = np.meshgrid(*[frequencies(SIDE) / SIDE] * 2, indexing="ij")
COILS = np.array(
    [np.exp(-2 * ((Y - np.sin(a) / 2) ** 2 + (X - np.cos(a) / 2) ** 2) + 3j * Y * np.sin(a)) for a in range(8)]
)
BODY = np.exp(-(((Y / 0.4) ** 2 + (X / 0.3) ** 2) ** 4)) + np.exp(-((Y - 0.1) ** 2 + (X - 0.15) ** 2) / 0.002)


def space(name, x, y, z, width_mm):
    matrix = f"<x>{x}</x><y>{y}</y><z>{z}</z>" if x else ""
    extent = f"<x>{width_mm}</x><y>{SIDE_MM}</y><z>8</z>"
    return f"<{name}><matrixSize>{matrix}</matrixSize><fieldOfView_mm>{extent}</fieldOfView_mm></{name}>"


def header_of(writer, n_lines, n_frames, sequence=""):
    factor = "<accelerationFactor><kspace_encoding_step_1>1</kspace_encoding_step_1></accelerationFactor>"
    encoded, final, last, centre = {
        "mrzero": ((0, 0, 0, SIDE_MM), (0, 0, 0, SIDE_MM), n_lines - 1, (n_lines + 1) // 2),
        "raw2ismrmrd": ((2 * SIDE, n_lines, 1, SIDE_MM), (SIDE, n_lines, 1, SIDE_MM), n_lines - 1, n_lines // 2),
        "siemens": ((2 * SIDE, SIDE, 2, 2 * SIDE_MM), (SIDE, 2 * SIDE, 1, SIDE_MM), SIDE - 1, SIDE // 2),
    }[writer]
    return Header(
        f"""<ismrmrdHeader><encoding>{space("encodedSpace", *encoded)}{space("reconSpace", *final)}<encodingLimits>
        <kspace_encoding_step_1><maximum>{last}</maximum><center>{centre}</center></kspace_encoding_step_1>
        <contrast><maximum>{n_frames - 1}</maximum></contrast></encodingLimits>
        <trajectory>{"other" if writer == "mrzero" else "cartesian"}</trajectory>
        {f"<parallelImaging>{factor}</parallelImaging>" if writer == "siemens" else ""}
        </encoding><sequenceParameters>{sequence}</sequenceParameters></ismrmrdHeader>""".encode()
    )


def acquired(writer, acceleration=2, n_frames=2, further=(), first_sample=0):
    """Centre outwards, with no flag at a frame's end."""
    block = range(-6, 6)
    steps = sorted({*(k for k in frequencies(SIDE).tolist() if k % acceleration == 0), *block, *further}, key=abs)
    kspace = to_kspace(resized(COILS * BODY, (SIDE, 2 * SIDE))).astype(np.complex64)[..., first_sample:]
    k_x = (frequencies(2 * SIDE)[first_sample:] - 0.5) * 500 / SIDE_MM
    readouts = []
    for frame in range(n_frames):
        for step in steps:
            k = np.column_stack([k_x, np.full_like(k_x, step * 1000 / SIDE_MM)])[:, : 2 * (writer == "mrzero")]
            head = ismrmrd.AcquisitionHeader(
                flags=CALIBRATION_AND_IMAGING * (step in block),
                number_of_samples=len(k),
                center_sample=len(k) // 2,
                trajectory_dimensions=k.shape[1],
                idx=ismrmrd.EncodingCounters(kspace_encode_step_1=step - min(steps), contrast=frame),
            )
            readouts.append(Readout(head, kspace[:, step + SIDE // 2], k.astype(np.float32).ravel()))
    return header_of(writer, max(steps) - min(steps) + 1, n_frames), readouts


def images_of(header, readouts):
    return [item for item in flow(readouts, [ReconStage(header)]) if isinstance(item, Image)]


def assert_true_images(images):
    truth = BODY * np.linalg.norm(COILS, axis=0)
    assert len(images) == 2
    for image in images:
        assert image.head.field_of_view[:2] == [SIDE_MM, SIDE_MM]
        assert np.linalg.norm(np.abs(image.data[0, 0]) - truth) < 0.03 * np.linalg.norm(truth)
        steps = image.data[0, 0, 1:] * image.data[0, 0, :-1].conj()
        assert abs(np.angle(steps.sum())) < np.pi / SIDE  # a wrong centre line would be twice that


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("acceleration", "further"), [(1, ()), (2, ()), (3, ()), (2, (-7, 7, -9))])
def test_each_writers_header_gives_the_true_image_and_field_of_view(writer, acceleration, further):
    assert_true_images(images_of(*acquired(writer, acceleration, further=further)))


def test_the_trajectory_shows_an_asymmetric_echo():
    assert_true_images(images_of(*acquired("mrzero", first_sample=24)))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_frame_leaves_with_its_last_line_although_nothing_flags_it(writer):
    header, readouts = acquired(writer)
    stage = ReconStage(header)
    ends = [n + 1 for n, readout in enumerate(readouts) if len(list(stage.push(readout))) > 1]
    assert ends == [len(readouts) // 2, len(readouts)]


@pytest.mark.parametrize("acceleration", [1, 2])
def test_a_lost_line_is_not_taken_for_acceleration(acceleration):
    header, readouts = acquired("raw2ismrmrd", acceleration)
    with pytest.raises(ScanError, match="lack lines"):
        images_of(header, readouts[:20] + readouts[21:])


@pytest.mark.parametrize("fault", ["turned", "between lines", "absent"])
def test_the_trajectory_other_is_refused_unless_it_shows_a_grid(fault):
    header, readouts = acquired("mrzero")
    head, k = copy.copy(readouts[9].head), readouts[9].trajectory.reshape(-1, 2)
    head.trajectory_dimensions = 0 if fault == "absent" else 2
    k = k @ [[1, 0.02], [-0.02, 1]] if fault == "turned" else np.add(k, [0, 2])
    readouts[9] = Readout(head, readouts[9].data, k.ravel())
    with pytest.raises(ScanError, match="non-Cartesian"):
        images_of(header, readouts)


def test_oversampling_that_nothing_shows_is_not_guessed():
    header = Header(acquired("mrzero")[0].document.replace(b"other", b"cartesian"))
    with pytest.raises(ScanError, match=r"not known how much.*oversampled"):
        images_of(header, acquired("raw2ismrmrd")[1])


def test_a_second_partition_that_does_come_is_refused():
    header, readouts = acquired("siemens")
    readouts[5].head.idx.kspace_encode_step_2 = 1
    with pytest.raises(ScanError, match="3D"):
        images_of(header, readouts)


def wall_ratio(shared, name, scan, readouts, series, **settings):
    (image,) = by_name(process(readouts, scan.header, settings_of(name, settings)))[series]
    with np.load(shared / f"cases/raw/pulseq_{name}_truth.npz") as truth:
        wall = truth["labels"] == truth["names"].tolist().index("wall")
        return np.median(image.data[0, 0][wall] / truth[f"{series.lower()}_ms"][wall])


def test_mrseqs_molli_reads_as_mrpro_reads_it(shared):
    scan = read_scan(shared / "cases/raw/pulseq_molli.h5")
    assert wall_ratio(shared, "molli", scan, scan.items, "T1") == pytest.approx(0.94, abs=0.015)


@pytest.mark.parametrize("stamped", [True, False])
def test_mrseqs_t2_reads_as_mrpro_reads_it_with_or_without_stamps(shared, stamped):
    scan = read_scan(shared / "cases/raw/pulseq_t2.h5")
    readouts = list(scan.items)
    for readout in readouts:
        readout.head.acquisition_time_stamp *= stamped
    assert wall_ratio(shared, "t2", scan, readouts, "T2", te_ms="0,24,56", denoise="false") == pytest.approx(
        1.25, abs=0.03
    )


def test_a_molli_that_was_stopped_between_two_frames_is_incomplete(shared):
    scan = read_scan(shared / "cases/raw/pulseq_molli.h5")
    readouts = [readout for readout in scan.items if readout.head.idx.contrast < 7]
    (t1,) = by_name(process(readouts, scan.header, settings_of("molli", {})))["T1"]
    assert t1.meta["StillheartVerdict"] == "incomplete"
