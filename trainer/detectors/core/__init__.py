"""`core`, the default detector: three closed-form heads on one frozen vision transformer. See docs/core.md."""

from coreshift.trainer.detectors import DetectorSpec
from coreshift.trainer.detectors.core.encoder import CoreEncoder
from coreshift.trainer.detectors.core.scorer import CoreScorer
from coreshift.trainer.detectors.core.settings import CoreScoring, CoreTraining

DETECTOR = DetectorSpec(CoreEncoder, CoreScorer, CoreTraining, CoreScoring)
