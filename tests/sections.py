"""A detector's settings out of a whole set of parameters."""

from coreshift.trainer.detectors.base.registry import find_detector


def training(params, detector):
    return find_detector(detector).train_settings(**params.train.of(detector))


def scoring(params, detector):
    return find_detector(detector).score_settings(**params.score.of(detector))
