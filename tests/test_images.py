"""Every file decodes to its picture, or is refused with a true cause."""

import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pictures import picture, save, write_dicom
from PIL import Image, ImageOps
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError
from coreshift.images import decode as decoder
from coreshift.images.find import find_images
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import named_images
from coreshift.images.tiles import tile_boxes
from coreshift.nn.backbones import to_float

SAME_SIZE = Preprocessing(size=48)  # as in format 1
EIGHT_BIT = Preprocessing(size=48, ranges={}, tiles=1)
COLOUR = np.asarray(picture(1))
GRAY = np.asarray(ImageOps.autocontrast(picture(1).convert("L")))


def decode(source, preprocessing):
    return decoder.decode(source, preprocessing).tiles[0]


def trained_on(*sources, **given):
    hashed = [(decoder.content_digest(source), source) for source in sources]
    return decoder.measure_preprocessing(hashed, EIGHT_BIT.model_copy(update=given))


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
    write = tifffile.imwrite if suffix == "tif" else imagecodecs.imwrite
    write(f"a.{suffix}", widen(values, bits))
    assert_decodes_to(f"a.{suffix}", values)
    assert_decodes_to(f"a.{suffix}", values, trained_on(f"a.{suffix}"))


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


@pytest.mark.parametrize(("values", "key"), [(COLOUR, tuple(COLOUR[0, 0].tolist())), (GRAY, int(GRAY[0, 0]))])
def test_a_colour_that_a_png_marks_as_transparent_is_white(here, values, key):
    is_marked = (np.atleast_3d(values) == key).all(2)
    expected = values.copy()
    expected[is_marked] = 255
    assert_decodes_to(save("a.png", Image.fromarray(values), transparency=key), expected)


def test_an_empty_pillow_image_is_refused():
    with pytest.raises(UnreadableImageError, match="shape"):
        decode(Image.new("RGB", (0, 5)), SAME_SIZE)


def test_a_large_jpeg_matches_its_full_decode(here):
    path = save("a.jpg", picture(2, (1600, 900)), quality=95)
    np.testing.assert_array_equal(decode(path, SAME_SIZE), decode(np.asarray(Image.open(path)), SAME_SIZE))


def test_a_small_image_is_enlarged_without_creases():
    def wave(side):
        return np.tile(127.5 + 100 * np.sin(8 * np.pi * (np.arange(side) + 0.5) / side), (side, 1))

    small = np.dstack([wave(32).round().astype(np.uint8)] * 3)
    decoded = decode(small, Preprocessing(size=224))[..., 0]
    resized = 255 * to_float(torch.tensor(small)[None], 224)[0, 0].numpy()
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


