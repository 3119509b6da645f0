"""First passes with known answers: the curves of several kinds of tissue, and frames of a ring that shows them.

No curve here comes from the simulator or the analysis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import signal, special, stats

from stillheart.models import ArterialInput, fit_flow

STEP_S = 0.02
AGE_S = np.arange(STEP_S / 2, 60, STEP_S)
PER_S = 1.05 / 60  # for 1 mL/min/g
PLASMA = 0.58
BASELINE_T1_MS, PIXEL_MM, SATURATION_MS = (1100.0, 1700.0), 2.0, 100.0


def fermi(flow, random):
    decay, shoulder = random.uniform(0.12, 0.4), random.uniform(1, 5)
    return special.expit(decay * (shoulder - AGE_S)) / special.expit(decay * shoulder)


def exponential(flow, random):
    return np.exp(-AGE_S * flow * PER_S / random.uniform(0.3, 0.6))


def two_exponentials(flow, random):
    kept = random.uniform(0.3, 0.5)
    return (1 - kept) * np.exp(-AGE_S / random.uniform(4, 9)) + kept * np.exp(-AGE_S / 60)


def slow_plug(flow, random):
    """Plug flow whose transit takes 3 to 8 s, whatever the flow."""
    since_s = AGE_S - random.uniform(3, 8)
    return np.where(since_s < 0, 1, random.uniform(0.2, 0.6) * np.exp(-since_s * random.uniform(0.01, 0.05)))


def muscle(flow, random):
    """Plasma flow, plasma volume, permeability and interstitium. None of the last three grows with the flow."""
    volume, permeability = PLASMA * random.uniform(0.07, 0.14), PER_S * random.uniform(0.6, 1.6)
    return PLASMA * flow * PER_S, volume, permeability, random.uniform(0.17, 0.28)


def two_compartments(flow, random):
    inflow, plasma, leak, interstitium = muscle(flow, random)
    rates, modes = np.linalg.eig(
        [[-(inflow + leak) / plasma, leak / plasma], [leak / interstitium, -leak / interstitium]]
    )
    return ([plasma, interstitium] @ modes * np.linalg.solve(modes, [1 / plasma, 0])) @ np.exp(rates[:, None] * AGE_S)


def _capillary(inflow, plasma, leak, interstitium):
    """The distributed-parameter model of Sangren and Sheppard."""
    since_s, out, back = (AGE_S - plasma / inflow).clip(1e-9), leak / inflow, leak / interstitium
    argument = 2 * np.sqrt(out * back * since_s)
    returning = np.exp(argument - out - back * since_s) * np.sqrt(out * back / since_s) * special.i1e(argument)
    passed = plasma / inflow < AGE_S
    return np.where(passed, 1 - np.exp(-out) - np.cumsum(returning * passed) * STEP_S, 1)


def distributed(flow, random):
    return _capillary(*muscle(flow, random))


def many_capillaries(flow, random):
    """Ten of those side by side, whose flows vary by half."""
    inflow, *rest = muscle(flow, random)
    shares = np.exp(0.5 * stats.norm.ppf(np.arange(0.05, 1, 0.1)))
    return np.mean([share * _capillary(share * inflow, *rest) for share in shares / shares.mean()], axis=0)


RESIDUES = (fermi, exponential, two_exponentials, slow_plug, two_compartments, distributed, many_capillaries)


def bolus_mmol_l(time_s, rise_s=4.0):
    x = np.maximum(time_s - 10, 0) / rise_s
    return 4 * (x**3 * np.exp(3 - 3 * x) + 0.14 * (1 - np.exp(-((x / 3) ** 3))))


def tissue_mmol_l(time_s, flow, residue, rise_s=4.0, delay_s=1.0):
    curve = flow * PER_S * STEP_S * signal.fftconvolve(bolus_mmol_l(AGE_S, rise_s), residue)[: len(AGE_S)]
    return np.interp(time_s - delay_s, AGE_S + STEP_S / 2, curve)


def curves(residue, flow, seed):
    """The noisy curves of a wall and of its input, and their uneven times."""
    random = np.random.default_rng(seed)
    response, rise_s, delay_s = residue(flow, random), random.uniform(3, 5.5), random.uniform(0, 2)
    time_s = np.cumsum(random.uniform(0.6, 1.05) * random.normal(1, 0.04, 90))
    time_s = time_s[time_s < 48]
    wall = tissue_mmol_l(time_s, flow, response, rise_s, delay_s) + random.normal(0, 0.002, len(time_s))
    return wall, bolus_mmol_l(time_s, rise_s) + random.normal(0, 0.015, len(time_s)), time_s


def measured_loss(residue, loss, seed, flow=2.5):
    """What the fit makes of a defect in a quarter of a noisy wall. It differs from the rest only in its flow."""
    time_s, weak = np.arange(0, 48, 0.85), np.arange(200) < 50
    normal, defect = (
        tissue_mmol_l(time_s, each, residue(each, np.random.default_rng(seed))) for each in (flow, flow * (1 - loss))
    )
    wall = np.where(weak, defect[:, None], normal[:, None])
    wall += np.random.default_rng(seed).normal(0, 0.015, wall.shape)
    found = fit_flow(wall, time_s, ArterialInput(bolus_mmol_l(time_s), time_s)).flow
    return 1 - np.median(found[weak]) / np.median(found[~weak])


@dataclass
class Ring:
    """A still wall of 2 mL/min/g round a cavity, by plain saturation recovery. Fully recovered blood is 1."""

    images: np.ndarray
    time_s: np.ndarray
    labels: np.ndarray


def ring(noise=0.003, n_channels=1, decay_per_mmol_l=0.0, baseline_t1_ms=BASELINE_T1_MS, seed=0):
    """`decay_per_mmol_l` is the echo time times r2*. Each of `n_channels` has the `noise`; they add as squares."""
    time_s, (rows, columns) = np.arange(48.0), PIXEL_MM * (np.indices((64, 72)) - 32)
    radius_mm, random = np.hypot(rows, columns), np.random.default_rng(seed)
    labels = np.select([radius_mm < 22, radius_mm < 34, np.hypot(rows, columns - 44) < 16], [1, 2, 3])
    wall = tissue_mmol_l(time_s, 2.0, two_exponentials(2.0, np.random.default_rng(0)))
    agent = np.array([0 * time_s, bolus_mmol_l(time_s), wall, bolus_mmol_l(time_s + 4)]).T[:, labels]
    rate_per_s = 1000 / np.take([600, *baseline_t1_ms[::-1], baseline_t1_ms[1]], labels) + 4.5 * agent
    density = np.take([0.5, 1, 0.8, 1], labels) * (radius_mm < 60)
    clean = density * (1 - np.exp(-SATURATION_MS / 1000 * rate_per_s)) * np.exp(-decay_per_mmol_l * agent)
    squares = (clean + random.normal(0, noise, clean.shape)) ** 2
    return Ring(np.sqrt(squares + noise**2 * random.chisquare(2 * n_channels - 1, clean.shape)), time_s, labels)
