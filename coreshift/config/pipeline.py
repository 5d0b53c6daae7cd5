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
    seed: NonNegativeInt
    size: Side
    calibration: Annotated[float, Field(ge=0, lt=1)]
    min_calibration: NonNegativeInt
    far_ood: Annotated[Texts, Field(max_length=3)]


class ShiftSettings(Settings):
    colours: Annotated[tuple[tuple[Level, Level, Level], ...], Field(min_length=1)]


class SegmentSettings(Settings):
    weights: str
    size: Annotated[int, Field(ge=224, le=1024, multiple_of=16)]
    precision: Precision
    margin: Share


class SaliencySettings(Backbone):
    seed: NonNegativeInt
    precision: Precision
    views: Views

    @model_validator(mode="after")
    def _keep_geometry(self) -> Self:
        if self.views.min_crop != 1:
            raise ValueError("the two saliency maps must line up. Set views.min_crop to 1.")
        return self


Crafting = Literal["core", "random", "whole", "cutpaste", "mixup", "folder"]


class AoodSettings(Settings):
    seed: NonNegativeInt
    method: Crafting
    variants: PositiveInt
    area: tuple[Share, Share]
    transforms: Annotated[tuple[Literal[Distortion, Corruption], ...], Field(min_length=2)]
    min_change: Share
    folder: str | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.area[0] <= self.area[1]:
            raise ValueError("`area` is a range above zero. Write it as [smallest, largest].")
        if (self.method in ("mixup", "folder")) != (self.folder is not None):
            raise ValueError("the methods mixup and folder, and no others, take images. Set or clear `folder`.")
        return self
