"""The `aood` stage: several crafted twins for each training image, and a contact sheet to check them by."""

from collections.abc import Iterator

from coreshift.config.images import Preprocessing
from coreshift.config.pipeline import AoodSettings
from coreshift.errors import CoreshiftError, bullets
from coreshift.hashing import array_digest, digest, generator
from coreshift.layout import Layout
from coreshift.store import Columns, Pixels, Store, write_store

from .catalogue import Catalogue, Entry
from .contact_sheet import draw_contact_sheet
from .crafting import Craft, Material
from .samples import Sample
from .sources import list_outsiders
from .workers import Workers


def build_aood(settings: AoodSettings, layout: Layout, workers: Workers) -> None:
    pair = Store(layout.store("train"))
    train, saliency = pair["train"], Store(layout.store("saliency"))["train"]
    catalogue = Catalogue(Preprocessing(**pair.attributes["preprocessing"]), workers)
    outsiders = _outsiders(settings.folder, catalogue) if settings.folder else []

    def drawn_for(row: int) -> list[Entry]:
        random = generator(settings.seed, "outsiders", train.columns["pixels"][row])
        return [outsiders[i] for i in random.integers(len(outsiders), size=settings.variants)] if outsiders else []

    def fetch(rows: list[int]) -> list[Material]:
        return [
            Material(image, heat, list(catalogue.images(drawn_for(row))))
            for row, image, heat in zip(rows, train.take(rows), saliency.take(rows), strict=True)
        ]

    maps = (array_digest(heat) for batch in saliency.batches(256) for heat in batch)
    hashes = [
        digest(pixels, heat, [catalogue.pixels[entry.sha256] for entry in drawn_for(row)])
        for row, (pixels, heat) in enumerate(zip(train.columns["pixels"], maps, strict=True))
    ]
    columns: Columns = {"path": train.columns["path"], "sha256": train.columns["sha256"], "boxes": []}

    def twins() -> Iterator[Pixels]:
        for result in workers.map(Craft(settings), hashes, fetch):
            columns["boxes"].append(result["boxes"].tolist())
            yield result["twins"]

    with write_store(layout.store("aood"), {"settings": settings.model_dump(mode="json")}) as store:
        crafted = store.add("train", (len(train), settings.variants, *train.array.shape[1:]), twins(), columns)
        draw_contact_sheet(train, saliency, crafted, layout.contact_sheet)


def _outsiders(folder: str, catalogue: Catalogue) -> list[Entry]:
    entries = catalogue.add("aood", [Sample(path.as_posix(), path, True) for path in list_outsiders(folder)])
    if catalogue.unusable:
        raise CoreshiftError(f"params.yaml: aood.folder: repair or remove these images:{bullets(catalogue.unusable)}")
    return sorted(entries, key=lambda entry: entry.sha256)
