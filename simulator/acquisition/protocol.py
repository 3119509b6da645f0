"""What a sequence hands to the scanner: which frames are taken when, and how bright each tissue is in them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stillheart.gadgets.mrd.readouts import FRAME_COUNTERS
from stillheart.gadgets.mrd.timing import TICK_MS
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Complexes, Doubles, Shape
from stillheart.simulator.acquisition.interference import Interference
from stillheart.simulator.phantom.thorax import Section, short_axis

MID_VENTRICLE = 0.55  # of the way from the apex to the base


@dataclass(frozen=True)
class Shot:
    """One frame, which shows the body as it is at the centre of k-space.

    `signal` is the signed echo of each tissue, and `tags` multiplies it point by point. An `arterial` frame has a low
    resolution. `phase` gives the background of an image of some shape, as exp(i phase). `number` is its place among its
    slice's frames, where several counters run.
    """

    time_s: float
    trigger_ms: float
    counters: dict[str, int]
    signal: Doubles
    user_int: tuple[int, ...] = ()
    ti_ms: float | None = None
    tags: Callable[[Section], Doubles] | None = None
    arterial: bool = False
    interference: Interference | None = None
    phase: Callable[[Shape], Complexes] | None = None
    number: int | None = None
    prepared_ms: float | None = None  # its T2 preparation or saturation time, which only the header states

    @property
    def key(self) -> tuple[int, ...]:
        """The counters that tell it from the scan's other frames."""
        return tuple(self.counters.get(name, 0) for name in FRAME_COUNTERS)

    @property
    def place(self) -> tuple[int, int]:
        """Its slice, and its number among that slice's frames."""
        counted = sum(self.counters.values()) - self.counters["slice"]
        return self.counters["slice"], counted if self.number is None else self.number


@dataclass(frozen=True)
class Protocol:
    """A scan. In a segmented one, each frame's lines are spread over beats that are `beat_s` apart.

    `true_t1_ms` is each tissue's T1 when the scan starts, and `t1_ms` what a correct map of this sequence shows.
    A sequence that maps T2 has `true_t2_ms` and `t2_ms` likewise.
    `stated` goes into the header as user parameters. Each shot follows `n_navigators` readouts of the diaphragm.
    The scan starts `start_s` after the exam does.
    """

    name: str
    planes: list[SlicePlane]
    shots: list[Shot]
    t1_ms: Doubles
    true_t1_ms: Doubles
    flow_ml_min_g: Doubles
    listed_ti_ms: list[float] = field(default_factory=list)
    n_proton_density: int = 0
    beat_s: float | None = None
    tag_heights_mm: tuple[float, ...] = ()
    stated: dict[str, float] = field(default_factory=dict)
    n_navigators: int = 0
    start_s: float = 0.0
    t2_ms: Doubles | None = None
    true_t2_ms: Doubles | None = None


def plane_at(level: float) -> SlicePlane:
    """The short-axis slice at a `level` that a user asks for."""
    if not 0 <= level <= 1:
        raise ValueError(f"The level is {level:g}; it must be from 0 (the apex) to 1 (the base)")
    return short_axis(level)


def on_tick(time_s: float) -> float:
    """The nearest time that the scanner's clock can state."""
    return round(1000 * time_s / TICK_MS) * TICK_MS / 1000
