"""Light transforms, drawn per image and applied to a whole batch on its device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.config.images import Views

# The columns of `draws`, each uniform on [0, 1).
JITTER, BRIGHTNESS, CONTRAST, SATURATION, HUE, GRAY, FLIP, BLUR, SIGMA, SOLARIZE, AREA, ASPECT, X, Y = range(14)
DRAWS = 14
LUMA = (0.299, 0.587, 0.114)


def light_views(pixels: Tensor, draws: Tensor, views: Views) -> Tensor:
    """Transform (n, 3, s, s) pixels in [0, 1] by (n, DRAWS) draws. Each row affects only its own image."""
    draws = draws.to(pixels.device, non_blocking=pixels.is_cuda)
    pixels = _crop_and_flip(pixels, draws, views)
    pixels = _recolour(pixels, draws, views)
    if views.blur:
        pixels = _blur(pixels, draws, views)
    if views.solarize:
        chosen = (draws[:, SOLARIZE] < views.solarize).view(-1, 1, 1, 1)
        pixels = torch.where(chosen & (pixels >= 0.5), 1 - pixels, pixels)
    return pixels


def flipped(draws: Tensor, views: Views) -> Tensor:
    return draws[:, FLIP] < views.flip


def _crop_and_flip(pixels: Tensor, draws: Tensor, views: Views) -> Tensor:
    flip = flipped(draws, views)
    if views.min_crop == 1:
        return torch.where(flip.view(-1, 1, 1, 1), pixels.flip(-1), pixels)
    area = views.min_crop + (1 - views.min_crop) * draws[:, AREA]
    aspect = (4 / 3) ** (2 * draws[:, ASPECT] - 1)
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    x, y, zero = (1 - width) * (2 * draws[:, X] - 1), (1 - height) * (2 * draws[:, Y] - 1), 0 * area
    affine = torch.stack([torch.where(flip, -width, width), zero, x, zero, height, y], 1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _recolour(pixels: Tensor, draws: Tensor, views: Views) -> Tensor:
    """Brightness, contrast, saturation, hue and gray are all affine, so one 3x3 product applies them."""
    signed = (2 * draws - 1) * (draws[:, JITTER, None] < views.jitter)
    brightness = 1 + views.brightness * signed[:, BRIGHTNESS, None, None]  # (n, 1, 1)
    contrast = 1 + views.contrast * signed[:, CONTRAST, None, None]
    saturation = 1 + views.saturation * signed[:, SATURATION, None, None]
    saturation = saturation * (draws[:, GRAY, None, None] >= views.gray)
    angle = 2 * math.pi * views.hue * signed[:, HUE, None, None]

    luma = pixels.new_tensor(LUMA)
    to_gray, identity = luma.expand(3, 3), torch.eye(3, device=pixels.device)
    # Rodrigues' rotation about the gray axis.
    cross = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    turn = angle.cos() * identity + angle.sin() * cross + (1 - angle.cos()) / 3
    matrix = brightness * contrast * (turn @ (to_gray + saturation * (identity - to_gray)))

    rows: Tensor = pixels.permute(0, 2, 3, 1).flatten(1, 2)  # (n, s * s, 3)
    offset = brightness * (1 - contrast) * (pixels.mean((2, 3)) @ luma).view(-1, 1, 1)
    rows = torch.baddbmm(offset, rows, matrix.mT).clamp_(0, 1)
    return rows.view(len(pixels), *pixels.shape[2:], 3).permute(0, 3, 1, 2)


def _blur(pixels: Tensor, draws: Tensor, views: Views) -> Tensor:
    count, _, _, side = pixels.shape
    widest = 2 * side / 224  # sigma runs from 0.1 to 2 pixels at 224, and scales with the image
    radius = math.ceil(2 * widest)
    sigma = torch.where(draws[:, BLUR] < views.blur, widest * (0.05 + 0.95 * draws[:, SIGMA]), 1e-3)
    taps = torch.arange(-radius, radius + 1, device=pixels.device)
    kernel = (-0.5 * (taps / sigma[:, None]) ** 2).softmax(1).repeat_interleave(3, 0)  # (3n, taps)
    planes = functional.pad(pixels.reshape(1, -1, side, side), [radius] * 4, mode="reflect")
    planes = functional.conv2d(planes, kernel[:, None, None, :], groups=3 * count)
    return functional.conv2d(planes, kernel[:, None, :, None], groups=3 * count).view(pixels.shape)
