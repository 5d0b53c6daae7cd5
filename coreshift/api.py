"""The Python interface, in scikit-learn's habits."""

import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from coreshift.config.params import defaults
from coreshift.errors import CoreshiftError, bullets
from coreshift.images import open_rgb
from coreshift.inputs import Images, named_images
from coreshift.layout import Layout
from coreshift.store import Store

if TYPE_CHECKING:
    from coreshift.trainer.model import Model


class Detector(BaseEstimator):  # type: ignore[misc]
    """Learns what is normal, and flags novel images at a chosen false-alarm rate.

    Wherever images are taken, give a file, a folder, a PIL image, an RGB or gray array, or a list of those.

    Args:
        detector: core, cts, cvt, knn or mahalanobis.
        false_alarm_rate: the share of normal images that may be flagged.
        settings: changes to the defaults of params.yaml, such as {"train.cts.epochs": 10}.
        skip_unusable: leave unreadable training images out with a warning, instead of refusing them.
        bit_depth: the bits that 16-bit files really use, if it should not be judged from each image.

    Attributes:
        suspects_: after `fit`, the training images that look novel themselves, with their scores.
    """

    model_: "Model"
    suspects_: dict[str, float]

    def __init__(
        self,
        detector: str = "core",
        false_alarm_rate: float = 0.05,
        settings: Mapping[str, Any] | None = None,
        skip_unusable: bool = False,
        bit_depth: int | None = None,
    ) -> None:
        self.detector = detector
        self.false_alarm_rate = false_alarm_rate
        self.settings = settings
        self.skip_unusable = skip_unusable
        self.bit_depth = bit_depth

    def fit(self, images: Images, y: None = None) -> Self:
        """Fit and calibrate on normal images. Needs the extra `pipeline`."""
        from coreshift.pipeline import folder
        from coreshift.trainer import fitting

        given = [
            (name, image if isinstance(image, Path) else np.asarray(open_rgb(image, self.bit_depth)))
            for name, image in named_images(images)
        ]
        if not given:
            raise CoreshiftError("No images were given.")
        with tempfile.TemporaryDirectory() as scratch:
            own = {"detectors": [self.detector], "score.false_alarm_rate": self.false_alarm_rate}
            changes = {"compute.cache": scratch, **own, **(self.settings or {})}
            params = defaults(changes)
            params = defaults(fitting.derived_settings(params) | changes)
            layout = Layout("images", Path(scratch))
            folder.build_training_store(given, params, layout, self.skip_unusable, self.bit_depth)
            if skipped := Store(layout.store("test")).attributes["summary"]["skipped"]:
                warnings.warn(f"Skipped as unusable:{bullets(skipped)}", stacklevel=2)
            self.model_, self.suspects_ = fitting.fit(params, layout, lambda: folder.build_twins(params, layout))
        return self

    def score(self, images: Images) -> NDArray[np.float32]:
        """One score for each image. Higher is more novel."""
        from coreshift.trainer.prediction import strict_stream

        scores = [
            self._model.scorer(batch.features).numpy() for batch in strict_stream(self._model, named_images(images))
        ]
        return np.concatenate([np.empty(0, np.float32), *scores])

    def p_values(self, images: Images) -> NDArray[np.float64]:
        """For each image, the chance that a normal one would score as high."""
        return np.array(self._verdicts(images)[0], np.float64)

    def predict(self, images: Images) -> NDArray[np.bool_]:
        """True for each image that is flagged as novel."""
        return np.array(self._verdicts(images)[1], np.bool_)

    def heat_maps(self, images: Images) -> list[NDArray[np.float32]]:
        """For each image, a square map in [0, 1] that stretches over it."""
        from coreshift.trainer.heatmaps import heat_maps
        from coreshift.trainer.prediction import strict_stream

        batches = strict_stream(self._model, named_images(images))
        return [heat for batch in batches for heat in heat_maps(self._model, batch.images, batch.features)]

    def adapt(self, images: Images) -> Self:
        """Return a new detector for the site that these normal images come from."""
        from coreshift.trainer.prediction import adapt

        return self._around(adapt(self._model, named_images(images)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._model.save(Path(folder))

    def export(self, file: str | os.PathLike[str]) -> None:
        """Write an ONNX file. Needs the extra `export`."""
        from coreshift.trainer.export import export

        export(self._model, Path(file))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: str = "auto") -> Self:
        from coreshift.trainer.model import Model

        return cls._around(Model.load(Path(folder), device))

    @classmethod
    def _around(cls, model: "Model") -> Self:
        card = model.card
        settings = {
            f"train.{card.detector}": card.train,
            f"score.{card.detector}": card.score,
            "seeds": [card.seed],
        }
        settings |= {"train.precision": card.precision, "pair.size": card.preprocessing.size}
        detector = cls(card.detector, card.false_alarm_rate, settings, bit_depth=card.preprocessing.bit_depth)
        detector.model_ = model
        return detector

    @property
    def _model(self) -> "Model":
        if not hasattr(self, "model_"):
            raise CoreshiftError("This detector is not fitted. Call `fit`, or use `Detector.load`.")
        return self.model_

    def _verdicts(self, images: Images) -> tuple[list[Any], list[Any]]:
        import torch

        if self._model.threshold is None:
            raise CoreshiftError(f"{self._model.no_threshold} Use `score`, or `adapt` it first.")
        p_values, flags = self._model.verdicts(torch.from_numpy(self.score(images)))
        return p_values, flags
