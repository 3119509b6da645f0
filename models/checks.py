"""Every check that can make a number unreliable: one table of rules, and one record for what a check found."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from stillheart.models.core.arrays import Mask

REPEAT = "repeat the scan"
HOLD_STILL = "repeat the scan with a breath-hold or shallow breathing, and check the ECG"
MORE_SIGNAL = "repeat the scan with larger pixels, or check the coils"


@enum.unique
class Rule(enum.Enum):
    """What is checked. Its name in lower case is the code of its finding.

    Each rule has a message, a remedy, a limit, and the ideal value from which that limit is approached. A rule without
    a limit asks yes or no. A limit without a stated origin is empirical.
    """

    # Any corrected series. Outliers are judged against a median, which needs a clear majority.
    TOO_MANY_LEFT_OUT = "{n_left_out} of the {n_frames} frames had to be left out", REPEAT, 1 / 3
    # Means over blocks keep 0.02 of the variance of white noise.
    ONLY_NOISE = "the frames show only noise", f"check the coils and the slice's position, and {REPEAT}", 0.2, 1.0
    MADE_WORSE = "not corrected: registration made the frames agree less", REPEAT
    METHODS_DISAGREE = (
        "the method paper puts the frames {value:.1f} mm from where the default does",
        "use method=groupwise",
        1.0,
    )
    # A quarter of a wall, which brings its borders into its middle half.
    MOTION_LEFT = "the heart still moves by {value:.1f} mm", HOLD_STILL, 2.0
    FRAME_OFF = "the heart of frame {frame} still lies {value:.1f} mm from that of the others", HOLD_STILL, 3.5
    OUTLIER_KEPT = "frame {numbers} does not fit the others, but the map cannot do without it: {reason}", HOLD_STILL

    # Maps of T1 and T2. The region is the mid-wall or, where there is no heart, the body.
    # Simulated deep breaths reach 1.15, and a frame in systole gives 1.33 or more.
    CAVITY_CHANGES = (
        "the cavity's area differs {value:.1f} times between frames, as after an ectopic beat or a cough",
        HOLD_STILL,
        1.25,
        1.0,
    )
    CURVE_UNSAMPLED = "{lost} was left out", REPEAT
    FRAMES_SCALED = "each frame was stored at a scale of its own", "export the frames with their scale, or without any"
    COVERAGE = "only {value:.0%} of the {region} has a value", REPEAT, 0.5, 1.0
    # Beyond it the fit extrapolates, and the model's own errors outgrow those of the noise.
    PRECISION_LOST = "the frames that remain fix the curve {value:.1f} times less well than all would", REPEAT, 2.5
    # These four mark their pixels as suspect however few they are, and cost the slice if they are most.
    MISFIT = "{value:.0%} of the {region} fits its curve badly", HOLD_STILL, 0.5
    TOO_NOISY = "{value:.0%} of the {region} has too large an SD", MORE_SIGNAL, 0.5
    WEAK_INVERSION = "the inversion was weak in {value:.0%} of the {region}", f"check the shim, and {REPEAT}", 0.95
    NO_SUCH_TISSUE = "{value:.0%} of the {region} has a value that no muscle has", REPEAT, 0.5
    # Real blood reaches 0.028. Wrong times that cost 5% of T1 give about 0.04.
    BLOOD_MISFIT = (
        "all the blood misfits its curve by {value:.0%} or more, as when the stated times are wrong",
        f"check the ECG, and {REPEAT}",
        0.032,
    )
    # About the difference in ms between health and diffuse disease.
    RESTS_UNKNOWN = (
        "the frames have no usable times, so T1 does not allow for short rests; {evidence}",
        "give the frames' times, or set short_rests=false to accept the plain fit",
        50.0,
    )
    # Half of the allowance is uncertain, and this much of it would move T2 by a tenth.
    RESTS_SHORT = "short rests cost a frame {value:.0%} of its signal", f"{REPEAT} with more beats of rest", 0.2

    # Late enhancement. Eight pairs of unrelated phases agree to about 0.3.
    CONTRAST_CHANGES = "the shots differ in contrast, as in a first pass or a T1 map", "use the chain moco for those"
    SIGN_UNKNOWN = (
        "the phase changes too much from a shot to its reference for the sign of PSIR to be known",
        "read AVERAGE",
        0.6,
        1.0,
    )

    # Flow. Each limit is about where a simulated segment comes to be 20% off its undisturbed twin.
    FLOW_MISFIT = (
        "part of the wall does not follow the first pass, as after a deep breath or a change of plane",
        REPEAT,
        1.0,
    )
    NO_SIGNAL = "{value:.0%} of the wall has no signal before the bolus, as near an implant", "", 0.5
    FLOW_NOISY = "the wall enhances too little against the noise", f"{REPEAT} with more signal", 0.3
    BOLUS_GAP = "too many frames in a row are missing or left out while the bolus passes", REPEAT, 1.0
    # In seconds after the input's half rise. A scan that ends then reads stress flow up to 12% low.
    ENDS_EARLY = (
        "the scan ends too soon after the bolus, so the flow would read low",
        "repeat it with more heartbeats",
        14.0,
        38.0,
    )
    INPUT_UNCORRECTED = "the arterial frames could not be corrected", REPEAT

    # Pairs. Neighbouring slices of a stack are up to 10 mm apart.
    OTHER_MUSCLE = "the slices are too far apart to show the same muscle", "copy the slice's position", 12.0
    LEVEL_UNKNOWN = "without patient geometry, nothing shows that the slices are of the same level", ""
    BLOOD_UNCERTAIN = "the T1 of the blood is uncertain: {cause}", ""
    # A normal wall has 20 to 30%, and the core of an infarct about 70.
    ECV_LOW = "no muscle has an ECV of {value:.0f}%", "check both T1 maps and the haematocrit", 15.0, 25.0
    ECV_HIGH = "no muscle has an ECV of {value:.0f}%", "check both T1 maps and the haematocrit", 85.0, 25.0
    # Repeated scans in one state differ by up to a third.
    FLOW_FALLS = "the flow is much lower under stress", "check which scan is which", 1.5
    STALE_BASELINE = (
        "both scans were given the same baseline_t1_ms, but one starts with contrast left",
        "give each its own",
        1.1,
        1.0,
    )

    # One segment. With fewer or patchier pixels, a median says more about which pixels failed than about the tissue.
    SEGMENT_COVERAGE = "only {n_valid} of its {n_pixels} pixels have a value", "", 0.7, 1.0
    SEGMENT_SUSPECT = "{value:.0%} of its pixels have a value or a contour that cannot be trusted", "", 1 / 3
    SEPTUM_UNSEEN = "no right ventricle was found, so its place is from patient geometry alone", ""

    def __init__(self, message: str, remedy: str, limit: float = 0.0, ideal: float = 0.0) -> None:
        self.found, self.advice, self.limit, self.ideal = message, remedy, limit, ideal

    @property
    def code(self) -> str:
        """The name by which programs know it."""
        return self.name.lower()

    def check(
        self, value: float, *, frames: Iterable[int] = (), pixels: Mask | None = None, **details: object
    ) -> "Check":
        """Hold a `value` against this rule. The `details` fill in its message and its remedy."""
        message, remedy = (text.format(value=value, **details) for text in (self.found, self.advice))
        return Check(self, float(value), message, remedy, tuple(map(int, frames)), pixels)


@dataclass(frozen=True)
class Check:
    """One value, held against the limit of its rule.

    Attributes
    ----------
    rule
        What was checked. It has the `code` and the `limit`.
    value
        What was found. A rule that asks yes or no has 1 for the answer that fails.
    message, remedy
        What to tell a user if it has failed.
    frames
        The numbers of the frames that it concerns, if it concerns only some.
    pixels
        (row, column): the pixels that it makes suspect, whether or not it has failed.
    """

    rule: Rule
    value: float
    message: str
    remedy: str
    frames: tuple[int, ...] = ()
    pixels: Mask | None = field(default=None, compare=False)

    @property
    def risk(self) -> float:
        """How far the value has gone from the ideal toward the limit, which is at 1."""
        if self.rule.limit == self.rule.ideal:
            return math.inf if self.value else 0.0
        return max((self.value - self.rule.ideal) / (self.rule.limit - self.rule.ideal), 0.0)

    @property
    def failed(self) -> bool:
        """Whether the value is beyond the limit."""
        return self.risk > 1

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}" if self.remedy else self.message


def doubt_of(checks: Iterable[Check]) -> str:
    """What each failed check has found, and then each remedy once. It is empty if none has failed."""
    failed = [check for check in checks if check.failed]
    texts = [check.message for check in failed] + [check.remedy for check in failed]
    return "; ".join(dict.fromkeys(filter(None, texts)))


def suspect_pixels(checks: Iterable[Check], shape: tuple[int, ...]) -> Mask:
    """The pixels of a map of this `shape` that any of the `checks` has marked."""
    suspect = np.zeros(shape, bool)
    for check in checks:
        if check.pixels is not None:
            suspect |= check.pixels
    return suspect


@dataclass(frozen=True)
class Checked:
    """A result that carries its `checks`, both those that it passed and those that it failed."""

    checks: tuple[Check, ...] = field(default=(), kw_only=True)

    @property
    def doubt(self) -> str:
        """Why its numbers should not be used and what to do, or an empty string if they can be."""
        return doubt_of(self.checks)

    @property
    def risk(self) -> float:
        """The highest `Check.risk`. There is a `doubt` exactly when this is over 1."""
        return max((check.risk for check in self.checks), default=0.0)
