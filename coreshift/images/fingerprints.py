"""What is compared of an image to find its copies: a thumbnail, its texture and its noise."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coreshift.images.decode import Decoded
from coreshift.storage.hashing import array_digest, digest
from coreshift.storage.temporary import temporary_file

Matrix = NDArray[Any]
Fingerprint = dict[str, Matrix]

THUMBNAIL_SIDE, TEXTURE_SIDE, NOISE_SIDE = 32, 96, 32
SMOOTHING, NEIGHBOURHOOD, CONTRAST_WINDOW = 0.7, 2.0, 1.5  # of the texture's Gaussian filters, in pixels
FAINTEST_CURVATURE = 0.1  # gray levels; below this lies rounding
CLIPPED = 8  # gray levels from black or white, where part of the noise is cut off
TEXTURE_STEPS = 30  # to a unit, in int8
TEXTURED_TOGETHER = 4  # images, whose arrays then stay in the processor's cache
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
    """The fields of `RECORD`: about 11 kB."""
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
        self._file = temporary_file(self, THUMBNAIL_SIDE**2)  # a small buffer, since each read fills it
        self._places: dict[str, int] = {}
        self._textured: set[str] = set()  # those whose texture has taken the place of `small`

    def add(self, key: str, parts: Fingerprint) -> None:
        self._file.seek(RECORD.itemsize * self._places.setdefault(key, len(self._places)))
        self._file.write(np.array(tuple(parts[name] for name in RECORD.names or ()), RECORD).tobytes())
        self._textured.discard(key)

    def read(self, keys: Sequence[str], part: str) -> Matrix:
        """One part of each of these fingerprints, stacked: a field of `RECORD`, or `texture`."""
        if part == "texture":
            for batch in batched(set(keys) - self._textured, TEXTURED_TOGETHER, strict=False):
                self._make_textures(batch)
            return self.read(keys, "small").view(np.int8)
        stacked = np.empty(len(keys), RECORD[part])
        for key, row in zip(keys, stacked, strict=True):
            self._seek(key, part)
            self._file.readinto(row)
        return stacked

    def _make_textures(self, keys: Sequence[str]) -> None:
        for key, texture in zip(keys, textures(self.read(keys, "small")), strict=True):
            self._seek(key, "small")
            self._file.write(texture.tobytes())
            self._textured.add(key)

    def _seek(self, key: str, part: str) -> None:
        self._file.seek(RECORD.itemsize * self._places[key] + RECORD.fields[part][1])  # type: ignore[index]


def textures(grays: Matrix) -> NDArray[np.int8]:
    """For (n, side, side) images: the curvature along the local edge direction, as a share of all curvature nearby.

    On an outline it is zero.
    """
    gray = _blur(grays.astype(np.float32), SMOOTHING)
    padded = np.pad(gray, ((0, 0), (1, 1), (1, 1)), mode="edge")
    xx = padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2] - 2 * gray
    yy = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] - 2 * gray
    xy = (padded[:, 2:, 2:] + padded[:, :-2, :-2] - padded[:, 2:, :-2] - padded[:, :-2, 2:]) / 4
    # The structure tensor gives the cosine and sine of twice the angle of the dominant gradient.
    dy, dx = np.gradient(gray, axis=(1, 2))
    cosine, sine = _blur(dx**2 - dy**2, NEIGHBOURHOOD), _blur(2 * dx * dy, NEIGHBOURHOOD)
    length = np.sqrt(cosine**2 + sine**2) + 1e-12
    along_edge = (xx + yy) / 2 - ((xx - yy) / 2 * cosine + xy * sine) / length
    curvature = np.sqrt(_blur(xx**2 + yy**2 + 2 * xy**2, CONTRAST_WINDOW))
    steps = TEXTURE_STEPS * along_edge / (curvature + FAINTEST_CURVATURE)
    return np.asarray(steps.round().clip(-127, 127), np.int8)


def _blur(images: Matrix, deviation: float) -> Matrix:
    """A Gaussian filter. At this size, two matrix products are several times faster than sliding it."""
    weights = _gaussian_matrix(deviation)
    blurred: Matrix = weights @ images @ weights.T
    return blurred


@cache
def _gaussian_matrix(deviation: float) -> Matrix:
    from scipy.ndimage import gaussian_filter1d

    return np.asarray(gaussian_filter1d(np.eye(TEXTURE_SIDE, dtype=np.float32), deviation, axis=0))


def _noise(gray: Matrix) -> tuple[NDArray[np.int8], float]:
    """At a grid of the image's own pixels: the lowest bit as -1 or 1, or 0 where clipped; and the mean grain."""
    rows, columns = map(_symmetric_grid, gray.shape)
    corners = gray.take(rows, 0).take(columns, 2).astype(np.int16)  # (2, side, 2, side)
    (here, right), (below, diagonal) = corners.swapaxes(1, 2)
    is_unclipped = (here > CLIPPED) & (here < 255 - CLIPPED)
    lowest_bit = np.where(is_unclipped, 2 * (here & 1) - 1, 0)
    differences = np.abs(here - right - below + diagonal)[is_unclipped]
    # Averaging square roots keeps the few samples on an edge from deciding.
    grain = float(np.sqrt(differences).mean() ** 2) if differences.size else 0.0
    return lowest_bit.astype(np.int8), grain


@lru_cache
def _symmetric_grid(length: int) -> NDArray[np.intp]:
    """(2, side): positions that a mirror maps onto one another, and the one after each."""
    first_half = (2 * np.arange(NOISE_SIDE // 2) + 1) * length // (2 * NOISE_SIDE)
    positions = np.concatenate([first_half, length - 1 - first_half[::-1]])
    return np.stack([positions, (positions + 1) % length])


def _as_array(hex_digest: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(hex_digest), np.uint8)
