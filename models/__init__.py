"""The numerics, on arrays and small records. Nothing here knows of MRD, files or sockets."""

from stillheart.models.concentration import SaturationRecovery
from stillheart.models.correction import (
    Correction,
    MolliCorrection,
    correct_molli,
    correct_perfusion,
    correct_series,
    load_network,
)
from stillheart.models.first_pass import FirstPass
from stillheart.models.geometry import SlicePlane
from stillheart.models.heart import NoBolusError
from stillheart.models.motion_model import MotionModel, TrackedSlice, UnsafePoseError
from stillheart.models.online import OnlineFrame, OnlineRegistration
from stillheart.models.perfusion import PerfusionMaps, map_perfusion
from stillheart.models.planes import fit_planes
from stillheart.models.t1 import T1Map, fit_t1
from stillheart.models.tags import TagMotion, track_tags
from stillheart.models.ventricle import Cine

__all__ = [
    "Cine",
    "Correction",
    "FirstPass",
    "MolliCorrection",
    "MotionModel",
    "NoBolusError",
    "OnlineFrame",
    "OnlineRegistration",
    "PerfusionMaps",
    "SaturationRecovery",
    "SlicePlane",
    "T1Map",
    "TagMotion",
    "TrackedSlice",
    "UnsafePoseError",
    "correct_molli",
    "correct_perfusion",
    "correct_series",
    "fit_planes",
    "fit_t1",
    "load_network",
    "map_perfusion",
    "track_tags",
]
