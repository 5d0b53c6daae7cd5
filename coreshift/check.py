"""`coreshift check`: validate both YAML files and the data of the pairs that are on."""

from pathlib import Path

from coreshift.config import datasets, params
from coreshift.config.images import Backbone
from coreshift.config.schema import choices, read_yaml
from coreshift.errors import CoreshiftError


def check_project() -> params.Params:
    from coreshift.pipeline.links import check_sources
    from coreshift.pipeline.sources import list_outsiders, load_recipe

    settings = params.load()
    for name, entry in read_yaml(datasets.FILE).items():
        if name != datasets.FAR_OOD:
            datasets.parse_pair(name, entry)
    for name in settings.pairs:
        check_sources(load_recipe(name))
    if settings.aood.folder:
        list_outsiders(settings.aood.folder)
    if Path(settings.segment.weights).suffix in (".pth", ".pt", ".safetensors"):
        _check_weights("segment", settings.segment.weights, "pipeline")
    _check_backbone("saliency", settings.saliency, "pipeline")
    for detector in settings.detectors:
        for key, backbone in getattr(settings.train, detector).backbones(f"train.{detector}"):
            _check_backbone(key, backbone, "trainer")
    return settings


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
