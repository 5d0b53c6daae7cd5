"""From a scorer's heads, and what labels have taught, to one score for an image.

A single head that has not been taught is the score itself. Otherwise each head is standardised to z on normal images,
and their weighted sum is put on the T scale: normal images average 50, with a deviation of 10.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coreshift.trainer.calibration.drift import IQR_PER_DEVIATION
from coreshift.trainer.calibration.reference import Reference
from coreshift.trainer.detectors.base.gaussians import low_rank_whitening, whiten
from coreshift.trainer.detectors.base.scorers import Head

T_MEAN, T_DEVIATION = 50, 10
CLIPPED_AT = 3  # robust deviations, so that strays do not set a head's scale
GUMBEL_SCALE = math.sqrt(6) / math.pi  # in deviations: how fast the highest of n scores grows with log n

MOST_EVIDENCE = 4  # the mean z of the labelled images counts up to this
PRIOR_EVIDENCE = 1.0  # the squared z that the untaught weights count for; it keeps unlabelled kinds detectable
DISCRIMINANT_SHRINKAGE = 0.7
DISCRIMINANT_FOLDS = 5


@dataclass(frozen=True)
class Lessons:
    """Labelled novel images, each relative to the normal images of its site, so that they hold at any other."""

    deviations: Tensor  # (images, heads): z of each head
    offsets: Tensor  # (images, d): the embedding less the normal mean


@dataclass(frozen=True)
class Fusion:
    centre: Tensor  # (heads,)
    scale: Tensor  # (heads,)
    knees: Tensor  # (heads,); 0 for none
    weights: Tensor  # (heads,)
    discriminant: Tensor  # (d,), or (0,) until taught
    bias: Tensor
    tile_penalty: Tensor
    usual_tiles: Tensor

    @classmethod
    def identity(cls, heads: Sequence[Head]) -> Fusion:
        """The weighted sum of the heads as they come."""
        zeros, weights = torch.zeros(len(heads)), torch.tensor([float(head.weight) for head in heads])
        return cls(zeros, zeros + 1, zeros, weights, torch.zeros(0), *torch.tensor([0.0, 0, 1]))

    @property
    def is_standardised(self) -> bool:
        return len(self.weights) > 1 or len(self.discriminant) > 0

    def deviations(self, heads: Tensor) -> Tensor:
        return (heads - self.centre) / self.scale

    def tile_scores(self, heads: Tensor, embedding: Tensor) -> Tensor:
        """(tiles,)"""
        z, knees = self.deviations(heads), self.knees.clamp(min=1e-3)
        scores = torch.where(self.knees > 0, knees * torch.asinh(z / knees), z) @ self.weights + self.bias
        return scores + embedding @ self.discriminant if len(self.discriminant) else scores

    def image_score(self, tile_scores: Tensor) -> Tensor:
        """The highest of an image's tiles, less what having more tiles than usual adds to that by chance."""
        tiles = torch.ones_like(tile_scores).sum()
        return tile_scores.max() - self.tile_penalty * (tiles / self.usual_tiles).clamp(min=1).log()

    def image_scores(self, tile_scores: Tensor, tile_counts: list[int]) -> Tensor:
        if len(tile_scores) == len(tile_counts):  # one tile each
            return tile_scores
        return torch.stack([self.image_score(part) for part in tile_scores.split(tile_counts)])


def fit_fusion(
    heads: Sequence[Head], reference: Reference, lessons: Lessons | None = None, home: Reference | None = None
) -> tuple[Fusion, Tensor]:
    """Return the fusion, and the score of each reference image. `home` lends its spread to a new site's few images."""
    if len(heads) > 1 or lessons:
        fusion, tile_scores = _on_t_scale(*_standardised(heads, reference, lessons, home))
    else:
        fusion, tile_scores = Fusion.identity(heads), reference.heads[:, 0]
    tile_counts = reference.image.bincount()
    penalty = GUMBEL_SCALE * location_and_scale(tile_scores)[1]
    fusion = replace(fusion, tile_penalty=penalty, usual_tiles=tile_counts.median().float())
    return fusion, fusion.image_scores(tile_scores, tile_counts.tolist())


