"""The `score` stage: fit and calibrate a scorer on stored features, then score the test sets."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import PurePath

from coreshift.config.schema import Settings
from coreshift.storage.hashing import digest, uniform
from coreshift.storage.store import RowSet, Store
from coreshift.trainer.detectors.base.features import join
from coreshift.trainer.embedding.encode import Embedded, Embedder
from coreshift.trainer.embedding.stored import StoredFeatures, training_rows
from coreshift.trainer.evaluation.test_sets import TestSet, write_evaluation
from coreshift.trainer.fitting.adapt import adapt, site_images_needed
from coreshift.trainer.fitting.fit import fit_model, new_card
from coreshift.trainer.fitting.update import add_novel
from coreshift.trainer.model import Model
from coreshift.trainer.runs import Run

LABELLED_IMAGES = 5  # novel ones from `standard`, for the sets whose names end in _taught
NOVEL_SHARE = 0.05  # of the images that `adapt` gets


def score(run: Run, settings: Settings, rate: float, adapt_images: int) -> None:
    """Write the run's model, and its scores on every test set."""
    features, test = StoredFeatures(run), Store(run.layout.store("test"))
    model = fit_run(run, features, settings, rate)
    model.save(run.model)
    if model.threshold is None:
        print(f"{run.layout.pair} {run.name}: {model.no_threshold}")
    facts = {key: test.attributes[key] for key in ("summary", "shift", "family")}
    facts |= {"test_data": test.digest, "linear_probe": _linear_probe(model, features, run.training_store, test)}
    plain = (stored_test_set(name, name, model, features, test) for name in test.sets)
    write_evaluation(
        model, chain(plain, feedback_sets(model, features, test, adapt_images, run.seed)), facts, run.results
    )


def fit_run(run: Run, features: StoredFeatures, settings: Settings, rate: float) -> Model:
    store = run.training_store
    card = new_card(
        run.detector, run.settings, settings, run.preprocessing, run.precision, run.seed, rate, store.digest
    )
    training, calibration = (features.images(store, name) for name in ("train", "calibration"))
    held_out = calibration if run.spec.is_trained else None
    embedder = Embedder(run.load_encoder(), run.hardware)
    images = training if run.spec.is_trained else chain(training, calibration)
    return fit_model(run.spec, card, embedder, images, held_out, training_rows(store)).model


def feedback_sets(
    model: Model, features: StoredFeatures, test: Store, adapt_images: int, draw: int
) -> Iterator[TestSet]:
    """The test sets again, after teaching and after adapting. No image that was used, nor any copy of it, is tested."""
    if "standard" not in test.sets:
        return

    def images_of(name: str, paths: Collection[str]) -> list[Embedded]:
        return [image for image in features.images(test, name) if image.name in paths]

    test_set = partial(stored_test_set, features=features, store=test)
    labelled = _draw(test["standard"], True, LABELLED_IMAGES, draw, "label", set())
    can_teach = len(labelled) == LABELLED_IMAGES and len(model.calibration) > 0
    taught = add_novel(model, images_of("standard", labelled.values())) if can_teach else None
    if taught:
        yield test_set("standard_taught", "standard", taught, left_out=set(labelled))
    if "shifted" not in test.sets:
        return
    known = set(labelled) | _namesakes(test["shifted"], labelled.values())
    if taught:
        yield test_set("shifted_taught", "shifted", taught, left_out=known)

    site = _draw(test["shifted"], False, adapt_images - round(NOVEL_SHARE * adapt_images), draw, "adapt", set())
    stray_count = round(len(site) * NOVEL_SHARE / (1 - NOVEL_SHARE))
    site |= _draw(test["shifted"], True, stray_count, draw, "adapt", set(site) | known)
    if len(site) < site_images_needed(model):
        return
    images = images_of("shifted", site.values())
    move = partial(adapt, images=images, rows=sum(len(image.tiles) for image in images), digest=digest(sorted(site)))
    yield test_set("shifted_adapted", "shifted", move(model).model, left_out=set(site))
    if taught:
        yield test_set("shifted_adapted_taught", "shifted", move(taught).model, left_out=set(site) | known)


def _namesakes(rows: RowSet, paths: Collection[str]) -> set[str]:
    """The groups of novel images with these files' names. A copy that was restyled elsewhere may show no other way."""
    stems = {PurePath(path).stem for path in paths if PurePath(path).suffix}
    return {group for group, path, is_novel in _described(rows) if is_novel and PurePath(path).stem in stems}


def _described(rows: RowSet) -> Iterator[tuple[str, str, bool]]:
    return zip(rows.columns["group"], rows.columns["path"], rows.columns["novel"], strict=True)


def _draw(rows: RowSet, novel: bool, count: int, draw: int, purpose: str, taken: set[str]) -> dict[str, str]:
    """One image's path from each of up to `count` groups, by group. Half of the groups are always left for testing."""
    paths = {group: path for group, path, is_novel in _described(rows) if is_novel == novel and group not in taken}
    order = sorted(paths, key=lambda group: uniform(draw, purpose, group))
    return {group: paths[group] for group in order[: min(count, len(paths) // 2)]}


def stored_test_set(
    title: str, name: str, model: Model, features: StoredFeatures, store: Store, left_out: Collection[str] = ()
) -> TestSet:
    """The store's set `name` under this title, without the groups that are `left_out`."""
    rows = store[name]
    novel = (rows.columns["novel"][image.start] for image in rows.image_rows())
    labelled = zip(features.images(store, name), novel, strict=True)
    return TestSet(title, model, ((image, is_novel) for image, is_novel in labelled if image.group not in left_out))


def _linear_probe(model: Model, features: StoredFeatures, train: Store, test: Store) -> float | None:
    """CVT's "ID ACC": how well a linear classifier tells the normal images' own classes apart."""
    classes = train["train"].columns["category"]
    has_pooled_feature = model.memory.home and "encoder" in model.memory.home.features
    if "standard" not in test.sets or not has_pooled_feature or not 2 <= len(set(classes)) <= len(classes) / 2:
        return None
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    seen, unseen = (
        join([image.features for image in features.images(store, name)])["encoder"].cpu().numpy()
        for store, name in ((train, "train"), (test, "standard"))
    )
    columns = test["standard"].columns
    rows = [row for row, novel in enumerate(columns["novel"]) if not novel]
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)).fit(seen, classes)
    return float(probe.score(unseen[rows], [columns["category"][row] for row in rows]))
