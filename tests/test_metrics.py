import numpy as np
import pytest
from coreshift.trainer.metrics import Scored, summarise, weighted_metrics
from coreshift.trainer.results import RunResult, measure
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve


def scored(scores, novel, groups=None, flagged=None):
    return Scored(np.asarray(scores, float), np.asarray(novel), groups or range(len(scores)), flagged)


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans(), st.integers(0, 3)), max_size=60))
def test_the_metrics_equal_scikit_learns_with_ties_and_resampling(rows):
    scores, novel, weights = map(np.array, zip(*rows, (3, True, 1), (5, False, 1), strict=True))
    found = weighted_metrics(scored(scores, novel, flagged=scores > 6), weights[None])
    scores, novel = scores.repeat(weights), novel.repeat(weights)
    fpr, tpr, _ = roc_curve(novel, scores, drop_intermediate=False)
    missed, kept, _ = roc_curve(~novel, -scores, drop_intermediate=False)
    assert {name: value[0] for name, value in found.items()} == pytest.approx(
        {
            "auroc": roc_auc_score(novel, scores),
            "aupr": average_precision_score(novel, scores),
            "fpr95": fpr[np.argmax(tpr >= 0.95)],
            "fpr95_cvt": missed[np.argmax(kept >= 0.95)],
            "false_alarm_rate": np.mean(scores[~novel] > 6),
            "detection_rate": np.mean(scores[novel] > 6),
        }
    )


def test_the_interval_has_the_width_that_theory_gives_and_copies_do_not_narrow_it():
    scores, novel = np.random.default_rng(0).normal(size=400), np.arange(400) < 150
    width = 2 * 1.96 * np.sqrt(401 / (12 * 150 * 250))  # Mann-Whitney, with no difference between the classes
    for seed in (scored(scores, novel), scored(scores.repeat(9), novel.repeat(9), np.arange(400).repeat(9).tolist())):
        summary = summarise([seed], 1000)
        assert summary["auroc_high"] - summary["auroc_low"] == pytest.approx(width, rel=0.1)
        assert summary["auroc_low"] < 0.5 < summary["auroc_high"]


def test_seeds_and_families_are_averaged():
    def run(*scores):
        return RunResult(None, {"family": "parts"}, {"standard": scored(scores, [False, False, True, True])})

    metrics = measure({"a": {"cts": [run(0, 1, 2, 3), run(0, 2, 1, 3)]}, "b": {"cts": [run(1, 1, 1, 1)]}}, 50)
    assert metrics["a"]["cts"]["standard"]["auroc"] == 0.875
    assert metrics["a"]["cts"]["standard"]["auroc_std"] == pytest.approx(np.std([1, 0.75], ddof=1))
    assert metrics["parts (mean)"]["cts"]["standard"]["auroc"] == (0.875 + 0.5) / 2


def test_a_set_of_normal_images_reports_false_alarms_and_no_auroc():
    summary = summarise([scored([1, 2, 3, 4], [False] * 4, flagged=np.array([0, 0, 0, 1], bool))], 50)
    assert summary["false_alarm_rate"] == 0.25
    assert "auroc" not in summary
