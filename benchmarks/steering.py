"""Steering in a closed loop: under stress, through breathing, and what that does for a small lesion."""

import dataclasses
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import on_all_cores, show
from stillheart.gadgets.pipeline import process
from stillheart.gadgets.results import ORIG, SERIES_KEY
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store
from stillheart.gadgets.tracking import updates
from stillheart.simulator import anatomy
from stillheart.simulator.anatomy import Tissue
from stillheart.simulator.exam import simulate_from
from stillheart.simulator.loop import ClosedLoop
from stillheart.simulator.phantom.motion import Pose
from stillheart.simulator.truth.frames import truth_of
from stillheart.simulator.truth.perfusion import inner
from stillheart.simulator.truth.steering import end_expiration, muscle_mm, off_plane_mm
from stillheart.simulator.truth.tracking import ring_mm
from stillheart.simulator.truth.wall import shown_tissue

SEEDS = range(4040, 4050)  # no limit was chosen on these
TAGGED_BPM, STRESS_BPM, RATES_BPM = 60, 90, (60, 75, 90, 105, 120)
BREATH_MM, FIXED_FACTOR = 20, 0.6
COARSE = (144, 32)  # where only poses are judged; all the lines are kept, so that a shot takes its usual time
LESION_OF_CHAIN = {"molli": ("T1", Tissue.SCAR), "perfusion": ("FLOW", Tissue.SUBENDOCARDIAL_DEFECT)}


class Run(NamedTuple):
    """Each judged frame's distances (frame, point) from its muscle, its slice, and its stated SD or NaN, in mm."""

    off_mm: np.ndarray
    slices: np.ndarray
    sd_mm: np.ndarray

    @property
    def wall_mm(self):
        return np.sqrt(np.mean(self.off_mm**2, axis=1))

    @property
    def centre_mm(self):
        return np.abs(self.off_mm.mean(axis=1))

    @property
    def steered_mm(self):
        """A frame that got no update stays out of the map."""
        return self.wall_mm[np.isfinite(self.sd_mm)]

    def scatter_mm(self):
        """For each slice, the SD over its beats of the muscle's place through the plane."""
        return np.array([self.off_mm[self.slices == n].mean(axis=1).std() for n in np.unique(self.slices)])


def subject(sequence, seed, **options):
    return simulate_from(sequence, seed, **{"heart_rate_bpm": TAGGED_BPM, "individual": True} | options)


def scout(seed):
    return subject("breathing", seed, breath_mm=BREATH_MM)


def learned(folder, seed, chain):
    """A store that holds this chain's model."""
    store = Store(Path(folder, chain))
    scanner = subject("tagging", seed) if chain == "tracking" else scout(seed)
    scan = scanner.scan(images=True)
    list(process(scan.items, scan.header, Settings(chain), store))
    return store


def steered(scanner, store):
    """The loop after its last frame. No map is made."""
    loop, n_left = ClosedLoop(scanner), len(scanner.protocol.shots)
    for reply in loop.run(Settings(scanner.protocol.name), store, images=True):
        n_left -= reply.meta[SERIES_KEY] == ORIG.name
        if not n_left:
            break
    return loop


def judged(off_mm, loop, first):
    """Every frame from each slice's `first` on counts, whether it was steered or not."""
    places = [(n, frame) for n in range(len(off_mm)) for frame in range(first, off_mm.shape[1])]
    sd_mm = [loop.applied[place].number(updates.SD_KEY) if place in loop.applied else np.nan for place in places]
    return Run(np.array([off_mm[place] for place in places]), np.array(places)[:, 0], np.array(sd_mm, float))


def under_stress(seed, store, rate_bpm):
    """Tracked and untracked, with a still diaphragm, from the first beat that is tracked."""
    scanner = subject("perfusion", seed, heart_rate_bpm=rate_bpm, breath_mm=0, drift_mm_s=0, n_beats=20, shape=COARSE)
    loop, muscle = steered(scanner, store), muscle_mm(scanner, at_diastole=True)
    first = min((frame for _, frame in loop.applied), default=0)
    return [judged(off_plane_mm(scanner, muscle, steered=each), loop, first) for each in (True, False)]


