import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from pictures import picture, save, write_dicom
from PIL import Image

from coreshift.backbones import to_float
from coreshift.config.images import Preprocessing
from coreshift.files import find_images
from coreshift.images import UnreadableImageError, decode

SAME_SIZE = Preprocessing(size=48)
COLOUR = np.asarray(picture(1))
GRAY = np.asarray(picture(1).convert("L"))


def widen(values, bits):
    return np.round(values * ((2**bits - 1) / 255)).astype(np.uint16)


def assert_decodes_to(source, expected, preprocessing=SAME_SIZE):
    expected = expected if expected.ndim == 3 else np.dstack([expected] * 3)
    np.testing.assert_allclose(decode(source, preprocessing).astype(int), expected, atol=1)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("PNG", "RGB"),
        ("PNG", "RGBA"),
        ("BMP", "RGB"),
        ("TIFF", "RGB"),
        ("TIFF", "RGBA"),
        ("TIFF", "CMYK"),
        ("WEBP", "RGB"),
    ],
)
def test_colour_forms_agree_whatever_the_extension(here, kind, mode):
    path = save("Ünï 图像.JPG", Image.fromarray(COLOUR).convert(mode), format=kind, lossless=True)
    assert_decodes_to(path, COLOUR)


@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "L"), ("png", "LA"), ("png", "P"), ("bmp", "P"), ("tif", "F"), ("tif", "I")]
)
def test_gray_forms_agree(here, suffix, mode):
    assert_decodes_to(save(f"a.{suffix}", Image.fromarray(GRAY).convert(mode)), GRAY)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("values", [GRAY, COLOUR], ids=["gray", "colour"])
def test_deep_files_keep_their_range(here, suffix, bits, values):
    cv2.imwrite(f"a.{suffix}", widen(values[..., ::-1] if values.ndim == 3 else values, bits))
    assert_decodes_to(f"a.{suffix}", values)


def test_a_dark_deep_image_stays_dark(here):
    assert_decodes_to(widen(GRAY // 20, 16), GRAY // 20)
    assert_decodes_to(widen(GRAY // 4, 12), GRAY // 4)
    assert_decodes_to(widen(GRAY, 10), GRAY, Preprocessing(size=48, bit_depth=10))


def test_dicom_forms_agree(here):
    write_dicom("8", GRAY, 8)
    write_dicom("12", widen(GRAY, 12), 12)
    write_dicom("16", widen(GRAY, 16), 16)
    write_dicom("inverted", 4095 - widen(GRAY, 12), 12, "MONOCHROME1")
    window = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 255.5, "WindowWidth": 511}
    write_dicom("windowed", GRAY.astype(np.int16) + 500, 16, **window)
    assert len(list(find_images(here))) == 5
    for path in find_images(here):
        assert_decodes_to(path, GRAY)
    write_dicom("colour", COLOUR, 8, "RGB")
    assert_decodes_to("colour", COLOUR)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation_is_applied(here, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_decodes_to(save(f"a.{suffix}", Image.fromarray(np.rot90(COLOUR)), exif=exif, lossless=True), COLOUR)


def test_transparent_pixels_are_white_whatever_they_hide():
    assert (decode(np.dstack([COLOUR, 0 * GRAY]), SAME_SIZE) == 255).all()


def test_a_large_jpeg_matches_its_full_decode(here):
    path = save("a.jpg", picture(2, (1600, 900)), quality=95)
    assert np.abs(decode(path, SAME_SIZE).astype(int) - decode(Image.open(path), SAME_SIZE)).mean() < 1


def test_a_small_image_is_enlarged_without_creases():
    def wave(side):
        return np.tile(127.5 + 100 * np.sin(8 * np.pi * (np.arange(side) + 0.5) / side), (side, 1))

    small = np.dstack([wave(32).round().astype(np.uint8)] * 3)
    decoded = decode(small, Preprocessing(size=224))[..., 0]
    resized = 255 * to_float(torch.from_numpy(small)[None], 224)[0, 0].numpy()
    for enlarged in (decoded, resized):
        assert np.abs(enlarged - wave(224))[:, 14:-14].mean() < 2  # bilinear is 3 off


def test_the_crop_is_central():
    assert_decodes_to(np.pad(COLOUR, ((10, 10), (30, 30), (0, 0))), COLOUR, Preprocessing(size=48, crop=48))


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(here, side):
    data = bytearray(save("a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UnreadableImageError, match="limit of 80,000,000 pixels"):
        decode(bytes(data), SAME_SIZE)


def test_damaged_files_and_stacks_are_refused(here):
    whole = save("a.jpg").read_bytes()
    stack = save("b.tif", save_all=True, append_images=[picture(3)])
    for source, reason in [(whole[:-200], "truncated"), (b"", "not a JPEG"), (stack, "several frames")]:
        with pytest.raises(UnreadableImageError, match=reason):
            decode(source, SAME_SIZE)


def test_clutter_is_judged_relative_to_the_root(here):
    root = here / ".hidden" / "set"
    for name in ("a.PNG", "sub/b.dat", ".c.png", "__MACOSX/d.png", ".cache/e.png", "Thumbs.db"):
        save(root / name, format="PNG")
    (root / "readme.txt").write_text("BM is not a bitmap")
    (root / "sub" / "loop").symlink_to(root)
    assert [path.relative_to(root).as_posix() for path in find_images(root)] == ["a.PNG", "sub/b.dat"]
