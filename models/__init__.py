"""The numerics, on arrays and small records. Nothing here knows of MRD, files or sockets.

Images are (frame, row, column). A name ends in its unit: `_mm` is millimetres, `_px` pixels and `_mmol_l` mmol/L.

A constant that is called empirical has no published source and no derivation. It is a choice of this project, and
its only support is the results of the tests and benchmarks, most of whose scans are simulated.
"""

from stillheart.models.anatomy.aha import Segment, measure_segments
from stillheart.models.anatomy.bolus import NoBolusError
from stillheart.models.anatomy.heart import NoWallError
from stillheart.models.anatomy.levels import slice_levels
from stillheart.models.anatomy.segmentation import Segmentation, segment_heart
from stillheart.models.anatomy.wall import LEFT_CAVITY, NOTHING, RIGHT_CAVITY, WALL
from stillheart.models.averaging import ShotAverage, average_shots
from stillheart.models.checks import Check, Rule
from stillheart.models.core.geometry import SlicePlane
from stillheart.models.correction import Correction, correct_series
from stillheart.models.mapping import (
    MapCorrection,
    MolliCorrection,
    SashaCorrection,
    T2Correction,
    correct_molli,
    correct_sasha,
    correct_t2,
)
from stillheart.models.online import OnlineFrame, OnlineRegistration
from stillheart.models.options import load_network
from stillheart.models.pairs.ecv import EcvMap, map_ecv
from stillheart.models.pairs.overlay import PairedMap
from stillheart.models.pairs.reserve import map_reserve
from stillheart.models.pairs.slices import NoPairError, SliceMap
from stillheart.models.perfusion.arterial import ArterialInput
from stillheart.models.perfusion.concentration import SaturationRecovery
from stillheart.models.perfusion.deconvolution import FlowFit, fit_flow
from stillheart.models.perfusion.first_pass import FirstPass
from stillheart.models.perfusion.maps import PerfusionMaps, map_perfusion
from stillheart.models.perfusion_correction import correct_perfusion
from stillheart.models.relaxometry.curve_model import RelaxationMap
from stillheart.models.relaxometry.sasha import SashaMap, fit_sasha
from stillheart.models.relaxometry.t1 import T1Map, fit_t1
from stillheart.models.relaxometry.t2 import T2Map, fit_t2
from stillheart.models.tracking.breathing import BreathFollower, HeartShift, NavigatorModel
from stillheart.models.tracking.breathing_fit import BreathingFit, fit_breathing
from stillheart.models.tracking.motion_model import MotionModel, TrackedSlice, UnsafePoseError
from stillheart.models.tracking.planes import fit_planes
from stillheart.models.tracking.scout import ScoutFrame
from stillheart.models.tracking.tags import TagMotion, track_tags
from stillheart.models.tracking.ventricle import Cine

__all__ = [
    "LEFT_CAVITY",
    "NOTHING",
    "RIGHT_CAVITY",
    "WALL",
    "ArterialInput",
    "BreathFollower",
    "BreathingFit",
    "Check",
    "Cine",
    "Correction",
    "EcvMap",
    "FirstPass",
    "FlowFit",
    "HeartShift",
    "MapCorrection",
    "MolliCorrection",
    "MotionModel",
    "NavigatorModel",
    "NoBolusError",
    "NoPairError",
    "NoWallError",
    "OnlineFrame",
    "OnlineRegistration",
    "PairedMap",
    "PerfusionMaps",
    "RelaxationMap",
    "Rule",
    "SashaCorrection",
    "SashaMap",
    "SaturationRecovery",
    "ScoutFrame",
    "Segment",
    "Segmentation",
    "ShotAverage",
    "SliceMap",
    "SlicePlane",
    "T1Map",
    "T2Correction",
    "T2Map",
    "TagMotion",
    "TrackedSlice",
    "UnsafePoseError",
    "average_shots",
    "correct_molli",
    "correct_perfusion",
    "correct_sasha",
    "correct_series",
    "correct_t2",
    "fit_breathing",
    "fit_flow",
    "fit_planes",
    "fit_sasha",
    "fit_t1",
    "fit_t2",
    "load_network",
    "map_ecv",
    "map_perfusion",
    "map_reserve",
    "measure_segments",
    "segment_heart",
    "slice_levels",
    "track_tags",
]
