"""Shuffled uint8 batches from the stores: resident on the device if they fit, and streamed if not."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from coreshift.nn.backbones import to_float
from coreshift.storage.prefetch import prefetch
from coreshift.storage.store import RowSet

BLOCK = 16  # rows that are read together


class Batches:
    """The `chosen` rows of images and their twins, at `size`. They stay on the device if they fit in `budget` bytes."""

    def __init__(
        self, images: RowSet, twins: RowSet | None, chosen: list[int], size: int, batch: int, budget: float, device: str
    ) -> None:
        self.images, self.twins, self.size, self.device = images, twins, size, device
        self.chosen, self.count = torch.tensor(chosen), len(chosen)
        # Even batches: no last batch of one image, which batch norm cannot take.
        self.steps = max(1, min(math.ceil(self.count / batch), self.count // 2))
        self.variants = twins.shape[1] if twins else 0
        resident = self.count * (1 + self.variants) * 3 * size**2 <= budget
        self.resident = self._load(torch.arange(self.count), None).to(device) if resident else None

    def epoch(self, random: torch.Generator) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield (images, one twin of each). The order depends on `random` alone, not on the memory."""
        steps = torch.randperm(self.count, generator=random).tensor_split(self.steps)
        variant = torch.randint(max(1, self.variants), (self.count,), generator=random)
        for pairs in self._stream(steps, variant) if self.resident is None else self._gather(steps, variant):
            yield pairs[:, 0], pairs[:, -1] if self.twins else None

    def _gather(self, steps: tuple[Tensor, ...], variant: Tensor) -> Iterator[Tensor]:
        assert self.resident is not None
        image_column = torch.zeros_like(variant)
        twin_column = 1 + variant if self.twins else image_column
        columns = torch.stack([image_column, twin_column], 1)
        for rows in steps:
            yield self.resident[rows[:, None], columns[rows]]

    def _stream(self, steps: tuple[Tensor, ...], variant: Tensor) -> Iterator[Tensor]:
        is_cuda = self.device.startswith("cuda")

        def load(rows: Tensor) -> Tensor:
            loaded = self._load(rows, variant[rows])
            return loaded.pin_memory() if is_cuda else loaded  # only pinned memory copies without waiting

        for loaded in prefetch(load, steps, ahead=1, threads=1):
            yield loaded.to(self.device, non_blocking=is_cuda)

    def _load(self, rows: Tensor, variant: Tensor | None) -> Tensor:
        """(rows, 1 + twins, size, size, 3): each image, then all its twins or the chosen one."""
        width = 1 + (self.variants if variant is None else bool(self.twins))
        loaded = torch.empty((len(rows), width, self.size, self.size, 3), dtype=torch.uint8)
        for block in torch.arange(len(rows)).split(BLOCK):
            stored = self.chosen[rows[block]].tolist()
            parts = [torch.from_numpy(self.images.take(stored))[:, None]]
            if self.twins:
                twins = torch.from_numpy(self.twins.take(stored))
                parts.append(twins if variant is None else twins[torch.arange(len(block)), variant[block], None])
            pixels = to_float(torch.cat(parts, 1).flatten(0, 1), self.size)
            loaded[block] = (255 * pixels).round().byte().permute(0, 2, 3, 1).unflatten(0, (len(block), width))
        return loaded
