"""Where a project keeps what the stages make. dvc.yaml names the same paths."""

from dataclasses import dataclass
from pathlib import Path

CODE = Path(".code")  # links to the source that the stages depend on
TWINS_WANTED = CODE / "twins"
NO_TWINS = "No chosen detector trains on twins.\n"
EXTERNAL_SCORES = Path("scores")
RESULTS = Path("results")


@dataclass(frozen=True)
class Layout:
    """The paths of one pair."""

    pair: str
    root: Path = Path()

    def store(self, name: str) -> Path:
        return self.root / "data" / "stores" / self.pair / f"{name}.zarr"

    @property
    def links(self) -> Path:
        return self.root / "data" / "links" / self.pair

    @property
    def results(self) -> Path:
        return self.root / RESULTS / "pairs" / self.pair

    @property
    def contact_sheet(self) -> Path:
        return self.results / "contact_sheet.png"
