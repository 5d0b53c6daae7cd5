"""Covariances that stay invertible with fewer images than dimensions, and distances under them."""

import torch
from torch import Tensor
from torch.nn import functional

LEAST_SHRINKAGE = 1e-3
SMALLEST_CLUSTER = 3
MOST_RESIDUALS = 1000


def shrunk_covariance(centred: Tensor, shrinkage: float | None = None) -> Tensor:
    """In float64, shrunk towards a sphere; by default as far as Ledoit and Wolf's estimate says."""
    if shrinkage is None:
        from sklearn.covariance import ledoit_wolf_shrinkage

        estimate = ledoit_wolf_shrinkage(centred.numpy(), assume_centered=True) if len(centred) > 1 else 1
        shrinkage = max(LEAST_SHRINKAGE, float(estimate))
    return shrink((centred.T @ centred).double() / len(centred), shrinkage)


def shrink(covariance: Tensor, shrinkage: float) -> Tensor:
    """Blend a covariance with the sphere of the same trace."""
    variance = (covariance.trace() / len(covariance)).clamp(min=1e-12)
    return covariance.lerp(variance * torch.eye(len(covariance), dtype=covariance.dtype), shrinkage)


def whitening(covariance: Tensor) -> Tensor:
    """W such that |x W|^2 is the squared Mahalanobis distance under this covariance."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype)
    inverse: Tensor = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), identity, upper=False)
    return inverse.T


def whitened_rows(count: int) -> slice:
    """Those of `count` residuals that `low_rank_whitening` looks at."""
    return slice(None, None, 1 + (count - 1) // MOST_RESIDUALS)


def low_rank_whitening(residuals: Tensor, shrinkage: float) -> Tensor:
    """The (r, d) directions by which `whiten` undoes the shrunk covariance of few and wide (r, d) residuals."""
    residuals = residuals[whitened_rows(len(residuals))].double()
    count, width = residuals.shape
    # The eigenvectors of the small (r, r) product give those of the (d, d) covariance.
    variances, mixtures = torch.linalg.eigh(residuals @ residuals.T / count)
    variances = variances.clamp(min=0)
    floor = (shrinkage * variances.sum() / width).clamp(min=1e-12)
    kept_share = (floor / (floor + (1 - shrinkage) * variances)).sqrt()
    axes = functional.normalize(mixtures.T @ residuals)
    directions: Tensor = (1 - kept_share).sqrt()[:, None] * axes
    return directions.float()


def whiten(points: Tensor, directions: Tensor) -> Tensor:
    """Shorten (n, d) points along the directions in which the residuals vary. The overall scale is arbitrary."""
    return points - points @ directions.T @ directions


def fit_clusters(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The means (clusters, d) and whiteners (clusters, d, d) of k-means clusters of the points at unit length."""
    points = functional.normalize(points.double())
    groups = [points]
    if count > 1:
        from sklearn.cluster import KMeans

        labels = KMeans(min(count, len(points)), n_init=3, random_state=0).fit_predict(points.numpy())
        clusters = [points[labels == label] for label in sorted(set(labels))]
        # One or two stray images have no covariance, and must not make their surroundings normal.
        groups = [cluster for cluster in clusters if len(cluster) >= SMALLEST_CLUSTER] or groups
    means = torch.stack([group.mean(0) for group in groups])
    return means, torch.stack([whitening(shrunk_covariance(group - group.mean(0))) for group in groups])


def distance_to_clusters(points: Tensor, means: Tensor, whiteners: Tensor) -> Tensor:
    """min over clusters c of (x - mean_c)' covariance_c^-1 (x - mean_c), for x at unit length."""
    offsets = functional.normalize(points.double()) - means[:, None]  # (clusters, n, d)
    return (offsets @ whiteners).square().sum(-1).amin(0).float()
