"""Read and write safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save, save_file
from torch import Tensor

from coreshift.errors import CoreshiftError
from coreshift.storage.atomic import replacing


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    return save(_unshared(tensors))


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write a file, whole or not at all, and with no copy of it in memory."""
    with replacing(path) as new:
        new.touch()
        usual_mode = new.stat().st_mode  # safetensors would let only the owner read it
        try:
            save_file(_unshared(tensors), new)
        except SafetensorError as error:
            cause = str(error).rpartition(": ")[2]
            raise OSError(f"{path.name} cannot be written: {cause}") from None
        new.chmod(usual_mode)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise CoreshiftError(f"{path} is damaged ({error}). Run `dvc repro` or `dvc pull` to restore it.") from None


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors takes only contiguous tensors that share no memory."""
    own, storages = {}, set()
    for name, given in tensors.items():
        tensor = given.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        own[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return own
