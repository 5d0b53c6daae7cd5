"""A fitted detector with its preprocessing and calibration, kept as a folder of safetensors and JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coreshift.config.images import Precision, Preprocessing
from coreshift.config.schema import Settings, validate
from coreshift.config.trainer import DetectorName, Rate
from coreshift.errors import CoreshiftError
from coreshift.nn.devices import Hardware
from coreshift.storage import manifest
from coreshift.storage.outputs import check_writable, replacing_output
from coreshift.storage.tensors import read_tensors, write_tensors
from coreshift.trainer import migrations
from coreshift.trainer.calibration import conformal
from coreshift.trainer.calibration.fusion import Fusion
from coreshift.trainer.detectors import DetectorSpec, Features, Scorer
from coreshift.trainer.detectors.base.features import embedding, join
from coreshift.trainer.detectors.base.registry import find_detector, is_installed
from coreshift.trainer.embedding.encode import Embedded, Embedder
from coreshift.trainer.inference.maps import smooth
from coreshift.trainer.memory import Memory

FORMAT = 2
CARD = "model.json"
PARTS = ("encoder", "scorer", "calibration", "fusion", "memory")
LEAST_MAP_WEIGHT = 1e-3  # so that a model whose local heads do not count still shows the first of them


class Card(Settings):
    """model.json"""

    detector: DetectorName
    seed: int
    train: dict[str, Any]
    score: dict[str, Any]
    precision: Precision
    preprocessing: Preprocessing
    false_alarm_rate: Rate
    threshold: float | None = None  # set by hand, in place of the rate's
    data: dict[str, str]  # hashes of what it was fitted, adapted and taught on
    fitted_in_format: int = 1  # model.json of format 1 lacks this key

    @property
    def can_be_fitted_again(self) -> bool:
        """Whether today's detector of this name takes these settings."""
        return (self.detector, self.fitted_in_format) != ("core", 1)