def changed(values, where, value):
    values = values.copy()
    values[where] = value
    return values


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_the_training_images_decide_the_range_for_every_image(bits):
    training = [widen(np.asarray(picture(seed)), bits) for seed in range(8)]
    hot, odd = changed(training[0], (0, 0), 65535), widen(COLOUR, 16)
    preprocessing = trained_on(*training, hot, odd)
    assert_decodes_to(widen(GRAY, bits) // 20, GRAY // 20, preprocessing)
    assert_decodes_to(changed(widen(GRAY, bits), (0, 0), 65535), changed(GRAY, (0, 0), 255), preprocessing)
    assert_decodes_to(GRAY, GRAY, preprocessing)
    assert_decodes_to(widen(GRAY, 11), GRAY, trained_on(*training, bit_depth=11))


@pytest.mark.parametrize("no_data", [-9999, -3.4e38, np.nan])
def test_odd_float_values_spoil_only_their_own_pixels(no_data):
    holed = changed(GRAY / np.float32(255), slice(0, 12), no_data)
    for preprocessing in (trained_on(holed), EIGHT_BIT, SAME_SIZE):
        assert_decodes_to(holed, changed(GRAY, slice(0, 12), 0), preprocessing)
        assert_decodes_to(changed(GRAY / 255, (0, 0), 1.01), changed(GRAY, (0, 0), 255), preprocessing)


def test_one_hot_pixel_does_not_darken_an_image_in_format_1():
    assert_decodes_to(changed(widen(GRAY, 12), (0, 0), 4096), changed(GRAY, (0, 0), 255))


def test_a_narrow_band_of_values_keeps_its_detail_and_one_range():
    thermal = 29000 + 4 * GRAY.astype(np.uint16)
    cool, warm = (decode(image, trained_on(thermal))[..., 0].astype(int) for image in (thermal, thermal + 100))
    assert np.ptp(cool) > 180
    assert np.median(warm - cool) == pytest.approx(25 * np.ptp(cool) / 255, abs=2)


def test_another_depth_is_read_by_its_types_range_or_refused_if_that_is_ambiguous():
    for values in (widen(GRAY, 16), GRAY.astype(np.uint32) * 0x01010101, GRAY / 255):
        assert_decodes_to(values, GRAY, EIGHT_BIT)
    for values in (widen(GRAY, 12), GRAY.astype(np.float32), GRAY.astype(np.int16) - 100):
        with pytest.raises(UnreadableImageError, match="do not say what is white"):
            decode(values, EIGHT_BIT)


SCALES = {  # what 0 and 255 become
    "uint8": (0, 255), "uint16": (0, 65535), "uint16 12": (0, 4095), "uint16 10": (0, 1023), "uint32": (0, 2**32 - 1),
    "int16": (-32768, 32767), "int16 12": (0, 4095), "float16": (0, 1), "float32": (0, 1), "float64 8": (0, 255),
}  # fmt: skip


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    depth=st.sampled_from(list(SCALES)),
    photometric=st.sampled_from(["rgb", "minisblack", "miniswhite"]),
    extra=st.sampled_from([None, "unspecified", "unassalpha"]),
    planar=st.booleans(),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    tile=st.sampled_from([None, (16, 32)]),
    preview=st.booleans(),
    orientation=st.integers(1, 8),
    is_trained_on=st.booleans(),
)
def test_any_tiff_decodes_to_its_picture_or_is_refused_with_a_true_cause(
    here, seed, depth, photometric, extra, planar, byteorder, compression, tile, preview, orientation, is_trained_on
):
    image = ImageOps.autocontrast(picture(seed, (40, 56)).convert("RGB" if photometric == "rgb" else "L"))
    (black, white), dtype = SCALES[depth], np.dtype(depth.split()[0])
    levels = np.atleast_3d(image) / 255
    bands = [1 - levels if photometric == "miniswhite" else levels]
    bands += {None: [], "unspecified": [levels[::-1, :, :1]], "unassalpha": [np.ones((56, 40, 1))]}[extra]
    values = black + (white - black) * np.dstack(bands)
    values = (values if dtype.kind == "f" else values.round()).astype(dtype)
    is_planar = planar and values.shape[2] > 1
    with tifffile.TiffWriter("a.tif", byteorder=byteorder) as file:
        if preview:
            file.write(np.zeros((7, 5), np.uint8), subfiletype=1)
        file.write(
            np.moveaxis(values, 2, 0) if is_planar else values.squeeze(),
            photometric=photometric,
            planarconfig="separate" if is_planar else "contig" if values.shape[2] > 1 else None,
            extrasamples=[extra] if extra else None,
            compression=compression,
            tile=tile,
            extratags=[(274, "H", 1, orientation)],
            metadata=None,
        )
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    if is_trained_on or " " not in depth:
        found = decoder.decode("a.tif", trained_on("a.tif") if is_trained_on else EIGHT_BIT).image
        np.testing.assert_allclose(np.asarray(found, int), expected, atol=1)
    else:
        with pytest.raises(UnreadableImageError, match="do not say what is white"):
            decoder.decode("a.tif", EIGHT_BIT)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 1000), st.sampled_from(["png", "jp2", "dcm"]), st.sampled_from([8, 10, 12, 16]), st.booleans())
def test_any_png_jpeg_2000_or_dicom_file_decodes_to_its_picture(here, seed, suffix, bits, is_colour):
    image = np.asarray(ImageOps.autocontrast(picture(seed).convert("RGB" if is_colour else "L")))
    values = image if bits == 8 else widen(image, bits)
    if suffix == "dcm":
        write_dicom("a", values, bits, "RGB" if is_colour else "MONOCHROME2")
    else:
        Path("a").write_bytes(imagecodecs.png_encode(values) if suffix == "png" else imagecodecs.jpeg2k_encode(values))
    assert_decodes_to("a", image, trained_on("a"))


@pytest.mark.parametrize("options", [{"compression": "jpeg", "quality": 98}, {"compression": "tiff_lzw"}])
@pytest.mark.parametrize("mode", ["RGB", "P", "1", "YCbCr"])
def test_tiffs_that_pillow_writes_read_as_pillow_reads_them(here, mode, options):
    path = save("a.tif", picture(1).convert(mode), **({} if mode in "P1" and "quality" in options else options))
    assert np.abs(decode(path, EIGHT_BIT) - np.asarray(Image.open(path).convert("RGB"), int)).mean() < 1


def item(**tags):
    data = Dataset()
    data.update(tags)
    return [data]


