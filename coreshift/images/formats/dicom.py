"""DICOM, by pydicom and its own modality and VOI functions."""

import warnings
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from coreshift.images.formats.raster import (
    HOUNSFIELD,
    INSTALL_FORMATS,
    Raster,
    UnreadableImageError,
    check_frames,
    check_size,
    from_array,
    without,
)

HEADER_BYTES = 132
# Without a preamble, a file starts with a tag of group 2 or 8 and a low element number.
FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
FAR_BEYOND_ANY_WINDOW = 1e12


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM" or (header[:2] in FIRST_GROUPS and _starts_with_element(header))


def _starts_with_element(header: bytes) -> bool:
    """Whether a low element number follows, and then two capitals for the value's type, or a short even length."""
    element, length = int.from_bytes(header[2:4], "little"), int.from_bytes(header[4:8], "little")
    is_explicit = header[4:6].isalpha() and header[4:6].isupper()
    return element < 2**8 and (is_explicit or (length < 2**8 and length % 2 == 0))


def read_dicom(file: BinaryIO) -> Raster:
    """Gray values go through the file's rescale or modality table, and then its first window or VOI table."""
    from pydicom import dcmread, pixels

    with warnings.catch_warnings(action="ignore"):  # about tags that break the standard, as most files have
        data = dcmread(file, force=True)
        stored = _stored_values(data)
        if data.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored, data)[..., :3]
            return replace(from_array(colours), declared=(0, 255 if colours.max() <= 255 else 65535))
        if data.SamplesPerPixel > 1:
            return _with_stored_bits(from_array(stored), data)
        _lift_functional_groups(data)
        raster = _gray(stored, data)
    values = without(raster.values, _padding(stored, data))
    return replace(raster, values=values, inverted=data.PhotometricInterpretation == "MONOCHROME1")


def _stored_values(data: Any) -> NDArray[Any]:
    from pydicom import pixels, uid

    if not any(name in data for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UnreadableImageError("it is a DICOM file without pixels, or is cut short")
    check_size(data.Columns, data.Rows)
    check_frames(int(data.get("NumberOfFrames") or 1))
    if "TransferSyntaxUID" not in data.file_meta:
        is_implicit, _ = data.original_encoding
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    syntax = data.file_meta.TransferSyntaxUID
    try:
        return np.asarray(data.pixel_array)
    except RuntimeError:
        if any(line.startswith("pylibjpeg") for line in pixels.get_decoder(syntax).missing_dependencies):
            raise UnreadableImageError(f"{syntax.name} needs a decoder. {INSTALL_FORMATS}") from None
        raise


def _lift_functional_groups(data: Any) -> None:
    """Enhanced files keep their rescale and window in sequences, where pydicom's functions do not look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (data.get(groups) or [])[:1]:
            for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(macro) or [])[:1]:
                    data.update(item)


def _gray(stored: NDArray[Any], data: Any) -> Raster:
    from pydicom import pixels

    if data.get("RescaleSlope") is None or data.get("RescaleIntercept") is None:
        data.RescaleSlope, data.RescaleIntercept = data.get("RescaleSlope") or 1, data.get("RescaleIntercept") or 0
    values = pixels.apply_modality_lut(stored, data)
    if data.get("WindowCenter") is not None and data.get("WindowWidth") and np.ravel(data.WindowWidth)[0] >= 1:
        darkest, brightest = pixels.apply_windowing(np.array([-1, 1]) * FAR_BEYOND_ANY_WINDOW, data)
        windowed = from_array(pixels.apply_windowing(values, data))
        return replace(windowed, declared=(min(darkest, brightest), max(darkest, brightest)))
    if data.get("VOILUTSequence"):
        bits = data.VOILUTSequence[0].LUTDescriptor[2]
        return replace(from_array(pixels.apply_voi(values.round().astype(int), data)), declared=(0, 2**bits - 1))
    if data.get("Modality") == "CT":
        return Raster(values, HOUNSFIELD)
    if data.get("ModalityLUTSequence"):
        return replace(from_array(values), declared=(0, 2 ** data.ModalityLUTSequence[0].LUTDescriptor[2] - 1))
    if (data.RescaleSlope, data.RescaleIntercept) != (1, 0):
        return from_array(values)
    return _with_stored_bits(from_array(stored), data)


def _with_stored_bits(raster: Raster, data: Any) -> Raster:
    """Fewer than 16 stored bits say what white is. A full 16 are often a container for fewer."""
    is_declared = raster.values.dtype.kind == "u" and data.BitsStored < 16
    return replace(raster, declared=(0, 2**data.BitsStored - 1)) if is_declared else raster


def _padding(stored: NDArray[Any], data: Any) -> NDArray[np.bool_]:
    """Where the scanner filled the frame outside its field of view."""
    if (first := data.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    last = data.get("PixelPaddingRangeLimit")
    # Signed padding values are often written as unsigned ones.
    ends = np.array([first, first if last is None else last]).astype(stored.dtype)
    return np.asarray((stored >= ends.min()) & (stored <= ends.max()))