def follow_fixed_factor(scanner, seed):
    """Add the usual correction: head to foot, by 0.6 of the true travel of the diaphragm at the last navigator."""
    planned_mm = end_expiration(scout(seed)).diaphragm_mm
    for shot in scanner.protocol.shots:
        diaphragm_mm = scanner.physiology.pose(scanner.navigator_times_s(shot)[-1]).diaphragm_mm
        descent_mm = FIXED_FACTOR * (diaphragm_mm - planned_mm)
        plane = scanner.plane_of(shot)
        scanner.steered[shot.place] = dataclasses.replace(plane, position_mm=plane.position_mm - [0, 0, descent_mm])


def through_breaths(seed, store, sequence, tags=None, **options):
    """Ours, the fixed factor and none. With `tags`, a store of that model alone, all three follow the tag planes."""
    scanner, twin = (subject(sequence, seed, breath_mm=BREATH_MM, shape=COARSE, **options) for _ in range(2))
    loop, muscle = steered(scanner, store), muscle_mm(scanner, at_diastole=bool(tags), scout=scout(seed))
    first = min((frame for _, frame in steered(twin, tags).applied), default=0) if tags else 0
    without_mm = off_plane_mm(twin, muscle)
    follow_fixed_factor(twin, seed)
    offs_mm = (off_plane_mm(scanner, muscle), off_plane_mm(twin, muscle), without_mm)
    return [judged(off_mm, loop, first) for off_mm in offs_mm]


def poses_of(seed):
    with tempfile.TemporaryDirectory() as folder:
        tags, breath = learned(folder, seed, "tracking"), learned(folder, seed, "breathing")
        both = Store(Path(folder, "both"))
        for store in (tags, breath):
            shutil.copytree(store.folder, both.folder, dirs_exist_ok=True)
        stress = {"heart_rate_bpm": STRESS_BPM, "n_beats": 30}
        return {rate_bpm: under_stress(seed, tags, rate_bpm) for rate_bpm in RATES_BPM}, {
            "MOLLI": through_breaths(seed, breath, "molli", navigators=1),
            "Perfusion": through_breaths(seed, breath, "perfusion", navigators=1, **stress),
            "Perfusion with tags": through_breaths(seed, both, "perfusion", tags, navigators=1, **stress),
        }


def over_subjects(runs, measure="wall_mm"):
    """The median, the mean and the worst, where a subject is the mean of their frames."""
    means_mm = [getattr(run, measure).mean() for run in runs]
    return f"{np.median(means_mm):.2f} / {np.mean(means_mm):.2f} / {max(means_mm):.2f}"


def honesty(runs):
    """The share of frames with an update, their median SD, and how often two SDs cover each kind of error."""
    run = Run(*map(np.concatenate, zip(*runs)))
    sent = np.isfinite(run.sd_mm)
    covered = [100 * np.mean(error[sent] <= 2 * run.sd_mm[sent]) for error in (run.centre_mm, run.wall_mm)]
    return [100 * sent.mean(), np.median(run.sd_mm[sent]), *covered]


def poses(subjects):
    stated = ["steered (%)", "stated SD", "centre covered (%)", "wall covered (%)"]
    rows = []
    for rate_bpm in RATES_BPM:
        tracked, untracked = zip(*(stress[rate_bpm] for stress, _ in subjects))
        ours_mm, plain_mm = (np.concatenate([run.scatter_mm() for run in runs]) for runs in (tracked, untracked))
        scatter = [f"{ours_mm.mean():.2f}; {plain_mm.mean():.2f}", f"{(ours_mm - plain_mm).max():+.2f}"]
        rows.append([rate_bpm, over_subjects(tracked), over_subjects(untracked), *scatter, *honesty(tracked)])
    columns = ["rate", "tracked", "untracked", "scatter: tracked; untracked", "largest rise", *stated]
    show(f"Tagged at {TAGGED_BPM} a minute: plane error in mm, median / mean / worst subject", columns, rows)

    rows = []
    for name in subjects[0][1]:
        ours, fixed, none = zip(*(breaths[name] for _, breaths in subjects))
        errors = [
            over_subjects(ours, "steered_mm"),
            *map(over_subjects, (ours, fixed, none)),
            *(over_subjects(each, "centre_mm") for each in (ours, fixed)),
        ]
        rows.append([name, *errors, *honesty(ours)])
    columns = [
        "scan",
        "ours, steered frames",
        "ours, all",
        f"factor {FIXED_FACTOR}",
        "none",
        "centre: ours",
        "centre: factor",
        *stated,
    ]
    show(f"Breaths of {BREATH_MM} mm: plane error in mm, median / mean / worst subject", columns, rows)


