"""A simulated first pass, through the whole chain."""

from dataclasses import dataclass

import numpy as np

from stillheart.gadgets.measurements import Figure
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import SERIES_KEY, UNITS_KEY
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.verdict import Verdict
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.truth.frames import Truth, truth_of
from stillheart.simulator.truth.perfusion import inner
from stillheart.simulator.truth.wall import shown_tissue

SHAPE = (108, 144)  # pixels of 2.5 mm


@dataclass
class Mapped:
    """The last slice's images by series, the tissue that they show, and what was said of them."""

    series: dict[str, np.ndarray]
    labels: np.ndarray
    truth: Truth
    absolute: bool
    verdict: Verdict
    risk: float

    @property
    def flow(self):
        """With NaN where it has no value, which is everywhere if there is no map."""
        values = self.series["FLOW"][0] if "FLOW" in self.series else np.zeros(self.labels.shape)
        return np.where(values, values, np.nan)

    def error_percent(self, tissue):
        """Of the mean flow in the inner part of a tissue. It is NaN without that tissue, or without mL/min/g."""
        values = self.flow[inner(self.labels, tissue) & np.isfinite(self.flow)]
        if not (self.absolute and values.size):
            return np.nan
        return float(100 * (values.mean() / self.truth.flow_ml_min_g_by_tissue[tissue] - 1))

    def healthy(self):
        return inner(self.labels, Tissue.MYOCARDIUM) & np.isfinite(self.flow)


def through_the_chain(scanner, images=True, **settings):
    scan, last = scanner.scan(images=images), len(scanner.protocol.planes) - 1
    series, absolute, verdict, risk = {}, False, Verdict(), 0.0
    for image in process(scan.items, scan.header, Settings("perfusion", displacement=True, **settings)):
        name, reply = image.meta[SERIES_KEY], Reply.read(image)
        if image.head.slice == last:
            series.setdefault(name, []).append(image.data.squeeze())
            absolute |= name == "FLOW" and image.meta[UNITS_KEY] == "mL/min/g"
            verdict = reply.verdict if name == "MOCO" else verdict
        figures = [each for each in reply.measurements if isinstance(each, Figure)]
        risk = next((each.value for each in figures if each.name[-1] == "flow_risk"), risk)
    series, truth = {name: np.array(images) for name, images in series.items()}, truth_of(scanner)
    return Mapped(series, shown_tissue(series["DISPLACEMENT"], truth, last), truth, absolute, verdict, risk)
