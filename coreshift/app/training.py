"""Train an encoder for `fit`, through the same stores and stages as a project, in a temporary folder."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from coreshift.config.params import Params
from coreshift.config.schema import Settings
from coreshift.images import Pixels
from coreshift.storage.hashing import array_digest
from coreshift.storage.layout import Layout
from coreshift.storage.store import Columns, write_store
from coreshift.trainer.calibration.conformal import images_needed
from coreshift.trainer.detectors import Encoder
from coreshift.trainer.embedding.given import GivenSet, Member
from coreshift.trainer.runs import Run
from coreshift.trainer.training.train import rows_to_train_on, train


def hold_out(given: GivenSet, params: Params) -> tuple[GivenSet, GivenSet]:
    """Split into the images to train on, and enough others to calibrate on. Copies stay together."""
    groups = list(dict.fromkeys(image.copies for image in given.members))
    share = min(math.ceil(params.pair.calibration * len(groups)), len(groups) // 2)
    held = set(groups[: max(share, images_needed(params.score.false_alarm_rate))])
    return given.only(set(groups) - held), given.only(held)


def train_encoder(given: GivenSet, params: Params, settings: Settings) -> Encoder[Any]:
    with tempfile.TemporaryDirectory(prefix="coreshift-") as scratch:
        compute = params.compute
        if "cache" not in compute.model_fields_set:
            compute = compute.model_copy(update={"cache": Path(scratch)})
        layout = Layout("images", Path(scratch))
        run = Run(layout, params.detectors[0], params.seeds[0], settings, params.train.precision, compute)
        _write_store(given, rows_to_train_on(run, given.rows), layout)
        if run.spec.uses_twins:
            from coreshift.pipeline.aood.saliency import build_saliency
            from coreshift.pipeline.aood.twins import build_aood
            from coreshift.pipeline.workers.jobs import open_workers

            with open_workers(compute, processes=False) as workers:
                build_saliency(params.saliency, layout, workers)
                build_aood(params.aood, layout, workers)
        train(run)
        return run.load_encoder()


def _write_store(given: GivenSet, rows: list[int], layout: Layout) -> None:
    """Only these rows of the set are stored, so that no twin is crafted in vain."""
    chosen = list(_tiles_by_image(given, rows))
    images = replace(given, members=[member for member, _ in chosen])
    columns: Columns = {
        "path": [member.named.name for member, tiles in chosen for _ in tiles],
        "sha256": [member.pixels for member, tiles in chosen for _ in tiles],
        "tile": [tile for _, tiles in chosen for tile in tiles],
        "pixels": [],
    }

    def pixels() -> Iterator[Pixels]:
        for image, (_, tiles) in zip(images, chosen, strict=True):
            columns["pixels"] += map(array_digest, image.tiles[tiles])
            yield from image.tiles[tiles]

    side = given.preprocessing.size
    with write_store(layout.store("train"), {"preprocessing": given.preprocessing.model_dump()}) as store:
        store.add("train", (len(rows), side, side, 3), pixels(), columns)


def _tiles_by_image(given: GivenSet, rows: list[int]) -> Iterator[tuple[Member, list[int]]]:
    """Each image that has one of these rows, with the numbers of those tiles within it."""
    wanted, first_row = set(rows), 0
    for member in given.members:
        if tiles := [tile for tile in range(member.tile_count) if first_row + tile in wanted]:
            yield member, tiles
        first_row += member.tile_count
