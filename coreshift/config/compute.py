"""Where the work runs. No stage depends on these settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from coreshift.config.schema import Settings

DEVICE_NAMES = r"^(auto|cpu|mps|cuda(:\d+)?)$"


class Compute(Settings):
    device: Annotated[str, Field(pattern=DEVICE_NAMES)] = "auto"
    workers: PositiveInt | None = None
    ranks: PositiveInt = 1
    scheduler: str | None = None
    cache: Path = Path(".cache")
    cache_gb: NonNegativeFloat = 20
    memory_gb: PositiveFloat = 4
