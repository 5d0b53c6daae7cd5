"""Build pairs, as the `pair` stage does."""

from pathlib import Path

import numpy as np

from coreshift.config.datasets import load_far_ood, load_pair, parse_pair
from coreshift.pipeline.pairs.sources import Recipe
from coreshift.pipeline.pairs.write import build_pair
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

DATASETS = Path(__file__).parents[1] / "datasets.yaml"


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
