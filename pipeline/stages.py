"""The data stages as DVC runs them. Each reads only the settings that dvc.yaml lists for it."""

from coreshift.config.compute import Compute
from coreshift.config.pipeline import AoodSettings, SaliencySettings, SegmentSettings, ShiftSettings
from coreshift.config.schema import section
from coreshift.layout import Layout

from .workers import open_workers


def link(name: str) -> None:
    from .links import build_links
    from .sources import load_recipe

    build_links(load_recipe(name), section(str | None, "aood", "folder"), Layout(name))


def segment(name: str) -> None:
    from .segment import build_masks
    from .sources import load_recipe

    with open_workers(section(Compute, "compute")) as workers:
        build_masks(load_recipe(name), section(SegmentSettings, "segment"), Layout(name), workers)


def pair(name: str) -> None:
    from .pair import build_pair
    from .sources import load_recipe

    with open_workers(section(Compute, "compute")) as workers:
        print(build_pair(load_recipe(name), section(ShiftSettings, "shift"), Layout(name), workers))


def saliency(name: str) -> None:
    from .saliency import build_saliency

    with open_workers(section(Compute, "compute")) as workers:
        build_saliency(section(SaliencySettings, "saliency"), Layout(name), workers)


def aood(name: str) -> None:
    from .aood import build_aood

    with open_workers(section(Compute, "compute")) as workers:
        build_aood(section(AoodSettings, "aood"), Layout(name), workers)
