"""Choose the device and the precision, by the same code on CUDA and on the CPU."""

import re
from dataclasses import dataclass

import torch

from coreshift.config.compute import DEVICE_NAMES
from coreshift.config.images import Precision
from coreshift.errors import CoreshiftError


@dataclass(frozen=True)
class Hardware:
    device: str
    bf16: bool

    @classmethod
    def choose(cls, device: str, precision: Precision) -> Hardware:
        if not re.fullmatch(DEVICE_NAMES, device):
            raise CoreshiftError(f"There is no device `{device}`. Use auto, cpu, cuda, cuda:N or mps.")
        if device == "auto":
            device = _fastest_present()
        if not _is_present(torch.device(device)):
            raise CoreshiftError(f"The device `{device}` is not available here. Use auto or cpu.")
        if device.startswith("cuda") and precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False  # or convolutions keep only ten bits of each number
        return cls(device, has_bf16(device) if precision == "auto" else precision == "bf16")

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor to the device. From pinned memory, a GPU takes it while it works."""
        is_cuda = self.device.startswith("cuda")
        return (tensor.pin_memory() if is_cuda else tensor).to(self.device, non_blocking=is_cuda)

    def autocast(self) -> torch.autocast:
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=self.bf16)


def has_bf16(device: str) -> bool:
    """True only for native bf16: emulating it is slower than fp32."""
    if device == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported())
    return device != "mps" and bool(torch.cuda.is_bf16_supported(including_emulation=False))


def _fastest_present() -> str:
    if torch.cuda.is_available():
        return "cuda"
    is_one_of_several_ranks = torch.distributed.is_available() and torch.distributed.is_torchelastic_launched()
    return "mps" if torch.backends.mps.is_available() and not is_one_of_several_ranks else "cpu"


def _is_present(device: torch.device) -> bool:
    if device.type == "cuda":
        return (device.index or 0) < torch.cuda.device_count()
    return device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available())


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)
