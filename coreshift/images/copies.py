"""Find the images that are copies of one another, in about linear time.

Two images match when their thumbnails and their texture correlate, mirrored or not. Texture leaves out the outlines,
which all of a factory's parts share. Two that match are still distinct if they are separate exposures: the same
size, encoding and amount of grain, but each with its own noise. Both verdicts depend on those two images alone.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coreshift.images.fingerprints import THUMBNAIL_SIDE, Fingerprints, Matrix

Link = tuple[int, int]
Positions = NDArray[np.intp]
Reader = Callable[[str], Matrix]  # gives one part of some images' fingerprints

SAME_THUMBNAIL, SAME_TEXTURE, SAME_NOISE = 0.95, 0.5, 0.4  # correlations
ROW_STEP, SAMPLING_ERROR = 4, 0.2  # every fourth row of two textures gives their correlation to within this
SAME_GRAIN = 1.2  # a larger ratio means that one image was sharpened, blurred or brightened
GRAIN_FLOOR = 0.5  # gray levels; a ratio of smaller grains is mostly chance
FEWEST_EXPOSURES = 5  # of one scene, before they outweigh an image that matches them all
LEAF_SIZE, TREES, COARSE_SIDE = 2048, 6, 8


def group_copies(prints: Fingerprints, keys: Sequence[str]) -> list[int]:
    """Number each image by its group of copies."""
    return components(len(keys), links_between_copies(prints, keys))


def links_between_copies(prints: Fingerprints, keys: Sequence[str]) -> list[Link]:
    """Pairs of positions in `keys` that show the same picture."""

    def reader(positions: Positions) -> Reader:
        return partial(prints.read, [keys[index] for index in positions])

    def groups(positions: Positions, are_linked: Callable[[Reader], Matrix]) -> list[Positions]:
        """The groups of two or more that chains of links join."""
        ends = []
        for leaf in _leaves(len(positions), lambda places: _coarse(reader(positions[places])("thumbnail"))):
            leaders = _leaders(len(leaf), np.argwhere(are_linked(reader(positions[leaf]))))
            ends.append(np.column_stack([leaf, leaf[leaders]]))
        leaders = _leaders(len(positions), np.concatenate(ends))
        shared = np.flatnonzero(np.bincount(leaders)[leaders] > 1)
        order = shared[np.argsort(leaders[shared], kind="stable")]
        return np.split(positions[order], np.flatnonzero(np.diff(leaders[order])) + 1) if len(order) else []

    links = links_between_equals([row.tobytes() for row in prints.read(keys, "exact")])
    unequal = np.delete(np.arange(len(keys)), [index for index, _ in links])
    # Each test costs more than the one before it, and is made only within the groups that that one leaves.
    found = [unequal]
    for are_linked in (_look_alike, _may_match, _are_copies):
        found = [part for group in found for part in groups(group, are_linked)]
    return links + [(index, int(group[0])) for group in found for index in group.tolist()]


def links_between_equals(values: Sequence[Hashable]) -> list[Link]:
    """Link each position to the first with the same value, if that is another. Empty values link nothing."""
    first: dict[Hashable, int] = {}
    links = ((index, first.setdefault(value, index)) for index, value in enumerate(values) if value)
    return [(index, earlier) for index, earlier in links if index != earlier]


def components(count: int, links: Sequence[Link] | Matrix) -> list[int]:
    """Number each position by the group that `links` join it to."""
    from scipy.sparse import coo_array, csgraph

    ends = np.array(links, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return list(csgraph.connected_components(graph, directed=False)[1].tolist())


def correlations(images: Matrix) -> tuple[Matrix, Matrix]:
    """Between every two images of even width, as they are and with one mirrored. The diagonals are zero."""
    even, odd = _even_and_odd_products(images)
    return even + odd, even - odd


def _best_correlations(images: Matrix) -> Matrix:
    """The larger of the two `correlations`."""
    even, odd = _even_and_odd_products(images)
    even += np.abs(odd, out=odd)
    return even


def _even_and_odd_products(images: Matrix) -> tuple[Matrix, Matrix]:
    """A mirror keeps the sum of an image's halves, and negates their difference. That spares two thirds of the work."""
    half = images.shape[2] // 2
    units = _unit(images).reshape(images.shape)
    left, right = units[:, :, :half], units[:, :, : half - 1 : -1]
    return _half_products(left + right), _half_products(left - right)


