"""The planes of a tagging scan: where they cut its cines, and how far each travels."""

import numpy as np

from stillheart.gadgets.measurements import Table
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import trigger_delay_ms
from stillheart.gadgets.tracking.tagging import travel_chart
from stillheart.models import MotionModel
from stillheart.models.core.geometry import unit

PLANE_REACH_MM = 48.0


def cuts(model: MotionModel, image: Image) -> list[list[list[float]]]:
    """For each plane of the nearest phase, the two (x, y) ends of its line on a frame, in pixels from the corner."""
    view, shape = image.plane(), (image.data.shape[2], image.data.shape[3])
    phase = np.abs(model.trigger_ms - trigger_delay_ms(image)).argmin()
    along_mm = PLANE_REACH_MM * unit(np.cross(model.normal[:, phase], view.normal))
    ends_mm = model.position_mm[:, phase, None] + along_mm[:, None] * [[-1], [1]]
    ends: list[list[list[float]]] = (view.to_pixels(ends_mm, shape)[..., ::-1] + 0.5).round(2).tolist()
    return ends


def travel(model: MotionModel) -> Table:
    """Each plane's greatest distance from its place at the first phase, and when it is there."""
    chart = travel_chart(model)
    rows = tuple((line.name, f"{max(line.values):.1f}", round(chart.x[np.argmax(line.values)])) for line in chart.lines)
    return Table(None, "travel", ("Apex first", "Travel (mm)", "At (ms)"), rows, "Greatest travel of each plane")
