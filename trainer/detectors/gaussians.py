"""Covariances that stay invertible with fewer images than dimensions."""

import torch
from torch import Tensor

LEAST_SHRINKAGE = 1e-3


def covariance(centred: Tensor, shrinkage: float | None = None) -> Tensor:
    """In float64, shrunk towards a sphere; by default as far as Ledoit and Wolf's estimate says."""
    centred = centred.double()
    count, width = centred.shape
    sample = centred.T @ centred / count
    sphere = torch.eye(width, dtype=torch.float64) * (sample.trace() / width).clamp(min=1e-12)
    if shrinkage is None:
        noise = (centred.square().sum(1).square().mean() - sample.square().sum()) / count
        shrinkage = float((noise / (sample - sphere).square().sum()).clamp(LEAST_SHRINKAGE, 1))
    return sample.lerp(sphere, shrinkage)


def whitening(matrix: Tensor) -> Tensor:
    """W such that |x W|^2 is the squared Mahalanobis distance under this covariance."""
    identity = torch.eye(len(matrix), dtype=matrix.dtype)
    inverse: Tensor = torch.linalg.solve_triangular(torch.linalg.cholesky(matrix), identity, upper=False)
    return inverse.T
