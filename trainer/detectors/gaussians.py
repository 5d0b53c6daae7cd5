"""Covariances that stay invertible with fewer images than dimensions."""

import torch
from torch import Tensor

LEAST_SHRINKAGE = 1e-3


def whitening(centred: Tensor, shrinkage: float | None = None) -> Tensor:
    """W such that |x W|^2 is the squared Mahalanobis distance. Shrinkage defaults to Ledoit and Wolf's."""
    centred = centred.double()
    count, width = centred.shape
    covariance = centred.T @ centred / count
    target = torch.eye(width, dtype=torch.float64) * (covariance.trace() / width).clamp(min=1e-12)
    if shrinkage is None:
        noise = (centred.square().sum(1).square().mean() - covariance.square().sum()) / count
        shrinkage = float((noise / (covariance - target).square().sum()).clamp(LEAST_SHRINKAGE, 1))
    factor = torch.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * target)
    inverse: Tensor = torch.linalg.solve_triangular(factor, torch.eye(width, dtype=torch.float64), upper=False)
    return inverse.T
