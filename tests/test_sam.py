"""SAM's weights load from the hub's names as from Meta's."""

import numpy as np
import torch
from PIL import Image, ImageDraw

from coreshift.nn.devices import Hardware
from coreshift.pipeline.shifts.sam import FindBackground
from coreshift.pipeline.shifts.segment import object_mask

REPOSITORY = "facebook/sam-vit-base"


def test_the_hubs_weights_are_renamed_so_that_sam_finds_a_plain_object():
    """Layers of one shape load under each other's names without complaint, so only a real mask can tell."""
    image = Image.new("RGB", (128, 128), (225, 225, 220))
    ImageDraw.Draw(image).regular_polygon((58, 66, 36), 5, fill=(150, 40, 30))
    truth, threads = np.asarray(image)[..., 1] < 100, torch.get_num_threads()
    result = FindBackground(REPOSITORY, REPOSITORY, 448, Hardware("cpu", False)).one(np.asarray(image))
    torch.set_num_threads(threads)
    mask = object_mask(result["background"], 0) > 0
    assert (mask & truth).sum() / (mask | truth).sum() > 0.93
