"""`coreshift check`: validate both YAML files and the data of the pairs that are on."""

from pathlib import Path

from coreshift.config import datasets, params
from coreshift.config.images import Backbone
from coreshift.config.schema import Settings, choices, read_yaml, section, validate
from coreshift.errors import CoreshiftError


def check_project() -> params.Params:
    """Raise at the first mistake, before any stage runs into it."""
    from coreshift.pipeline.pairs.links import check_sources
    from coreshift.pipeline.pairs.sources import list_outlier_images, load_recipe

    settings = params.load()
    for name, entry in read_yaml(datasets.FILE).items():
        if name != datasets.FAR_OOD:
            datasets.parse_pair(name, entry)
    for name in settings.pairs:
        check_sources(load_recipe(name))
    if settings.aood.folder:
        list_outlier_images(settings.aood.folder)
    if Path(settings.segment.weights).suffix in (".pth", ".pt", ".safetensors"):
        _check_weights("segment", settings.segment.weights, "pipeline")
    _check_backbone("saliency", settings.saliency, "pipeline")
    sections = check_detectors(settings, params.FILE)
    for detector in settings.detectors:
        for stage in ("train", "score"):
            section(object, stage, *detector.split("."))
        if isinstance(training := sections[detector][0], Backbone):
            _check_backbone(f"train.{detector}", training, "trainer")
    return settings


def check_detectors(settings: params.Params, file: object = "settings") -> dict[str, tuple[Settings, Settings]]:
    """The `train` and `score` sections of the chosen detectors, and of built-in ones that have any, validated."""
    from coreshift.trainer.detectors.base.registry import BUILT_IN, find_detector, is_detector_name

    names = list(settings.detectors)
    for stage, sections in (("train", settings.train), ("score", settings.score)):
        for key in sections.model_extra or ():
            if not is_detector_name(key):
                known = [*type(sections).model_fields, *BUILT_IN, *settings.detectors]
                raise CoreshiftError(f"{file}: {stage}.{key}: unknown key. {choices(key, known)}")
            names += [key] if key in BUILT_IN else []
    checked = {}
    for name in dict.fromkeys(names):
        spec = find_detector(name)
        training: Settings = validate(spec.train_settings, settings.train.of(name), file, "train", name)
        scoring: Settings = validate(spec.score_settings, settings.score.of(name), file, "score", name)
        if spec.check:
            spec.check(training, scoring)
        checked[name] = training, scoring
    return checked


def _check_backbone(key: str, settings: Backbone, side: str) -> None:
    import timm

    name = settings.backbone
    if not timm.is_model(name) or not (
        settings.weights or name in {*timm.list_pretrained(), *timm.list_models(pretrained=False)}
    ):
        raise CoreshiftError(
            f"{params.FILE}: {key}.backbone: timm has no network `{name}`. "
            + choices(name, timm.list_pretrained(), "`timm.list_pretrained()` lists the names.")
        )
    if settings.weights:
        _check_weights(key, settings.weights, side)


def _check_weights(key: str, weights: str, side: str) -> None:
    folder = Path("weights", side)
    if folder not in Path(weights).parents or not Path(weights).is_file():
        raise CoreshiftError(
            f"{params.FILE}: {key}.weights: {weights} is not a file in {folder}/, where DVC watches weights. "
            "Put it or link it there, and give that path."
        )
