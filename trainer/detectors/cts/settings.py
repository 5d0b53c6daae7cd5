"""`cts`'s settings. The defaults are sized for two cores; the preset `cts-paper` has the paper's."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from coreshift.config.images import DINOV2_SMALL, Views
from coreshift.config.schema import Share, Side
from coreshift.trainer.detectors import LoopSettings, Settings


class CtsTraining(LoopSettings):
    backbone: str = DINOV2_SMALL
    size: Side = 112
    epochs: NonNegativeInt = 200
    max_steps: PositiveInt | None = 100
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-5
    temperature: PositiveFloat = 0.2
    student: Literal["shared", "pretrained", "fresh"] = "shared"
    head: Literal["raw", "unit", "none"] = "unit"  # how the binary head joins the features
    head_scale: PositiveFloat = 0.1
    loss: Literal["ocl", "one_way", "two_terms", "difference", "ts"] = "ocl"
    views: Views = Views(jitter=0.8, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, gray=0.2, blur=0.2)

    # Only a shared student has these.
    pool: Annotated[int, Field(ge=2)] = 256  # images whose views and twins pass through the frozen backbone
    hidden: PositiveInt = 64  # the student's bottleneck
    object_focus: NonNegativeFloat = 4  # pooling weights a patch by its distance from the border, to this power
    silhouette: bool | None = None  # look at a small object's enlarged outline instead; None decides from the images


class CtsScoring(Settings):
    head_weight: NonNegativeFloat = 1.0
    whitened_share: Share = 0.33  # 0 scores by the cosine alone, and 1 by the whitened difference
    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.3
