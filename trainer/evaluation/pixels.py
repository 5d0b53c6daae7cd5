"""Pixel AUROC and AUPRO, from histograms, so that memory does not grow with the number of images."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from coreshift.errors import CoreshiftError

BINS = 2**19  # a float32's sign, exponent and first ten bits
PRO_LIMIT = 0.3  # AUPRO is the area up to this false-positive rate, as in MVTec AD


class PixelMetrics:
    """Add each image's map with its true mask, then read the result."""

    def __init__(self) -> None:
        self.normal = np.zeros(BINS)
        self.flawed = np.zeros(BINS)
        self.by_region = np.zeros(BINS)  # each connected flaw counts as one, however large

    def add(self, scores: NDArray[np.float32], mask: NDArray[np.bool_]) -> None:
        bins = _bins(scores)
        self.normal += np.bincount(bins[~mask], minlength=BINS)
        self.flawed += np.bincount(bins[mask], minlength=BINS)
        regions = ndimage.label(mask, np.ones((3, 3)))[0][mask]
        self.by_region += np.bincount(bins[mask], 1 / np.bincount(regions)[regions], BINS)

    def result(self) -> dict[str, float]:
        if not self.flawed.any():
            raise CoreshiftError("All the masks are empty. A flaw must be brighter than its ground.")
        alarms, caught, overlap = map(_share_at_or_above, (self.normal, self.flawed, self.by_region))
        within = alarms < PRO_LIMIT
        curve = [*overlap[within], np.interp(PRO_LIMIT, alarms, overlap)], [*alarms[within], PRO_LIMIT]
        return {"pixel_auroc": float(np.trapezoid(caught, alarms)), "aupro": float(np.trapezoid(*curve) / PRO_LIMIT)}


def _bins(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """In the order of the values, whatever their range: floats of one sign are ordered like their bits."""
    magnitudes = np.abs(scores).view(np.int32) >> 13
    return np.asarray(BINS // 2 + np.where(scores < 0, -magnitudes, magnitudes), np.intp)


def _share_at_or_above(histogram: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.append(0, histogram[::-1].cumsum()) / histogram.sum())
