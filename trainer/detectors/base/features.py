"""Features: named tensors with one row for each image, or for each tile of a long or large one.

A feature whose name ends in `_sample` is (rows, k, ...), a random sample that may be cut to a smaller k.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Features = dict[str, Tensor]

SAMPLE = "_sample"
NARROWEST_EMBEDDING = 4  # narrower features are coordinates or logits


def take(features: Features, rows: Tensor | slice) -> Features:
    return {name: values[rows] for name, values in features.items()}


def moved(features: Features, device: torch.device | str) -> Features:
    return {name: values.to(device) for name, values in features.items()}


def join(parts: Sequence[Features]) -> Features:
    """All the rows of `parts`, in order."""
    joined = {}
    for name in parts[0]:
        blocks = [part[name] for part in parts]
        if name.endswith(SAMPLE):
            shortest = min(block.shape[1] for block in blocks)
            blocks = [block[:, :shortest] for block in blocks]
        joined[name] = torch.cat(blocks)
    return joined


def row_count(features: Features) -> int:
    return len(next(iter(features.values())))


def vectors(features: Features) -> Features:
    """The features that are one vector a row."""
    return {name: values for name, values in features.items() if values.ndim == 2 and not name.endswith(SAMPLE)}


def embedding(features: Features) -> Tensor:
    """(rows, d), on the CPU: a vector that describes a row, to find similar images and to learn from labels."""
    named = sorted(vectors(features).items())
    blocks = [values for _, values in named if values.shape[1] >= NARROWEST_EMBEDDING]
    blocks = blocks or [values.reshape(len(values), -1) for _, values in sorted(features.items())]
    return torch.cat([block.float() for block in blocks], 1).cpu()