def _half_products(halves: Matrix) -> Matrix:
    rows = halves.reshape(len(halves), -1)
    products: Matrix = rows @ rows.T
    products /= 2
    np.fill_diagonal(products, 0)
    return products


def _leaders(count: int, links: Matrix) -> Positions:
    """For each position, the first of the group that `links` join it to."""
    labels = components(count, links)
    return np.unique(labels, return_index=True)[1][labels]


def _look_alike(read: Reader) -> Matrix:
    """(n, n) booleans."""
    return _best_correlations(read("thumbnail")) > SAME_THUMBNAIL


def _may_match(read: Reader) -> Matrix:
    """(n, n) booleans, from some of the textures' rows."""
    rows = read("texture")[:, ROW_STEP // 2 :: ROW_STEP]
    return np.asarray(_look_alike(read) & (_best_correlations(rows) > SAME_TEXTURE - SAMPLING_ERROR))


def _are_copies(read: Reader) -> Matrix:
    """(n, n) booleans."""
    alike = _look_alike(read)
    direct, mirrored = correlations(read("texture"))
    likeness = np.where(alike, np.maximum(direct, mirrored), 0)
    matches = likeness > SAME_TEXTURE
    if not matches.any():
        return matches
    separate = alike & (direct > likeness / 2) & _have_their_own_noise(read)
    # An edited image matches every exposure of its scene. It is a copy of the nearest, and must not join the others.
    is_exposure = (separate & matches).sum(1) >= FEWEST_EXPOSURES
    is_beside_exposures = ~is_exposure & (matches & is_exposure).any(1)
    to_exposures = np.where(matches & is_exposure & ~separate, likeness, 0)
    is_edited = is_beside_exposures & to_exposures.any(1)
    original = np.where(is_edited, to_exposures.argmax(1), np.arange(len(alike)))
    # One with its own noise that matches only a few of them is no further exposure. It stays with those, lest it leak.
    is_doubtful = is_beside_exposures & ~is_edited
    apart = separate[np.ix_(original, original)] & ~is_doubtful & ~is_doubtful[:, None]
    return np.asarray(matches & ~apart)


def _have_their_own_noise(read: Reader) -> Matrix:
    """(n, n): whether two images come from one camera, unedited, and yet differ in their lowest bits."""
    camera = np.unique(read("camera"), axis=0, return_inverse=True)[1].reshape(-1, 1)
    grain = read("grain") + GRAIN_FLOOR
    same_grain = np.maximum(grain, grain.T) <= SAME_GRAIN * np.minimum(grain, grain.T)
    direct, mirrored = correlations(read("noise"))
    own_noise = np.maximum(np.abs(direct), np.abs(mirrored)) < SAME_NOISE
    return np.asarray((camera == camera.T) & same_grain & own_noise)


def _coarse(thumbnails: Matrix) -> NDArray[np.float32]:
    """A short unit vector for each image, the same as its mirror's."""
    step = THUMBNAIL_SIDE // COARSE_SIDE
    coarse = thumbnails.reshape(-1, COARSE_SIDE, step, COARSE_SIDE, step).mean((2, 4), np.float32)
    return _unit(coarse + coarse[:, :, ::-1])


def _leaves(count: int, points_of: Callable[[Positions], Matrix]) -> Iterator[Positions]:
    """Cut a large set into groups of similar images with random projection trees, several times over."""
    everything = np.arange(count)
    if count <= LEAF_SIZE:
        yield everything
        return
    points = np.empty((count, COARSE_SIDE**2), np.float32)
    for part in _in_parts(everything):
        points[part] = points_of(part)
    random = np.random.default_rng(0)
    pending = [everything] * TREES
    while pending:
        members = pending.pop()
        if len(members) <= LEAF_SIZE:
            yield members
        else:
            direction = random.standard_normal(COARSE_SIDE**2).astype(np.float32)
            along = np.concatenate([points[part] @ direction for part in _in_parts(members)])
            pending += np.array_split(members[np.argsort(along, kind="stable")], 2)


def _in_parts(positions: Positions) -> list[Positions]:
    return np.split(positions, range(LEAF_SIZE, len(positions), LEAF_SIZE))


def _unit(images: Matrix) -> NDArray[np.float32]:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-6
    return rows
