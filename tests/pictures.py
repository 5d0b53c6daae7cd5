"""Small synthetic images."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def picture(seed, size=(48, 48)):
    """Smooth random colours; no two seeds are alike."""
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def shape(seed, novel=False, ground=(40, 40, 40), size=64):
    """A disc on a noisy ground. A novel one is a square of the same area."""
    random = np.random.default_rng([seed, novel])
    image = Image.new("RGB", (size, size), ground)
    (x, y), radius = random.uniform(0.35, 0.65, 2) * size, random.uniform(0.18, 0.3) * size
    colour, draw = tuple(random.integers(160, 256, 3).tolist()), ImageDraw.Draw(image)
    if novel:
        half = radius * np.sqrt(np.pi) / 2
        draw.rectangle((x - half, y - half, x + half, y + half), colour)
    else:
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return Image.fromarray((np.asarray(image) + random.normal(0, 5, (size, size, 3))).clip(0, 255).astype(np.uint8))


def save(path, image=None, **options):
    """Save an image; by default, a picture that is particular to the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or picture(list(str(path).encode()))).save(path, **options)
    return path


def fill(folder, count, start=0):
    return [save(f"{folder}/{index:03}.png") for index in range(start, start + count)]


def fill_shapes(folder, count, start=0, **options):
    return [save(f"{folder}/{seed:03}.png", shape(seed, **options)) for seed in range(start, start + count)]


def rows(path):
    """A CSV file's rows."""
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def write_dicom(path, values, bits, interpretation="MONOCHROME2", **tags):
    from pydicom import Dataset, uid

    data = Dataset()
    data.set_pixel_data(values, interpretation, bits)
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return data
