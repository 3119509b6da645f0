"""The losses of the rPCA paper (arXiv 2311.01916, section 2.3).

Frames are (frame, row, column), and fields are (frame, 2, row, column) in pixels.
"""

import torch
from torch import Tensor
from torch.nn import functional

N_BINS = 16  # empirical
NCC_WINDOW_PX = 5  # the same as GroupRegNet's default
# Small, empirical numbers that keep a quotient, a logarithm or the gradient of a root finite.
MIN_DIVISOR, MIN_ENTROPY_TERM = 1e-6, 1e-8
MIN_VARIANCE_PRODUCT = 1e-5
MIN_SQUARED_SUM_PX2, MIN_SQUARED_DISTANCE_PX2 = 1e-8, 1e-3


def warp(images: Tensor, field_px: Tensor) -> Tensor:
    """The differentiable twin of `resample.warp_linear`, for `images` (frame, channel, ...) at any resolution."""
    rows, columns = (torch.arange(n, device=field_px.device) + 0.5 for n in field_px.shape[2:])
    at = [(columns + field_px[:, 1]) / len(columns), (rows[:, None] + field_px[:, 0]) / len(rows)]
    return functional.grid_sample(images, 2 * torch.stack(at, dim=-1) - 1, padding_mode="border", align_corners=False)


def nmi(frames: Tensor) -> Tensor:
    """Minus the mean of 2 MI / (H1 + H2) between each frame and their mean, with triangular Parzen windows."""

    def memberships(images: Tensor) -> Tensor:
        values = images.flatten(1)
        low, high = values.detach().aminmax(dim=1, keepdim=True)
        place = (values - low) / (high - low + MIN_DIVISOR) * (N_BINS - 1)
        return functional.relu(1 - (place[:, None] - torch.arange(N_BINS, device=images.device)[:, None]).abs())

    def entropy(shares: Tensor) -> Tensor:
        return -(shares * torch.log(shares + MIN_ENTROPY_TERM)).flatten(1).sum(dim=1)

    joint = memberships(frames) @ memberships(frames.mean(0, keepdim=True))[0].T / frames[0].numel()
    separate = entropy(joint.sum(dim=1)) + entropy(joint.sum(dim=2))
    return -(2 * (separate - entropy(joint)) / (separate + MIN_ENTROPY_TERM)).mean()


def ncc(frames: Tensor) -> Tensor:
    """Minus the mean local correlation of each frame with their mean. It has a sign, as in the paper."""
    a, b = frames, frames.mean(0).expand_as(frames)
    mean_a, mean_b, aa, bb, ab = functional.avg_pool2d(torch.stack([a, b, a * a, b * b, a * b]), NCC_WINDOW_PX, 1)
    variances = (aa - mean_a**2).clamp(min=0) * (bb - mean_b**2).clamp(min=0)
    return -torch.mean((ab - mean_a * mean_b) / torch.sqrt(variances + MIN_VARIANCE_PRODUCT))


def bending(field_px: Tensor) -> Tensor:
    """The mean over frames and pixels of u_rr^2 + u_cc^2 + 2 u_rc^2."""
    down, across, mixed = field_px.diff(2, dim=2), field_px.diff(2, dim=3), field_px.diff(dim=2).diff(dim=3)
    return 2 * (down.square().mean() + across.square().mean() + 2 * mixed.square().mean())


def membrane(field_px: Tensor) -> Tensor:
    """The mean of u_r^2 + u_c^2. It is not in the paper, whose network takes fewer rounds to drift in."""
    return field_px.diff(dim=2).square().mean() + field_px.diff(dim=3).square().mean()


def cyclic(field_px: Tensor) -> Tensor:
    """The RMS of the sum of the fields, which is zero when the reference lies at the centre of the group."""
    return torch.sqrt(field_px.sum(dim=0).square().mean() + MIN_SQUARED_SUM_PX2)


def residual_motion(material_px: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean distance in pixels between the tissue that a frame shows at a pixel and the frames' mean there.

    `material_px` (frame, 2, row, column) is where that tissue rests, and `weight` is (frame, row, column).
    """
    distance = torch.sqrt((material_px - material_px.mean(0)).square().sum(dim=1) + MIN_SQUARED_DISTANCE_PX2)
    return (distance * weight).sum() / (weight.sum() + MIN_DIVISOR)