def location_and_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation along the first axis, with far-off values drawn in first."""
    low, middle, high = values.quantile(torch.tensor([0.25, 0.5, 0.75]), 0)
    reach = CLIPPED_AT * (high - low) / IQR_PER_DEVIATION
    clipped = values.clamp(middle - reach, middle + reach)
    return clipped.mean(0), clipped.std(0, correction=0) + 1e-4 * middle.abs() + 1e-9


def _standardised(
    heads: Sequence[Head], reference: Reference, lessons: Lessons | None, home: Reference | None
) -> tuple[Fusion, Tensor]:
    """The weighted sum of z scores, and its value for each reference row."""
    centre, scale = location_and_scale(reference.heads)
    knees = torch.tensor([float(head.knee or 0) for head in heads])
    fusion = replace(Fusion.identity(heads), centre=centre, scale=scale, knees=knees)
    if not lessons:
        return fusion, fusion.tile_scores(reference.heads, reference.embedding)

    head_evidence = lessons.deviations.clamp(max=2 * MOST_EVIDENCE).mean(0)  # no one image decides
    prior = PRIOR_EVIDENCE * fusion.weights / fusion.weights.max()
    fusion = replace(fusion, weights=prior + _weight_for(head_evidence))

    direction, held_out, evidence = _discriminant(reference, lessons, home)
    weight = _weight_for(evidence)
    tile_scores = fusion.tile_scores(reference.heads, reference.embedding) + weight * held_out
    bias = -weight * reference.embedding.mean(0) @ direction
    return replace(fusion, discriminant=weight * direction, bias=bias), tile_scores


def _weight_for(evidence: Tensor) -> Tensor:
    """From the labelled images' mean z."""
    return evidence.clamp(0, MOST_EVIDENCE).square()


def _on_t_scale(fusion: Fusion, tile_scores: Tensor) -> tuple[Fusion, Tensor]:
    middle, spread = location_and_scale(tile_scores)
    gain = T_DEVIATION / spread
    bias = T_MEAN + gain * (fusion.bias - middle)
    scaled = replace(fusion, weights=gain * fusion.weights, discriminant=gain * fusion.discriminant, bias=bias)
    return scaled, T_MEAN + gain * (tile_scores - middle)


def _discriminant(reference: Reference, lessons: Lessons, home: Reference | None) -> tuple[Tensor, Tensor, Tensor]:
    """Fisher's direction from the normal embeddings to the labelled ones, scaled so that it gives z.

    Also return the z of each reference row under a direction that was fitted without it, and the mean z of the labelled
    images, each under a direction without that label.
    """
    normal = reference.embedding - reference.embedding.mean(0)
    borrowed = home.embedding - home.embedding.mean(0) if home else normal[:0]
    target, count = lessons.offsets.mean(0), len(lessons.offsets)
    # A single label cannot be left out, so it is tried against itself at half its length.
    others = (count * target - lessons.offsets) / (count - 1) if count > 1 else target[None]
    labelled = lessons.offsets if count > 1 else lessons.offsets / 2

    held_out, labelled_sum, directions = torch.zeros(len(normal)), torch.tensor(0.0), []
    folds = reference.image % DISCRIMINANT_FOLDS
    for fold in folds.unique():
        kept = normal[folds != fold]
        style = low_rank_whitening(torch.cat([kept, borrowed]), DISCRIMINANT_SHRINKAGE)
        direction, *left_out = whiten(whiten(torch.cat([target[None], others]), style), style)
        held_out[folds == fold] = normal[folds == fold] @ direction
        labelled_sum += (labelled * torch.stack(left_out)).sum(1).mean()
        directions.append(direction)
    scale = location_and_scale(held_out)[1]
    return torch.stack(directions).mean(0) / scale, held_out / scale, labelled_sum / len(directions) / scale
