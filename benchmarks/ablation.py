"""`core` without each of its parts, rescored from the features of the project's runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from coreshift.trainer.detectors.base import join
from coreshift.trainer.detectors.core_scorer import HEADS, WHOLE, CoreScorer
from coreshift.trainer.embedding import load_features
from coreshift.trainer.runs import Run
from pages import Row, auroc_row
from sklearn.metrics import roc_auc_score

from coreshift.config.params import defaults, load
from coreshift.layout import Layout
from coreshift.store import Store


def ablation(pairs: Sequence[str]) -> Iterator[Row]:
    params = load()
    whole = params.score.core
    without = {f"No `{head}`": defaults({f"score.core.weights.{head}": 0}).score.core for head in HEADS}
    measured: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for pair in pairs:
        run = Run(Layout(pair), "core", 0, params.train.core, params.train.precision, params.compute)
        train, test = (Store(run.layout.store(name)) for name in ("train", "test"))
        styled = join([load_features(run, name) for name in train.sets if train[name]])
        plain = styled | {f"view_{name}": styled[name][:, None] for name in (*WHOLE, "patches")}
        unseen = [(test[name].columns["novel"], load_features(run, name)) for name in ("standard", "shifted")]
        for features, variants in ((styled, {"In full": whole, **without}), (plain, {"No styled views": whole})):
            scorer = CoreScorer(whole).fit(features)
            sets = [(novel, scorer.deviations(rows)) for novel, rows in unseen]
            for label, settings in variants.items():
                measured[label].append(tuple(roc_auc_score(novel, CoreScorer(settings).fuse(z)) for novel, z in sets))
    return (auroc_row(label, aurocs) for label, aurocs in measured.items())
