"""The data stages for one set of normal images, with no YAML and no DVC."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coreshift.config.datasets import Pair
from coreshift.config.params import Params
from coreshift.errors import CoreshiftError, bullets
from coreshift.layout import Layout
from coreshift.store import Pixels

from .pair import build_pair
from .samples import Listing, Sample
from .sources import Recipe
from .workers import open_workers


@dataclass(frozen=True)
class GivenImages(Recipe):
    samples: Sequence[Sample]

    def list_sources(self) -> dict[str, Listing]:
        return {"main": Listing(list(self.samples))}

    def refuse(self, unusable: Sequence[str]) -> None:
        if unusable and (not self.pair.skip_unusable or len(unusable) == len(self.samples)):
            raise CoreshiftError(
                f"{len(unusable)} image(s) cannot be used. Repair or remove them, or leave them out with "
                f"--skip-unusable (skip_unusable=True in Python):{bullets(unusable)}"
            )


def build_training_store(
    images: Sequence[tuple[str, Path | Pixels]],
    params: Params,
    layout: Layout,
    skip_unusable: bool,
    bit_depth: int | None,
) -> None:
    pair = Pair.model_validate({"main": ".", "train_share": 1, "skip_unusable": skip_unusable, "bit_depth": bit_depth})
    recipe = GivenImages(layout.pair, pair, params.pair, {}, [Sample(name, content, False) for name, content in images])
    with open_workers(params.compute, processes=False) as workers:
        build_pair(recipe, params.shift, layout, workers)


def build_twins(params: Params, layout: Layout) -> None:
    from .aood import build_aood
    from .saliency import build_saliency

    with open_workers(params.compute, processes=False) as workers:
        build_saliency(params.saliency, layout, workers)
        build_aood(params.aood, layout, workers)
