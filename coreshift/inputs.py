"""Name the images behind whatever a user passes: files, folders, PIL images or arrays."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from coreshift.errors import CoreshiftError
from coreshift.files import find_images
from coreshift.images import ImageLike

Images = ImageLike | Iterable[ImageLike]


def named_images(images: Images) -> Iterator[tuple[str, ImageLike]]:
    """A 3-D array is one colour image if its last axis is at most 4 long, and a stack of gray images if not."""
    one_array = isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4))
    single = one_array or isinstance(images, str | os.PathLike | bytes | Image.Image)
    for index, image in enumerate([images] if single else images):  # type: ignore[arg-type]
        if not isinstance(image, str | os.PathLike):
            yield f"image {index}", image  # type: ignore[misc]
        elif Path(image).is_dir():
            found = None
            for found in find_images(Path(image)):
                yield str(found), found
            if found is None:
                raise CoreshiftError(f"The folder {image} holds no images.")
        else:
            yield str(image), Path(image)
