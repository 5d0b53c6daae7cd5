"""`cts`'s settings. The defaults are sized for two cores; the preset `cts-paper` has the paper's."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from coreshift.config.images import Views
from coreshift.config.schema import Side
from coreshift.trainer.detectors import LoopSettings, Settings


class CtsTraining(LoopSettings):
    size: Side = 96
    epochs: NonNegativeInt = 200
    max_steps: PositiveInt | None = 100
    weight_decay: NonNegativeFloat = 1e-5
    temperature: PositiveFloat = 0.2
    student: Literal["pretrained", "fresh"] = "pretrained"
    head: Literal["raw", "unit", "none"] = "unit"  # how the binary head joins the features
    head_scale: PositiveFloat = 1.0
    loss: Literal["ocl", "one_way", "two_terms", "difference", "ts"] = "ocl"
    views: Views = Views(
        jitter=0.8, brightness=0.8, contrast=0.8, saturation=0.8, hue=0.2, gray=0.2, flip=0.5, blur=0.2
    )


class CtsScoring(Settings):
    head_weight: NonNegativeFloat = 1.0
