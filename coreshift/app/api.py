"""The Python interface, in scikit-learn's habits."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from coreshift.app import fitting, teaching
from coreshift.app.outcomes import Outcome
from coreshift.app.predicting import Outputs, Summary, predict_files
from coreshift.config.images import LookingFor
from coreshift.errors import CoreshiftError
from coreshift.images.inputs import Images, Named, named_images
from coreshift.trainer.calibration.drift import Drift
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.embedding.given import refuse_unreadable
from coreshift.trainer.inference.prediction import DriftMonitor, Prediction, as_heat, predict
from coreshift.trainer.model import Model

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Inspection:
    """The result for a batch. Iterating over it gives each image's `Prediction`."""

    predictions: list[Prediction]
    drift: Drift | None  # set if far too many images are flagged; its `cause` is "style" or "content"

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self.predictions)


class Detector(BaseEstimator):  # type: ignore[misc]
    """Learns what is normal, and flags novel images at a chosen false-alarm rate.

    Wherever images are taken, give a file, a folder, a PIL image, an array, a tensor, or a list or stack of those.
    Bad input raises `CoreshiftError`.

    Args:
        detector: core, cts, cvt, knn, mahalanobis, or the import path of your own.
        false_alarm_rate: the share of normal images that may be flagged. Changing it also moves a fitted threshold.
        settings: changes to the default settings, by their keys in params.yaml, such as {"train.cts.epochs": 10}.
        skip_unusable: leave unreadable images out of `fit`, `adapt` and `update` with a warning.
        bit_depth: the bits that 16-bit files really use, if the training images should not decide that.
        looking_for: anything, objects, defects or lesions.
        thumbnails: keep small pictures of the normal images in the model, for the review page.

    Attributes:
        suspects_: the images that the last `fit` or `adapt` set aside as novel, with their scores.
    """

    model_: Model
    suspects_: dict[str, float]

    def __init__(
        self,
        detector: str = "core",
        false_alarm_rate: float = 0.05,
        settings: Mapping[str, Any] | None = None,
        skip_unusable: bool = False,
        bit_depth: int | None = None,
        looking_for: LookingFor = "anything",
        thumbnails: bool = True,
    ) -> None:
        self.detector = detector
        self.false_alarm_rate = false_alarm_rate
        self.settings = settings
        self.skip_unusable = skip_unusable
        self.bit_depth = bit_depth
        self.looking_for = looking_for
        self.thumbnails = thumbnails

    def fit(self, images: Images, y: ArrayLike | None = None) -> Self:
        """Fit and calibrate on normal images.

        Args:
            y: one label an image, if some are known to be novel: True or 1 for those, and False or 0 for the normal
                ones. scikit-learn's -1 for outliers beside 1 for inliers is understood too.
        """
        normal, novel = _split_by_label(list(named_images(images)), y)
        outcome = fitting.fit(normal, novel, fitting.FitOptions(**self.get_params(deep=False)))
        _warn(outcome)
        self.model_, self.suspects_, self._fitted_rate = outcome.model, outcome.strays, self.false_alarm_rate
        return self

    def update(
        self,
        normal: Images = (),
        novel: Images = (),
        labels: AnyPath | None = None,
        false_alarm_rate: float | None = None,
        threshold: float | None = None,
    ) -> Self:
        """Return a new detector that has also learnt these images, or has another rate or a fixed threshold.

        Args:
            labels: the file that the review page saves.
        """
        files = [Path(labels)] if labels else []
        return self._from(
            teaching.update(self._model, normal, novel, files, false_alarm_rate, threshold, self.skip_unusable)
        )

    def adapt(self, images: Images) -> Self:
        """Return a new detector for the site that these images come from. Up to a tenth of them may be novel."""
        return self._from(teaching.adapt(self._model, images, self.skip_unusable))

    def inspect(self, images: Images, maps: bool = True) -> Inspection:
        """Each image's path, score, p-value and flag, with its raw map, mask and boxes; and the batch's drift."""
        monitor = DriftMonitor(self._model)
        results = [result for _, result in monitor.watch(self._predictions(images, maps))]
        return Inspection(results, monitor.verdict())

    def score(self, images: Images) -> NDArray[np.float32]:
        """One score for each image. Higher is more novel."""
        return np.array([result.score for _, result in self._predictions(images)], np.float32)

    def score_samples(self, images: Images) -> NDArray[np.float32]:
        """The negative of `score`: as in scikit-learn, lower is more novel."""
        return -self.score(images)

    def decision_function(self, images: Images) -> NDArray[np.float32]:
        """The threshold less `score`: as in scikit-learn, negative for a novel image."""
        return np.float32(self.threshold_) - self.score(images)

    def p_values(self, images: Images) -> NDArray[np.float64]:
        """For each image, the chance that a normal one would score as high."""
        _ = self.threshold_
        return np.array([result.p_value for _, result in self._predictions(images)], np.float64)

    def predict(self, images: Images) -> NDArray[np.bool_]:
        """True for each image that is flagged as novel."""
        return self.decision_function(images) < 0

    def heat_maps(self, images: Images) -> list[NDArray[np.float32]]:
        """For each image, a (height, width) map in [0, 1], for display. `inspect` gives the raw maps."""
        return [as_heat(self._model, each.map, each.score) for each in self.inspect(images) if each.map is not None]

    def predict_files(self, *paths: AnyPath, **outputs: AnyPath) -> Summary:
        """What `coreshift predict` does. The keywords are its options: out, heatmaps, masks, review and summary."""
        named = Outputs(**{name: Path(path) for name, path in outputs.items()})
        summary = predict_files(self._model, list(map(Path, paths)), named)
        summary.raise_for_failures()
        return summary

    def evaluate(
        self, normal: Images, novel: Images, out: AnyPath = "results", masks: AnyPath | None = None
    ) -> dict[str, float]:
        """What `coreshift evaluate` does: write a report into `out`, and return the metrics."""
        from coreshift.app.evaluating import evaluate

        metrics = evaluate(self._model, normal, novel, Path(out), Path(masks) if masks else None)
        return metrics["evaluation"][self._model.card.detector]["standard"]

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Score images over HTTP until interrupted. Needs the extra `serve`."""
        from coreshift.app.server import serve

        serve(self._model, host, port)

    def export(self, file: AnyPath) -> None:
        """Write an ONNX file. Needs the extra `export`."""
        from coreshift.trainer.inference.export import export

        export(self._model, Path(file))

    def save(self, folder: AnyPath) -> None:
        """Write the model as a folder, which may hold nothing but an earlier model."""
        self._model.save(Path(folder))

    @classmethod
    def load(cls, folder: AnyPath, device: str = "auto", detector: str | None = None) -> Self:
        """Read a saved model, offline.

        Args:
            device: auto, cpu, cuda, cuda:N or mps.
            detector: the module of your own detector. A model alone never makes coreshift import one.
        """
        return cls._around(Model.load(Path(folder), device, detector))

    @property
    def threshold_(self) -> float:
        """Scores above this are flagged."""
        if self._model.threshold is None:
            raise CoreshiftError(f"{self._model.no_threshold} Use `score`, or `adapt` it first.")
        return self._model.threshold

    def __dir__(self) -> list[str]:
        # scikit-learn's display reads every attribute that ends in an underscore, and `threshold_` may raise.
        return [name for name in super().__dir__() if name != "threshold_"]

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise CoreshiftError("This detector is not fitted. Call `fit`, or use `Detector.load`.")
        if self.false_alarm_rate != self._fitted_rate:
            self.model_, self._fitted_rate = (
                teaching.with_rate(self.model_, self.false_alarm_rate),
                self.false_alarm_rate,
            )
        return self.model_

    def _predictions(self, images: Images, maps: bool = False) -> Iterator[tuple[Embedded, Prediction]]:
        unreadable: list[str] = []
        yield from predict(self._model, named_images(images), unreadable, maps)
        refuse_unreadable(unreadable)

    def _from(self, outcome: Outcome) -> Self:
        _warn(outcome)
        detector = self._around(outcome.model)
        detector.skip_unusable, detector.suspects_ = self.skip_unusable, outcome.strays
        return detector

    @classmethod
    def _around(cls, model: Model) -> Self:
        """A detector for this model, whose clone would be fitted alike."""
        card, preprocessing = model.card, model.card.preprocessing
        settings: dict[str, Any] = {"seeds": [card.seed], "train.precision": card.precision}
        settings["pair.size"] = preprocessing.size
        if card.can_be_fitted_again:
            settings |= {f"train.{card.detector}": card.train, f"score.{card.detector}": card.score}
        home = model.memory.home
        detector = cls(card.detector, card.false_alarm_rate, settings, False, preprocessing.bit_depth)
        detector.looking_for, detector.thumbnails = preprocessing.looking_for, not home or bool(home.thumbnails)
        detector.model_, detector._fitted_rate = model, card.false_alarm_rate
        return detector


def _split_by_label(inputs: list[Named], y: ArrayLike | None) -> tuple[list[Named], list[Named]]:
    """The normal images, and the novel ones."""
    if y is None:
        return inputs, []
    labels = np.asarray(y).ravel()
    if len(labels) != len(inputs):
        raise CoreshiftError(f"`y` has {len(labels)} labels for {len(inputs)} images.")
    values = set(labels.tolist())
    if values == {1} or not (values <= {0, 1} or values <= {-1, 1}):
        raise CoreshiftError("`y` must be 0 or False for normal images, and 1 or True for novel ones. Or leave it out.")
    is_novel = labels == (-1 if -1 in values else 1)
    normal, novel = ([inputs[index] for index in np.flatnonzero(is_novel == side)] for side in (False, True))
    return normal, novel


def _warn(outcome: Outcome) -> None:
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=3)
