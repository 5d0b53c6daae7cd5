import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from coreshift.trainer.evaluation.metrics import Scored, auroc_difference, summarise, weighted_metrics
from coreshift.trainer.evaluation.pixels import PixelMetrics
from coreshift.trainer.report.results import RunResult, measure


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


def test_a_count_of_none_or_all_gets_the_exact_interval():
    novel = np.arange(50) < 20
    summary = summarise([scored(novel, novel, flagged=novel)], 50)
    assert (summary["false_alarms"], summary["caught"]) == (0, 20)
    assert summary["false_alarm_rate_high"] == pytest.approx(binomtest(0, 30).proportion_ci().high)
    assert summary["detection_rate_low"] == pytest.approx(binomtest(20, 20).proportion_ci().low)


def test_a_paired_interval_has_delongs_width():
    random, novel = np.random.default_rng(0), np.arange(400) < 150
    first = novel + random.normal(size=400)
    second = first + random.normal(0, 0.4, 400)
    wins = np.subtract(*(scores[novel, None] > scores[~novel] for scores in (first, second)), dtype=float)
    error = np.sqrt(wins.mean(1).var() / 150 + wins.mean(0).var() / 250)
    difference, low, high = auroc_difference([scored(first, novel)], [scored(second, novel)], 1000)
    assert difference == pytest.approx(wins.mean())
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.12)


def test_pixel_metrics_equal_their_definitions():
    masks = np.zeros((3, 20, 20), bool)
    regions = [(0, slice(0, 2), slice(0, 2)), (0, slice(8, 18), slice(5, 15)), (1, slice(3, 7), slice(3, 7))]
    for region in regions:
        masks[region] = True
    maps = (np.random.default_rng(0).normal(size=masks.shape) + masks * np.arange(20)[:, None] / 8).astype(np.float32)
    metrics = PixelMetrics()
    for scores, mask in zip(maps, masks, strict=True):
        metrics.add(scores, mask)
    limits = np.quantile(maps[~masks], 1 - np.linspace(0, 0.3, 300))
    aupro = np.mean([[(maps[region] > limit).mean() for region in regions] for limit in limits])
    expected = {"pixel_auroc": roc_auc_score(masks.ravel(), maps.ravel()), "aupro": aupro}
    assert metrics.result() == pytest.approx(expected, abs=2e-3)
