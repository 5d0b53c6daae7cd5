"""The `segment` stage: object masks for a pair that swaps backgrounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coreshift.config.pipeline import SegmentSettings
from coreshift.images import Pixels
from coreshift.pipeline.pairs.plan import make_plan
from coreshift.pipeline.pairs.sources import Recipe
from coreshift.pipeline.workers.jobs import Workers
from coreshift.storage.layout import Layout
from coreshift.storage.store import write_store

SMALLEST, LARGEST = 0.01, 0.98  # of the image; a mask outside this range has failed
SPECK = 0.001


def build_masks(recipe: Recipe, settings: SegmentSettings, layout: Layout, workers: Workers) -> None:
    """Write a mask for each image that gets a new background. For other pairs the store is empty."""
    if recipe.pair.shift != "background":
        with write_store(layout.store("masks"), {}):
            return
    from coreshift.nn.backbones import weights_digest
    from coreshift.nn.devices import Hardware
    from coreshift.pipeline.shifts.sam import FindBackground
    from coreshift.pipeline.workers.networks import one_thread_each

    plan = make_plan(recipe, workers)
    by_path = {m.entry.sample.path: m.entry for members in plan.sets.values() for m in members if m.restyled}
    entries = list(by_path.values())
    hardware = Hardware.choose(workers.compute.device, settings.precision)
    results = workers.map(
        FindBackground(settings.weights, weights_digest(settings.weights), settings.size, hardware),
        plan.catalogue.pixel_hashes(entries),
        lambda rows: [tiles[0] for tiles in plan.catalogue.images([entries[row] for row in rows])],
        count=None if hardware.device == "cpu" else 1,
    )
    failed = {}

    def masks() -> Iterator[Pixels]:
        for path, result in zip(by_path, results, strict=True):
            mask = object_mask(result["background"], settings.margin)
            if not SMALLEST <= mask.mean() <= LARGEST:
                failed[path] = f"SAM's object mask covers {mask.mean():.0%} of the image"
            yield mask

    size = plan.catalogue.job.preprocessing.size
    with one_thread_each(), write_store(layout.store("masks"), {}) as store:
        columns = {"path": list(by_path), "sha256": [entry.sha256 for entry in entries]}
        store.add("masks", (len(entries), size, size), masks(), columns)
        recipe.refuse([f"{path}: {reason}" for path, reason in failed.items()])
        store.group.attrs["failed"] = failed


def object_mask(background: NDArray[Any], margin: float) -> Pixels:
    """Invert, drop specks, fill holes, and widen by `margin` of the side, which keeps defects on the rim."""
    from scipy import ndimage

    parts, _ = ndimage.label(~background)
    large = np.bincount(parts.ravel()) >= SPECK * parts.size
    mask = ndimage.binary_fill_holes(large[parts] & ~background)
    if mask.any():
        mask = ndimage.distance_transform_edt(~mask) <= margin * len(mask)
    return np.asarray(mask, np.uint8)
