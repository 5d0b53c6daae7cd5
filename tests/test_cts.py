"""`cts` with its real pretrained network and default settings."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from coreshift import Detector

skimage = pytest.importorskip("skimage")
COUNT = 40
UNTRAINED = {"train.cts.learning_rate": 1e-12}  # the frozen teacher is still centred, and scored the same way


def wall(seed, warped=False, noise=0):
    """A piece of scikit-image's brick wall, which is CC0."""
    random = np.random.default_rng(seed)
    top, left = random.integers(512 - 160, size=2)
    piece = skimage.data.brick()[top : top + 160, left : left + 160].astype(float)
    if warped:
        piece = skimage.transform.swirl(piece, random.uniform(50, 110, 2), strength=1.5, radius=70)
    return (piece + random.normal(0, random.uniform(0, noise), piece.shape)).clip(0, 255).astype(np.uint8)


def test_training_beats_no_training_under_a_noisier_camera():
    normal = [wall(seed) for seed in range(60)]
    shifted = [wall(100 + seed, warped=seed >= COUNT, noise=30) for seed in range(2 * COUNT)]
    trained, untrained = (
        roc_auc_score(np.arange(2 * COUNT) >= COUNT, Detector("cts", settings=settings).fit(normal).score(shifted))
        for settings in ({}, UNTRAINED)
    )
    assert trained > 0.85
    assert trained > untrained + 0.05
