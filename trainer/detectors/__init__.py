"""The detectors, by the names that users give."""

from coreshift.hashing import code_digest

from .base import Encoder, Scorer
from .core import CoreEncoder
from .core_scorer import CoreScorer
from .cts import CtsEncoder, CtsScorer
from .cvt import CvtEncoder, CvtScorer
from .frozen import FrozenEncoder, KnnScorer, MahalanobisScorer

DETECTORS: dict[str, tuple[type[Encoder], type[Scorer]]] = {
    "core": (CoreEncoder, CoreScorer),
    "cts": (CtsEncoder, CtsScorer),
    "cvt": (CvtEncoder, CvtScorer),
    "knn": (FrozenEncoder, KnnScorer),
    "mahalanobis": (FrozenEncoder, MahalanobisScorer),
}


def detector_code(name: str) -> str:
    """Identify the code behind a detector's features, for cache keys."""
    encoder = DETECTORS[name][0]
    own = (encoder.__module__, Encoder.__module__, *encoder.uses)
    return code_digest(*own, "coreshift.backbones", "coreshift.views", "timm", "torch")
