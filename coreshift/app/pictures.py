"""Write an overlay or a mask for each input, at its own size and under its own path with .png added."""

import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from coreshift.errors import CoreshiftError
from coreshift.images.decode import decode
from coreshift.images.overlays import overlay
from coreshift.storage.csv_files import as_text, header_pattern, write_csv
from coreshift.storage.outputs import check_replaceable, check_writable, real_path, replacing_output
from coreshift.trainer.inference.prediction import Prediction, as_heat
from coreshift.trainer.model import Model

BOXES_HEADER = ("path", "left", "top", "right", "bottom")


class Pictures:
    """A folder of pictures. Making one checks that it lies apart from the inputs, and would harm no file."""

    option: str
    kind: str

    def __init__(self, model: Model, folder: Path, given: Sequence[Path], files: Sequence[Path]) -> None:
        self.model = model
        self.folder = folder
        self.root = os.path.commonpath([_absolute(path if path.is_dir() else path.parent) for path in given])
        self.stamp = f"coreshift {self.kind}"
        check_writable(folder / "picture")
        searched = {real_path(path) for path in given if path.is_dir()}
        beside_inputs = {real_path(file.parent) for file in files}
        for parent in {real_path(self._target(file).parent) for file in files}:
            if parent in beside_inputs or searched & {parent, *parent.parents}:
                raise CoreshiftError(
                    f"{self.option} {folder} would write into {parent}, among the inputs, where the pictures would be "
                    "scored next time. Choose another folder."
                )
        for target in filter(os.path.isfile, map(self._target, files)):
            check_replaceable(target, b".*tEXtSoftware\0" + self.stamp.encode(), f"a {self.kind}")

    def draw(self, result: Prediction) -> Image.Image:
        raise NotImplementedError

    def write(self, result: Prediction) -> list[str]:
        """Write one picture. Return its failure, if any, so that one picture cannot cost the table."""
        target, stamp = self._target(Path(result.path)), PngInfo()
        stamp.add_text("Software", self.stamp)
        try:
            with replacing_output(target) as new:
                self.draw(result).save(new, "PNG", compress_level=1, pnginfo=stamp)
        except (OSError, CoreshiftError) as error:
            return [f"{target}: {getattr(error, 'strerror', None) or error}"]
        return []

    def _target(self, source: Path) -> Path:
        return self.folder / f"{_absolute(source).relative_to(self.root)}.png"


class Overlays(Pictures):
    option, kind = "--heatmaps", "heat map"

    def draw(self, result: Prediction) -> Image.Image:
        assert result.map is not None
        image = decode(result.path, self.model.card.preprocessing).image
        return overlay(image, as_heat(self.model, result.map, result.score))


class Masks(Pictures):
    option, kind = "--masks", "mask"

    def __init__(self, model: Model, folder: Path, given: Sequence[Path], files: Sequence[Path]) -> None:
        if model.pixel_threshold is None:
            raise CoreshiftError("This model has no threshold for masks. Fit it again, or `adapt` it to normal images.")
        super().__init__(model, folder, given, files)
        self.table = folder / "boxes.csv"
        self.boxes: list[tuple[object, ...]] = []
        check_replaceable(self.table, header_pattern(BOXES_HEADER), "a table of boxes")

    def draw(self, result: Prediction) -> Image.Image:
        assert result.mask is not None
        self.boxes += [(as_text(result.path), *box) for box in result.boxes]
        return Image.fromarray(result.mask).convert("L")

    def write_boxes(self) -> None:
        write_csv(real_path(self.table), BOXES_HEADER, self.boxes)


def _absolute(path: Path) -> Path:
    """Without `..`, and without following links, which would scatter a folder's pictures."""
    return Path(os.path.normpath(path.absolute()))
