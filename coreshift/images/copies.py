"""Find the images that are copies of one another, in about linear time.

Two images match when their thumbnails and their texture correlate, mirrored or not. Texture leaves out the outlines,
which all of a factory's parts share. Two that match are still distinct if they are separate exposures: the same
size, encoding and amount of grain, but each with its own noise. Both verdicts depend on those two images alone.
"""

import io
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coreshift.images.decode import Decoded
from coreshift.storage.hashing import array_digest, digest

Fingerprint = dict[str, NDArray[Any]]
Link = tuple[int, int]
Matrix = NDArray[Any]
Reader = Callable[[str], Matrix]  # gives one part of some images' fingerprints

THUMBNAIL_SIDE, TEXTURE_SIDE, NOISE_SIDE = 32, 96, 32
SAME_THUMBNAIL, SAME_TEXTURE, SAME_NOISE = 0.95, 0.5, 0.4  # correlations
SAME_GRAIN = 1.2  # a larger ratio means that one image was sharpened, blurred or brightened
GRAIN_FLOOR = 0.5  # gray levels; a ratio of smaller grains is mostly chance
FEWEST_EXPOSURES = 5  # of one scene, before they outweigh an image that matches them all
SMOOTHING, NEIGHBOURHOOD, CONTRAST_WINDOW = 0.7, 2.0, 1.5  # of the texture's Gaussian filters, in pixels
FAINTEST_CURVATURE = 0.1  # gray levels; below this lies rounding
CLIPPED = 8  # gray levels from black or white, where part of the noise is cut off
TEXTURE_STEPS = 30  # to a unit, in int8
LEAF_SIZE, TREES, COARSE_SIDE = 2048, 6, 8
RECORD = np.dtype(
    [
        ("exact", np.uint8, 32),
        ("camera", np.uint8, 32),
        ("thumbnail", np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("small", np.uint8, (TEXTURE_SIDE, TEXTURE_SIDE)),  # its texture is needed only where thumbnails match
        ("noise", np.int8, (NOISE_SIDE, NOISE_SIDE)),
        ("grain", np.float32, (1,)),
    ]
)


def fingerprint(decoded: Decoded) -> Fingerprint:
    """What is compared of an image: about 11 kB."""
    gray = decoded.image.convert("L")
    small = gray.resize((TEXTURE_SIDE, TEXTURE_SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    noise, grain = _noise(np.asarray(gray))
    return {
        "exact": _as_array(array_digest(decoded.tiles)),
        "camera": _as_array(digest(gray.size, decoded.encoding)),
        "thumbnail": np.asarray(small.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)),
        "small": np.asarray(small),
        "noise": noise,
        "grain": np.array([grain], np.float32),
    }


class Fingerprints:
    """Fingerprints by key, in a temporary file: those of a large set would take gigabytes of memory."""

    def __init__(self) -> None:
        raw = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
        self._file = io.BufferedRandom(raw, THUMBNAIL_SIDE**2)  # a small buffer, since each read fills it
        weakref.finalize(self, raw.close)  # with no last write, which a full disk would refuse
        self._places: dict[str, int] = {}
        self._textured: set[str] = set()  # those whose texture has taken the place of `small`

    def add(self, key: str, parts: Fingerprint) -> None:
        self._file.seek(RECORD.itemsize * self._places.setdefault(key, len(self._places)))
        self._file.write(np.array(tuple(parts[name] for name in RECORD.names or ()), RECORD).tobytes())
        self._textured.discard(key)

    def read(self, keys: Sequence[str], part: str) -> Matrix:
        """One part of each of these fingerprints, stacked: a field of `RECORD`, or `texture`."""
        if part == "texture":
            for key in set(keys) - self._textured:
                self._make_texture(key)
            return self.read(keys, "small").view(np.int8)
        stacked = np.empty(len(keys), RECORD[part])
        for key, row in zip(keys, stacked, strict=True):
            self._seek(key, part)
            self._file.readinto(row)
        return stacked

    def _make_texture(self, key: str) -> None:
        texture = _texture(self.read([key], "small")[0])
        self._seek(key, "small")
        self._file.write(texture.tobytes())
        self._textured.add(key)

    def _seek(self, key: str, part: str) -> None:
        self._file.seek(RECORD.itemsize * self._places[key] + RECORD.fields[part][1])  # type: ignore[index]


def group_copies(prints: Fingerprints, keys: Sequence[str]) -> list[int]:
    """Number each image by its group of copies."""
    return components(len(keys), links_between_copies(prints, keys))


def links_between_copies(prints: Fingerprints, keys: Sequence[str]) -> list[Link]:
    """Pairs of positions in `keys` that show the same picture."""
    links = links_between_equals([row.tobytes() for row in prints.read(keys, "exact")])
    unequal = np.array([index for index, first in links if index == first])

    def reader(positions: Matrix) -> Reader:
        return partial(prints.read, [keys[index] for index in positions])

    parts = np.split(unequal, range(LEAF_SIZE, len(unequal), LEAF_SIZE))
    for leaf in _leaves(np.concatenate([_coarse(reader(part)("thumbnail")) for part in parts])):
        leaf = unequal[leaf]
        leaf = leaf[(np.maximum(*_correlations(reader(leaf)("thumbnail"))) > SAME_THUMBNAIL).any(1)]
        if len(leaf):
            labels = np.array(components(len(leaf), np.argwhere(_are_copies(reader(leaf)))))
            leaders = np.unique(labels, return_index=True)[1]
            links += zip(leaf.tolist(), leaf[leaders[labels]].tolist(), strict=True)
    return links


def links_between_equals(values: Sequence[Hashable]) -> list[Link]:
    """Link each position to the first with the same value. Empty values link nothing."""
    first: dict[Hashable, int] = {}
    return [(index, first.setdefault(value, index)) for index, value in enumerate(values) if value]


def components(count: int, links: Sequence[Link] | Matrix) -> list[int]:
    """Number each position by the group that `links` join it to."""
    from scipy.sparse import coo_array, csgraph

    ends = np.array(links, np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return list(csgraph.connected_components(graph, directed=False)[1].tolist())


def _texture(gray: Matrix) -> NDArray[np.int8]:
    """The curvature along the local edge direction, as a share of all curvature nearby. On an outline it is zero."""
    from scipy.ndimage import gaussian_filter

    gray = gaussian_filter(gray.astype(np.float32), SMOOTHING)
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


def _are_copies(read: Reader) -> Matrix:
    """(n, n) booleans."""
    alike = np.maximum(*_correlations(read("thumbnail"))) > SAME_THUMBNAIL
    direct, mirrored = _correlations_within(alike, read("texture"))
    likeness = np.where(alike, np.maximum(direct, mirrored), 0)
    matches = likeness > SAME_TEXTURE
    if not matches.any():
        return matches
    separate = alike & (direct > likeness / 2) & _have_their_own_noise(read)
    # An edited image matches every exposure of its scene. It is a copy of the nearest, and must not join the others.
    is_exposure = (separate & matches).sum(1) >= FEWEST_EXPOSURES
    nearest_exposure = np.where(is_exposure & ~separate, likeness, 0).argmax(1)
    is_edited = ~is_exposure & (matches & is_exposure).any(1)
    original = np.where(is_edited, nearest_exposure, np.arange(len(alike)))
    return np.asarray(matches & ~separate[np.ix_(original, original)])


def _have_their_own_noise(read: Reader) -> Matrix:
    """(n, n): whether two images come from one camera, unedited, and yet differ in their lowest bits."""
    camera = np.unique(read("camera"), axis=0, return_inverse=True)[1].reshape(-1, 1)
    grain = read("grain") + GRAIN_FLOOR
    same_grain = np.maximum(grain, grain.T) <= SAME_GRAIN * np.minimum(grain, grain.T)
    direct, mirrored = _correlations(read("noise"))
    own_noise = np.maximum(np.abs(direct), np.abs(mirrored)) < SAME_NOISE
    return np.asarray((camera == camera.T) & same_grain & own_noise)


def _correlations(images: Matrix) -> tuple[Matrix, Matrix]:
    """Between every two images, as they are and with one mirrored. The diagonals are zero."""
    rows = _unit(images)
    direct, mirrored = rows @ rows.T, rows @ _unit(images[:, :, ::-1]).T
    np.fill_diagonal(direct, 0)
    np.fill_diagonal(mirrored, 0)
    return direct, mirrored


def _correlations_within(alike: Matrix, images: Matrix) -> Matrix:
    """(2, n, n): `_correlations`, but zero between images that no chain of `alike` ones joins."""
    found = np.zeros((2, *alike.shape), np.float32)
    labels = np.array(components(len(alike), np.argwhere(alike)))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        found[:, members[:, None], members] = _correlations(images[members])
    return found


def _coarse(thumbnails: Matrix) -> NDArray[np.float32]:
    """A short unit vector for each image, the same as its mirror's."""
    step = THUMBNAIL_SIDE // COARSE_SIDE
    coarse = thumbnails.reshape(-1, COARSE_SIDE, step, COARSE_SIDE, step).mean((2, 4), np.float32)
    return _unit(coarse + coarse[:, :, ::-1])


def _leaves(points: Matrix) -> Iterator[NDArray[np.intp]]:
    """Cut the set into groups of similar images with random projection trees; a large set, several times."""
    count = len(points)
    random = np.random.default_rng(0)
    pending = [np.arange(count)] * (TREES if count > LEAF_SIZE else 1)
    while pending:
        members = pending.pop()
        if len(members) <= LEAF_SIZE:
            yield members
        else:
            order = np.argsort(points[members] @ random.normal(size=COARSE_SIDE**2), kind="stable")
            pending += np.array_split(members[order], 2)


def _unit(images: Matrix) -> NDArray[np.float32]:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    return rows


def _as_array(hex_digest: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)
