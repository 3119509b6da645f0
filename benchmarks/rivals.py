"""The rivals. Each takes a case and returns its displacement in mm, in our convention.

elastix and mdreg get a 140 mm crop round the heart, which Stillheart does not.
"""

import contextlib
import functools
import io
import tempfile

import cv2
import itk
import mdreg
import numpy as np

CROP_MM = 140


def reference_frame(case):
    return int(np.argmax(case["ti_ms"])) if "ti_ms" in case else len(case["images"]) - 1


def cropped(method):
    @functools.wraps(method)
    def on_crop(case):
        heart = case["myocardium"] if "myocardium" in case else case["mask"].any(axis=0)
        half = np.round(CROP_MM / 2 / case["pixel_mm"]).astype(int)
        centre = np.argwhere(heart).mean(axis=0).round().astype(int)
        window = [slice(max(c - h, 0), min(c + h, n)) for c, h, n in zip(centre, half, heart.shape)]
        images = np.ascontiguousarray(case["images"][(..., *window)], np.float32)
        margins = [(part.start, n - part.stop) for part, n in zip(window, heart.shape)]
        return np.pad(method(case | {"images": images}), [(0, 0), (0, 0), *margins], mode="edge")

    return on_crop


def _elastix(fixed, moving, pixel_mm, parameters):
    """The field (..., component) from elastix, with the components in ITK's order."""
    images = [itk.image_from_array(array) for array in (fixed, moving)]
    for image in images:
        image.SetSpacing([float(pixel_mm[1]), float(pixel_mm[0]), 1.0][: fixed.ndim])
    maps = itk.ParameterObject.New()
    maps.AddParameterMap(parameters)
    method = itk.ElastixRegistrationMethod.New(*images)
    method.SetParameterObject(maps)
    method.SetLogToConsole(False)
    method.Update()
    with tempfile.TemporaryDirectory() as folder:
        field = itk.transformix_deformation_field(
            images[1], method.GetTransformParameterObject(), output_directory=folder
        )
        return itk.array_from_image(field)


@cropped
def elastix_pairwise(case):
    """The default B-spline map with 3 levels and a 24 mm grid, each frame to the longest-TI or last frame."""
    parameters = itk.ParameterObject.New().GetDefaultParameterMap("bspline", 3, 24.0)
    images, reference = case["images"], reference_frame(case)
    out = np.zeros((len(images), 2, *images.shape[1:]))
    for t in set(range(len(images))) - {reference}:
        out[t] = _elastix(images[reference], images[t], case["pixel_mm"], parameters).transpose(2, 0, 1)[::-1]
    return out


@cropped
def elastix_groupwise(case):
    """PCAMetric2 with the settings published as Par0039 (Huizinga et al., doi 10.1016/j.media.2015.12.004)."""
    parameters = itk.ParameterObject.New().GetDefaultParameterMap("groupwise", 2, 32.0)
    parameters["Metric"] = ["PCAMetric2"]
    parameters["SubtractMean"] = ["true"]
    parameters["GridSpacingSchedule"] = ["2", "1"]
    parameters["ImagePyramidSchedule"] = ["2", "2", "0", "1", "1", "0"]
    parameters["MaximumNumberOfIterations"] = ["1000"]
    parameters["NumberOfSpatialSamples"] = ["2048"]
    return _elastix(case["images"], case["images"], case["pixel_mm"], parameters).transpose(0, 3, 1, 2)[:, 1::-1]


def _rank_three(signal):
    u, s, v = np.linalg.svd(signal.reshape(-1, signal.shape[-1]), full_matrices=False)
    return (u[:, :3] * s[:3] @ v[:3]).reshape(signal.shape), None


@cropped
def mdreg_optical_flow(case):
    """Five rounds, with a two-parameter recovery model where there are inversion times and rank 3 elsewhere."""
    model = {"func": _rank_three}
    if "ti_ms" in case:
        model = {"func": mdreg.fit_abs_exp_recovery_2p, "TI": case["ti_ms"] / 1000, "parallel": False}
    images = case["images"].transpose(1, 2, 0)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars
        field_px = mdreg.fit(images / np.quantile(images, 0.99), fit_image=model)[2]
    return field_px.transpose(2, 3, 0, 1) * case["pixel_mm"][:, None, None]


def as_bytes(images):
    return (255 * np.clip(images / np.quantile(images, 0.995, axis=(1, 2), keepdims=True), 0, 1)).astype(np.uint8)


def dis_flows(frames, reference):
    """OpenCV's DIS, medium preset, on one thread."""
    cv2.setNumThreads(1)
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return [flow.calc(frames[reference], frame, None) for frame in frames]


def dis(case):
    flows = np.array(dis_flows(as_bytes(case["images"]), reference_frame(case)))
    return flows.transpose(0, 3, 1, 2)[:, ::-1] * case["pixel_mm"][:, None, None]
