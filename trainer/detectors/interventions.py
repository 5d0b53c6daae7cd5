"""`core`'s interventions: change the style and keep the content, or change a spot and keep the rest."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coreshift.backbones import resize
from coreshift.config.images import Views
from coreshift.views import DRAWS, light_views

from . import focus

UNCHANGED = Views(
    jitter=0, brightness=0, contrast=0, saturation=0, hue=0, gray=0, flip=0, blur=0, solarize=0, min_crop=1
)
ANY_COLOUR = {"jitter": 1, "brightness": 0.5, "contrast": 0.6, "saturation": 0.9, "hue": 0.5, "gray": 0.25}
SAME_COLOUR = {"jitter": 1, "brightness": 0.15, "contrast": 0.15}


class Chance:
    """Random numbers for a batch, each image's from a generator of its own."""

    def __init__(self, generators: Sequence[np.random.Generator], device: torch.device) -> None:
        self.generators, self.device = generators, device

    def uniform(self, *shape: int) -> Tensor:
        values = np.stack([generator.random(shape or (1, 1, 1), np.float32) for generator in self.generators])
        return torch.from_numpy(values).to(self.device)

    def sometimes(self, probability: float, changed: Tensor, otherwise: Tensor) -> Tensor:
        return torch.where(self.uniform() < probability, changed, otherwise)


def reframe(pixels: Tensor, chance: Chance, not_style: Collection[str]) -> Tensor:
    geometry = {"flip": 0 if "flips" in not_style else 0.5, "min_crop": 1 if "scale" in not_style else 0.7}
    return light_views(pixels, chance.uniform(DRAWS), UNCHANGED.model_copy(update=geometry))


def restyle(pixels: Tensor, chance: Chance, not_style: Collection[str]) -> Tensor:
    """Another background, tone curve, sharpness and colour, and now and then a drawing or a negative."""
    distance = focus.distance_from_ground(pixels)
    plain_ground = (focus.border(distance) > focus.CONTRAST).float().mean((1, 2)).view(-1, 1, 1, 1) < 0.25
    solid = torch.where(plain_ground, (distance / 0.08 - 0.6).clamp(0, 1), 1)
    pixels = chance.sometimes(0.4, torch.lerp(chance.uniform(3, 1, 1), pixels, solid), pixels)

    side = pixels.shape[-1]
    soft = focus.stretch(resize(pixels, side // 4), side)
    pixels = chance.sometimes(0.15, soft, chance.sometimes(0.2, (2.5 * pixels - 1.5 * soft).clamp(0, 1), pixels))

    if "colour" not in not_style:
        pixels = pixels.clamp(min=0) ** (2 ** (2 * chance.uniform() - 1))
        gray = pixels.mean(1, keepdim=True)
        lines = (functional.avg_pool2d(gray, 7, 1, 3, count_include_pad=False) - gray).clamp(min=0)
        drawing = 1 - (lines / (3 * lines.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-3)).clamp(max=1)
        pixels = chance.sometimes(0.12, drawing, pixels)
        pixels = chance.sometimes(0.12, 1 - pixels, pixels)
    colour = SAME_COLOUR if "colour" in not_style else ANY_COLOUR
    return light_views(pixels, chance.uniform(DRAWS), UNCHANGED.model_copy(update={**colour, "blur": 0.4}))


def blemish(pixels: Tensor, chance: Chance) -> tuple[Tensor, Tensor]:
    """Stain or replace an irregular spot on the object. Return the images and the spots' (n, 1, h, w) masks."""
    side, grid = pixels.shape[-1], focus.positions(focus.GRID, pixels)
    solid = (focus.distance_from_ground(resize(pixels, focus.GRID)) > focus.CONTRAST).float()
    odds = (functional.avg_pool2d(solid, 9, 1, 4) ** 4 + 1e-4) * torch.exp(-(grid[:, None] ** 2) - grid**2)
    totals = odds.flatten(1).cumsum(1)
    cell = (totals < chance.uniform(1) * totals[:, -1:]).sum(1).view(-1, 1, 1, 1)

    along = focus.positions(side, pixels)
    down = (along[:, None] - grid[cell // focus.GRID]) / (0.1 + 0.25 * chance.uniform())
    across = (along - grid[cell % focus.GRID]) / (0.1 + 0.25 * chance.uniform())
    ragged = functional.interpolate(0.7 * (chance.uniform(1, 12, 12) - 0.5), side, mode="bicubic")
    mask = ((1 - torch.hypot(down, across) + ragged) * (3 + 8 * chance.uniform())).clamp(0, 1)

    elsewhere = torch.cat([chance.uniform(2) - 0.5, 0.3 + 0.2 * chance.uniform(1)], 1)
    filling = chance.sometimes(0.5, focus.crop(pixels, elsewhere, side).transpose(2, 3), pixels)
    lightness = (pixels * mask).mean((1, 2, 3), keepdim=True) / (mask.mean((2, 3), keepdim=True) + 1e-6)
    dye = chance.sometimes(0.35, chance.uniform(3, 1, 1), (chance.uniform() > lightness).float())
    return torch.lerp(pixels, torch.lerp(filling, dye, 0.3 + 0.4 * chance.uniform()), mask), mask
