"""Where the work runs. No stage depends on these settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from coreshift.config.schema import Settings


class Compute(Settings):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    workers: PositiveInt | None
    ranks: PositiveInt
    scheduler: str | None
    cache: Path
    cache_gb: NonNegativeFloat
    memory_gb: PositiveFloat
