"""Train an encoder for `fit`, through the same stores and stages as a project, in a temporary folder."""

import math
import tempfile
from pathlib import Path
from typing import Any

from coreshift.config.params import Params
from coreshift.config.schema import Settings
from coreshift.storage.hashing import array_digest
from coreshift.storage.layout import Layout
from coreshift.storage.store import Columns, write_store
from coreshift.trainer.calibration.conformal import images_needed
from coreshift.trainer.detectors import Encoder
from coreshift.trainer.embedding.given import GivenSet
from coreshift.trainer.runs import Run
from coreshift.trainer.training.train import train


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
        _write_store(given, layout)
        if run.spec.uses_twins:
            from coreshift.pipeline.aood.saliency import build_saliency
            from coreshift.pipeline.aood.twins import build_aood
            from coreshift.pipeline.workers.jobs import open_workers

            with open_workers(compute, processes=False) as workers:
                build_saliency(params.saliency, layout, workers)
                build_aood(params.aood, layout, workers)
        train(run)
        return run.load_encoder()


def _write_store(given: GivenSet, layout: Layout) -> None:
    rows = [(image, tile) for image in given.members for tile in range(image.tile_count)]
    columns: Columns = {
        "path": [image.named.name for image, _ in rows],
        "sha256": [image.pixels for image, _ in rows],
        "tile": [tile for _, tile in rows],
        "pixels": [array_digest(tile) for image in given for tile in image.tiles],
    }
    side = given.preprocessing.size
    with write_store(layout.store("train"), {"preprocessing": given.preprocessing.model_dump()}) as store:
        store.add("train", (len(rows), side, side, 3), (tile for image in given for tile in image.tiles), columns)
