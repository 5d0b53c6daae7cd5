"""Small synthetic images and pairs."""

from pathlib import Path

import numpy as np
from coreshift.pipeline.pair import build_pair
from coreshift.pipeline.sources import Recipe
from PIL import Image, ImageDraw

from coreshift.config.datasets import load_far_ood, load_pair, parse_pair
from coreshift.layout import Layout
from coreshift.store import Store

DATASETS = Path(__file__).parents[1] / "datasets.yaml"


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


def recipe(params, entry):
    """`entry` is a pair's keys, or the name of a pair in the project's datasets.yaml."""
    pair = load_pair(entry, DATASETS) if isinstance(entry, str) else parse_pair("mine", entry)
    return Recipe("mine", pair, params.pair, load_far_ood(params.pair.far_ood, DATASETS))


def build(params, workers, entry):
    """Run the pair stage, and return all its sets."""
    layout = Layout("mine")
    build_pair(recipe(params, entry), params.shift, layout, workers)
    stores = [Store(layout.store(name)) for name in ("train", "test")]
    return {name: store[name] for store in stores for name in store.sets}


def counts(sets):
    """(normal, novel) in each set, with calibration counted as training."""
    found = {name: (rows.columns["novel"].count(False), sum(rows.columns["novel"])) for name, rows in sets.items()}
    found["train"] = tuple(np.add(found["train"], found.pop("calibration")).tolist())
    return found


def summary():
    return Store(Layout("mine").store("test")).attributes["summary"]


def write_dicom(path, values, bits, interpretation="MONOCHROME2", **tags):
    from pydicom import Dataset, uid

    data = Dataset()
    data.set_pixel_data(values, interpretation, bits)
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
