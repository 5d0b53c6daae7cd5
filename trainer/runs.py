"""One detector fitted to one pair with one seed: its settings, and where its files go."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from coreshift.config.compute import Compute
from coreshift.config.images import Precision, Preprocessing
from coreshift.config.schema import Settings
from coreshift.nn.backbones import to_float
from coreshift.nn.devices import Hardware
from coreshift.storage.cache import Cache
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store
from coreshift.storage.tensors import read_tensors
from coreshift.trainer.detectors import DetectorSpec, Encoder
from coreshift.trainer.detectors.base.encoders import SAMPLE_ROWS
from coreshift.trainer.detectors.base.registry import find_detector


@dataclass(frozen=True)
class Run:
    layout: Layout
    detector: str
    seed: int
    given_settings: Settings  # the detector's section of `train`
    precision: Precision
    compute: Compute

    @cached_property
    def spec(self) -> DetectorSpec:
        return find_detector(self.detector)

    @cached_property
    def training_store(self) -> Store:
        return Store(self.layout.store("train"))

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.training_store.attributes["preprocessing"])

    @cached_property
    def settings(self) -> Any:
        """The given settings, with what they leave to the data filled in."""
        rows = self.training_store["train"]
        sample = rows.take(range(min(SAMPLE_ROWS, len(rows))))
        return self.spec.encoder.settings_for(self.given_settings, self.preprocessing, to_float(torch.tensor(sample)))

    @property
    def hardware(self) -> Hardware:
        return Hardware.choose(self.compute.device, self.precision)

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.compute.cache, self.compute.cache_gb)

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

    def load_encoder(self) -> Encoder[Any]:
        """The encoder that the `train` stage left."""
        encoder = self.spec.encoder(self.settings, False)
        encoder.load_state_dict(read_tensors(self.encoder))
        return encoder.eval().to(self.hardware.device)
