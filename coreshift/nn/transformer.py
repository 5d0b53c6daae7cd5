"""A frozen vision transformer for inference, which runs from its saved tensors alone, and so without timm."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.config.images import Backbone
from coreshift.nn import kernels
from coreshift.nn.checkpoints import GAINS, LINEAR_LAYERS, NORMS, Checkpoint, read_checkpoint
from coreshift.nn.devices import full_precision


class Tokens(NamedTuple):
    whole: Tensor  # (n, d): the class token
    patches: Tensor  # (n, patches, d)


class Block(nn.Module):
    """Attention and a perceptron, each of which reads the normed state and adds to it."""

    qkv: kernels.FrozenLinear
    mix: kernels.FrozenLinear
    widen: kernels.FrozenLinear
    narrow: kernels.FrozenLinear
    norms: Tensor  # (2, weight or bias, d)
    gains: Tensor  # (2, d)

    def __init__(self, tensors: Mapping[str, Tensor], heads: int, epsilon: float) -> None:
        super().__init__()
        self.heads, self.epsilon = heads, epsilon
        for name in LINEAR_LAYERS:
            self.add_module(name, kernels.FrozenLinear(tensors[f"{name}.weight"], tensors[f"{name}.bias"]))
        for name in ("norms", "gains"):
            self.register_buffer(name, tensors[name])

    def forward(self, state: Tensor, dtype: torch.dtype) -> Tensor:
        """The state, (n, tokens, d), stays in fp32. Products are taken in `dtype`."""
        joined = self.qkv(layer_norm(state, self.norms[0], self.epsilon).to(dtype))
        queries, keys, values = joined.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = kernels.attention(queries, keys, values).transpose(1, 2).flatten(2)
        state = torch.addcmul(state, self.mix(attended), self.gains[0])

        hidden = self.widen(layer_norm(state, self.norms[1], self.epsilon).to(dtype), gelu=True)
        return torch.addcmul(state, self.narrow(hidden), self.gains[1])


class Transformer(nn.Module):
    """A plain timm ViT that takes RGB in [0, 1] at any size. If not `pretrained`, it takes its shape from the state
    that is loaded into it.
    """

    mean: Tensor
    std: Tensor
    patch_weight: Tensor  # (d, 3, patch, patch)
    patch_bias: Tensor
    prefix: Tensor  # (1, tokens, d): the class token and any registers
    positions: Tensor  # (1, d, g, g)
    outer_norms: Tensor  # (1 or 2, weight or bias, d): the last norm, and any before the first block

    def __init__(self, settings: Backbone, pretrained: bool) -> None:
        super().__init__()
        if pretrained:
            self._build(tensors_of(read_checkpoint(settings)))

    @property
    def patch_side(self) -> int:
        return self.patch_weight.shape[-1]

    def blocks_at(self, *depths: float) -> list[int]:
        """The blocks at these shares of the depth."""
        return [round(depth * len(self.blocks)) - 1 for depth in depths]

    def forward(self, pixels: Tensor, blocks: list[int]) -> list[Tokens]:
        """The normed tokens after these blocks; later ones do not run."""
        dtype, outputs = kernels.product_type(pixels), {}
        with full_precision(pixels):
            state = self._first_state(pixels)
            for index, block in enumerate(self.blocks[: max(blocks) + 1]):
                state = block(state, dtype)
                if index in blocks:
                    normed = layer_norm(state, self.outer_norms[0], self.norm_epsilon)
                    outputs[index] = Tokens(normed[:, 0], normed[:, self.prefix.shape[1] :])
        return [outputs[index] for index in blocks]

    def _first_state(self, pixels: Tensor) -> Tensor:
        pixels = (pixels - self.mean) / self.std
        patches = functional.conv2d(pixels, self.patch_weight, self.patch_bias, self.patch_side)  # (n, d, g, g)
        positions = self.positions
        if positions.shape[-1] != patches.shape[-1]:
            positions = functional.interpolate(positions, patches.shape[-1], mode="bilinear")
        state = torch.cat([self.prefix.expand(pixels.shape[0], -1, -1), (patches + positions).flatten(2).mT], 1)
        return layer_norm(state, self.outer_norms[1], self.norm_epsilon) if len(self.outer_norms) > 1 else state

    def _build(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if "." not in name:
                self.register_buffer(name, tensor)
        heads, self.norm_epsilon = int(tensors["heads"]), float(tensors["epsilon"])
        depth = sum(name.endswith(".gains") for name in tensors)
        self.blocks: Any = nn.ModuleList(
            Block(_under(f"blocks.{index}.", tensors), heads, self.norm_epsilon) for index in range(depth)
        )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        self._build(_under(prefix, state))
        super()._load_from_state_dict(state, prefix, *others)


def layer_norm(state: Tensor, weight_and_bias: Tensor, epsilon: float) -> Tensor:
    return functional.layer_norm(state, state.shape[-1:], weight_and_bias[0], weight_and_bias[1], epsilon)


def tensors_of(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The weights under the names that `Transformer` gives them."""
    state = checkpoint.state
    prefix = torch.cat([state[token] for token in ("cls_token", "reg_token") if token in state], 1)
    positions = state["pos_embed"]
    if checkpoint.prefix_has_positions:
        prefix, positions = prefix + positions[:, : prefix.shape[1]], positions[:, prefix.shape[1] :]
    tensors = {
        "mean": checkpoint.mean,
        "std": checkpoint.std,
        "patch_weight": state["patch_embed.proj.weight"],
        "patch_bias": _bias(state, "patch_embed.proj"),
        "prefix": prefix,
        "positions": positions.mT.unflatten(2, (math.isqrt(positions.shape[1]), -1)),
        "outer_norms": _stacked(state, [norm for norm in ("norm", "norm_pre") if f"{norm}.weight" in state]),
        "heads": torch.tensor(checkpoint.heads),
        "epsilon": torch.tensor(checkpoint.epsilon),
    }
    for index in range(sum(name.endswith(".attn.qkv.weight") for name in state)):
        block = _under(f"blocks.{index}.", state)
        gains = [block.get(f"{gain}.gamma", torch.ones(prefix.shape[2])) for gain in GAINS]
        own = {"norms": _stacked(block, NORMS), "gains": torch.stack(gains)}
        for layer, timm_name in LINEAR_LAYERS.items():
            # Rounded once and for all, so that every precision computes with the same weights.
            own[f"{layer}.weight"] = block[f"{timm_name}.weight"].bfloat16()
            own[f"{layer}.bias"] = _bias(block, timm_name)
        tensors |= {f"blocks.{index}.{key}": tensor for key, tensor in own.items()}
    # Copies, since a view would keep the whole file open.
    return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}


def _bias(state: Mapping[str, Tensor], layer: str) -> Tensor:
    return state.get(f"{layer}.bias", torch.zeros(len(state[f"{layer}.weight"])))


def _stacked(state: Mapping[str, Tensor], norms: Sequence[str]) -> Tensor:
    return torch.stack([torch.stack([state[f"{norm}.weight"], _bias(state, norm)]) for norm in norms])


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
