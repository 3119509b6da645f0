"""The conformance check of steering: tagged cines, a breathing scout, and a first pass that follows both."""

import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from stillheart.gadgets.tracking import updates
from stillheart.gadgets.tracking.scouting import carried_model
from stillheart.simulator.acquisition.scanner import Scanner
from stillheart.simulator.clients.claims import Claim, Judgement, judged
from stillheart.simulator.clients.neutral import Exchange, exchange, own_form
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.loop import ClosedLoop
from stillheart.simulator.truth.steering import muscle_mm, off_plane_mm
from stillheart.simulator.truth.tracking import plane_errors_mm, rings_mm

SEED = 1001
EXAM = {"individual": True, "breath_mm": 16, "n_coils": 4}
MAX_PLANE_ERROR_MM, MAX_SLICE_ERROR_MM = 1.0, 1.5
N_BEATS_TO_SETTLE = 4  # in which the heart rate is found


def check_steering(address: tuple[str, int], *, images: bool, chain_suffix: str) -> Iterator[Claim]:
    """Send the three scans and judge the replies. Those with navigators always go as raw data, to a `_raw` chain."""
    # Each check is a new exam, or the models that an earlier one has left would make its own ambiguous.
    frame_of_reference = f"2.25.{uuid.uuid4().int}"

    def scanner(sequence: str, **options: Any) -> Scanner:
        made = simulate_from(sequence, SEED, **EXAM, **options)
        made.frame_of_reference = frame_of_reference
        return made

    cines = scanner("tagging", shape=(108, 144))
    tagged = exchange(cines.scan(images=images), f"tracking{chain_suffix}.xml", address, inline=False)
    claims = list(judged("tracking", tagged, {"planes": lambda: _planes(cines, tagged)}))

    ending = "_raw_connect.xml" if chain_suffix.endswith("_connect") else "_raw.xml"
    scout = scanner("breathing", shape=(72, 96), n_beats=30)
    scouted = exchange(scout.scan(), f"breathing{ending}", address, inline=False)
    claims += judged("breathing", scouted, {"model": lambda: _model(scouted)})
    yield from claims
    if not all(claim.passed for claim in claims):
        yield Claim("steering", "slice", False, "not tried, since a model is missing or wrong")
        return

    first_pass = scanner("perfusion", shape=(48, 64), navigators=1, n_slices=1, n_beats=14, heart_rate_bpm=85)
    loop = ClosedLoop(first_pass)
    steered = exchange(loop.scan(), f"perfusion{ending}", address, inline=False, on_reply=loop.hear)
    yield from judged("steering", steered, {"slice": lambda: _slice(first_pass, scout, loop)})


def _planes(cines: Scanner, answer: Exchange) -> Judgement:
    model, rings = updates.scheduled_model(map(own_form, answer.images)), rings_mm(cines)
    if model is None or len(model.trigger_ms) != rings.shape[1]:
        raise LookupError("no schedule came back with a pose for each phase")
    worst_mm = plane_errors_mm(model, rings).max()
    return bool(worst_mm <= MAX_PLANE_ERROR_MM), f"worst error {worst_mm:.2f} mm (limit {MAX_PLANE_ERROR_MM:g})"


def _model(answer: Exchange) -> Judgement:
    if carried_model([own_form(image) for image in answer.images]) is None:
        raise LookupError("no breathing model came back")
    return True, "learned from the scout"


def _slice(scanner: Scanner, scout: Scanner, loop: ClosedLoop) -> Judgement:
    muscle = muscle_mm(scanner, at_diastole=True, scout=scout)
    steered_mm, planned_mm = (
        np.abs(off_plane_mm(scanner, muscle, steered=each)[:, N_BEATS_TO_SETTLE:]).mean() for each in (True, False)
    )
    detail = f"{steered_mm:.2f} mm from its muscle, {planned_mm:.2f} as planned (limit {MAX_SLICE_ERROR_MM:g})"
    return bool(steered_mm <= MAX_SLICE_ERROR_MM), f"{detail}; {len(loop.applied)} frames steered"