@dataclass(frozen=True)
class Model:
    """Evaluation, prediction, the server and the ONNX graph all score through this."""

    card: Card
    embedder: Embedder
    scorer: Scorer[Any]
    fusion: Fusion
    calibration: Tensor  # scores of distinct normal images that the scorer had not seen
    memory: Memory

    @property
    def threshold(self) -> float | None:
        """Scores above this are flagged. None if there are too few calibration images for the rate."""
        if self.card.threshold is not None:
            return self.card.threshold
        return conformal.threshold(self.calibration, self.card.false_alarm_rate)

    @property
    def no_threshold(self) -> str:
        rate = self.card.false_alarm_rate
        return (
            f"The model has no threshold: a false-alarm rate of {100 * rate:g}% needs {conformal.images_needed(rate)} "
            f"distinct normal images for calibration, and it has {len(self.calibration)}."
        )

    @property
    def expected_rate(self) -> conformal.ExpectedRate:
        """The false-alarm rate that the threshold gives. The model must have one."""
        at_or_above = int((self.calibration >= self.threshold).sum())  # type: ignore[operator]
        site = self.memory.site
        images = site.reference.image_count if site and site.reference else len(self.calibration)
        return conformal.ExpectedRate.of(max(1, at_or_above) / (len(self.calibration) + 1), images)

    def tile_scores(self, features: Features) -> Tensor:
        return self.fusion.tile_scores(self.scorer(features), embedding(features))

    def scores(self, images: Sequence[Embedded]) -> Tensor:
        """(images,); higher is more novel."""
        tile_scores = self.tile_scores(join([image.features for image in images]))
        return self.fusion.image_scores(tile_scores, [len(image.tiles) for image in images])

    def verdicts(self, scores: Tensor) -> tuple[list[float] | list[None], list[bool] | list[None]]:
        """Each score's p-value and flag, or None where the calibration cannot give one."""
        nothing, limit = [None] * len(scores), self.threshold
        p_values = torch.cat([conformal.p_values(part, self.calibration) for part in scores.split(1024)])
        return (
            p_values.tolist() if len(self.calibration) else nothing,
            nothing if limit is None else (scores > limit).tolist(),
        )

    def tile_maps(self, evidence: Features) -> Tensor:
        """(tiles, g, g): the maps of the scorer's heads, standardised and weighted as in the score."""
        names = [head.name for head in self.scorer.heads]
        if not evidence.keys() <= set(names):
            return torch.stack(list(evidence.values())).mean(0)
        columns = sorted(names.index(name) for name in evidence)
        maps = torch.stack([evidence[names[column]] for column in columns], -1)
        weights = self.fusion.weights[columns] + LEAST_MAP_WEIGHT * torch.eye(len(columns))[0]
        return (maps - self.fusion.centre[columns]) / self.fusion.scale[columns] @ (weights / weights.sum())

    @cached_property
    def pixel_threshold(self) -> float | None:
        """The map value that normal images exceed, anywhere, at the false-alarm rate. None in format 1."""
        if not (site := self.memory.current) or not site.maps:
            return None
        tile_maps = self.tile_maps({name: maps for name, maps in site.maps.items() if name != "image"})
        tile_peaks = torch.stack([smooth(tile, 4 * len(tile)).max() for tile in tile_maps])
        peaks = torch.stack([part.max() for part in tile_peaks.split(site.maps["image"].bincount().tolist())])
        limit = conformal.threshold(peaks, self.card.false_alarm_rate)
        return float(peaks.max()) if limit is None else limit

    def with_card(self, **changes: object) -> Model:
        """A copy with these fields of the card changed."""
        card: Card = validate(Card, self.card.model_dump() | changes, "settings")
        return Model(card, self.embedder, self.scorer, self.fusion, self.calibration, self.memory)

    def save(self, folder: Path) -> None:
        """Write the folder, which replaces an earlier model only once it is whole."""
        check_destination(folder)
        states = (
            self.embedder.encoder.state_dict(),
            self.scorer.state_dict(),
            {"scores": self.calibration},
            vars(self.fusion),
            self.memory.to_tensors(),
        )
        with replacing_output(folder) as new:
            for part, state in zip(PARTS, states, strict=True):
                write_tensors(new / f"{part}.safetensors", state)
            (new / CARD).write_text(self.card.model_dump_json(indent=1), encoding="utf-8")
            manifest.seal(new, "model", FORMAT)

    @classmethod
    def load(cls, folder: Path, device: str = "auto", detector: str | None = None) -> Model:
        """Read a model. One of a detector that is neither built in nor installed loads only if `detector` names it."""
        verified = manifest.verify(folder, "model", FORMAT, "Copy the whole model folder again, or fit it again.")
        file = folder / CARD
        card: Card = validate(Card, json.loads(file.read_bytes()), file)
        if detector not in (None, card.detector):
            raise CoreshiftError(f"{folder} is a model of `{card.detector}`, not of `{detector}`.")
        if detector is None and not is_installed(card.detector):
            raise CoreshiftError(
                f"{folder} needs the code of the detector `{card.detector}`. If you trust that module, name it: "
                f'--detector {card.detector}, or detector="{card.detector}" in Python.'
            )

        if card.fitted_in_format == 1:
            card = card.model_copy(update={"score": migrations.IMPLIED_SCORING.get(card.detector, {}) | card.score})

        def read(part: str) -> dict[str, Tensor]:
            return read_tensors(folder / f"{part}.safetensors")

        spec, hardware = spec_of(card), Hardware.choose(device, card.precision)
        encoder = spec.encoder(validate(spec.train_settings, card.train, file, "train"), False)
        encoder.load_state_dict(read("encoder"))
        scorer = spec.scorer(validate(spec.score_settings, card.score, file, "score")).changed(read("scorer"))
        fusion, memory = Fusion.identity(scorer.heads), Memory()
        if verified.format > 1:
            fusion, memory = Fusion(**read("fusion")), Memory.from_tensors(read("memory"))
        embedder = Embedder(encoder.eval().to(hardware.device), hardware)
        return cls(card, embedder, scorer, fusion, read("calibration")["scores"], memory)


def spec_of(card: Card) -> DetectorSpec:
    if not card.can_be_fitted_again:
        return migrations.CORE
    return find_detector(card.detector)


def check_destination(folder: Path) -> None:
    """Saving replaces the whole folder, so it may hold nothing but an earlier model."""
    check_writable(folder)
    own = {manifest.NAME, CARD, *(f"{part}.safetensors" for part in PARTS)}
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else None
        if names is None or not names <= own or (names and not names > {manifest.NAME, CARD, "scorer.safetensors"}):
            raise CoreshiftError(f"{folder} holds something other than a coreshift model. Choose a new folder.")
