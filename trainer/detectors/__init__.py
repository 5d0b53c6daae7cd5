"""The detectors: the interface in base/, and then one file or folder each, with its settings.

A detector of your own needs only the names below. docs/own-detector.md has an example.
"""

from coreshift.config.schema import Settings
from coreshift.config.trainer import LoopSettings
from coreshift.trainer.detectors.base.encoders import Encoder, Objective, TrainedEncoder
from coreshift.trainer.detectors.base.features import Features
from coreshift.trainer.detectors.base.registry import DetectorSpec
from coreshift.trainer.detectors.base.scorers import Scorer

__all__ = ["DetectorSpec", "Encoder", "Features", "LoopSettings", "Objective", "Scorer", "Settings", "TrainedEncoder"]
