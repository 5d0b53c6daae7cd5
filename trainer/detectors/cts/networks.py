"""CTS's two networks, its objective and its score.

The student learns to agree with a frozen teacher on normal images and to disagree on their A-OOD twins.
score(x) = 1 - cos(student(x), teacher(x))
"""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.nn.backbones import Network, resize, to_float
from coreshift.nn.devices import full_precision
from coreshift.nn.views import DRAWS, light_views
from coreshift.trainer.detectors import Features, Objective, Scorer, TrainedEncoder
from coreshift.trainer.detectors.cts.losses import student_loss
from coreshift.trainer.detectors.cts.settings import CtsScoring, CtsTraining
from coreshift.trainer.training.ranks import distribute


class Branch(nn.Module):
    """A backbone with a binary head."""

    def __init__(self, settings: CtsTraining, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        self.network = Network(settings, pretrained)
        self.head = nn.Linear(self.network.width, 2)
        # For a ResNet, these are layers 1 to 3.
        self.stages = sorted({math.ceil(len(self.network.stages) * depth) - 1 for depth in (0.25, 0.5, 0.75)})

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The pooled unit-length layers, the head's part of the output, and the head's logits."""
        pooled, maps = self.network.with_maps(pixels, self.stages)
        with full_precision(pixels):
            layers = [functional.normalize(layer.mean((2, 3)).float()) for layer in maps]
            logits = self.head(pooled)
            part = functional.normalize(logits) if self.settings.head == "unit" else logits
            scale = 0 if self.settings.head == "none" else self.settings.head_scale
            return torch.cat(layers, 1), scale * part, logits


class CtsEncoder(TrainedEncoder[CtsTraining]):
    """A frozen teacher with a trained head, and a student."""

    uses_twins = True

    def __init__(self, settings: CtsTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        self.teacher = Branch(settings, pretrained)
        self.teacher.network.requires_grad_(False)
        self.student = Branch(settings, pretrained and settings.student == "pretrained")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def encode(self, pixels: Tensor) -> Features:
        pixels = resize(pixels, self.settings.size)
        teacher, teacher_head, _ = self.teacher(pixels)
        student, student_head, _ = self.student(pixels)
        return {
            "teacher": teacher,
            "teacher_head": teacher_head,
            "student": student,
            "student_head": student_head,
        }

    def objective(self, count: int) -> Objective:
        return CtsObjective(self)


class CtsObjective(Objective):
    """Eq. 1 moves the student, and cross-entropy the teacher's head."""

    def __init__(self, encoder: CtsEncoder) -> None:
        super().__init__()
        self.encoder, self.settings = encoder, encoder.settings

    def forward(self, images: Tensor, twins: Tensor | None, random: torch.Generator) -> dict[str, Tensor]:
        is_plain_distillation = (self.settings.loss, self.settings.head) == ("ts", "none")  # the paper's setup A
        kinds = [images] if twins is None or is_plain_distillation else [images, twins]
        shape = (len(kinds), 2, len(images))  # kind, view, image
        batch = torch.cat([kind for kind in kinds for _ in range(2)])
        student, teacher, logits = distribute(self._outputs, batch, torch.rand(len(batch), DRAWS, generator=random))
        with full_precision(images):
            learned, taught = student.unflatten(0, shape), teacher.unflatten(0, shape)
            losses = {"student": student_loss(self.settings.loss, learned, taught, self.settings.temperature)}
            if self.settings.head != "none":
                is_twin = torch.arange(len(batch), device=images.device) // (2 * len(images))
                losses["teacher_head"] = functional.cross_entropy(logits, is_twin)
        return losses

    def _outputs(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with full_precision(images):
            views = light_views(to_float(images), draws, self.settings.views)
        *teacher, logits = self.encoder.teacher(views)
        *student, _ = self.encoder.student(views)
        return torch.cat(student, 1), torch.cat(teacher, 1), logits


class CtsScorer(Scorer[CtsScoring]):
    def score(self, features: Features) -> Tensor:
        teacher, student = (
            torch.cat([features[name], self.settings.head_weight * features[f"{name}_head"]], 1)
            for name in ("teacher", "student")
        )
        # For unit vectors this is 1 - cos, without the cancellation near 1.
        return (functional.normalize(teacher) - functional.normalize(student)).square().sum(1) / 2
