"""The data stages as DVC runs them, each for one pair. Each reads only the settings that dvc.yaml lists for it."""

from PIL import Image

from coreshift.config.compute import Compute
from coreshift.config.pipeline import AoodSettings, SaliencySettings, SegmentSettings, ShiftSettings
from coreshift.config.schema import section
from coreshift.pipeline.workers.jobs import open_workers
from coreshift.storage.atomic import replacing
from coreshift.storage.layout import NO_TWINS, TWINS_WANTED, Layout
from coreshift.storage.store import write_store


def link(name: str) -> None:
    from coreshift.pipeline.pairs.links import build_links
    from coreshift.pipeline.pairs.sources import load_recipe

    build_links(load_recipe(name), section(str | None, "aood", "folder"), Layout(name))


def segment(name: str) -> None:
    from coreshift.pipeline.pairs.sources import load_recipe
    from coreshift.pipeline.shifts.segment import build_masks

    with open_workers(section(Compute, "compute")) as workers:
        build_masks(load_recipe(name), section(SegmentSettings, "segment"), Layout(name), workers)


def pair(name: str) -> None:
    from coreshift.pipeline.pairs.sources import load_recipe
    from coreshift.pipeline.pairs.write import build_pair

    with open_workers(section(Compute, "compute")) as workers:
        print(build_pair(load_recipe(name), section(ShiftSettings, "shift"), Layout(name), workers))


def saliency(name: str) -> None:
    if not _twins_are_wanted():
        with write_store(Layout(name).store("saliency"), {}):
            return
    from coreshift.pipeline.aood.saliency import build_saliency

    with open_workers(section(Compute, "compute")) as workers:
        build_saliency(section(SaliencySettings, "saliency"), Layout(name), workers)


def aood(name: str) -> None:
    layout = Layout(name)
    if not _twins_are_wanted():
        with write_store(layout.store("aood"), {}), replacing(layout.contact_sheet) as sheet:
            Image.new("RGB", (1, 1), "white").save(sheet)  # DVC expects the file
            return
    from coreshift.pipeline.aood.twins import build_aood

    with open_workers(section(Compute, "compute")) as workers:
        build_aood(section(AoodSettings, "aood"), layout, workers)


def _twins_are_wanted() -> bool:
    """The `code` stage knows the detectors, and leaves its answer in a file."""
    return not TWINS_WANTED.exists() or TWINS_WANTED.read_text() != NO_TWINS


STAGES = (link, segment, pair, saliency, aood)
