"""The sections of params.yaml that the trainer reads."""

from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from coreshift.config.images import Backbone, Precision
from coreshift.config.schema import Settings

DetectorName = Annotated[str, Field(pattern=r"^[A-Za-z_][\w-]*(\.[A-Za-z_]\w*)*$")]
Rate = Annotated[float, Field(gt=0, lt=1)]


class LoopSettings(Backbone):
    """What the shared training loop needs. A trained detector's `train` settings extend these."""

    epochs: NonNegativeInt = 20
    max_steps: PositiveInt | None = None  # ends training sooner
    batch: Annotated[int, Field(ge=2)] = 32
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0


class DetectorSections(Settings):
    """Every key that is not a field is a detector's own section, which that detector validates."""

    model_config = ConfigDict(extra="allow")
    rejects_unknown_keys: ClassVar[bool] = False

    def of(self, detector: str) -> Any:
        """A detector's section as it was written. The dots of an import path nest it."""
        section: Any = self.model_extra
        for key in detector.split("."):
            section = section.get(key) or {} if isinstance(section, dict) else section
        return section


class Train(DetectorSections):
    precision: Precision = "auto"


class Score(DetectorSections):
    false_alarm_rate: Rate = 0.05
    adapt_images: NonNegativeInt = 40


class Report(Settings):
    resamples: Annotated[int, Field(ge=20)] = 1000
