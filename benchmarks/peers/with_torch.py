"""CTS's and CVT's networks in a plain loop, in fp32 with per-image augmentation: cts|cvt STEPS IMAGES.npy DEVICE

The sizes are those of `TRAINED` in stage_speed.py. The losses only stand in for the papers', whose cost is as small.
The weights are random, which changes no timing.
"""

import copy
import sys
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision import transforms as t

name, steps, file, device = sys.argv[1:]
images, cts = np.load(file), name == "cts"
view = t.Compose(
    [
        t.Resize(96) if cts else t.RandomResizedCrop(128),
        t.RandomHorizontalFlip(),
        t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        t.RandomGrayscale(0.2),
        t.RandomApply([t.GaussianBlur(5)], 0.2 if cts else 0.55),
        t.ToTensor(),
    ]
)


def views(rows: list[Any]) -> Tensor:
    """Two views of each image, and for CTS two more in place of its twin's."""
    return torch.stack([view(Image.fromarray(row)) for _ in range(4 if cts else 2) for row in rows])


def layer(before: int) -> list[nn.Module]:
    return [nn.Linear(before, 4096, bias=False), nn.BatchNorm1d(4096), nn.ReLU()]


if cts:
    online = timm.create_model("resnet18.tv_in1k", num_classes=0)
    target = copy.deepcopy(online).eval()
else:
    encoder = timm.create_model("vit_tiny_patch16_224.augreg_in21k_ft_in1k", num_classes=0, img_size=128)
    target = copy.deepcopy(trunk := nn.Sequential(encoder, *layer(192), *layer(4096), nn.Linear(4096, 192)))
    online = nn.Sequential(trunk, *layer(192), nn.Linear(4096, 192))
online, target = online.to(device), target.to(device).requires_grad_(False)
optimiser = torch.optim.AdamW(online.parameters(), 1e-6)
loader = torch.utils.data.DataLoader(
    images, 32, shuffle=True, num_workers=2, collate_fn=views, multiprocessing_context="fork"
)
for batch in islice(chain.from_iterable(repeat(loader)), int(steps)):
    queries, keys = (functional.normalize(network(batch.to(device))) for network in (online, target))
    functional.cross_entropy(queries @ keys.T / 0.2, torch.arange(len(batch), device=device)).backward()
    optimiser.step()
    optimiser.zero_grad()
    if not cts:
        for old, new in zip(target.parameters(), trunk.parameters(), strict=True):
            old.lerp_(new.detach(), 0.01)
torch.save(online.state_dict(), "data/peer.pt")
