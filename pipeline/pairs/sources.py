"""List all the sources of a pair, and refuse one that cannot work before any image is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coreshift.config.datasets import FAR_OOD, FILE, Folders, Pair, Source, load_far_ood, load_pair
from coreshift.config.images import Preprocessing
from coreshift.config.pipeline import PairSettings
from coreshift.config.schema import section
from coreshift.errors import CoreshiftError, bullets
from coreshift.images.find import find_images
from coreshift.images.formats.raster import INSTALL_FORMATS
from coreshift.pipeline.readers import read
from coreshift.pipeline.readers.samples import Listing

SHIFTS_OF_WHOLE_IMAGES = ("diagvib", "background", "paste")  # these need the object in one piece


@dataclass(frozen=True)
class Recipe:
    """Everything that decides which images a pair holds."""

    name: str
    pair: Pair
    settings: PairSettings
    far_ood: dict[str, Source]

    @property
    def preprocessing(self) -> Preprocessing:
        """What the settings say of it. The training images complete it."""
        pair = self.pair
        tiles = None if pair.shift in SHIFTS_OF_WHOLE_IMAGES else 1
        return Preprocessing(
            size=pair.size or self.settings.size,
            crop=pair.crop,
            bit_depth=pair.bit_depth,
            tiles=tiles,
            looking_for=pair.looking_for,
        )

    @property
    def sources(self) -> dict[str, tuple[str, Source]]:
        """Each source by its role, with its place in datasets.yaml."""
        pair = self.pair
        backgrounds = Folders(root=pair.backgrounds) if pair.backgrounds else None
        own = {"main": pair.main, "novel": pair.novel, "shifted": pair.shifted, "backgrounds": backgrounds}
        sources = {role: (f"{self.name}.{role}", source) for role, source in own.items() if source}
        if pair.swap and pair.shifted:
            sources["main"], sources["shifted"] = sources["shifted"], sources["main"]
        return sources | {f"far:{name}": (f"{FAR_OOD}.{name}", source) for name, source in self.far_ood.items()}

    def list_sources(self) -> dict[str, Listing]:
        listings = {role: read(source, entry) for role, (entry, source) in self.sources.items()}
        for role, listing in listings.items():
            if role == "novel" or role.startswith("far:"):
                listing.samples = [replace(s, novel=True, side="test") for s in listing.samples if s.side != "train"]
        return listings

    def refuse(self, unusable: Sequence[str]) -> None:
        """Stop at unusable images, unless the pair skips them."""
        # Skipping these would make a store that stays "up to date" once the decoder is installed.
        if undecoded := [problem for problem in unusable if INSTALL_FORMATS in problem]:
            raise CoreshiftError(f"{FILE}: {self.name}: a decoder is missing:{bullets(undecoded)}")
        if unusable and not self.pair.skip_unusable:
            raise CoreshiftError(
                f"{FILE}: {self.name}: {len(unusable)} image(s) cannot be used. Repair or remove them, or add "
                f"`skip_unusable: true` to the pair:{bullets(unusable)}"
            )


def load_recipe(name: str) -> Recipe:
    """Read a pair's entry in datasets.yaml, and `pair` in params.yaml."""
    settings: PairSettings = section(PairSettings, "pair")
    return Recipe(name, load_pair(name), settings, load_far_ood(settings.far_ood))


def list_outlier_images(folder: str) -> list[Path]:
    """The images of `aood.folder`."""
    paths = list(find_images(Path(folder))) if Path(folder).is_dir() else []
    if not paths:
        raise CoreshiftError(f"params.yaml: aood.folder: {folder} is missing or holds no images. Correct the path.")
    return paths
