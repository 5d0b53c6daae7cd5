"""`cts`: A Contrastive Teacher-Student Framework for Novelty Detection under Style Shifts. See docs/papers.md."""

from coreshift.trainer.detectors import DetectorSpec
from coreshift.trainer.detectors.cts.networks import CtsEncoder, CtsScorer
from coreshift.trainer.detectors.cts.settings import CtsScoring, CtsTraining

DETECTOR = DetectorSpec(CtsEncoder, CtsScorer, CtsTraining, CtsScoring)
