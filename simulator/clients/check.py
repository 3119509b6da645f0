"""The conformance check: simulated scans go to a server, and its replies are judged against the truth."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stillheart.gadgets.mrd.readouts import frame_key
from stillheart.gadgets.output.reply import VERDICT_KEY
from stillheart.gadgets.results import SERIES_KEY, UNITS_KEY
from stillheart.models.core.arrays import Doubles, Floats, magnitude
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.clients.check_steering import check_steering
from stillheart.simulator.clients.claims import Claim, Judgement, judged
from stillheart.simulator.clients.neutral import Exchange, exchange, own_form
from stillheart.simulator.exam import simulate
from stillheart.simulator.phantom.physiology import Subject
from stillheart.simulator.truth import judging
from stillheart.simulator.truth.frames import truth_of

FRAME_SERIES, MAP_SERIES = ("ORIG", "MOCO_ONLINE", "MOCO"), {"molli": ("T1", "T1SD"), "perfusion": ("FLOW",)}
REQUIRED_META = ("DataRole", "GADGETRON_DataRole", "GADGETRON_SeqDescription", "RescaleSlope", "RescaleIntercept")
GEOMETRY_TOLERANCE = 0.01
MAX_T1_ERROR_PERCENT, MAX_FLOW_ERROR_PERCENT = 3.0, 20.0
FLOW_UNITS = "mL/min/g"
N_BEATS = 40  # a first pass that ends sooner reads low
MAX_RESIDUAL_MM = {"MOCO_ONLINE": 1.0, "MOCO": 0.7}  # the scans move by more than 1.5 mm
SUBJECT = Subject(breath_mm=14)


def check(address: tuple[str, int], *, images: bool, chain_suffix: str, latency_ms: float) -> Iterator[Claim]:
    """Send a MOLLI scan, a two-slice first pass and a steered exam, and judge what comes back."""
    for scanner in (simulate("molli", 1, SUBJECT), simulate("perfusion", 1, SUBJECT, n_slices=2, n_beats=N_BEATS)):
        name = scanner.protocol.name
        answer = exchange(scanner.scan(images=images), f"{name}{chain_suffix}.xml", address)
        yield from judged(name, answer, _Judge(scanner, answer).claims(latency_ms))
    yield from check_steering(address, images=images, chain_suffix=chain_suffix)


class _Judge:
    """Each test gives whether it passed and what it measured, or raises `LookupError` if the images are missing."""

    def __init__(self, scanner: Scanner, answer: Exchange) -> None:
        self._scanner, self._answer, self._truth = scanner, answer, truth_of(scanner)

    def claims(self, latency_ms: float) -> dict[str, Callable[[], Judgement]]:
        return {
            "series": self.series,
            "geometry": self.geometry,
            "meta": self.meta,
            "online motion": lambda: self.motion("MOCO_ONLINE"),
            "refined motion": lambda: self.motion("MOCO"),
            **({"T1": self.t1} if self._scanner.protocol.name == "molli" else {"flow": self.flow}),
            "latency": lambda: self.latency(latency_ms),
        }

    def series(self) -> Judgement:
        wanted = dict.fromkeys(FRAME_SERIES, len(self._scanner.protocol.shots))
        wanted |= dict.fromkeys(MAP_SERIES[self._scanner.protocol.name], len(self._slices()))
        counts = {name: len(self._named(name)) for name in wanted}
        indices = [index for name in wanted for index in {image.image_series_index for image in self._named(name)}]
        apart = len(set(indices)) == len(indices)
        detail = ", ".join(f"{name} {counts[name]}/{wanted[name]}" for name in wanted)
        return counts == wanted and apart, detail + ("" if apart else "; two share a series index")

    def geometry(self) -> Judgement:
        worst = 0.0
        for image in self._all():
            if image.meta.get(SERIES_KEY) == "BULLSEYE":
                continue  # a chart, and no picture of the slice
            plane = self._scanner.protocol.planes[image.slice]
            pairs = (
                (image.position, plane.position_mm),
                (image.read_dir, plane.read_dir),
                (image.phase_dir, plane.phase_dir),
                (image.slice_dir, plane.normal),
                (image.field_of_view[:2], plane.size_mm[::-1]),
                (image.data.shape[2:], self._scanner.sampling.shape),
            )
            worst = np.max([worst, *(np.abs(np.subtract(found[:], wanted)).max() for found, wanted in pairs)])
        return bool(worst <= GEOMETRY_TOLERANCE), f"largest difference {worst:.2g}"

    def meta(self) -> Judgement:
        lacking = {key for image in self._all() for key in (SERIES_KEY, *REQUIRED_META) if key not in image.meta}
        verdicts = {str(image.meta.get(VERDICT_KEY, "ok")) for image in self._all()}
        detail = f"lacks {', '.join(sorted(lacking))}" if lacking else f"verdicts: {', '.join(sorted(verdicts))}"
        return not lacking and verdicts == {"ok"}, detail

    def motion(self, name: str) -> Judgement:
        before_mm, after_mm = (
            max(
                judging.spread_mm(judging.heart_shifts_mm(self._frames(series, n), self._truth, n))
                for n in self._slices()
            )
            for series in ("ORIG", name)
        )
        limit_mm = MAX_RESIDUAL_MM[name]
        # If the originals do not show the motion that was sent, the images are not of this scan.
        return after_mm <= limit_mm < before_mm, f"{after_mm:.2f} mm of {before_mm:.2f} left (limit {limit_mm})"

    def t1(self) -> Judgement:
        error = judging.t1_error_percent(self._frames("T1", 0)[0], self._map_shift_mm(), self._truth)
        return error <= MAX_T1_ERROR_PERCENT, f"median error {error:.1f}% (limit {MAX_T1_ERROR_PERCENT:g})"

    def flow(self) -> Judgement:
        error = judging.flow_error_percent(self._frames("FLOW", 0)[0], self._map_shift_mm(), self._truth)
        if (units := self._named("FLOW")[0].meta.get(UNITS_KEY)) != FLOW_UNITS:
            return False, f"its units are {units}, not {FLOW_UNITS}"
        return abs(error) <= MAX_FLOW_ERROR_PERCENT, f"median off by {error:+.1f}% (limit {MAX_FLOW_ERROR_PERCENT:g})"

    def latency(self, limit_ms: float) -> Judgement:
        """The first frame of each slice may take longer, for calibration or a cold start."""
        times_ms, n_frames = self._answer.latency_ms, len(self._scanner.protocol.shots)
        if len(times_ms) < n_frames:
            return False, f"only {len(times_ms)} of {n_frames} frames were corrected before the next was sent"
        warm_ms = times_ms[len(self._slices()) :]
        detail = f"first {times_ms[0]:.0f} ms, then median {np.median(warm_ms):.0f}, worst {max(warm_ms):.0f}"
        return max(warm_ms) <= limit_ms, f"{detail} (limit {limit_ms:g})"

    def _map_shift_mm(self) -> Doubles:
        """How far the heart lies from rest in the first slice's maps."""
        return np.asarray(np.median(judging.heart_shifts_mm(self._frames("MOCO", 0), self._truth, 0), axis=0))

    def _slices(self) -> range:
        return range(len(self._scanner.protocol.planes))

    def _all(self) -> list[Any]:
        if not self._answer.images:
            raise LookupError("no images came back")
        return self._answer.images

    def _named(self, name: str) -> list[Any]:
        return [image for image in self._answer.images if image.meta.get(SERIES_KEY) == name]

    def _frames(self, name: str, slice_number: int) -> Floats:
        images = sorted((image for image in self._named(name) if image.slice == slice_number), key=frame_key)
        count = self._truth.time_s.shape[1] if name in FRAME_SERIES else 1
        shape = (1, 1, *self._scanner.sampling.shape)
        if [image.data.shape for image in images] != [shape] * count:
            raise LookupError(f"slice {slice_number} lacks its {count} {name} images of {shape[2]} x {shape[3]}")
        return np.nan_to_num([magnitude(own_form(image).physical()) for image in images])
