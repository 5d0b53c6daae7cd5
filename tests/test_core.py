"""What `core` ignores and what it must not. The last tests use its real pretrained networks."""

import numpy as np
import torch
from coreshift.trainer.detectors import focus, interventions
from pictures import shape
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.backbones import to_float
from coreshift.hashing import generator

SMALL = {"compute.workers": 1, "pair.size": 112, "train.core": {"size": 112, "shape.size": 96, "views": 5}}


def disc(x, y, radius):
    image = Image.new("RGB", (128, 128), (90, 90, 90))
    ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), (250, 30, 30))
    return to_float(torch.tensor(np.asarray(image))[None])


def test_the_crop_undoes_place_and_size_and_a_heat_map_goes_back_to_the_object():
    discs = torch.cat([disc(64, 64, 45), disc(30, 95, 20)])
    box = focus.find_box(discs, focus.reach_needed(discs).max())
    crops = focus.crop(discs, box, 64)
    assert (crops[0] - crops[1]).abs().mean() < 0.02
    assert focus.border(crops).std((0, 2)).max() < 0.02  # nothing of the object is cut off
    assert (focus.uncrop(crops[:, :1] - 90 / 255, box, 128) - (discs[:, :1] - 90 / 255)).abs().mean() < 0.01


def test_an_image_without_an_object_is_not_cropped():
    texture = 0.5 + 0.02 * torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    assert focus.find_box(texture, focus.reach_needed(texture)).tolist() == [[0, 0, 1]]


def test_what_is_not_style_is_left_alone():
    pixels = disc(30, 64, 20).expand(16, -1, -1, -1)

    def views(*not_style):
        chance = interventions.Chance([generator(index) for index in range(16)], pixels.device)
        return interventions.restyle(interventions.reframe(pixels, chance, not_style), chance, not_style)

    def red_on_the_left(images):
        return int((images[:, 0, 64, 30] - images[:, 1:, 64, 30].amax(1) > 0.4).sum())

    assert red_on_the_left(views("colour", "scale", "flips")) == 16
    assert red_on_the_left(views("colour", "scale")) < 14
    assert red_on_the_left(views("scale", "flips")) < 8


def tinted(image, gains, spot=None):
    values = np.array(image, float)
    y, x = np.mgrid[: len(values), : len(values)] - len(values) / 2
    values[np.hypot(x, y) < (spot or np.inf)] *= gains
    return values.clip(0, 255).astype(np.uint8)


def auroc(detector, normal, novel):
    return roc_auc_score([0] * len(normal) + [1] * len(novel), detector.score([*normal, *novel]))


def test_a_global_cast_does_not_hide_a_local_discolouration():
    parts = [shape(seed, size=112) for seed in range(64)]
    detector = Detector(settings=SMALL).fit(parts[:24])
    cast = [tinted(part, (0.7, 1, 1.2)) for part in parts[24:]]
    stained = [tinted(part, (1.3, 0.8, 0.6), spot=9) for part in cast[20:]]
    assert auroc(detector, cast[:20], stained) > 0.95
    assert detector.predict(stained).all()
    assert np.mean([heat[48:64, 48:64].max() == heat.max() for heat in detector.heat_maps(stained)]) > 0.7