def test_ct_files_with_the_same_hounsfield_values_are_one_picture(here):
    units = 4 * GRAY.astype(np.int16) - 500
    write_dicom("signed", units, 16, Modality="CT")
    write_dicom("offset", (units + 1024).astype(np.uint16), 12, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    rescale = item(PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=-1024))
    write_dicom("enhanced", (units + 1024) // 2, 16, Modality="CT", SharedFunctionalGroupsSequence=rescale)
    write_dicom("padded", changed(units, slice(0, 9), 32000), 16, Modality="CT", PixelPaddingValue=32000)
    for preprocessing in (trained_on("offset"), trained_on("padded"), EIGHT_BIT, SAME_SIZE):
        expected = decode("signed", preprocessing)
        assert np.corrcoef(expected[..., 0].ravel(), GRAY.ravel())[0, 1] > 0.995
        assert_decodes_to("offset", expected, preprocessing)
        assert_decodes_to("enhanced", expected, preprocessing)
        if preprocessing is not SAME_SIZE:
            assert_decodes_to("padded", changed(expected, slice(0, 9), 0), preprocessing)


def test_dicom_tables_and_windows_are_applied_to_gray_and_never_to_colour(here):
    table = {"LUTDescriptor": [256, 0, 16], "LUTData": (257 * np.arange(256)[::-1]).astype("<u2").tobytes()}
    for name in ("ModalityLUTSequence", "VOILUTSequence"):
        write_dicom(name, 255 - GRAY, 8, **{name: item(**table)})
        assert_decodes_to(name, GRAY, EIGHT_BIT)
    window = item(FrameVOILUTSequence=item(WindowCenter=1128, WindowWidth=256))
    write_dicom("enhanced", GRAY + np.uint16(1000), 16, PerFrameFunctionalGroupsSequence=window)
    assert_decodes_to("enhanced", GRAY, EIGHT_BIT)
    write_dicom("colour", COLOUR, 8, "RGB", WindowCenter=40, WindowWidth=20)
    assert_decodes_to("colour", COLOUR, EIGHT_BIT)


def test_dicom_without_a_preamble_is_found_and_read(here):
    data = write_dicom("whole", GRAY, 8)
    Path("in").mkdir()
    Path("in/with_meta").write_bytes(Path("whole").read_bytes()[132:])
    data.preamble, data.file_meta = None, type(data.file_meta)()
    data.save_as("in/bare", implicit_vr=True, little_endian=True)
    found = list(find_images(Path("in")))
    assert len(found) == 2
    for path in found:
        assert_decodes_to(path, GRAY)


def test_compressed_dicom_heic_and_avif_open_with_the_extra(here):
    pillow_heif = pytest.importorskip("pillow_heif")
    data = write_dicom("a.dcm", widen(GRAY, 12), 12)
    data.PixelData = encapsulate([imagecodecs.ljpeg_encode(widen(GRAY, 12), bitspersample=12)])
    data.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    data.save_as("a.dcm")
    assert_decodes_to("a.dcm", GRAY)
    pillow_heif.from_pillow(picture(1)).save("a.heic", quality=-1, chroma=444)
    for path in ("a.heic", save("a.avif", picture(1), quality=100, subsampling="4:4:4")):
        assert np.abs(decode(path, EIGHT_BIT) - COLOUR.astype(int)).mean() < 1.5


def test_heic_without_the_extra_names_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImageError, match=r'pip install "\.\[formats\]"'):
        decode(b"\0\0\0\x18ftypheic" + bytes(200), EIGHT_BIT)


def test_channels_first_is_read_where_it_is_plain_and_refused_where_it_is_not():
    first = COLOUR.transpose(2, 0, 1)
    for images in (torch.tensor(first), torch.tensor(first)[None] / 255, [first], first[None]):
        ((_, source),) = named_images(images)
        assert_decodes_to(source, COLOUR, EIGHT_BIT)
    with pytest.raises(CoreshiftError, match="one colour image or 3 gray ones"):
        list(named_images(first))


@given(st.integers(20, 3000), st.integers(20, 3000), st.integers(1, 3))
def test_tiles_cover_every_pixel_and_keep_the_aspect(width, height, across):
    try:
        boxes = tile_boxes((width, height), Preprocessing(size=32, tiles=across))
    except UnreadableImageError:
        assert across**2 * max(width, height) / min(width, height) > 400
        return
    covered = np.zeros((height, width), bool)
    for left, top, right, bottom in boxes:
        assert 0 <= left < right <= width and 0 <= top < bottom <= height
        assert 2 / 3 <= (right - left) / (bottom - top) <= 3 / 2 if len(boxes) == 1 else right - left == bottom - top
        covered[top:bottom, left:right] = True
    assert covered.all()


@pytest.mark.parametrize(("side", "size", "tiles"), [(100, 224, 1), (300, 294, 1), (900, 448, 2), (3000, 448, 3)])
def test_looking_for_defects_keeps_the_training_images_resolution(side, size, tiles):
    image = np.zeros((side, side + 50), np.uint8)
    assert (found := trained_on(image, size=224, looking_for="defects")).size == size
    assert (found.tiles, trained_on(image, size=224).tiles) == (tiles, 1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_files_resolution_is_that_of_its_array(tmp_path, name):
    image = picture(1).resize((350, 300))
    file = save(tmp_path / name, image)
    assert trained_on(file, looking_for="defects") == trained_on(np.asarray(image), looking_for="defects")
