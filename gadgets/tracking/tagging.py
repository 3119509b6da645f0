"""The tracking stage: tagged long-axis cines become a motion model and its schedule."""

import contextlib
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
from stillheart.gadgets.tracking.model_file import RECORD, UNNAMED, Tagging
from stillheart.gadgets.tracking.pulse import Pulse
from stillheart.gadgets.verdict import Finding, Outcome
from stillheart.models import Cine, MotionModel, fit_planes
from stillheart.models.core.arrays import magnitude

SAME_VIEW_WITHIN = 0.01  # in millimetres, and in the components of a direction
UNFINISHED = "the last tagging scan gave no tracking model"
AMBIGUOUS = "the match is ambiguous: this exam's tagging scans arrived out of order"


class TrackingStage:
    """Images in; SLICE_UPDATE results out, when the expected phases have come or else at the end.

    Views are told apart by their geometry. A new tagging scan withdraws the exam's earlier model at once, because
    it may have been repeated for a reason.
    """

    def __init__(self, header: Header, pulse: Pulse, store: Store | None) -> None:
        self._header, self._pulse, self._store = header, pulse, store
        self._views: list[list[Image]] = []
        self._exam: Exam | None = None
        self._ambiguous = self._cut = False
        self._unsaved: OSError | None = None
        self._n_images = self._n_fitted = 0

    def push(self, item: object) -> Iterator[object]:
        """Keep one frame."""
        self._cut |= isinstance(item, Cut)
        if not isinstance(item, Image):
            yield item
        elif item.head.image_type != ismrmrd.IMTYPE_PHASE:
            self._check_exam(Exam.of(self._header, item))
            view = self._view_of(item)
            if any(
                other.head.phase == item.head.phase
                and np.array_equal(other.data, item.data)
                and trigger_delay_ms(other) == trigger_delay_ms(item)
                for other in view
            ):
                return  # a repeat
            view.append(item)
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
        if self._unsaved:
            raise ScanError(f"The tracking model could not be stored: {self._unsaved.strerror}")

    def _check_exam(self, exam: Exam) -> None:
        if self._exam is None:
            self._exam = exam
            if self._store and exam.digest:
                earlier = Tagging.stored(self._store, exam).exam
                self._ambiguous = earlier is not None and exam.seconds_since(earlier) < 0
        if self._n_images == self._n_fitted:
            self._save(None, UNFINISHED)
        if problem := exam.mismatch(self._exam):
            raise ScanError(f"The cines do not belong together: {problem}")

    def _save(self, model: MotionModel | None, refusal: str) -> None:
        """A full disk costs the model, and not the scan's images."""
        if self._store and self._exam and self._exam.digest:
            try:
                self._store.save(self._exam, RECORD, Tagging(self._exam, model, refusal).to_json().encode())
                self._unsaved = None
            except OSError as error:
                self._unsaved = error
                with contextlib.suppress(OSError):
                    self._store.forget(self._exam, RECORD)

    def _view_of(self, image: Image) -> list[Image]:
        for view in self._views:
            if view[0].data.shape == image.data.shape and np.allclose(
                _pose(view[0]), _pose(image), 0, SAME_VIEW_WITHIN
            ):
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
        self._save(*((None, AMBIGUOUS) if self._ambiguous else (model, "")))
        revision, self._n_fitted = int(self._n_fitted > 0), self._n_images
        if self._store and self._exam and (self._ambiguous or not self._exam.digest):
            why = AMBIGUOUS if self._ambiguous else UNNAMED
            yield Finding("model_not_stored", f"no tracking model was stored: {why}", Outcome.INCOMPLETE)
        yield _travel(model)
        yield from updates.schedule(model, first, revision)


def _travel(model: MotionModel) -> Chart:
    travel_mm = np.linalg.norm(model.position_mm - model.position_mm[:, :1], axis=-1).round(2)
    lines = tuple(Line(f"plane {n}", tuple(row.tolist())) for n, row in enumerate(travel_mm))
    trigger_ms = tuple(model.trigger_ms.tolist())
    return Chart(
        None, "Travel of the planes, apex first", "Time after the R wave (ms)", "Travel (mm)", trigger_ms, lines
    )


def _pose(image: Image) -> list[float]:
    return [*image.head.position, *image.head.read_dir, *image.head.phase_dir]


def _cine(view: list[Image]) -> Cine:
    if len({Tick.of(image).require() for image in reversed(view)}) > 1:
        raise ScanError("the cine's clocks disagree; give the setting tick_ms")
    frames = np.array([magnitude(image.physical()) for image in view])
    return Cine(frames, np.array([trigger_delay_ms(image) for image in view]), view[0].plane())
