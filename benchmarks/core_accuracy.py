"""Measure `core` on the 13 development pairs, for docs/results.md and docs/core.md.

accuracy  by default and told the kind, with three seeds; and the ablation, with the first
feedback  the test sets after teaching and adapting, and the drift notice, over ten draws
pixels    pixel AUROC and AUPRO, where there are masks
smallest  the smallest painted spot that each kind flags
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

import development
import numpy as np
import scratch
import torch
from development import KINDS, TESTS, TOLD
from doc_tables import both, update_table
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.app.process import tune
from coreshift.config.trainer import Score
from coreshift.images.find import find_images
from coreshift.images.inputs import named_images
from coreshift.storage.store import Store
from coreshift.trainer import stages
from coreshift.trainer.calibration.drift import find_drift, style_of
from coreshift.trainer.calibration.fusion import fit_fusion
from coreshift.trainer.detectors.core.settings import BY_KIND
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.embedding.stored import StoredFeatures
from coreshift.trainer.evaluation.scoring import feedback_sets, fit_run, stored_test_set
from coreshift.trainer.evaluation.test_sets import TestSet, score_set
from coreshift.trainer.inference.prediction import predict
from coreshift.trainer.model import Model
from coreshift.trainer.runs import Run

SEEDS, DRAWS = 3, 10
PIXEL_TRAINING = 50  # images
SPOT_DIAMETERS, SPOTTED_IMAGES = (2, 4, 8, 16, 32), 10
SPOTTED_PAIRS = {"bottle": "`bottle`, 256 px", "solar": "`solar`, 300 px"}
DRIFT_BATCH, DRIFTED_RATE = 32, 0.2  # a shifted batch should draw the notice if it flags more of its normals than this
MASKED = {"bottle": ("mvtec/bottle/test", "good", "mvtec/bottle/ground_truth"),
          "kolektor": ("sets/kolektor/standard", "normal", "sets/kolektor/standard/masks")}  # fmt: skip
Figures = tuple[float, float, float]  # AUROC, false alarms, caught


class LoadedFeatures(StoredFeatures):
    """Keeps each test set in memory, since it is scored many times."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.sets: dict[str, list[Embedded]] = {}

    def images(self, store: Store, name: str) -> Iterator[Embedded]:
        if name not in self.sets:
            self.sets[name] = list(super().images(store, name))
        return iter(self.sets[name])


@cache
def build(pair: str, seed: int) -> None:
    if seed == 0:
        scratch.stages(pair, "segment", "pair")
    stages.train(pair, "core", str(seed))
    stages.embed(pair, "core", str(seed))


def fitted(pair: str, seed: int, kind: str = "anything") -> tuple[Model, StoredFeatures, Store]:
    """Only `defects` changes the images and so the features. The other kinds are weights."""
    settings = BY_KIND[kind]  # type: ignore[index]
    pair += TOLD if kind == "defects" else ""
    build(pair, seed)
    run = stages.load_run(pair, "core", str(seed))
    features = LoadedFeatures(run)
    return fit_run(run, features, settings, Score().false_alarm_rate), features, Store(run.layout.store("test"))


def figures(test: TestSet) -> Figures:
    rows = score_set(test)
    scores, novel = np.array([row.score for row in rows]), np.array([row.novel for row in rows])
    flagged = scores > test.model.threshold
    return roc_auc_score(novel, scores), flagged[~novel].mean(), flagged[novel].mean()


def without_head(model: Model, name: str) -> Model | None:
    heads = [head._replace(weight=0) if head.name == name else head for head in model.scorer.heads]
    if not any(head.weight for head in heads) or not model.memory.home_reference:
        return None
    fusion, calibration = fit_fusion(heads, model.memory.home_reference)
    return replace(model, fusion=fusion, calibration=calibration)


def accuracy() -> None:
    measured: dict[tuple[str, str], list[list[Figures]]] = defaultdict(list)
    ablated: dict[tuple[str, str], list[list[Figures]]] = defaultdict(list)
    for pair in KINDS:
        for seed in range(SEEDS):
            for suffix in ("", TOLD):
                model, features, test = fitted(pair, seed, KINDS[pair] if suffix else "anything")
                variants = {"All three": model}
                for head in model.scorer.heads if seed == 0 else ():
                    # With no head left, a detector is at chance.
                    variants[f"No `{head.name}`"] = without_head(model, head.name)  # type: ignore[assignment]
                for label, variant in variants.items():
                    sets = (stored_test_set(name, name, variant, features, test) for name in TESTS)
                    found = list(map(figures, sets)) if variant else [(0.5, 0.0, 0.0)] * len(TESTS)
                    if variant is model:
                        measured[pair, suffix].append(found)
                    if seed == 0:
                        ablated[label, suffix].append(found)
    by_pair = {pair: [np.mean(measured[pair, suffix], 0) for suffix in ("", TOLD)] for pair in KINDS}
    by_pair["**Mean**"] = list(np.mean(list(by_pair.values()), 0))
    rows = [
        [pair, KINDS.get(pair, "-"), *(cell for each in means for cell in (both(*each[:, 0]), both(*each[0, 1:])))]
        for pair, means in by_pair.items()
    ]
    flags = "False alarms / caught"
    update_table("results.md", "core", ["Pair", "Kind", "AUROC, default", flags, "AUROC, told", flags], rows, keys=1)
    labels = dict.fromkeys(label for label, _ in ablated)
    rows = [[label, *(both(*np.mean(ablated[label, suffix], 0)[:, 0]) for suffix in ("", TOLD))] for label in labels]
    update_table("core.md", "ablation", ["Heads", "Default", "Told the kind"], rows, keys=1)


