"""The review page: one offline file in which a person marks flags as fine or novel."""

import base64
import heapq
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coreshift.storage.csv_files import as_text
from coreshift.storage.hashing import digest
from coreshift.storage.outputs import check_replaceable, check_suffix, replacing_output
from coreshift.trainer.calibration.drift import Drift
from coreshift.trainer.detectors.base.features import embedding
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.inference.prediction import Prediction, strangest_tile
from coreshift.trainer.memory import thumbnail
from coreshift.trainer.model import Model

TEMPLATE = Path(__file__).with_name("review.html")
DATA_PLACE = '"DATA"'
SHARP_PICTURES = 1000  # the most novel images keep their tile's size; the others shrink, which keeps the file small
SMALL_SIDE, HEAT_SIDE = 96, 48
HEAT_STEP = 16  # few levels compress well


class ReviewPage:
    """Gathers results, and writes the page. Of an image with several tiles, it shows the strangest."""

    def __init__(self, model: Model, file: Path) -> None:
        check_suffix(file, ".html", "--review")
        check_replaceable(file, b".*<title>coreshift review<", "a review page")
        self.model = model
        self.file = file
        self.thumbnails = model.memory.current and model.memory.current.thumbnails
        self.items: list[dict[str, Any]] = []
        self.sharp: list[tuple[float, int, str]] = []  # a heap of (score, item, picture)

    def add(self, image: Embedded, result: Prediction) -> None:
        index, heat = strangest_tile(self.model, image, result.score, HEAT_SIDE)
        tile = Image.fromarray(image.tiles[index])
        is_whole = len(image.tiles) == 1 and not self.model.card.preprocessing.crop
        self.items.append(
            {
                "path": as_text(result.path),
                "score": result.score,
                "p": result.p_value,
                "flagged": result.novel,
                "aspect": image.size[0] / image.size[1] if is_whole else 1,
                "tile": f"tile {index + 1} of {len(image.tiles)}" if len(image.tiles) > 1 else "",
                "picture": _text(thumbnail(tile, SMALL_SIDE)),
                "heat": _text(_heat_file(heat)),
                "nearest": self.thumbnails.nearest(embedding(image.features)[index]) if self.thumbnails else None,
            }
        )
        if len(self.sharp) < SHARP_PICTURES or result.score > self.sharp[0][0]:
            heapq.heappush(self.sharp, (result.score, len(self.items) - 1, _text(thumbnail(tile, tile.width))))
        if len(self.sharp) > SHARP_PICTURES:
            heapq.heappop(self.sharp)

    def write(self, drift: Drift | None) -> None:
        for _, item, picture in self.sharp:
            self.items[item]["picture"] = picture
        nearest = {item["nearest"] for item in self.items}
        data = {
            # Marks belong to these images. A page of other files under the same names must not inherit them.
            "id": digest(sorted((item["path"], item["picture"]) for item in self.items)),
            "threshold": self.model.threshold,
            "notice": str(drift or ""),
            "normals": {index: _text(self.thumbnails.file(index)) for index in nearest} if self.thumbnails else {},
            "items": sorted(self.items, key=lambda item: -item["score"]),
        }
        inert = json.dumps(data).replace("<", "\\u003c")  # no name can close the script element
        with replacing_output(self.file) as new:
            new.write_text(TEMPLATE.read_text(encoding="utf-8").replace(DATA_PLACE, inert), encoding="utf-8")


def _heat_file(heat: Any) -> bytes:
    """A gray PNG. The page colours it."""
    file = io.BytesIO()
    Image.fromarray((255 * heat).astype(np.uint8) // HEAT_STEP * HEAT_STEP).save(file, "PNG")
    return file.getvalue()


def _text(file: bytes) -> str:
    return base64.b64encode(file).decode()
