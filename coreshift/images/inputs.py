"""Name the images behind whatever a user passes: files, folders, PIL images, arrays or tensors."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from coreshift.errors import CoreshiftError
from coreshift.images.decode import ImageLike
from coreshift.images.find import find_images

if TYPE_CHECKING:
    from torch import Tensor

type Images = ImageLike | Tensor | Iterable[ImageLike | Tensor | Named]

MOST_CHANNELS = 4
CHANNEL_COUNTS = (1, 3, 4)


class Named(NamedTuple):
    """An image, with its path or its position among the inputs."""

    name: str
    source: ImageLike


def named_images(images: Images) -> Iterator[Named]:
    """Yield each image. A folder gives its images in name order, and a stack gives its rows."""
    for index, image in enumerate([images] if _is_one_input(images) else images):  # type: ignore[arg-type]
        if isinstance(image, Named):
            yield image
        elif not isinstance(image, str | os.PathLike):
            yield Named(f"image {index}", _channels_last(image))
        elif Path(image).is_dir():
            found = None
            for found in find_images(Path(image)):
                yield Named(str(found), found)
            if found is None:
                raise CoreshiftError(f"The folder {image} holds no images.")
        else:
            yield Named(str(image), Path(image))


def _is_one_input(images: Any) -> bool:
    if not (isinstance(images, np.ndarray) or _is_tensor(images)):
        return isinstance(images, str | os.PathLike | bytes | Image.Image) or not isinstance(images, Iterable)
    if images.ndim != 3:
        return bool(images.ndim == 2)
    if images.shape[2] <= MOST_CHANNELS:
        return True
    if _is_tensor(images):
        return len(images) in CHANNEL_COUNTS
    if len(images) in (3, 4):
        raise CoreshiftError(
            f"An array of shape {images.shape} may be one colour image or {len(images)} gray ones. "
            "Pass `[array]` for one image, or `list(array)` for several."
        )
    return False


def _channels_last(image: Any) -> Any:
    if _is_tensor(image):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
    is_volume = isinstance(image, np.ndarray) and image.ndim == 3
    if is_volume and len(image) in CHANNEL_COUNTS and image.shape[2] > MOST_CHANNELS:
        return image.transpose(1, 2, 0)
    return image


def _is_tensor(value: object) -> bool:
    return hasattr(value, "detach")  # so that listing files need not import torch
