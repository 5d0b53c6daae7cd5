"""Settings for pixels, which both the pipeline and the trainer use."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from coreshift.config.schema import Settings, Share, Side

BitDepth = Annotated[int, Field(ge=8, le=16)]
Precision = Literal["auto", "bf16", "fp32"]


class Preprocessing(Settings):
    size: Side
    crop: PositiveInt | None = None
    bit_depth: BitDepth | None = None


class Backbone(Settings):
    backbone: str
    weights: str | None
    size: Side

    def backbones(self, key: str) -> list[tuple[str, "Backbone"]]:
        """Every network of the section at `key`, with its own key."""
        return [(key, self)]


class Views(Settings):
    """Light transforms. `jitter`, `gray`, `flip`, `blur` and `solarize` are probabilities."""

    jitter: Share
    brightness: Share
    contrast: Share
    saturation: Share
    hue: Annotated[float, Field(ge=0, le=0.5)]
    gray: Share
    flip: Share
    blur: Share
    solarize: Share
    min_crop: Annotated[float, Field(gt=0, le=1)]
