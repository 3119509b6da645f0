"""In-vivo first passes that are stored as concentrations, with their arterial input."""

import numpy as np

from stillheart.models import ArterialInput, fit_flow, segment_heart
from stillheart.models.anatomy.wall import midwall

PIXEL_MM = (1.9, 1.9)  # they state none, and only the segmentation needs it
MARGIN, BASELINE = 20, 0.2  # pixels and mmol/L, which make them look like whole frames of signal


def fit_concentrations(path):
    """The flow of every pixel, and the mask of the mid-wall."""
    with np.load(path) as data:
        tissue, arterial = data["gd_mm"], ArterialInput(data["aif_mm"], data["time_s"])
    like_signal = np.pad(tissue, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN))) + BASELINE
    wall = midwall(segment_heart(like_signal, PIXEL_MM).labels, PIXEL_MM)[MARGIN:-MARGIN, MARGIN:-MARGIN]
    return fit_flow(tissue, arterial.time_s, arterial, wall=wall), wall
