"""A fitted detector with its preprocessing and calibration, kept as a folder of safetensors and JSON."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from coreshift import manifest
from coreshift.atomic import replacing
from coreshift.config.images import Precision, Preprocessing
from coreshift.config.schema import Settings, validate
from coreshift.config.trainer import DetectorName, Rate, Score, Train, settings_of
from coreshift.devices import Hardware
from coreshift.errors import CoreshiftError
from coreshift.store import Pixels

from . import calibration as conformal
from .detectors import DETECTORS
from .detectors.base import Encoder, Features, Scorer
from .embedding import encode
from .files import write_tensors

FORMAT = 1


class Card(Settings):
    """model.json"""

    detector: DetectorName
    seed: int
    train: dict[str, Any]
    score: dict[str, Any]
    precision: Precision
    preprocessing: Preprocessing
    false_alarm_rate: Rate
    data: dict[str, str]  # hashes of what it was fitted and adapted on


@dataclass(frozen=True)
class Model:
    card: Card
    encoder: Encoder
    scorer: Scorer
    calibration: Tensor  # scores of distinct normal images that the scorer had not seen
    hardware: Hardware

    @property
    def threshold(self) -> float | None:
        return conformal.threshold(self.calibration, self.card.false_alarm_rate)

    @property
    def no_threshold(self) -> str:
        rate = self.card.false_alarm_rate
        return (
            f"The model has no threshold: a false-alarm rate of {100 * rate:g}% needs {conformal.images_needed(rate)} "
            f"distinct normal images for calibration, and it has {len(self.calibration)}."
        )

    def features(self, images: Pixels) -> Features:
        return encode(self.encoder, images, self.hardware)

    def verdicts(self, scores: Tensor) -> tuple[list[float] | list[None], list[bool] | list[None]]:
        """Each score's p-value and flag, or None where the calibration cannot give one."""
        nothing, limit = [None] * len(scores), self.threshold
        p_values = torch.cat([conformal.p_values(part, self.calibration) for part in scores.split(1024)])
        return (
            p_values.tolist() if len(self.calibration) else nothing,
            nothing if limit is None else (scores > limit).tolist(),
        )

    def adapted(self, site: Features, copies: Sequence[Hashable], digest: str) -> "Model":
        """Re-centre on a new site's normal images, and recalibrate on them by cross-fitting."""
        rows = conformal.distinct(copies)
        site = {name: values[rows] for name, values in site.items()}
        return replace(
            self,
            card=self.card.model_copy(update={"data": {**self.card.data, "adapted": digest}}),
            scorer=self.scorer.adapted(site),
            calibration=conformal.cross_fitted(self.scorer.adapted, site, range(len(rows))),
        )

    def save(self, folder: Path) -> None:
        check_destination(folder)
        with replacing(folder.resolve()) as new:
            write_tensors(new / "encoder.safetensors", self.encoder.state_dict())
            write_tensors(new / "scorer.safetensors", self.scorer.state_dict())
            write_tensors(new / "calibration.safetensors", {"scores": self.calibration})
            (new / "model.json").write_text(self.card.model_dump_json(indent=1), encoding="utf-8")
            manifest.seal(new, "model", FORMAT)

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> "Model":
        manifest.verify(folder, "model", FORMAT, "Copy the whole model folder again, or fit it again.")
        file = folder / "model.json"
        card: Card = validate(Card, json.loads(file.read_bytes()), file)
        hardware = Hardware.choose(device, card.precision)
        encoder_kind, scorer_kind = DETECTORS[card.detector]
        encoder = encoder_kind(validate(settings_of(Train, card.detector), card.train, file, "train"), False)
        encoder.load_state_dict(load_file(folder / "encoder.safetensors"))
        scorer = scorer_kind(validate(settings_of(Score, card.detector), card.score, file, "score"))
        scorer.keep(load_file(folder / "scorer.safetensors"))
        scores = load_file(folder / "calibration.safetensors")["scores"]
        return cls(card, encoder.eval().to(hardware.device), scorer, scores, hardware)


def check_destination(folder: Path) -> None:
    """Saving replaces the whole folder, so it may hold nothing but an earlier model."""
    own = {
        manifest.NAME,
        "model.json",
        *(f"{part}.safetensors" for part in ("encoder", "scorer", "calibration")),
    }
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else None
        if names is None or not names <= own or (names and not names > {manifest.NAME, "model.json"}):
            raise CoreshiftError(f"{folder} holds something other than a coreshift model. Choose a new folder.")
