"""Tell an object from its ground: weight its patches, crop to it, and draw its silhouette.

A box is (x, y, radius) in coordinates that run from -1 to 1 across the image.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from coreshift.nn.backbones import resize

GRID, SILHOUETTE_GRID = 64, 48
TIGHTEST = 0.15  # the smallest radius of a crop
CLOSE_REACH = 2.4  # spreads; such a crop may cut off the object's rim, and with it most clutter
SMALL_RADIUS = 0.35  # of an object that spans too few patches to show its shape
STRONGEST_SHARE = 0.03  # of the pixels, which set the silhouette's black
HALF_WEIGHT_DISTANCE = 16  # squared deviations from the border's colours
USUAL_SHARE = 0.9
BORDER_NEIGHBOURS = 3  # border patches that a patch is compared with, after the nearest, which may be itself
CONTRAST = 0.12  # distance in RGB from the ground at which a pixel belongs to the object


def positions(count: int, like: Tensor) -> Tensor:
    """The centres of `count` cells from -1 to 1."""
    return (torch.arange(count, device=like.device) + 0.5) * (2 / count) - 1


def median(values: Tensor) -> Tensor:
    """The lower median along the last axis, which is kept. ONNX has no median."""
    return values.topk(values.shape[-1] // 2 + 1).values[..., -1:]


def stretch(maps: Tensor, size: int) -> Tensor:
    """Enlarge without sharpening or clipping."""
    stretched: Tensor = functional.interpolate(maps, size, mode="bilinear")
    return stretched


def border(pixels: Tensor) -> Tensor:
    """(n, channels, m): the two outermost rings of pixels."""
    sides = (pixels[:, :, :2], pixels[:, :, -2:], pixels[:, :, 2:-2, :2], pixels[:, :, 2:-2, -2:])
    return torch.cat([side.flatten(2) for side in sides], 2)


def distance_from_ground(pixels: Tensor) -> Tensor:
    """(n, 1, h, w): each pixel's distance from the border's median colour."""
    ground = median(border(pixels))[..., None]
    distance: Tensor = (pixels - ground).norm(dim=1, keepdim=True)
    return distance


def silhouette(pixels: Tensor) -> Tensor:
    """(n, 1, h, w): the object in black on white, blurred, whatever its colours and its ground's."""
    distance = distance_from_ground(resize(pixels, SILHOUETTE_GRID))
    strongest = distance.flatten(1).topk(round(STRONGEST_SHARE * SILHOUETTE_GRID**2)).values[:, -1].view(-1, 1, 1, 1)
    return stretch(1 - (distance / (strongest + 0.02)).clamp(max=1) ** 2, pixels.shape[-1])


def moments(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The centre (n, 2) and spread (n, 1) of the colours that do not occur on the border."""
    small = resize(pixels, GRID)
    ring = border(small)
    mean = ring.mean(2, keepdim=True)
    covariance = (ring - mean) @ (ring - mean).mT / ring.shape[2] + 1e-3 * torch.eye(3, device=pixels.device)
    # ONNX has no matrix inverse. For 3 x 3, it is the rows' cross products over the determinant.
    adjugate = torch.linalg.cross(covariance[:, [1, 2, 0]], covariance[:, [2, 0, 1]])
    inverse = adjugate / (adjugate[:, :1] * covariance[:, :1]).sum(2, keepdim=True)
    offsets = small.flatten(2) - mean
    distance = (offsets * (inverse @ offsets)).sum(1).view(-1, GRID, GRID)
    weight = (distance / (distance + HALF_WEIGHT_DISTANCE)) ** 3 + 1e-5
    profiles = torch.stack([weight.sum(1), weight.sum(2)], 1) / weight.sum((1, 2))[:, None, None]  # (n, xy, GRID)
    along = positions(GRID, pixels)
    centre = (profiles * along).sum(2)
    return centre, (profiles * (along - centre[..., None]) ** 2).sum(2).mean(1, keepdim=True).sqrt()


def show_small_objects(pixels: Tensor) -> bool:
    """Whether nearly all these images show one small object on a plain ground."""
    solid = distance_from_ground(resize(pixels, GRID)) > CONTRAST
    has_plain_ground = (~border(solid)).float().mean((1, 2)) > USUAL_SHARE
    is_small = find_box(pixels, CLOSE_REACH)[:, 2] < SMALL_RADIUS
    return bool((has_plain_ground & is_small & solid.flatten(1).any(1)).float().mean() >= USUAL_SHARE)


def find_box(pixels: Tensor, reach: Tensor | float) -> Tensor:
    """(n, 3): a box around the object, of `reach` times its spread, and inside the image."""
    centre, spread = moments(pixels)
    radius = (reach * spread).clamp(TIGHTEST, 1.0)
    return torch.cat([torch.minimum(torch.maximum(centre, radius - 1), 1 - radius), radius], 1)


def crop(pixels: Tensor, box: Tensor, size: int) -> Tensor:
    """(n, channels, size, size)"""
    side = max(size, pixels.shape[-1])
    x, y = (box[:, axis, None] + box[:, 2:] * positions(side, pixels) for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    return resize(functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False), size)


def enlarged_silhouette(pixels: Tensor, size: int) -> Tensor:
    """(n, 3, size, size): the silhouette of a close crop around the object."""
    close = crop(pixels, find_box(pixels, CLOSE_REACH), size)
    return silhouette(close).expand_as(close)


def pool(patches: Tensor, weights: Tensor) -> Tensor:
    """(n, d): the weighted sum of (n, patches, d)."""
    return (weights[:, None] @ patches)[:, 0]


def object_weights(patches: Tensor, power: float) -> Tensor:
    """(n, patches): high on the object, and the more so for a higher power."""
    return distance_from_border(patches) ** power


def distance_from_border(patches: Tensor) -> Tensor:
    """(n, patches): each patch's cosine distance from those on the border, which mostly show the background."""
    side = math.isqrt(patches.shape[1])
    outermost = [y * side + x for y in range(side) for x in range(side) if {x, y} & {0, side - 1}]
    if len(outermost) == side**2:
        return torch.ones_like(patches[..., 0])
    patches = functional.normalize(patches, dim=2)
    nearest = (patches @ patches[:, outermost].mT).topk(1 + BORDER_NEIGHBOURS).values[..., 1:]
    distances = (1 - nearest.mean(2)).clamp(min=1e-4)
    return distances / distances.amax(1, keepdim=True)
