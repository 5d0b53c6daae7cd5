"""Group exact and near copies, in about linear time.

Two images are candidates when their 32 px gray thumbnails correlate, mirrored or not. That alone would merge
a factory's parts, which all look alike at that size. So an image with a crowd of candidates is a copy only
of those that also share its fine detail, down to the sensor noise.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from coreshift.hashing import array_digest
from coreshift.store import Pixels

Indices = NDArray[np.intp]
Fingerprint = dict[str, NDArray[Any]]

THUMBNAIL, DETAIL = 32, 96
ALIKE = 0.95  # thumbnail correlation that makes a candidate
SAME = 0.99  # thumbnail correlation that makes a copy, outside a crowd
SAME_DETAIL, SAME_DETAIL_IN_CROWD = 0.75, 0.95
CROWD = 60  # candidates; a quarter of the set, if that is fewer
LEAF, TREES = 2048, 6


def fingerprint(image: Pixels) -> Fingerprint:
    gray = Image.fromarray(image).convert("L")
    small, large = (np.asarray(gray.resize((side, side), Image.Resampling.BILINEAR)) for side in (THUMBNAIL, DETAIL))
    band = gaussian_filter(large.astype(np.float32), 0.5) - gaussian_filter(large.astype(np.float32), 1.5)
    # Dividing by the local contrast gives faint texture the same say as the outline that all parts share.
    detail = band / (np.sqrt(gaussian_filter(band**2, 1)) + 0.1)
    exact = np.frombuffer(bytes.fromhex(array_digest(image)), np.uint8)
    return {"exact": exact, "thumbnail": small, "detail": (40 * detail).round().astype(np.int8)}


def links_between_copies(prints: Sequence[Fingerprint]) -> list[tuple[int, int]]:
    """Pairs of positions that show the same picture."""
    exact = links_between_equals([each["exact"].tobytes() for each in prints])
    return [
        *exact,
        *_near_copies([each["thumbnail"] for each in prints], [each["detail"] for each in prints]),
    ]


def links_between_equals(values: Sequence[Hashable]) -> list[tuple[int, int]]:
    first: dict[Hashable, int] = {}
    return [(index, first.setdefault(value, index)) for index, value in enumerate(values) if value]


def _near_copies(thumbnails: Sequence[NDArray[Any]], details: Sequence[NDArray[Any]]) -> Iterator[tuple[int, int]]:
    small = np.stack(thumbnails)
    leaves = list(_leaves(small))
    candidates = np.zeros(len(small), np.intp)
    for leaf in leaves:
        candidates[leaf] = np.maximum(candidates[leaf], (_correlation(small[leaf]) > ALIKE).sum(1))
    crowded = candidates >= np.clip(len(small) // 4, 2, CROWD)
    for leaf in leaves:
        leaf = leaf[candidates[leaf] > 0]
        if len(leaf) < 2:
            continue
        coarse, fine = _correlation(small[leaf]), _correlation(np.stack([details[index] for index in leaf]))
        crowd = crowded[leaf, None] | crowded[None, leaf]
        same = np.where(crowd, fine > SAME_DETAIL_IN_CROWD, (coarse > SAME) | (fine > SAME_DETAIL))
        labels = connected_components(coo_array(same & (coarse > ALIKE)), directed=False)[1]
        leaders = np.unique(labels, return_index=True)[1]
        yield from zip(leaf.tolist(), leaf[leaders[labels]].tolist(), strict=True)


def components(count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """Number each position by the group that `links` join it to."""
    ends = np.array(links, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return list(connected_components(graph, directed=False)[1].tolist())


def _unit(images: NDArray[Any]) -> NDArray[np.float32]:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    return rows


def _correlation(images: NDArray[Any]) -> NDArray[np.float32]:
    rows = _unit(images)
    correlation: NDArray[np.float32] = np.maximum(rows @ rows.T, rows @ _unit(images[:, :, ::-1]).T)
    np.fill_diagonal(correlation, 0)
    return correlation


def _leaves(thumbnails: NDArray[Any]) -> Iterator[Indices]:
    """Cut the set into groups of similar images with random projection trees; a large set, several times."""
    count, block = len(thumbnails), THUMBNAIL // 8
    coarse = thumbnails.reshape(count, 8, block, 8, block).mean((2, 4), np.float32)
    points = _unit(coarse + coarse[:, :, ::-1])  # the same for an image and its mirror
    random = np.random.default_rng(0)
    pending = [np.arange(count)] * (TREES if count > LEAF else 1)
    while pending:
        members = pending.pop()
        if len(members) <= LEAF:
            yield members
        else:
            order = np.argsort(points[members] @ random.normal(size=64), kind="stable")
            pending += np.array_split(members[order], 2)
