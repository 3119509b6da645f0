"""The numerics, on arrays and small records. Nothing here knows of MRD, files or sockets."""

from stillheart.models.correction import (
    Correction,
    MolliCorrection,
    correct_molli,
    correct_perfusion,
    correct_series,
)
from stillheart.models.online import OnlineFrame, OnlineRegistration
from stillheart.models.t1 import T1Map, fit_t1

__all__ = [
    "Correction",
    "MolliCorrection",
    "OnlineFrame",
    "OnlineRegistration",
    "T1Map",
    "correct_molli",
    "correct_perfusion",
    "correct_series",
    "fit_t1",
]
