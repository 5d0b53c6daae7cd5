"""The sections of params.yaml that the trainer reads."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from coreshift.config.images import Backbone, Precision, Views
from coreshift.config.schema import Settings, Share

DetectorName = Literal["core", "cts", "cvt", "knn", "mahalanobis"]
Rate = Annotated[float, Field(gt=0, lt=1)]


class Descent(Backbone):
    """What the shared training loop needs."""

    epochs: NonNegativeInt
    max_steps: PositiveInt | None
    batch: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    temperature: PositiveFloat
    views: Views


class CtsTraining(Descent):
    student: Literal["pretrained", "fresh"]
    head: Literal["raw", "unit", "none"]
    head_scale: PositiveFloat
    loss: Literal["ocl", "one_way", "two_terms", "difference", "ts"]


class SecondView(Settings):
    blur: Share
    solarize: Share


class CvtTraining(Descent):
    momentum: Share
    queue: PositiveInt
    hidden: PositiveInt
    width: PositiveInt | None
    second_view: SecondView


class CoreTraining(Backbone):
    shape: Backbone
    views: PositiveInt
    view_budget: PositiveInt
    most_images: Annotated[int, Field(ge=20)]
    not_style: tuple[Literal["colour", "scale", "flips"], ...]

    def backbones(self, key: str) -> list[tuple[str, Backbone]]:
        return [(key, self), (f"{key}.shape", self.shape)]


class Train(Settings):
    precision: Precision
    core: CoreTraining
    cts: CtsTraining
    cvt: CvtTraining
    knn: Backbone
    mahalanobis: Backbone


class HeadWeights(Settings):
    semantic: NonNegativeFloat
    shape: NonNegativeFloat
    silhouette: NonNegativeFloat
    patch: NonNegativeFloat
    blemish: NonNegativeFloat


class CoreScoring(Settings):
    weights: HeadWeights
    bank: Annotated[int, Field(ge=2)]
    patches: PositiveInt


class CtsScoring(Settings):
    head_weight: NonNegativeFloat


class KnnScoring(Settings):
    neighbours: PositiveInt


class MahalanobisScoring(Settings):
    clusters: PositiveInt


class CvtScoring(MahalanobisScoring):
    features: Literal["encoder", "predictor", "ensemble"]


class Score(Settings):
    false_alarm_rate: Rate
    adapt_images: NonNegativeInt
    core: CoreScoring
    cts: CtsScoring
    cvt: CvtScoring
    knn: KnnScoring
    mahalanobis: MahalanobisScoring


class Report(Settings):
    resamples: Annotated[int, Field(ge=20)]


def settings_of(stage: type[Train | Score], detector: str) -> Any:
    """The class of a detector's section in a stage."""
    return stage.model_fields[detector].annotation
