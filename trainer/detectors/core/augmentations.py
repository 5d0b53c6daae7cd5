"""`core`'s interventions: change the camera and keep the content, or change a spot and keep the rest.

Neither moves anything, so a view's patches line up with the image's.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coreshift.nn.backbones import resize
from coreshift.trainer.detectors.base import focus
from coreshift.trainer.detectors.base.encoders import Generators

# The largest change of camera and light. Gains and gamma are in stops, and the rest on the scale of 0 to 1.
GAMMA, EXPOSURE, CAST, UNEVEN_LIGHT = 0.6, 0.3, 0.25, 0.25
BLACK_LEVEL, NOISE = 0.08, 0.04
BLUR_SCALE = 3  # pixels; a view is blurred or sharpened at this scale

# A blemish, in coordinates that run from -1 to 1 across the image.
RADIUS = (0.1, 0.35)
RAGGEDNESS, RAGGED_GRID = 0.35, 12
EDGE_SHARPNESS = (3, 11)
DYE_SHARE = (0.3, 0.7)
FILLED_FROM_ELSEWHERE, COLOURED = 0.5, 0.35  # probabilities; the other dyes are black or white
SOURCE_CENTRE, SOURCE_RADIUS = (-0.5, 0.5), (0.3, 0.5)  # of the crop that fills it
SOLID_WINDOW = 9  # cells of `focus.GRID` that should all lie on the object


class BatchRandom:
    """Random numbers for a batch, each image's from a generator of its own."""

    def __init__(self, generators: Generators, device: torch.device) -> None:
        self.generators = generators
        self.device = device

    def between(self, low: float, high: float, shape: tuple[int, ...] = (1, 1, 1)) -> Tensor:
        """(n, *shape), uniform."""
        values = np.stack([generator.random(shape, np.float32) for generator in self.generators])
        return low + (high - low) * torch.from_numpy(values).to(self.device)

    def within(self, limit: float, shape: tuple[int, ...] = (1, 1, 1)) -> Tensor:
        return self.between(-limit, limit, shape)

    def sometimes(self, probability: float, changed: Tensor, otherwise: Tensor) -> Tensor:
        return torch.where(self.between(0, 1) < probability, changed, otherwise)


def change_camera(pixels: Tensor, random: BatchRandom, keep_colour: bool) -> Tensor:
    """Another sharpness, tone curve, exposure, colour cast, unevenness of light, black level and noise."""
    side = pixels.shape[-1]
    blurred = focus.stretch(resize(pixels, side // BLUR_SCALE), side)
    pixels = torch.lerp(pixels, blurred, random.within(1)).clamp(0, 1)  # a negative share sharpens
    pixels = (pixels.log() * _gain(random.within(GAMMA))).exp()

    light = functional.interpolate(random.within(1, (1, 3, 3)), side, mode="bicubic", align_corners=True)
    cast = random.within(0 if keep_colour else CAST, (3, 1, 1))
    stops = random.within(EXPOSURE) + cast + random.between(0, UNEVEN_LIGHT) * light
    pixels = pixels * _gain(stops) + random.within(BLACK_LEVEL)

    deviation = NOISE * random.between(0, 1) ** 2
    unit_noise = random.within(math.sqrt(3), (3, side, side))
    return (pixels + deviation * unit_noise).clamp(0, 1)


def add_blemish(pixels: Tensor, random: BatchRandom) -> tuple[Tensor, Tensor]:
    """Stain or replace an irregular spot on the object. Return the images, and the spots' (n, 1, h, w) masks."""
    side = pixels.shape[-1]
    mask = _spot(pixels, random)

    source = torch.cat([random.between(*SOURCE_CENTRE, (2,)), random.between(*SOURCE_RADIUS, (1,))], 1)
    filling = random.sometimes(FILLED_FROM_ELSEWHERE, focus.crop(pixels, source, side).transpose(2, 3), pixels)

    # A light spot mostly turns dark, and a dark one light.
    lightness = (pixels * mask).mean((1, 2, 3), keepdim=True) / (mask.mean((2, 3), keepdim=True) + 1e-6)
    black_or_white = (random.between(0, 1) > lightness).float()
    dye = random.sometimes(COLOURED, random.between(0, 1, (3, 1, 1)), black_or_white)

    blemish = torch.lerp(filling, dye, random.between(*DYE_SHARE))
    return torch.lerp(pixels, blemish, mask), mask


def _gain(stops: Tensor) -> Tensor:
    """By `exp`, since the last bit of torch's `pow` and `hypot` depends on an image's place in its batch."""
    return (stops * math.log(2)).exp()


def _spot(pixels: Tensor, random: BatchRandom) -> Tensor:
    """A ragged ellipse with a soft edge, most likely well inside the object and near the middle."""
    side, grid = pixels.shape[-1], focus.positions(focus.GRID, pixels)
    solid = (focus.distance_from_ground(resize(pixels, focus.GRID)) > focus.CONTRAST).float()
    well_inside = functional.avg_pool2d(solid, SOLID_WINDOW, 1, SOLID_WINDOW // 2) ** 4 + 1e-4
    near_middle = torch.exp(-(grid[:, None] ** 2) - grid**2)
    totals = (well_inside * near_middle).flatten(1).cumsum(1)
    cell = (totals < random.between(0, 1, (1,)) * totals[:, -1:]).sum(1).view(-1, 1, 1, 1)

    along = focus.positions(side, pixels)
    down = (along[:, None] - grid[cell // focus.GRID]) / random.between(*RADIUS)
    across = (along - grid[cell % focus.GRID]) / random.between(*RADIUS)
    ragged = functional.interpolate(random.within(RAGGEDNESS, (1, RAGGED_GRID, RAGGED_GRID)), side, mode="bicubic")
    return ((1 - (down**2 + across**2).sqrt() + ragged) * random.between(*EDGE_SHARPNESS)).clamp(0, 1)
