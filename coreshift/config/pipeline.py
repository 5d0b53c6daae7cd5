"""The sections of params.yaml that the data stages read."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from coreshift.config.images import Backbone, Precision, Views
from coreshift.config.schema import Settings, Share, Side, Texts

Level = Annotated[int, Field(ge=0, le=255)]
Distortion = Literal["rotation", "elastic", "grid_distortion", "shuffle", "zoom", "cutout"]
Corruption = Literal[
    "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "defocus_blur", "glass_blur",
    "motion_blur", "zoom_blur", "gaussian_blur", "snow", "frost", "fog", "spatter", "brightness", "contrast",
    "saturate", "elastic_transform", "pixelate", "jpeg_compression",
]  # fmt: skip


class PairSettings(Settings):
    seed: NonNegativeInt = 0
    size: Side = 224
    calibration: Annotated[float, Field(ge=0, lt=1)] = 0.1
    min_calibration: NonNegativeInt = 19
    far_ood: Annotated[Texts, Field(max_length=3)] = ()


class ShiftSettings(Settings):
    colours: Annotated[tuple[tuple[Level, Level, Level], ...], Field(min_length=1)] = (
        (200, 60, 50), (60, 150, 80), (50, 90, 190), (220, 190, 60), (130, 70, 160), (90, 90, 90),
    )  # fmt: skip


class SegmentSettings(Settings):
    weights: str = "facebook/sam-vit-base"
    size: Annotated[int, Field(ge=224, le=1024, multiple_of=16)] = 448
    precision: Precision = "auto"
    margin: Share = 0.005


class SaliencySettings(Backbone):
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    views: Views = Views(jitter=0.8, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, gray=0.2, flip=0.5)

    @model_validator(mode="after")
    def _keep_geometry(self) -> Self:
        if self.views.min_crop != 1:
            raise ValueError("the two saliency maps must line up. Set views.min_crop to 1.")
        return self


Crafting = Literal["core", "random", "whole", "cutpaste", "mixup", "folder"]


class AoodSettings(Settings):
    always: bool = False  # craft twins even if no chosen detector trains on them
    seed: NonNegativeInt = 0
    method: Crafting = "core"
    variants: PositiveInt = 4
    area: tuple[Share, Share] = (0.2, 0.5)
    transforms: Annotated[tuple[Literal[Distortion, Corruption], ...], Field(min_length=2)] = (
        "rotation", "elastic", "grid_distortion",
    )  # fmt: skip
    min_change: Share = 0.4
    folder: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.area[0] <= self.area[1]:
            raise ValueError("`area` is a range above zero. Write it as [smallest, largest].")
        if (self.method in ("mixup", "folder")) != (self.folder is not None):
            raise ValueError("the methods mixup and folder, and no others, take images. Set or clear `folder`.")
        return self
