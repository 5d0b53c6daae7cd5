"""A Gaussian over patch features, with a mean for each position. It needs only a sample of the training patches."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from coreshift.trainer.detectors.base.encoders import Generators
from coreshift.trainer.detectors.base.features import SAMPLE, Features, take

PRIOR_SAMPLES = 2  # a position's mean starts as so many samples of zero
SAMPLE_NAMES = ("patch_sample", "view_patch_sample")  # of the images, and of any views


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


def has_patches(features: Features) -> bool:
    """Whether `patch_statistics` can be taken. A baseline samples no patches at a new site."""
    return "patch_count" in features


def patch_statistics(features: Features) -> tuple[Tensor, Tensor]:
    """From all the samples: each position's mean (patches, d), and the covariance (d, d) around them."""
    moments = features if "patch_products" in features else _moments(features)
    counts, sums, products = (moments[name][0] for name in ("patch_tallies", "patch_sums", "patch_products"))
    means = sums / (counts + PRIOR_SAMPLES)
    # A position's sum is (count + PRIOR_SAMPLES) times its mean, which gives what centring takes away.
    taken_away = means.T @ ((counts + 2 * PRIOR_SAMPLES) * means)
    return means.float(), (products - taken_away) / counts.sum()


def leaving_out_patches(features: Features) -> Callable[[Tensor], Features]:
    """`Scorer.leaving_out` for `patch_statistics`: sum the samples once, and subtract those of the rows left out."""
    total = _moments(features)
    others = {name: values for name, values in features.items() if name not in SAMPLE_NAMES}

    def without(rows: Tensor) -> Features:
        left_out = _moments(take(features, rows))
        return take(others, ~rows) | {name: total[name] - left_out[name] for name in total}

    return without


def _moments(features: Features) -> Features:
    """As one row in float64: each position's number of samples and their sum, and the sum of all outer products."""
    names = [name for name in SAMPLE_NAMES if name in features]
    patches = torch.cat([features[name].flatten(0, 1) for name in names]).float()
    positions = torch.cat([features[name.replace(SAMPLE, "_position_sample")].flatten() for name in names])
    total = int(features["patch_count"][0])
    moments = {
        "patch_tallies": torch.bincount(positions, minlength=total)[:, None],
        "patch_sums": patches.new_zeros(total, patches.shape[1]).index_add_(0, positions, patches),
        "patch_products": patches.T @ patches,
    }
    return {name: values[None].double() for name, values in moments.items()}


def log_distances(offsets: Tensor, whitener: Tensor) -> Tensor:
    """(n, patches): the log squared Mahalanobis distance of patches less their position's mean."""
    return ((offsets @ whitener).square().sum(2) + 1).log()


def as_grid(values: Tensor) -> Tensor:
    """(n, patches) to (n, g, g)."""
    return values.unflatten(1, (math.isqrt(values.shape[1]), -1))  # type: ignore[no-any-return]
