"""A frozen network's products, each by the fastest kernel for the hardware. With AVX-512 that is oneDNN's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

USUAL_ROWS = 4096  # of a product; oneDNN chooses the weights' layout by it


def product_type(like: Tensor) -> torch.dtype:
    """fp32, or 16 bits under autocast. A GPU's float16 is as fast as its bf16, and eight times as exact."""
    if not torch.is_autocast_enabled(like.device.type):
        return torch.float32
    return torch.bfloat16 if like.is_cpu else torch.float16


class FrozenLinear(nn.Module):
    """A linear layer that computes in its input's type, and keeps its weights laid out for that."""

    weight: Tensor  # (outputs, inputs)
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self._laid_out: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor]] = {}

    def forward(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        weight, bias = self._parameters_for(inputs)
        if weight.is_mkldnn:
            fused: Tensor = torch.ops.mkldnn._linear_pointwise(
                inputs, weight, bias, "gelu" if gelu else "none", [], "none"
            )
            return fused
        outputs = functional.linear(inputs, weight, bias)
        return functional.gelu(outputs) if gelu else outputs

    def _parameters_for(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        key = (inputs.device, inputs.dtype)
        if torch.compiler.is_compiling():
            return self.weight.to(inputs.dtype), self.bias.to(inputs.dtype)
        if key not in self._laid_out:
            weight = self.weight.to(inputs.dtype)
            if _is_faster_in_onednn(inputs):
                self._laid_out[key] = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS), self.bias
            else:
                self._laid_out[key] = weight, self.bias.to(inputs.dtype)
        return self._laid_out[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_laid_out": {}}  # oneDNN's tensors cannot be copied or pickled


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention on (n, heads, tokens, d)."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(queries, keys, values)
    # Here plain products are twice as fast as the fused kernel, but round the logits. Taking out the mean key changes
    # no softmax, and keeps the logits small enough for that.
    keys = (keys - keys.mean(2, keepdim=True)).mul_(keys.shape[-1] ** -0.5)
    images = zip(queries, keys, values, strict=True)  # one at a time, so that its logits stay in the cache
    return torch.stack([(query @ key.mT).softmax(-1) @ value for query, key, value in images])


def _is_faster_in_onednn(inputs: Tensor) -> bool:
    """With AVX2 alone, torch's own products are a tenth faster, and its GELU three times."""
    is_wide = inputs.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not (is_wide and torch.backends.mkldnn.is_available()):
        return False
    return inputs.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
