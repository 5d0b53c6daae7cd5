"""Find the images that are copies of one another, in about linear time.

Two images match when their thumbnails and their texture correlate, mirrored or not. Texture leaves out the outlines,
which all of a factory's parts share. Two that match are still distinct if they are separate exposures: the same
size, encoding and amount of grain, but each with its own noise. Both verdicts depend on those two images alone.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from coreshift.images.decode import Decoded
from coreshift.storage.hashing import array_digest, digest

Fingerprint = dict[str, NDArray[Any]]
Link = tuple[int, int]
Matrix = NDArray[Any]

THUMBNAIL_SIDE, TEXTURE_SIDE, NOISE_SIDE = 32, 96, 32
SAME_THUMBNAIL, SAME_TEXTURE, SAME_NOISE = 0.95, 0.5, 0.4  # correlations
SAME_GRAIN = 1.2  # a larger ratio means that one image was sharpened, blurred or brightened
GRAIN_FLOOR = 0.5  # gray levels; a ratio of smaller grains is mostly chance
FEWEST_EXPOSURES = 5  # of one scene, before they outweigh an image that matches them all
SMOOTHING, NEIGHBOURHOOD, CONTRAST_WINDOW = 0.7, 2.0, 1.5  # of the texture's Gaussian filters, in pixels
FAINTEST_CURVATURE = 0.1  # gray levels; below this lies rounding
CLIPPED = 8  # gray levels from black or white, where part of the noise is cut off
TEXTURE_STEPS = 30  # to a unit, in int8
LEAF_SIZE, TREES = 2048, 6


def fingerprint(decoded: Decoded) -> Fingerprint:
    """What is compared of an image: about 11 kB."""
    gray = decoded.image.convert("L")
    small = gray.resize((TEXTURE_SIDE, TEXTURE_SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    noise, grain = _noise(np.asarray(gray))
    return {
        "exact": _as_array(array_digest(decoded.tiles)),
        "camera": _as_array(digest(gray.size, decoded.encoding)),
        "thumbnail": np.asarray(small.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)),
        "texture": _texture(np.asarray(small, np.float32)),
        "noise": noise,
        "grain": np.array([grain], np.float32),
    }


def group_copies(prints: Sequence[Fingerprint]) -> list[int]:
    """Number each image by its group of copies."""
    return components(len(prints), links_between_copies(prints))


def links_between_copies(prints: Sequence[Fingerprint]) -> list[Link]:
    """Pairs of positions that show the same picture."""
    links = links_between_equals([each["exact"].tobytes() for each in prints])
    unequal = np.array([index for index, first in links if index == first])
    for leaf in _leaves(_stack(prints, "thumbnail")[unequal]):
        leaf = unequal[leaf]
        thumbnails = _stack([prints[index] for index in leaf], "thumbnail")
        leaf = leaf[(np.maximum(*_correlations(thumbnails)) > SAME_THUMBNAIL).any(1)]
        if len(leaf):
            labels = connected_components(coo_array(_are_copies([prints[index] for index in leaf])), directed=False)[1]
            leaders = np.unique(labels, return_index=True)[1]
            links += zip(leaf.tolist(), leaf[leaders[labels]].tolist(), strict=True)
    return links


def links_between_equals(values: Sequence[Hashable]) -> list[Link]:
    """Link each position to the first with the same value. Empty values link nothing."""
    first: dict[Hashable, int] = {}
    return [(index, first.setdefault(value, index)) for index, value in enumerate(values) if value]


def components(count: int, links: Sequence[Link]) -> list[int]:
    """Number each position by the group that `links` join it to."""
    ends = np.array(links, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return list(connected_components(graph, directed=False)[1].tolist())


def _texture(gray: Matrix) -> NDArray[np.int8]:
    """The curvature along the local edge direction, as a share of all curvature nearby. On an outline it is zero."""
    gray = gaussian_filter(gray, SMOOTHING)
    padded = np.pad(gray, 1, mode="edge")
    xx = padded[1:-1, 2:] + padded[1:-1, :-2] - 2 * gray
    yy = padded[2:, 1:-1] + padded[:-2, 1:-1] - 2 * gray
    xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) / 4
    # The structure tensor gives twice the angle of the dominant gradient.
    dy, dx = np.gradient(gray)
    angle = np.arctan2(gaussian_filter(2 * dx * dy, NEIGHBOURHOOD), gaussian_filter(dx**2 - dy**2, NEIGHBOURHOOD))
    along_edge = (xx + yy) / 2 - (xx - yy) / 2 * np.cos(angle) - xy * np.sin(angle)
    curvature = np.sqrt(gaussian_filter(xx**2 + yy**2 + 2 * xy**2, CONTRAST_WINDOW))
    steps = TEXTURE_STEPS * along_edge / (curvature + FAINTEST_CURVATURE)
    return np.asarray(steps.round().clip(-127, 127), np.int8)


def _noise(gray: Matrix) -> tuple[NDArray[np.int8], float]:
    """At a grid of the image's own pixels: the lowest bit as -1 or 1, or 0 where clipped; and the mean grain."""
    rows, columns = (_symmetric_grid(length) for length in gray.shape)
    here, right, below, diagonal = (
        gray[np.ix_((rows + down) % gray.shape[0], (columns + across) % gray.shape[1])].astype(np.int16)
        for down, across in ((0, 0), (0, 1), (1, 0), (1, 1))
    )
    is_unclipped = (here > CLIPPED) & (here < 255 - CLIPPED)
    lowest_bit = np.where(is_unclipped, 2 * (here % 2) - 1, 0)
    differences = np.abs(here - right - below + diagonal)[is_unclipped]
    # Averaging square roots keeps the few samples on an edge from deciding.
    grain = float(np.sqrt(differences).mean() ** 2) if differences.size else 0.0
    return lowest_bit.astype(np.int8), grain


