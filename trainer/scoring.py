"""The `score` stage: fit and calibrate a scorer on stored features, then score the test sets."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from coreshift.config.images import Preprocessing
from coreshift.hashing import digest, uniform
from coreshift.store import RowSet, Store

from .calibration import cross_fitted, distinct
from .detectors import DETECTORS
from .detectors.base import Features, join, take
from .embedding import load_encoder, load_features, training_rows
from .evaluation import TestSet, write_evaluation
from .model import Card, Model
from .runs import Run


def fit_model(run: Run, store: Store, settings: Any, rate: float) -> tuple[Model, dict[str, float]]:
    """Return the model, and the calibration scores by image path."""
    encoder = load_encoder(run)
    kind, sets = DETECTORS[run.detector][1], {name: store[name] for name in store.sets if store[name]}
    fitted_on = list(sets) if kind.cross_fits else ["train"]
    calibrated_on = [name for name in sets if kind.cross_fits or name == "calibration"]
    paths, copies, groups = (
        [sets[name].columns[column][row] for name in calibrated_on for row in training_rows(encoder, sets[name])]
        for column in ("path", "copies", "group")
    )
    features = join([load_features(run, name) for name in fitted_on])
    scorer, scores = kind(settings).fit(features), torch.empty(0)
    if kind.cross_fits and len(set(groups)) > 2:
        scores = cross_fitted(scorer.refitted, features, groups)
    elif paths and not kind.cross_fits:
        scores = scorer(load_features(run, "calibration"))
    card = Card.model_validate(
        {
            "detector": run.detector,
            "seed": run.seed,
            "train": run.settings.model_dump(mode="json"),
            "score": settings.model_dump(mode="json"),
            "precision": run.precision,
            "preprocessing": Preprocessing(**store.attributes["preprocessing"]),
            "false_alarm_rate": rate,
            "data": {"train": store.digest},
        }
    )
    model = Model(card, encoder, scorer, scores[distinct(copies[: len(scores)])], run.hardware)
    return model, dict(zip(paths, scores.tolist(), strict=False))


def score(run: Run, settings: Any, rate: float, adapt_images: int) -> None:
    train = Store(run.layout.store("train"))
    model, _ = fit_model(run, train, settings, rate)
    model.save(run.model)
    if model.threshold is None:
        print(f"{run.layout.pair} {run.name}: {model.no_threshold}")
    store = Store(run.layout.store("test"))
    facts = {key: store.attributes[key] for key in ("summary", "shift", "family")}
    facts |= {"test_data": store.digest, "linear_probe": _linear_probe(run, train, store)}
    write_evaluation(model, _test_sets(run, model, store, adapt_images), facts, run.results)


def _test_sets(run: Run, model: Model, store: Store, adapt_images: int) -> Iterator[TestSet]:
    for name in store.sets:
        images, features = store[name], load_features(run, name)
        yield _test_set(name, model, images, features, torch.arange(len(images)))
        if name == "shifted" and adapt_images > 1 and (split := _adaptation_split(images, adapt_images, run.seed)):
            site, rest = split
            hashes = [images.columns["sha256"][row] for row in site]
            adapted = model.adapted(take(features, site), hashes, digest(hashes))
            yield _test_set("shifted_adapted", adapted, images, features, rest)


def _test_set(name: str, model: Model, images: RowSet, features: Features, rows: Tensor) -> TestSet:
    paths, novel, groups = ([images.columns[key][row] for row in rows.tolist()] for key in ("path", "novel", "group"))
    return TestSet(
        name, model, paths, novel, groups, take(features, rows), lambda some: images.take(rows[some].tolist())
    )


def _adaptation_split(images: RowSet, count: int, seed: int) -> tuple[Tensor, Tensor] | None:
    """Normal images from `count` groups, and the rows of all other groups; None if few normals would be left."""
    groups, novel = images.columns["group"], images.columns["novel"]
    normal = {group: row for row, group in enumerate(groups) if not novel[row]}
    if len(normal) < 1.5 * count:
        return None
    chosen = sorted(normal, key=lambda group: uniform(seed, "adapt", group))[:count]
    rest = [row for row, group in enumerate(groups) if group not in chosen]
    return torch.tensor([normal[group] for group in chosen]), torch.tensor(rest)


def _linear_probe(run: Run, train: Store, test: Store) -> float | None:
    """CVT's "ID ACC": how well a linear classifier tells the normal images' own classes apart."""
    classes = train["train"].columns["category"]
    if "standard" not in test.sets or not 2 <= len(set(classes)) <= len(classes) / 2:
        return None
    if "encoder" not in (features := load_features(run, "train")):
        return None
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    columns = test["standard"].columns
    rows = [row for row, novel in enumerate(columns["novel"]) if not novel]
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    probe.fit(features["encoder"].numpy(), classes)
    unseen = load_features(run, "standard")["encoder"][rows].numpy()
    return float(probe.score(unseen, [columns["category"][row] for row in rows]))
