"""Settings for pixels, which both the pipeline and the trainer use."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from coreshift.config.schema import Settings, Share, Side

BitDepth = Annotated[int, Field(ge=8, le=16)]
Precision = Literal["auto", "bf16", "fp32"]
LookingFor = Literal["anything", "objects", "defects", "lesions"]
ValueRange = tuple[float, float]  # the values that mean black and white

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"  # the default network of `core` and `cts`


class Preprocessing(Settings):
    """What an image means. It is decided once for a data set, and kept with its stores and models."""

    size: Side  # of a tile, as detectors get it
    crop: PositiveInt | None = None  # take only this central square
    bit_depth: BitDepth | None = None  # overrides the range of deep integer images
    ranges: dict[str, ValueRange] | None = None  # by kind of image; format 1 has none
    tiles: PositiveInt | None = None  # across the shorter side; None squeezes any image into one
    looking_for: LookingFor = "anything"


class Backbone(Settings):
    """A pretrained network."""

    backbone: str = "resnet18.tv_in1k"  # any timm name
    weights: str | None = None  # a file, in place of the hub's
    size: Side = 224


class Views(Settings):
    """Light transforms. `jitter`, `gray`, `flip`, `blur` and `solarize` are probabilities. The defaults do nothing."""

    jitter: Share = 0
    brightness: Share = 0
    contrast: Share = 0
    saturation: Share = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    gray: Share = 0
    flip: Share = 0
    blur: Share = 0
    solarize: Share = 0
    min_crop: Annotated[float, Field(gt=0, le=1)] = 1
