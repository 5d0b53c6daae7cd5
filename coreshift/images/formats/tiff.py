"""TIFF, by tifffile."""

import logging
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coreshift.images.formats.raster import (
    Raster,
    UnreadableImageError,
    check_frames,
    check_size,
    from_array,
    upright,
    without,
)

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_BANDS = 32
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2
# How many bands make the picture, by photometric interpretation.
PICTURE_BANDS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "SEPARATED": 4}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a fault that matters is raised as well


def read_tiff(file: BinaryIO) -> Raster:
    """Read the largest page. Smaller ones are previews."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = _largest_page(tiff)
        photometric = getattr(page.photometric, "name", str(page.photometric))
        if photometric not in PICTURE_BANDS:
            raise UnreadableImageError(f"its colours are stored as {photometric}; save it as RGB or gray")
        if page.samplesperpixel > MAX_BANDS:
            raise UnreadableImageError(f"its {page.samplesperpixel} bands are over the limit of {MAX_BANDS}")
        # (planes, depth, height, width, interleaved bands) to (height, width, bands)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        raster = _with_alpha(_picture(bands, page, photometric), bands, page, photometric)
        if "GDAL_NODATA" in page.tags and raster.declared is None:
            raster = replace(raster, values=without(raster.values, raster.values == page.nodata))
        return upright(raster, page.tags.valueof("Orientation", 1))


def _largest_page(tiff: Any) -> Any:
    pages = [page for page in tiff.pages if not page.is_mask]
    if not pages:
        raise UnreadableImageError("it holds no image")
    pages += [child for page in pages for child in page.pages or ()]  # a preview may hold the image as a sub-page
    page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    check_size(page.imagewidth, page.imagelength)
    check_frames(page.imagedepth * sum(other.shape[:2] == page.shape[:2] and not other.is_reduced for other in pages))
    return page


def _picture(bands: NDArray[Any], page: Any, photometric: str) -> Raster:
    if photometric == "PALETTE":
        palette = page.colormap.T
        palette = palette >> 8 if palette.max() > 255 else palette
        return from_array(palette.astype(np.uint8)[bands[..., 0]])
    if photometric == "SEPARATED":
        paper = 1 - bands[..., :4] / (2**page.bitspersample - 1)
        return replace(from_array(paper[..., :3] * paper[..., 3:]), declared=(0, 1))
    if photometric == "YCBCR" and "JPEG" not in page.compression.name:  # the JPEG decoder gives RGB itself
        image = Image.frombytes("YCbCr", (page.imagewidth, page.imagelength), bands[..., :3].tobytes())
        return from_array(np.asarray(image.convert("RGB")))
    # Mapping and microscope software writes colour as a gray band and further, unnamed ones.
    unnamed_bands = bands.shape[2] - sum(map(bool, page.extrasamples))
    raster = from_array(bands[..., :3] if unnamed_bands >= 3 else bands[..., 0])
    if isinstance(page.bitspersample, int) and page.bitspersample % 8 and bands.dtype.kind == "u":
        raster = replace(raster, declared=(0, 2**page.bitspersample - 1))
    return replace(raster, inverted=photometric == "MINISWHITE")


def _with_alpha(raster: Raster, bands: NDArray[Any], page: Any, photometric: str) -> Raster:
    """Add the extra band that is marked as alpha. Others, such as infrared, are not part of the picture."""
    first_extra = PICTURE_BANDS[photometric]
    meanings = page.extrasamples
    if not meanings and bands.shape[2] == first_extra + 1:  # OpenCV leaves its alpha unmarked
        meanings = (UNASSOCIATED_ALPHA,)
    for band, meaning in enumerate(meanings, first_extra):
        if meaning in (ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA):
            return replace(raster, alpha=bands[..., band], premultiplied=meaning == ASSOCIATED_ALPHA)
    return raster
