"""Find a detector by its name: built in, installed as an entry point, or a module of the user's."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from coreshift.config.schema import Settings, choices
from coreshift.errors import CoreshiftError
from coreshift.storage.hashing import code_digest, digest, source_digest, source_path
from coreshift.trainer.detectors.base.encoders import Encoder, TrainedEncoder
from coreshift.trainer.detectors.base.scorers import Scorer

BUILT_IN = ("core", "cts", "cvt", "knn", "mahalanobis")
ENTRY_POINTS = "coreshift.detectors"


@dataclass(frozen=True)
class DetectorSpec:
    """A detector's parts. Its module holds one of these as `DETECTOR`.

    Args:
        encoder: built from `train_settings`, the class of the detector's section of `train` in params.yaml.
        scorer: built from `score_settings`, the class of its section of `score`.
        check: given both sections, raises `CoreshiftError` if they do not go together.
    """

    encoder: type[Encoder[Any]]
    scorer: type[Scorer[Any]]
    train_settings: type[Settings] = Settings
    score_settings: type[Settings] = Settings
    check: Callable[[Any, Any], None] | None = None

    @property
    def is_trained(self) -> bool:
        return issubclass(self.encoder, TrainedEncoder)

    @property
    def uses_twins(self) -> bool:
        return issubclass(self.encoder, TrainedEncoder) and self.encoder.uses_twins


def is_installed(name: str) -> bool:
    """Whether the detector is built in or an entry point. Only those may be loaded on a model file's word."""
    return name in BUILT_IN or bool(entry_points(group=ENTRY_POINTS, name=name))


def is_detector_name(name: str) -> bool:
    """Whether `name` can be found at all. Nothing is imported."""
    _search_working_folder()
    return is_installed(name) or find_spec(name.partition(".")[0]) is not None


def find_detector(name: str) -> DetectorSpec:
    """Import a detector that the user has named or installed."""
    module, attribute = _location(name)
    spec = getattr(import_module(module), attribute, None)
    if not isinstance(spec, DetectorSpec):
        raise CoreshiftError(f"{source_path(module)} is no detector. It needs `{attribute} = DetectorSpec(...)`.")
    return spec


def detector_source(name: str) -> Path:
    """A detector's own file or folder."""
    return source_path(_location(name)[0])


def encoder_digest(spec: DetectorSpec, name: str) -> str:
    """Identify the code behind a detector's features, for cache keys. knn and mahalanobis share theirs."""
    shared = code_digest(__package__, "coreshift.nn", "timm", "torch")
    is_shared = spec.encoder.__module__.startswith(__package__)
    return digest(shared, spec.encoder.__name__ if is_shared else source_digest(detector_source(name)))


def _location(name: str) -> tuple[str, str]:
    """The module, and the name of the spec in it."""
    if name in BUILT_IN:
        return f"coreshift.trainer.detectors.{name}", "DETECTOR"
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        return entry.module, entry.attr or "DETECTOR"
    if not is_detector_name(name) or not find_spec(name):
        otherwise = f"Use one of {', '.join(BUILT_IN)}, or the import path of your own module."
        raise CoreshiftError(f"There is no detector `{name}`. {choices(name, BUILT_IN, otherwise)}")
    return name, "DETECTOR"


def _search_working_folder() -> None:
    # Last, so that a user's file never takes the place of a library.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
