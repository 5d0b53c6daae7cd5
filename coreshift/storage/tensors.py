"""Read and write safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from coreshift.errors import CoreshiftError
from coreshift.storage.atomic import replacing


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # safetensors refuses tensors that share memory, which `clone` parts.
    return save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()})


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write a file, whole or not at all."""
    with replacing(path) as new:
        new.write_bytes(to_bytes(tensors))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise CoreshiftError(f"{path} is damaged ({error}). Run `dvc repro` or `dvc pull` to restore it.") from None
