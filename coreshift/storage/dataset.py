"""A PyTorch `Dataset` over a store, for models that are trained outside coreshift."""

import os
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from coreshift.storage.store import Store


class StoreDataset(Dataset[dict[str, Any]]):
    """One set of a store. An item holds `image`, a uint8 tensor, and that row's value in each column.

    Images are (3, size, size), saliency maps (size, size), and twins (variants, 3, size, size).

    Args:
        store: a store's folder, such as data/stores/digits/test.zarr.
        name: one of its sets, such as `train`, `standard` or `shifted`.
    """

    def __init__(self, store: str | os.PathLike[str], name: str) -> None:
        self.rows = Store(Path(store))[name]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = range(len(self))[index]
        image = torch.from_numpy(self.rows.take([row])[0])
        if image.ndim > 2:
            image = image.movedim(-1, -3)
        return {"image": image} | {name: values[row] for name, values in self.rows.columns.items()}
