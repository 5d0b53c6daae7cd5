from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coreshift.nn.devices import Hardware
from coreshift.trainer.calibration.conformal import ExpectedRate, images_needed, p_values, threshold
from coreshift.trainer.calibration.drift import find_drift
from coreshift.trainer.calibration.fusion import Fusion
from coreshift.trainer.detectors import Encoder, Settings
from coreshift.trainer.detectors.base.gaussians import low_rank_whitening, whiten
from coreshift.trainer.detectors.base.patches import sample_patches
from coreshift.trainer.detectors.knn import KnnScorer, KnnScoring
from coreshift.trainer.detectors.mahalanobis import MahalanobisScorer, MahalanobisScoring
from coreshift.trainer.embedding.encode import Embedded, Embedder
from coreshift.trainer.fitting.normals import Normals

BLANK = np.zeros((1, 4, 4, 3), np.uint8)


def cross_fitted(fit, features, groups):
    embedder = Embedder(Encoder(Settings(), False), Hardware("cpu", False))
    images = [
        Embedded("", (4, 4), BLANK, {"encoder": row[None]}, copies=str(index), group=str(group))
        for index, (row, group) in enumerate(zip(features["encoder"], groups, strict=True))
    ]
    return Normals.collect(embedder, images, 0, len(images), 0).cross_fitted(KnnScorer, fit).heads[:, 0]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=120), st.sampled_from([0.01, 0.05, 0.1, 0.3]))
def test_an_image_is_over_the_threshold_exactly_when_its_p_value_is_within_the_rate(values, rate):
    calibration, scores = torch.tensor(values).float(), torch.arange(-1, 32, 0.5)
    expected = [(1 + sum(value >= score for value in values)) / (1 + len(values)) for score in scores.tolist()]
    assert p_values(scores, calibration).tolist() == expected
    limit = threshold(calibration, rate)
    assert (limit is None) == (len(values) < images_needed(rate))
    assert [limit is not None and score > limit for score in scores.tolist()] == [p <= rate for p in expected]


@pytest.mark.parametrize(
    "fit", [partial(KnnScorer.fitted, KnnScoring()), partial(MahalanobisScorer.fitted, MahalanobisScoring())]
)
def test_false_alarms_match_the_rate_at_home_and_after_adapting(fit):
    torch.manual_seed(0)
    spread = torch.linspace(0.1, 1, 24)

    def draw(count, shift=0):
        return {"encoder": 1 + spread * torch.randn(count, 24) + shift * (torch.arange(24) % 3 - 1)}

    rates = []
    for _ in range(120):
        train, site = draw(39), draw(19, shift=2)
        fitted = fit(train)
        limit = threshold(cross_fitted(fit, train, range(39)), 0.05)
        new_limit = threshold(cross_fitted(fitted.adapted, site, range(19)), 0.05)
        flags = [
            fitted(draw(200)) > limit,
            fitted(draw(200, 2)) > limit,
            fitted.adapted(site)(draw(200, 2)) > new_limit,
        ]
        rates.append([each.float().mean() for each in flags])
    home, shifted, adapted = np.mean(rates, 0)
    assert 0.035 < home < 0.06
    assert shifted > 0.5
    assert 0.035 < adapted < 0.06


def test_cross_fitting_never_scores_an_image_against_its_own_group():
    features = {"encoder": torch.randn(30, 8).repeat(2, 1)}
    assert cross_fitted(partial(KnnScorer.fitted, KnnScoring(neighbours=1)), features, [*range(30)] * 2).min() > 1e-3


def test_a_baseline_that_leaves_rows_out_equals_one_fitted_on_the_others():
    torch.manual_seed(0)
    generators = np.random.default_rng(0).spawn(30)
    features = {"encoder": torch.randn(30, 8), **sample_patches(torch.randn(30, 4, 5), generators, 30, 90)}
    left_out = torch.arange(30) % 5 == 0
    found = KnnScorer.fitted(KnnScoring(), KnnScorer.leaving_out(features)(left_out))
    expected = KnnScorer.fitted(KnnScoring(), {name: values[~left_out] for name, values in features.items()})
    assert found.patch_means.shape == (4, 5)
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-4)


def test_the_expected_rates_interval_holds_nine_in_ten_of_real_thresholds():
    thresholds = np.sort(np.random.default_rng(0).normal(size=(4000, 59)))[:, -3]
    rates, expected = stats.norm.sf(thresholds), ExpectedRate.of(3 / 60, 59)
    assert np.quantile(rates, [0.05, 0.95]) == pytest.approx([expected.low, expected.high], rel=0.06)
    assert ExpectedRate.of(0.05, 59 + expected.more_images).high <= 0.1 < expected.high


def test_having_more_tiles_than_usual_does_not_raise_the_false_alarms():
    torch.manual_seed(0)
    fusion = Fusion(*torch.ones(5, 1), bias=0, tile_penalty=torch.tensor(0.78), usual_tiles=torch.tensor(1))
    limit = stats.norm.ppf(0.95)
    assert (fusion.image_scores(torch.randn(16000), [16] * 1000) > limit).float().mean() < 0.05
    assert fusion.image_score(torch.tensor([0.0] * 15 + [5])) > limit


def test_low_rank_whitening_gives_the_distances_of_the_full_shrunk_covariance():
    random = np.random.default_rng(0)
    residuals, points = random.normal(size=(9, 30)) * np.linspace(0.1, 3, 30), random.normal(size=(5, 30))
    covariance = residuals.T @ residuals / 9
    floor = 0.4 * np.trace(covariance) / 30
    expected = np.einsum("nd,de,ne->n", points, np.linalg.inv(0.6 * covariance + floor * np.eye(30)), points)
    found = whiten(torch.tensor(points).float(), low_rank_whitening(torch.tensor(residuals), 0.4)).square().sum(1)
    np.testing.assert_allclose(found / floor, expected, rtol=1e-4)


def test_drift_tells_a_new_style_from_novel_content_and_is_not_reported_by_chance():
    random = np.random.default_rng(0)

    def causes(score_shift, style_shift):
        found = []
        for _ in range(200):
            scores, styles = random.normal(size=40) + score_shift, random.normal(size=(40, 8))
            styles[:, 2] += style_shift
            drift = find_drift(scores, int((scores > 1.645).sum()), styles, random.normal(size=(100, 8)), 0.05)
            found.append(drift and drift.cause)
        return found

    assert causes(0, 0).count(None) > 190
    assert causes(1.5, 2.5).count("style") > 190
    half = np.arange(40) % 2
    assert causes(6 * half, 2.5 * half).count("content") > 180
