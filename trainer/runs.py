"""One detector fitted to one pair with one seed: its settings, and where its files go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coreshift.config.compute import Compute
from coreshift.config.images import Precision
from coreshift.devices import Hardware
from coreshift.layout import Layout


@dataclass(frozen=True)
class Run:
    layout: Layout
    detector: str
    seed: int
    settings: Any  # the detector's section of `train`
    precision: Precision
    compute: Compute

    @property
    def hardware(self) -> Hardware:
        return Hardware.choose(self.compute.device, self.precision)

    @property
    def name(self) -> str:
        return f"{self.detector}-{self.seed}"

    @property
    def encoder(self) -> Path:
        return self.layout.root / "runs" / self.layout.pair / self.name / "encoder.safetensors"

    @property
    def features(self) -> Path:
        return self.encoder.with_name("features")

    @property
    def model(self) -> Path:
        return self.layout.root / "models" / self.layout.pair / self.name

    @property
    def results(self) -> Path:
        return self.layout.results / self.name
