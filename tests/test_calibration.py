import numpy as np
import pytest
import torch
from coreshift.trainer.calibration import cross_fitted, has_drifted, images_needed, p_values, threshold
from coreshift.trainer.detectors.frozen import KnnScorer, MahalanobisScorer
from hypothesis import given
from hypothesis import strategies as st

from coreshift.config.trainer import KnnScoring, MahalanobisScoring


@given(st.lists(st.integers(0, 30), min_size=1, max_size=120), st.sampled_from([0.01, 0.05, 0.1, 0.3]))
def test_an_image_is_over_the_threshold_exactly_when_its_p_value_is_within_the_rate(values, rate):
    calibration, scores = torch.tensor(values).float(), torch.arange(-1, 32, 0.5)
    expected = [(1 + sum(value >= score for value in values)) / (1 + len(values)) for score in scores.tolist()]
    assert p_values(scores, calibration).tolist() == expected
    limit = threshold(calibration, rate)
    assert (limit is None) == (len(values) < images_needed(rate))
    assert [limit is not None and score > limit for score in scores.tolist()] == [p <= rate for p in expected]


@pytest.mark.parametrize(
    "scorer", [KnnScorer(KnnScoring(neighbours=2)), MahalanobisScorer(MahalanobisScoring(clusters=1))]
)
def test_false_alarms_match_the_rate_at_home_and_after_adapting(scorer):
    torch.manual_seed(0)
    spread = torch.linspace(0.1, 1, 24)

    def draw(count, shift=0):
        return {"encoder": 1 + spread * torch.randn(count, 24) + shift * (torch.arange(24) % 3 - 1)}

    rates = []
    for _ in range(120):
        train, site = draw(39), draw(19, shift=2)
        fitted = scorer.refitted(train)
        limit = threshold(cross_fitted(fitted.refitted, train, range(39)), 0.05)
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
    scorer = KnnScorer(KnnScoring(neighbours=1))
    assert cross_fitted(scorer.refitted, features, [*range(30)] * 2).min() > 1e-3


def test_drift_is_reported_for_a_shifted_batch_and_not_by_chance():
    torch.manual_seed(0)

    def share(shift):
        batches = (p_values(torch.randn(30) + shift, torch.randn(40)).mean() for _ in range(300))
        return np.mean([has_drifted(float(mean), 30, 40) for mean in batches])

    assert share(0) < 0.01
    assert share(1.5) > 0.95
