"""`cts`: A Contrastive Teacher-Student Framework for Novelty Detection under Style Shifts. See docs/papers.md.

A student learns to agree with a frozen teacher on normal images, and to disagree on their A-OOD twins.
"""

from coreshift.trainer.detectors import DetectorSpec
from coreshift.trainer.detectors.cts.encoder import CtsEncoder
from coreshift.trainer.detectors.cts.scorer import CtsScorer
from coreshift.trainer.detectors.cts.settings import CtsScoring, CtsTraining

DETECTOR = DetectorSpec(CtsEncoder, CtsScorer, CtsTraining, CtsScoring)
