"""Street scenes whose central patch is labelled by a segmentation map: Cityscapes and GTA5."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from coreshift.config.datasets import Scenes
from coreshift.images.find import find_images
from coreshift.images.tiles import central_box
from coreshift.pipeline.readers.samples import Listing, Sample, Side, SourceError
from coreshift.pipeline.workers.jobs import Arrays, Job, failure

# Cityscapes ids, which GTA5's palette indices share.
NORMAL_IDS = (7, 8, 11, 12, 13, 17, 21, 22, 23, 26, 27, 28)
NOVEL_IDS = (19, 20, 24, 25, 31, 32, 33)


def read_scenes(source: Scenes) -> Listing:
    root = Path(source.root)
    # Cityscapes' test frames have placeholder labels, so its validation frames are the test set.
    folders: dict[str, Side | None] = (
        {"leftImg8bit/train": "train", "leftImg8bit/val": "test"} if source.reader == "cityscapes" else {"images": None}
    )
    listing = Listing()
    for folder, side in folders.items():
        frames = list(find_images(root / folder)) if (root / folder).is_dir() else []
        if not frames:
            raise SourceError("root", f"{root / folder} is missing or empty. Unpack the images and labels there.")
        for frame in frames:
            _, *parts, name = frame.relative_to(root).parts
            if source.reader == "cityscapes":
                label_map = root.joinpath("gtFine", *parts, name.replace("leftImg8bit", "gtFine_labelIds"))
            else:
                label_map = root.joinpath("labels", *parts, name)
            if label_map.is_file():
                listing.samples.append(Sample(frame.as_posix(), False, side=side, label_map=label_map))
            else:
                listing.unusable.append(f"{frame}: its label map {label_map} is missing")
    return listing


@dataclass(frozen=True)
class LabelPatches(Job[tuple[bytes, bytes]]):
    """Say from (frame, label map) whether the frame's central patch is novel."""

    crop: int | None
    strict: bool

    title = "label"
    code = (__name__,)

    def one(self, item: tuple[bytes, bytes]) -> Arrays:
        frame, label_map = item
        try:
            with Image.open(io.BytesIO(frame)) as image, Image.open(io.BytesIO(label_map)) as labels:
                if labels.mode not in ("L", "P"):
                    return failure("its label map holds colours, not class ids")
                patch = labels.resize(image.size, Image.Resampling.NEAREST)
        except OSError as error:
            return failure(f"it or its label map is unreadable ({type(error).__name__})")
        ids = np.asarray(patch.crop(central_box(patch.size, self.crop)) if self.crop else patch)
        novel = not np.isin(ids, NORMAL_IDS).all() if self.strict else np.isin(ids, NOVEL_IDS).any()
        return {"novel": np.array([novel])}
