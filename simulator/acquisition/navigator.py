"""The navigator: a pencil beam from foot to head through the dome of the right diaphragm."""

import numpy as np

from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Complexes
from stillheart.models.core.fourier import resized, to_kspace
from stillheart.simulator.acquisition.interference import unit_noise
from stillheart.simulator.acquisition.protocol import Shot
from stillheart.simulator.acquisition.sampling import OVERSAMPLING, Sampling
from stillheart.simulator.phantom import thorax, tissues
from stillheart.simulator.phantom.motion import Pose

N_PIXELS, LENGTH_MM, WIDTH_MM = 128, 128.0, 20.0
BEAM = SlicePlane(
    np.array([-66.0, 22.0, -32.0]),
    np.array([0.0, 0.0, 1.0]),
    np.array([1.0, 0.0, 0.0]),
    (WIDTH_MM, LENGTH_MM),
    WIDTH_MM,
)
LEAD_S, SPACING_S = 0.03, 0.025  # from the last navigator to the shot's first line, and from one to the next
FINENESS, N_ACROSS = 4, 5  # samples for each pixel along the beam, and in all across it
RESTORED_SIGNAL, SHARE_OF_SHOT = 0.15, 0.5  # the beam feels part of the shot's preparation, and the agent
NOISY_GAIN, TOO_LOW_MM = 40.0, 45.0  # for the faults that `Sampling` lists


def echo(shot: Shot, frame: int, pose: Pose, sampling: Sampling, random: np.random.Generator) -> Complexes:
    """The noisy k-space (coil, sample) of one navigator ahead of the scan's nth `frame`, oversampled."""
    if frame in sampling.stray_navigators:
        pose = pose._replace(diaphragm_mm=pose.diaphragm_mm + TOO_LOW_MM)
    n_samples = OVERSAMPLING * N_PIXELS
    along_mm = (np.arange(FINENESS * n_samples) / FINENESS - n_samples // 2) * LENGTH_MM / N_PIXELS
    across_mm = np.linspace(-WIDTH_MM / 2, WIDTH_MM / 2, N_ACROSS)
    axis_mm = BEAM.position_mm + np.outer(along_mm, BEAM.read_dir)
    points_mm = axis_mm + np.outer(across_mm, BEAM.phase_dir)[:, None]
    seen = thorax.sample(points_mm, np.outer(across_mm, BEAM.normal), pose, lesions=False)
    signal = tissues.DENSITY * (RESTORED_SIGNAL + SHARE_OF_SHOT * np.abs(shot.signal))
    excited = np.exp(-2 * (2 * across_mm / WIDTH_MM) ** 2)
    excited /= excited.sum()
    profile = np.einsum("i,j,ijk->k", excited, excited, signal[seen.tissue] * seen.density)
    fine = to_kspace((sampling.sensitivities(axis_mm) * profile).astype(np.complex64), (-1,))
    kspace = resized(fine, (sampling.n_coils, n_samples)) / np.sqrt(FINENESS)
    noise = sampling.noise_mixing() @ unit_noise(random, *kspace.shape)
    gain = NOISY_GAIN if frame in sampling.noisy_navigators else 1
    return np.asarray(kspace * (frame not in sampling.lost_navigators) + gain * noise, np.complex64)
