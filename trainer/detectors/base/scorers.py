"""The second half of a detector: from features to novelty."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from coreshift.config.images import Preprocessing
from coreshift.config.schema import Settings
from coreshift.trainer.detectors.base.features import Features, moved, take, vectors


class Head(NamedTuple):
    """One of a scorer's scores, and how it counts once it is standardised to z."""

    name: str
    weight: float = 1.0
    knee: float | None = None  # if set, z counts as knee * asinh(z / knee): for less and less beyond the knee


class Scorer[SettingsT: Settings](nn.Module):
    """Fitted in closed form. Only `fit` and `score` are required. Tensors that `fit` assigns to `self` are saved.

    Args:
        settings: the detector's section of `score` in params.yaml.
    """

    scores_on_gpu: ClassVar[bool] = False  # whether `score` and `evidence` take CUDA tensors; `fit` never gets any

    def __init__(self, settings: SettingsT) -> None:
        super().__init__()
        self.settings = settings
        self._on_gpu: dict[torch.device, Self] = {}

    @classmethod
    def settings_for(cls, settings: SettingsT, preprocessing: Preprocessing) -> SettingsT:
        """Fill in what `settings` leaves to the data."""
        return settings

    @property
    def heads(self) -> list[Head]:
        """The columns of `score`. Several are standardised on normal images and summed."""
        return [Head("score")]

    def fit(self, features: Features) -> None:
        """Learn from the features of normal images."""

    def score(self, features: Features) -> Tensor:
        """(n,) scores, or (n, heads). Higher is more novel."""
        raise NotImplementedError

    def evidence(self, features: Features) -> dict[str, Tensor]:
        """(n, g, g) maps of where the score comes from, by head. Without any, the score's gradient is shown."""
        return {}

    def adapted(self, site: Features) -> Self:
        """A copy for a new site's normal images. By default, it moves their mean onto the training mean."""
        means = {name: rows.mean(0) for name, rows in vectors(site).items()}
        return self.changed({f"offset_{name}": self.get_buffer(f"mean_{name}") - mean for name, mean in means.items()})

    @staticmethod
    def leaving_out(features: Features) -> Callable[[Tensor], Features]:
        """For cross-fitting: a function from a mask of rows to what `fit` and `adapted` need of all the others."""
        return lambda rows: take(features, ~rows)

    @classmethod
    def fitted(cls, settings: SettingsT, features: Features) -> Self:
        """A new scorer, fitted to these features."""
        scorer = cls(settings)
        scorer.fit(features)
        return scorer.changed({f"mean_{name}": rows.float().mean(0) for name, rows in vectors(features).items()})

    def forward(self, features: Features) -> Tensor:
        """(n, heads), on the CPU."""
        scorer, features = self._beside(features)
        centred = dict(features)
        for name in features:
            if (offset := scorer._buffers.get(f"offset_{name}")) is not None:
                centred[name] = features[name] + offset
        return scorer.score(centred).reshape(-1, len(self.heads)).float().cpu()

    def maps(self, features: Features) -> dict[str, Tensor]:
        """`evidence`, on the CPU."""
        scorer, features = self._beside(features)
        return moved(scorer.evidence(features), "cpu")

    def _beside(self, features: Features) -> tuple[Self, Features]:
        """This scorer and the features on one device: their GPU if it can score there, and else the CPU."""
        device = next(iter(features.values())).device
        if device.type != "cuda" or not self.scores_on_gpu:
            return self, moved(features, "cpu")
        if device not in self._on_gpu:
            self._on_gpu[device] = self.changed(moved(self.state_dict(), device))
        return self._on_gpu[device], features

    def changed(self, state: dict[str, Tensor]) -> Self:
        """A copy that differs in these tensors, and shares the rest."""
        scorer = copy.copy(self)
        scorer._buffers, scorer._on_gpu = dict(self._buffers), {}
        for name, value in state.items():
            setattr(scorer, name, value)
        return scorer

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)
