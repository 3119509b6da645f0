"""The tracking stage: tagged long-axis cines become a motion model and its schedule."""

import dataclasses
from collections.abc import Iterator

import ismrmrd
import numpy as np

from stillheart.gadgets.measurements import Chart, Line
from stillheart.gadgets.mrd.encoding import declares_lines
from stillheart.gadgets.mrd.errors import ScanError, describe
from stillheart.gadgets.mrd.exam import Exam
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import Tick, trigger_delay_ms
from stillheart.gadgets.results import PARTIAL_KEY
from stillheart.gadgets.stage import Cut
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.exam_record import RecordKeeper
from stillheart.gadgets.tracking.model_file import Tagging
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.models import Cine, MotionModel, fit_planes
from stillheart.models.core.arrays import magnitude

TRIGGER_AXIS = "Time after the R wave (ms)"
SAME_VIEW_WITHIN = 0.01  # in millimetres, and in the components of a direction


class TrackingStage:
    """Images in; SLICE_UPDATE results out, when the expected phases have come or else at the end.

    Views are told apart by their geometry.
    """

    def __init__(self, header: Header, pulse: Pulse, store: Store | None) -> None:
        self._header, self._pulse, self._keeper = header, pulse, RecordKeeper(Tagging, header, store)
        self._views: list[list[Image]] = []
        self._cut = False
        self._n_images = self._n_fitted = 0

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame."""
        self._cut |= isinstance(item, Cut)
        if not isinstance(item, Image):
            yield item
        elif item.head.image_type != ismrmrd.IMTYPE_PHASE and not self._has(item):
            self._check_exam(Exam.of(self._header, item))
            self._view_of(item).append(item)
            self._n_images += 1
            n_expected = self._header.count("phase")
            if n_expected > 1 and [len(view) for view in self._views] == [n_expected] * 2:
                try:
                    yield from self._fit()
                except ScanError:
                    return  # more phases may follow; if none do, `close` reports it

    def close(self) -> Iterator[object]:
        """Fit the planes, unless that has been done with all the frames."""
        if not self._cut and (not self._n_fitted or self._n_fitted < self._n_images):
            yield from self._fit()
        self._keeper.close()

    def _has(self, image: Image) -> bool:
        """Whether this very frame has come before."""
        return any(
            other.head.phase == image.head.phase
            and _same_view(other, image)
            and np.array_equal(other.data, image.data)
            and trigger_delay_ms(other) == trigger_delay_ms(image)
            for view in self._views
            for other in view
        )

    def _check_exam(self, exam: Exam) -> None:
        """A new frame withdraws a model that was fitted without it."""
        if self._n_fitted and self._n_images == self._n_fitted:
            self._keeper.withdraw()
        if problem := self._keeper.see(exam):
            raise ScanError(f"The cines do not belong together: {problem}")

    def _view_of(self, image: Image) -> list[Image]:
        for view in self._views:
            if _same_view(view[0], image):
                return view
        if len(self._views) == 2:
            raise ScanError("The scan has more than two views; tracking takes one HLA and one VLA cine")
        self._views.append([])
        return self._views[-1]

    def _check_whole(self) -> None:
        """The views of one measurement have the same phases. Files of two cines, with no k-space limits, need not."""
        counts = [len(view) for view in self._views]
        if declares_lines(self._header) and counts and counts[-1] < min(counts[0], self._header.count("phase")):
            raise ScanError(f"No tracking model: the scan ended after {counts[-1]} of a view's {counts[0]} phases")
        if partial := [image for view in self._views for image in view if PARTIAL_KEY in image.meta]:
            raise ScanError(
                f"No tracking model: {len(partial)} of {self._n_images} frames are unusable. The first is phase "
                f"{partial[0].head.phase} of slice {partial[0].head.slice}: {partial[0].meta[PARTIAL_KEY]}"
            )

    def _fit(self) -> Iterator[object]:
        self._check_whole()
        try:
            model = fit_planes([_cine(view) for view in self._views])
        except ValueError as error:
            raise ScanError(f"No tracking model: {describe(error)}") from None
        first = self._views[0][0]
        model = dataclasses.replace(model, beat_ms=self._pulse.beat_ms(first))
        revision, self._n_fitted = int(self._n_fitted > 0), self._n_images
        yield from self._keeper.keep(model)
        yield travel_chart(model)
        yield from updates.schedule(model, first, revision)


def travel_chart(model: MotionModel) -> Chart:
    """Each plane's distance from its place at the first phase."""
    travel_mm = np.linalg.norm(model.position_mm - model.position_mm[:, :1], axis=-1).round(2)
    lines = tuple(Line(f"plane {n}", tuple(row.tolist())) for n, row in enumerate(travel_mm))
    trigger_ms = tuple(model.trigger_ms.tolist())
    return Chart(None, "Travel of the planes, apex first", TRIGGER_AXIS, "Travel (mm)", trigger_ms, lines)


def _same_view(first: Image, second: Image) -> bool:
    poses = [[*head.position, *head.read_dir, *head.phase_dir] for head in (first.head, second.head)]
    return first.data.shape == second.data.shape and np.allclose(poses[0], poses[1], rtol=0, atol=SAME_VIEW_WITHIN)


def _cine(view: list[Image]) -> Cine:
    if len({Tick.of(image).require() for image in reversed(view)}) > 1:
        raise ScanError("the cine's clocks disagree; give the setting tick_ms")
    frames = np.array([magnitude(image.physical()) for image in view])
    return Cine(frames, np.array([trigger_delay_ms(image) for image in view]), view[0].plane())
