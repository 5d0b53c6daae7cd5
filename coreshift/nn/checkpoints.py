"""A plain vision transformer's pretrained weights, as timm names them.

The default network is read straight from its file. Importing timm and building the network would take as long as
embedding twenty images.
"""

import math
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from coreshift.config.images import DINOV2_SMALL, Backbone
from coreshift.errors import CoreshiftError
from coreshift.nn.backbones import Network

LINEAR_LAYERS = {"qkv": "attn.qkv", "mix": "attn.proj", "widen": "mlp.fc1", "narrow": "mlp.fc2"}  # with timm's names
NORMS, GAINS = ("norm1", "norm2"), ("ls1", "ls2")

DINOV2_BLOCKS, DINOV2_HEADS, DINOV2_EPSILON = 12, 6, 1e-6
DINOV2_PATCH_SHAPE = (384, 3, 14, 14)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Checkpoint(NamedTuple):
    """The weights, for images of one size, and what they do not say of the network."""

    state: dict[str, Tensor]
    mean: Tensor  # (1, 3, 1, 1), of the pixels that it was trained on
    std: Tensor
    heads: int
    epsilon: float  # of the norms
    prefix_has_positions: bool  # whether `pos_embed` starts with those of the class token and any registers


def read_checkpoint(settings: Backbone) -> Checkpoint:
    """Raises `CoreshiftError` if the weights cannot be had, or are not those of a plain transformer."""
    return _without_timm(settings) or _through_timm(settings)


def _without_timm(settings: Backbone) -> Checkpoint | None:
    """None unless this is DINOv2-S, in a file that is already here and is laid out like the hub's."""
    if settings.backbone != DINOV2_SMALL or not (file := settings.weights or _downloaded(DINOV2_SMALL)):
        return None
    try:
        state = {name: values.float() for name, values in load_file(file).items()}
    except OSError, SafetensorError:
        return None  # timm reads other formats, and names the cause if it cannot
    if state.keys() != _dinov2_names() or state["patch_embed.proj.weight"].shape != DINOV2_PATCH_SHAPE:
        return None
    state["pos_embed"] = _resampled(state["pos_embed"], settings.size // DINOV2_PATCH_SHAPE[-1])
    mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return Checkpoint(state, mean, std, DINOV2_HEADS, DINOV2_EPSILON, prefix_has_positions=True)


def _dinov2_names() -> set[str]:
    blocks = [f"blocks.{index}" for index in range(DINOV2_BLOCKS)]
    layers = [f"{block}.{layer}" for block in blocks for layer in (*LINEAR_LAYERS.values(), *NORMS)]
    weights = {f"{layer}.{kind}" for layer in ("patch_embed.proj", *layers, "norm") for kind in ("weight", "bias")}
    gains = {f"{block}.{gain}.gamma" for block in blocks for gain in GAINS}
    return {"cls_token", "pos_embed"} | weights | gains


def _downloaded(name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    return file if isinstance(file, str) else None


def _resampled(positions: Tensor, side: int) -> Tensor:
    """The class token's position, and then the patches' on a grid of this side."""
    grid = positions[:, 1:].unflatten(1, (math.isqrt(positions.shape[1] - 1), -1)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, side, mode="bicubic", antialias=True)
    return torch.cat([positions[:, :1], grid.flatten(2).mT], 1)


def _through_timm(settings: Backbone) -> Checkpoint:
    network = Network(settings, pretrained=True)
    model = network.model
    if not _is_plain(model):
        raise CoreshiftError(
            f"`{settings.backbone}` is not a plain vision transformer with a class token and GELU, which `core` "
            "needs. Other networks fit the detectors knn and mahalanobis."
        )
    heads = model.blocks[0].attn.num_heads
    return Checkpoint(model.state_dict(), network.mean, network.std, heads, model.norm.eps, not model.no_embed_class)


def _is_plain(model: Any) -> bool:
    from timm.models import vision_transformer

    if type(model) is not vision_transformer.VisionTransformer or type(model.blocks[0]) is not vision_transformer.Block:
        return False
    block = model.blocks[0]
    with_weights = {name.rpartition(".")[0] for name, _ in block.named_parameters()}
    has_usual_layers = with_weights <= {*LINEAR_LAYERS.values(), *NORMS, *GAINS}
    has_usual_functions = type(getattr(block.mlp, "act", None)).__name__ == "GELU" and isinstance(
        model.norm, nn.LayerNorm
    )
    has_usual_input = type(model.patch_embed).__name__ == "PatchEmbed" and model.cls_token is not None
    return has_usual_layers and has_usual_functions and has_usual_input
