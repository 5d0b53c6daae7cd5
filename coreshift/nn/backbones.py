"""Pretrained timm networks that take RGB in [0, 1]."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.config.images import Backbone
from coreshift.errors import CoreshiftError
from coreshift.nn.hub import hub_settings
from coreshift.storage.hashing import file_digest


def to_float(images: Tensor, size: int | None = None) -> Tensor:
    """(n, h, w, 3) uint8 to (n, 3, size, size) in [0, 1], laid out channels-last."""
    pixels = images.permute(0, 3, 1, 2).float() / 255
    return pixels if size is None else resize(pixels, size)


def resize(pixels: Tensor, size: int) -> Tensor:
    """For values in [0, 1]. Bilinear enlargement would leave creases that pretrained networks take for content."""
    if pixels.shape[-1] == size:
        return pixels
    if pixels.shape[-1] < size:
        return functional.interpolate(pixels, (size, size), mode="bicubic").clamp(0, 1)
    return functional.interpolate(pixels, (size, size), mode="bilinear", antialias=True)


def weights_digest(weights: str | None) -> str | None:
    """A weight file's hash, or else the name that was given."""
    return file_digest(Path(weights)) if weights and Path(weights).is_file() else weights


class Network(nn.Module):
    """A timm model with its own input normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Backbone, pretrained: bool, classifier: bool = False) -> None:
        super().__init__()
        self.model: Any = _create(settings, pretrained)
        if not classifier:
            self.model.reset_classifier(0)
        self.width: int = self.model.head_hidden_size
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.model.pretrained_cfg[name]).view(1, 3, 1, 1))
        self.to(memory_format=torch.channels_last)

    @property
    def stages(self) -> list[dict[str, Any]]:
        """timm's record of each stage or block: its `module` name and `num_chs`."""
        return list(getattr(self.model.feature_info, "info", self.model.feature_info))

    def stages_at(self, depths: tuple[float, ...]) -> list[int]:
        """The stages at these shares of the depth, each once."""
        return sorted({math.ceil(len(self.stages) * depth) - 1 for depth in depths})

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        """The pooled feature, or the logits if the classifier was kept."""
        output: Tensor = self.model(self.normalise(pixels))
        return output.float()

    def maps(self, pixels: Tensor, stages: list[int], norm: bool = False) -> list[Tensor]:
        """The (n, c, h, w) outputs of some stages; later ones do not run. `norm` applies a ViT's last norm."""
        options = {"indices": stages, "norm": norm, "stop_early": True, "intermediates_only": True}
        return list(self.model.forward_intermediates(self.normalise(pixels), **options))

    def with_maps(self, pixels: Tensor, stages: list[int], norm: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The pooled feature, and the outputs of some stages. `norm` applies a ViT's last norm to those."""
        last, maps = self.model.forward_intermediates(self.normalise(pixels), indices=stages, norm=norm)
        return self.model.forward_head(last, pre_logits=True).float(), maps


@hub_settings()
def _create(settings: Backbone, pretrained: bool) -> Any:
    import timm  # only here, since a saved `core` model does without it

    name, weights = settings.backbone, settings.weights
    if not timm.is_model(name):
        raise CoreshiftError(f"timm has no backbone `{name}`. `timm.list_pretrained()` lists the names.")
    overlay = {"file": weights, "custom_load": weights.endswith(".npz")} if weights and pretrained else None
    create = partial(timm.create_model, name, pretrained=pretrained, pretrained_cfg_overlay=overlay)
    try:
        try:
            return create(img_size=settings.size)
        except TypeError:  # convolutional networks take any size, and no such argument
            return create()
    except Exception as error:  # the hub client and the weight loaders raise many kinds
        raise CoreshiftError(
            f"Cannot load the weights of `{name}` from {weights or 'the Hugging Face hub'}: "
            f"{str(error).partition(chr(10))[0]}\nCheck the name and the connection, or set `weights` to a local "
            "file of that network."
        ) from error
