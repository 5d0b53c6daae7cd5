"""A detector whose features are known: the mean colours of 8 x 8 cells, with one head for each half of the image."""

from torch.nn import functional

from coreshift.trainer.detectors import DetectorSpec, Encoder, Scorer, Settings
from coreshift.trainer.detectors.base.scorers import Head


class GridEncoder(Encoder[Settings]):
    def encode(self, pixels):
        return {"cells": functional.adaptive_avg_pool2d(pixels, 8).permute(0, 2, 3, 1).flatten(1)}


class HalvesScorer(Scorer[Settings]):
    heads = (Head("top"), Head("bottom"))

    def fit(self, features):
        self.centre = features["cells"].mean(0)

    def score(self, features):
        return (features["cells"] - self.centre).square().unflatten(1, (2, -1)).mean(2).log()


DETECTOR = DetectorSpec(GridEncoder, HalvesScorer)
