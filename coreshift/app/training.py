"""Train an encoder for `fit`, through the same stores and stages as a project, in a temporary folder."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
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
from coreshift.trainer.embedding.given import GivenSet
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
    every = [(place, tile) for place, member in enumerate(given.members) for tile in range(member.tile_count)]
    chosen = [every[row] for row in rows]
    columns: Columns = {
        "path": [given.members[place].named.name for place, _ in chosen],
        "sha256": [given.members[place].pixels for place, _ in chosen],
        "tile": [tile for _, tile in chosen],
        "pixels": [],
    }

    def tiles() -> Iterator[Pixels]:
        by_image = {place: [tile for _, tile in own] for place, own in groupby(chosen, itemgetter(0))}
        images = replace(given, members=[given.members[place] for place in by_image])
        for image, own in zip(images, by_image.values(), strict=True):
            columns["pixels"] += map(array_digest, image.tiles[own])
            yield from image.tiles[own]

    side = given.preprocessing.size
    with write_store(layout.store("train"), {"preprocessing": given.preprocessing.model_dump()}) as store:
        store.add("train", (len(rows), side, side, 3), tiles(), columns)