def drift_notices(model: Model, features: StoredFeatures, test: Store) -> dict[str, list[bool]]:
    """Whether the notice of a new style is given, for batches that should draw it and for those that should not."""
    assert model.memory.home_reference
    normal_styles, random = model.memory.home_reference.style.numpy(), np.random.default_rng(0)
    notices: dict[str, list[bool]] = {"shifted": [], "standard": []}
    for name, novel_count in (("shifted", 0), ("standard", DRIFT_BATCH // 2)):
        labelled = list(stored_test_set(name, name, model, features, test).images)
        for _ in range(DRAWS):
            batch: list[Embedded] = []
            for novel, count in ((False, DRIFT_BATCH - novel_count), (True, novel_count)):
                kind = [image for image, is_novel in labelled if is_novel == novel]
                batch += [kind[index] for index in random.permutation(len(kind))[:count]]
            scores = model.scores(batch)
            flagged = sum(map(bool, model.verdicts(scores)[1]))
            styles = np.stack([style_of(image.tiles) for image in batch])
            drift = find_drift(scores.numpy(), flagged, styles, normal_styles, model.card.false_alarm_rate)
            if name == "standard" or flagged > DRIFTED_RATE * len(batch):
                notices[name].append(drift is not None and drift.cause == "style")
    return notices


def feedback() -> None:
    by_set: dict[str, list[Sequence[float]]] = defaultdict(list)
    notices: dict[str, list[bool]] = defaultdict(list)
    for pair in KINDS:
        model, features, test = fitted(pair, 0)
        draws = {name: [figures(stored_test_set(name, name, model, features, test))] for name in TESTS}
        for draw in range(DRAWS):
            for test_set in feedback_sets(model, features, test, Score().adapt_images, draw):
                draws.setdefault(test_set.name, []).append(figures(test_set))
        for name, found in draws.items():
            by_set[name].append(np.mean(found, 0).tolist())
        for name, given in drift_notices(model, features, test).items():
            notices[name] += given
    rows = [
        [f"`{name}`", str(len(pairs)), *(f"{100 * v:.1f}" for v in np.mean(pairs, 0))] for name, pairs in by_set.items()
    ]
    update_table("results.md", "feedback", ["Test set", "Pairs", "AUROC", "False alarms", "Caught"], rows, keys=1)
    titles = {"shifted": "Shifted normal images, over 20% flagged", "standard": "Home images, half of them novel"}
    rows = [[titles[name], str(len(given)), f"{100 * fmean(given):.0f}"] for name, given in notices.items()]
    update_table("results.md", "drift", ["Batches", "Count", "Reported as a new style"], rows, keys=1)


def pixels() -> None:
    rows = []
    for pair, (folder, normal, masks) in MASKED.items():
        images = scratch.RAW / folder
        novel = [path for path in sorted(images.iterdir()) if path.name not in (normal, "masks")]
        training, cells = list(find_images(images.parent / "train"))[:PIXEL_TRAINING], []
        for options in ({}, {"looking_for": "defects"}, {"detector": "knn"}):
            detector = Detector().set_params(**options).fit(training)
            metrics = detector.evaluate(images / normal, novel, scratch.empty("evaluation"), scratch.RAW / masks)
            cells.append(both(metrics["pixel_auroc"], metrics["aupro"]))
        rows.append([pair, *cells])
    update_table("results.md", "pixels", ["Pair", "`core`", "`core`, `defects`", "`knn`, `mahalanobis`"], rows, keys=1)


def with_spot(image: Embedded, diameter: int, number: int) -> Image.Image:
    """The image's file with a disc in its middle half, white on a dark ground and black on a light one."""
    picture = Image.open(image.name).convert("RGB")
    x, y = (np.random.default_rng(number).uniform(0.25, 0.75, 2) * picture.size).astype(int).tolist()
    colour = "white" if np.asarray(picture)[y, x].mean() < 128 else "black"
    ImageDraw.Draw(picture).ellipse((x, y, x + diameter - 1, y + diameter - 1), colour)
    return picture


def smallest() -> None:
    def smallest_flagged(pair: str, kind: str) -> str:
        model, features, test = fitted(pair, 0, kind)
        normal = [image for image, novel in stored_test_set("", "standard", model, features, test).images if not novel]
        for diameter in SPOT_DIAMETERS:
            spotted = [with_spot(image, diameter, number) for number, image in enumerate(normal[:SPOTTED_IMAGES])]
            if fmean(bool(result.novel) for _, result in predict(model, named_images(spotted), [])) >= 0.9:
                return f"{diameter} px"
        return f"over {SPOT_DIAMETERS[-1]} px"

    rows = [[f"`{kind}`", *(smallest_flagged(pair, kind) for pair in SPOTTED_PAIRS)] for kind in BY_KIND]
    update_table("core.md", "smallest", ["Kind", *SPOTTED_PAIRS.values()], rows, keys=1)


def main() -> None:
    parts = {"accuracy": accuracy, "feedback": feedback, "pixels": pixels, "smallest": smallest}
    names = scratch.enter(scratch.parser(__doc__, "core"), parts).names
    development.configure()
    tune()
    with torch.no_grad():
        for name in names:
            parts[name]()


if __name__ == "__main__":
    main()