def lesion_value(chain, seed, store, *, breath_mm=BREATH_MM, states_plan=True):
    """The map's median over the lesion's outline, and the true value. The plan cuts the lesion at expiration."""
    options = {"breath_mm": breath_mm, "lesions": anatomy.FOCAL_LESIONS, "navigators": 1}
    options |= {} if breath_mm else {"drift_mm_s": 0}
    options |= {"n_slices": 1, "n_beats": 45, "heart_rate_bpm": STRESS_BPM} if chain == "perfusion" else {}
    draft = subject(chain, seed, **options)
    pose = draft.physiology.pose(draft.protocol.shots[0].time_s)
    exhaled = end_expiration(scout(seed)) if breath_mm else Pose()
    ring = ring_mm(anatomy.FOCAL_HEIGHT_MM, exhaled._replace(contraction=pose.contraction))
    level = (ring.mean(axis=0) - anatomy.APEX_MM) @ anatomy.HEART_AXES[2] / anatomy.HEART_LENGTH_MM
    scanner, series = subject(chain, seed, level=level, **options), {}
    for reply in ClosedLoop(scanner, states_plan=states_plan).run(
        Settings(chain, displacement=True), store, images=True
    ):
        series.setdefault(reply.meta[SERIES_KEY], []).append(reply.data.squeeze())
    (name, lesion), truth = LESION_OF_CHAIN[chain], truth_of(scanner)
    # The outline is that of a lesion of the wall's whole length, so it is there even where the slice has missed.
    labels = shown_tissue(np.array(series["DISPLACEMENT"]), dataclasses.replace(truth, tissue=np.array(lesion)))
    values = series[name][0][inner(labels, lesion)] if name in series else np.zeros(0)
    true = truth.t1_ms_by_tissue if chain == "molli" else truth.flow_ml_min_g_by_tissue
    return np.median(values[values != 0]) if values.any() else np.nan, true[lesion], true[Tissue.MYOCARDIUM]


def lesions_of(seed):
    """As (chain, case, 3): the value found, and the true ones of the lesion and of normal muscle."""
    with tempfile.TemporaryDirectory() as folder:
        breath = learned(folder, seed, "breathing")
        cases = [(None, {"breath_mm": 0}), (None, {}), (breath, {}), (breath, {"states_plan": False})]
        return [[lesion_value(chain, seed, store, **case) for store, case in cases] for chain in LESION_OF_CHAIN]


def lesions(subjects):
    names = ["no breathing", "not steered", "steered", "steered, with no stated plan"]
    for (name, lesion), values in zip(LESION_OF_CHAIN.values(), np.swapaxes(subjects, 0, 1)):
        found, true, normal = np.moveaxis(values, -1, 0)
        errors = np.abs(found - found[:, :1])
        columns = (np.nanmean(found, 0), np.nanmean(errors, 0), np.nanmax(errors, 0), np.isnan(found).sum(0))
        title = f"{name} of a short {lesion.name.lower()}: truly {true.mean():.4g}, in muscle of {normal.mean():.4g}"
        rows = [[case, f"{mean:.4g}", *rest] for case, mean, *rest in zip(names, *columns)]
        show(title, ["scan", "mean", "from the still scan: mean", "worst", "no value"], rows)


def main():
    seeds = [(seed,) for seed in SEEDS]
    poses(on_all_cores(poses_of, seeds))
    lesions(on_all_cores(lesions_of, seeds))
