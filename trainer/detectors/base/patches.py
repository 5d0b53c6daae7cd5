"""A Gaussian over patch features, with a mean for each position. It needs only a sample of the training patches."""

import math

import numpy as np
import torch
from torch import Tensor

from coreshift.trainer.detectors.base.encoders import Generators
from coreshift.trainer.detectors.base.features import Features

PRIOR_SAMPLES = 2  # a position's mean starts as so many samples of zero


def centred_patches(patches: Tensor) -> Tensor:
    """(n, patches, d) less each image's mean patch, since a new style moves all of an image's patches alike."""
    return patches - patches.mean(1, keepdim=True)


def sample_patches(patches: Tensor, generators: Generators, count: int, budget: int, name: str = "patch") -> Features:
    """Draw each row's share of `budget` patches, for a set of `count` rows. The keys start with `name`."""
    total = patches.shape[1]
    size = min(total, math.ceil(budget / count))
    positions = torch.from_numpy(np.stack([generator.permutation(total)[:size] for generator in generators]))
    return {
        f"{name}_sample": patches.take_along_dim(positions.to(patches.device)[..., None], 1).half(),
        f"{name}_position_sample": positions,
        "patch_count": torch.full((len(patches),), total),
    }


def patch_statistics(features: Features, names: tuple[str, ...] = ("patch",)) -> tuple[Tensor, Tensor]:
    """From the samples of these names: each position's mean (patches, d), and the covariance (d, d) around them."""
    patches = torch.cat([features[f"{name}_sample"].flatten(0, 1) for name in names]).float()
    positions = torch.cat([features[f"{name}_position_sample"].flatten() for name in names])
    total = int(features["patch_count"][0])
    sums = patches.new_zeros(total, patches.shape[1]).index_add_(0, positions, patches)
    counts = torch.bincount(positions, minlength=total)[:, None]
    means = sums / (counts + PRIOR_SAMPLES)
    rows = patches.numpy()  # numpy sees that this product is symmetric, and takes half of it
    around_zero = torch.from_numpy(rows.T @ rows).double()
    # A position's sum is (count + PRIOR_SAMPLES) times its mean, which gives what centring takes away.
    taken_away = means.double().T @ ((counts + 2 * PRIOR_SAMPLES) * means.double())
    return means, (around_zero - taken_away) / len(patches)


def log_distances(offsets: Tensor, whitener: Tensor) -> Tensor:
    """(n, patches): the log squared Mahalanobis distance of patches less their position's mean."""
    return ((offsets @ whitener).square().sum(2) + 1).log()


def as_grid(values: Tensor) -> Tensor:
    """(n, patches) to (n, g, g)."""
    return values.unflatten(1, (math.isqrt(values.shape[1]), -1))  # type: ignore[no-any-return]
