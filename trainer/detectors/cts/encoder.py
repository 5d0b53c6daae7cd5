"""CTS's encoder, and how it is trained."""

from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from coreshift.config.images import Preprocessing
from coreshift.nn.backbones import resize, to_float
from coreshift.nn.devices import full_precision
from coreshift.nn.views import DRAWS, light_views
from coreshift.trainer.detectors import Features, Objective, TrainedEncoder
from coreshift.trainer.detectors.base import focus
from coreshift.trainer.detectors.cts.losses import student_loss
from coreshift.trainer.detectors.cts.networks import Trunk, TrunkStudent, TrunkTeacher, WholeNetwork
from coreshift.trainer.detectors.cts.settings import CtsTraining
from coreshift.trainer.training.ranks import distribute

VIEWS = 2  # of each image and each twin
NORMAL = 0  # the first kind; the second is the twins


class CtsEncoder(TrainedEncoder[CtsTraining]):
    """A frozen teacher with a trained head, and a student."""

    uses_twins = True
    trunk: nn.Module  # what the two share
    teacher: nn.Module
    student: nn.Module

    def __init__(self, settings: CtsTraining, pretrained: bool) -> None:
        super().__init__(settings, pretrained)
        if settings.student == "shared":
            self.trunk = Trunk(settings, pretrained)
            self.teacher = TrunkTeacher(settings, self.trunk.width)
            self.student = TrunkStudent(settings, self.trunk.width)
        else:
            self.trunk = nn.Identity()
            self.teacher = WholeNetwork(settings, pretrained)
            self.teacher.network.requires_grad_(False)
            self.student = WholeNetwork(settings, pretrained and settings.student == "pretrained")

    @classmethod
    def settings_for(cls, settings: CtsTraining, preprocessing: Preprocessing, sample: Tensor) -> CtsTraining:
        if settings.silhouette is not None:
            return settings
        may_zoom = settings.student == "shared" and preprocessing.looking_for != "defects"
        return settings.model_copy(update={"silhouette": may_zoom and focus.show_small_objects(sample)})

    @classmethod
    def most_images(cls, settings: CtsTraining) -> int | None:
        return settings.pool if settings.student == "shared" else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.eval()
        self.teacher.eval()
        return self

    def encode(self, pixels: Tensor) -> Features:
        shared = self.trunk(resize(pixels, self.settings.size))
        teacher, student = self.teacher(shared), self.student(shared)
        return {
            "teacher": teacher.layers,
            "teacher_head": teacher.head,
            "student": student.layers,
            "student_head": student.head,
        }

    def objective(self, count: int) -> Objective:
        return PooledObjective(self) if isinstance(self.trunk, Trunk) else CtsObjective(self)


class CtsObjective(Objective):
    """Eq. 1 moves the student, and cross-entropy the teacher's head. Rows run by kind, then view, then image."""

    def __init__(self, encoder: CtsEncoder) -> None:
        super().__init__()
        self.encoder, self.settings = encoder, encoder.settings
        is_plain_distillation = (self.settings.loss, self.settings.head) == ("ts", "none")  # the paper's setup A
        self.kinds = 1 if is_plain_distillation else 2

    def forward(self, images: Tensor, twins: Tensor | None, random: torch.Generator) -> dict[str, Tensor]:
        assert twins is not None
        batch = torch.cat([kind for kind in (images, twins)[: self.kinds] for _ in range(VIEWS)])
        student, teacher, logits = self.outputs(batch, random)
        with full_precision(images):
            learned, taught = (output.unflatten(0, (self.kinds, VIEWS, -1)) for output in (student, teacher))
            losses = {"student": student_loss(self.settings.loss, learned, taught, self.settings.temperature)}
            if self.settings.head != "none":
                is_twin = torch.arange(self.kinds, device=images.device).repeat_interleave(len(logits) // self.kinds)
                losses["teacher_head"] = functional.cross_entropy(logits, is_twin)
        return losses

    def outputs(self, batch: Tensor, random: torch.Generator) -> list[Tensor]:
        """The student's and the teacher's outputs and the teacher's logits, for a light view of each row."""
        draws = torch.rand(len(batch), DRAWS, generator=random)
        return list(distribute(lambda *rows: self.compare(self.views(*rows)), batch, draws))

    def views(self, images: Tensor, draws: Tensor) -> Tensor:
        with full_precision(images):
            return light_views(to_float(images), draws, self.settings.views)

    def compare(self, shared: Tensor) -> list[Tensor]:
        teacher, student = self.encoder.teacher(shared), self.encoder.student(shared)
        return [student.joined, teacher.joined, teacher.logits]


class PooledObjective(CtsObjective):
    """The trunk is frozen and nearly all the work, so the first batches fill a pool that later steps draw from."""

    pool: Tensor  # (kind, view, image, width)
    filled: Tensor  # images

    def __init__(self, encoder: CtsEncoder) -> None:
        super().__init__(encoder)
        self.register_buffer("pool", torch.zeros(self.kinds, VIEWS, self.settings.pool, self.trunk.width))
        self.register_buffer("filled", torch.tensor(0))

    @property
    def trunk(self) -> Trunk:
        return cast(Trunk, self.encoder.trunk)

    def outputs(self, batch: Tensor, random: torch.Generator) -> list[Tensor]:
        batch = batch.unflatten(0, (self.kinds, VIEWS, -1))
        if room := self.settings.pool - int(self.filled):
            self._fill(batch[:, :, :room], random)
        drawn = torch.randperm(int(self.filled), generator=random)[: batch.shape[2]]
        return self.compare(self.trunk.standardise(self.pool[:, :, drawn].flatten(0, 2)))

    @torch.no_grad()
    def _fill(self, batch: Tensor, random: torch.Generator) -> None:
        rows, start = batch.flatten(0, 2), int(self.filled)
        draws = torch.rand(len(rows), DRAWS, generator=random)
        (features,) = distribute(lambda *rows: [self.trunk.features(self.views(*rows))], rows, draws)
        end = start + batch.shape[2]
        self.pool[:, :, start:end] = features.unflatten(0, batch.shape[:3])
        self.filled.fill_(end)
        self.trunk.centre_on(self.pool[NORMAL, :, :end].flatten(0, 1))