def _symmetric_grid(length: int) -> NDArray[np.intp]:
    """Positions that a mirror maps onto one another."""
    first_half = (2 * np.arange(NOISE_SIDE // 2) + 1) * length // (2 * NOISE_SIDE)
    return np.concatenate([first_half, length - 1 - first_half[::-1]])


def _are_copies(prints: Sequence[Fingerprint]) -> Matrix:
    """(n, n) booleans."""
    alike = np.maximum(*_correlations(_stack(prints, "thumbnail"))) > SAME_THUMBNAIL
    direct, mirrored = _correlations(_stack(prints, "texture"))
    likeness = np.where(alike, np.maximum(direct, mirrored), 0)
    matches = likeness > SAME_TEXTURE
    if not matches.any():
        return matches
    separate = alike & (direct > likeness / 2) & _have_their_own_noise(prints)
    # An edited image matches every exposure of its scene. It is a copy of the nearest, and must not join the others.
    is_exposure = (separate & matches).sum(1) >= FEWEST_EXPOSURES
    nearest_exposure = np.where(is_exposure & ~separate, likeness, 0).argmax(1)
    is_edited = ~is_exposure & (matches & is_exposure).any(1)
    original = np.where(is_edited, nearest_exposure, np.arange(len(prints)))
    return np.asarray(matches & ~separate[np.ix_(original, original)])


def _have_their_own_noise(prints: Sequence[Fingerprint]) -> Matrix:
    """(n, n): whether two images come from one camera, unedited, and yet differ in their lowest bits."""
    camera = np.unique(_stack(prints, "camera"), axis=0, return_inverse=True)[1].reshape(-1, 1)
    grain = _stack(prints, "grain") + GRAIN_FLOOR
    same_grain = np.maximum(grain, grain.T) <= SAME_GRAIN * np.minimum(grain, grain.T)
    direct, mirrored = _correlations(_stack(prints, "noise"))
    own_noise = np.maximum(np.abs(direct), np.abs(mirrored)) < SAME_NOISE
    return np.asarray((camera == camera.T) & same_grain & own_noise)


def _correlations(images: Matrix) -> tuple[Matrix, Matrix]:
    """Between every two images, as they are and with one mirrored. The diagonals are zero."""
    rows = _unit(images)
    direct, mirrored = rows @ rows.T, rows @ _unit(images[:, :, ::-1]).T
    np.fill_diagonal(direct, 0)
    np.fill_diagonal(mirrored, 0)
    return direct, mirrored


def _leaves(thumbnails: Matrix) -> Iterator[NDArray[np.intp]]:
    """Cut the set into groups of similar images with random projection trees; a large set, several times."""
    count, cells = len(thumbnails), 8
    coarse = thumbnails.reshape(count, cells, -1, cells, THUMBNAIL_SIDE // cells).mean((2, 4), np.float32)
    points = _unit(coarse + coarse[:, :, ::-1])  # the same for an image and its mirror
    random = np.random.default_rng(0)
    pending = [np.arange(count)] * (TREES if count > LEAF_SIZE else 1)
    while pending:
        members = pending.pop()
        if len(members) <= LEAF_SIZE:
            yield members
        else:
            order = np.argsort(points[members] @ random.normal(size=cells**2), kind="stable")
            pending += np.array_split(members[order], 2)


def _unit(images: Matrix) -> NDArray[np.float32]:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    return rows


def _stack(prints: Sequence[Fingerprint], part: str) -> Matrix:
    return np.stack([each[part] for each in prints])


def _as_array(hex_digest: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)
