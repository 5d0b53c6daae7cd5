"""The `aood` stage: several crafted twins for each training image, and a contact sheet to check them by."""

from collections.abc import Iterator

from coreshift.config.images import Preprocessing
from coreshift.config.pipeline import AoodSettings
from coreshift.errors import CoreshiftError, bullets
from coreshift.images import Pixels
from coreshift.pipeline.aood.contact_sheet import draw_contact_sheet
from coreshift.pipeline.aood.crafting import Craft, Material, changes_of
from coreshift.pipeline.pairs.catalogue import Catalogue, Entry
from coreshift.pipeline.pairs.sources import list_outlier_images
from coreshift.pipeline.readers.samples import Sample
from coreshift.pipeline.workers.jobs import Workers
from coreshift.storage.hashing import digest, generator
from coreshift.storage.layout import Layout
from coreshift.storage.store import BASE, Columns, Store, write_store


def build_aood(settings: AoodSettings, layout: Layout, workers: Workers) -> None:
    """Write the twins of each row of the pair's training set."""
    pair = Store(layout.store("train"))
    train, saliency = pair["train"], Store(layout.store("saliency"))["train"]
    preprocessing = Preprocessing(**pair.attributes["preprocessing"])
    catalogue = Catalogue(preprocessing.model_copy(update={"tiles": None}), workers)
    outlier_images = _outlier_images(settings.folder, catalogue) if settings.folder else []

    def drawn_for(row: int) -> list[Entry]:
        random = generator(settings.seed, "outlier images", train.columns["pixels"][row])
        return (
            [outlier_images[i] for i in random.integers(len(outlier_images), size=settings.variants)]
            if outlier_images
            else []
        )

    def fetch(rows: list[int]) -> list[Material]:
        return [
            Material(image, heat, [tiles[0] for tiles in catalogue.images(drawn_for(row))])
            for row, image, heat in zip(rows, train.take(rows), saliency.take(rows), strict=True)
        ]

    hashes = [
        digest(pixels, heat, catalogue.pixel_hashes(drawn_for(row)))
        for row, (pixels, heat) in enumerate(zip(train.columns["pixels"], saliency.columns["pixels"], strict=True))
    ]
    columns: Columns = {name: train.columns[name] for name in ("path", "sha256", "tile")}
    columns |= {"base_pixels": train.columns["pixels"], "boxes": []}

    def changes() -> Iterator[Pixels]:
        for result in workers.map(Craft(settings), hashes, fetch):
            columns["boxes"].append(result["boxes"].tolist())
            yield changes_of(result, preprocessing.size)

    path = layout.store("aood")
    with write_store(path, {"settings": settings.model_dump(mode="json"), BASE: pair.path.name}) as store:
        store.add("train", (len(train), settings.variants, *train.shape[1:]), changes(), columns)
    draw_contact_sheet(train, saliency, Store(path)["train"], layout.contact_sheet)


def _outlier_images(folder: str, catalogue: Catalogue) -> list[Entry]:
    samples = [Sample(path.as_posix(), novel=True) for path in list_outlier_images(folder)]
    entries = catalogue.add(catalogue.hash("aood", samples))
    if catalogue.unusable:
        raise CoreshiftError(f"params.yaml: aood.folder: repair or remove these images:{bullets(catalogue.unusable)}")
    return sorted(entries, key=lambda entry: entry.sha256)
