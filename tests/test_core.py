"""What `core` ignores and what it must not, with its real pretrained network and default settings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from pictures import shape
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.config.images import Preprocessing
from coreshift.images.inputs import named_images
from coreshift.nn.backbones import to_float
from coreshift.nn.devices import Hardware
from coreshift.trainer.detectors.base import focus, patches
from coreshift.trainer.detectors.base.features import join, take
from coreshift.trainer.detectors.core.encoder import CoreEncoder
from coreshift.trainer.detectors.core.settings import CoreTraining
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.inference.prediction import predict

RED, GREEN, BELT = (190, 50, 40), (50, 150, 60), (110, 110, 110)


def part(seed, colour=RED, sides=6, size=224):
    """A nut on a belt, at its own place and angle, and with its own noise."""
    random = np.random.default_rng(seed)
    image, (x, y) = Image.new("RGB", (size, size), BELT), random.uniform(0.42, 0.58, 2) * size
    shade = tuple(np.add(colour, random.integers(-8, 9, 3)).tolist())
    ImageDraw.Draw(image).regular_polygon((x, y, 0.3 * size), sides, random.uniform(0, 360), shade)
    ImageDraw.Draw(image).circle((x, y), 0.08 * size, BELT)
    return (np.asarray(image) + random.normal(0, 3, (size, size, 3))).clip(0, 255).astype(np.uint8)


def tinted(image, gains, spot=None):
    values = np.array(image, float)
    y, x = np.mgrid[: len(values), : len(values)] - len(values) / 2
    values[np.hypot(x, y) < (spot or np.inf)] *= gains
    return values.clip(0, 255).astype(np.uint8)


def auroc(scores, normal_count):
    return roc_auc_score(np.arange(len(scores)) >= normal_count, scores)


@pytest.fixture(scope="module")
def nuts():
    return Detector().fit([part(seed) for seed in range(40)])


def test_a_part_of_the_wrong_colour_is_novel_and_a_cast_over_the_whole_image_is_not(nuts):
    assert nuts.predict([part(seed, GREEN) for seed in range(100, 110)]).all()
    assert nuts.predict([tinted(part(seed), (1.08, 1, 0.9)) for seed in range(100, 120)]).mean() <= 0.25


def test_a_global_cast_does_not_hide_a_local_discolouration():
    parts = [shape(seed, size=112) for seed in range(64)]
    detector = Detector().fit(parts[:24])
    cast = [tinted(each, (0.7, 1, 1.2)) for each in parts[24:]]
    stained = [tinted(each, (1.3, 0.8, 0.6), spot=9) for each in cast[20:]]
    assert auroc(detector.score(cast[:20] + stained), 20) > 0.95
    assert detector.predict(stained).all()
    assert np.mean([heat[46:66, 46:66].max() == heat.max() for heat in detector.heat_maps(stained)]) > 0.7


def test_one_folder_may_hold_two_products():
    products = [(RED, 6), (GREEN, 3)]
    detector = Detector().fit([part(seed, *products[seed % 4 == 0]) for seed in range(48)])
    assert detector.suspects_ == {}
    for product in products:
        assert detector.predict([part(seed, *product) for seed in range(100, 116)]).mean() <= 0.25
    assert detector.predict([part(seed, RED, 4) for seed in range(200, 208)]).mean() > 0.8


def test_a_3_px_scratch_on_a_long_strip_of_real_texture_is_flagged_and_found():
    gravel = pytest.importorskip("skimage.data").gravel()  # CC0, and shipped with scikit-image
    wall = np.pad(gravel, ((0, 512), (0, 4096)), "symmetric")

    def strip(seed, length):
        random = np.random.default_rng(seed)
        top, left = random.integers(700, size=2)
        cut = wall[top : top + 224, left : left + length] + random.normal(0, 2, (224, length))
        return cut.clip(0, 255).astype(np.uint8)

    detector = Detector().fit([strip(seed, 420) for seed in range(24)])
    clean, scratched = strip(100, 3584), Image.fromarray(strip(100, 3584))
    ImageDraw.Draw(scratched).line((2900, 50, 2990, 170), 255, 3)
    plain, flawed = detector.inspect([clean, scratched])
    assert (plain.novel, flawed.novel, flawed.map.shape) == (False, True, (224, 3584))
    assert 2880 < flawed.map.max(0).argmax() < 3010


def drawn_on(seed, radius, opacity):
    """A nut with a dark spot somewhere."""
    image = Image.fromarray(part(seed))
    ImageDraw.Draw(image, "RGBA").circle(
        tuple(np.random.default_rng(seed).uniform(20, 200, 2)), radius, (0, 0, 0, opacity)
    )
    return image


@pytest.mark.parametrize(
    ("head", "novel"),
    [
        ("whole", lambda seed: part(seed, sides=7)),
        ("patch", lambda seed: drawn_on(seed, 1.5, 90)),
        ("blemish", lambda seed: tinted(part(seed), (0.9, 1.1, 1), spot=14)),
    ],
)
def test_each_head_sees_its_own_kind_of_novelty_best_and_counts_in_the_score(nuts, head, novel):
    model, names = nuts.model_, ["whole", "patch", "blemish"]
    images = [image for image, _ in predict(model, named_images([novel(seed) for seed in range(200, 206)]), [])]
    deviations = model.fusion.deviations(model.scorer(join([image.features for image in images]))).median(0).values
    assert (names[deviations.argmax()], deviations.max() > 4) == (head, True)
    others = model.fusion.weights * torch.tensor([name != head for name in names])
    assert (
        replace(model, fusion=replace(model.fusion, weights=others)).scores(images) < model.scores(images) - 3
    ).all()


def test_every_training_image_is_used(tiny):
    images = np.random.default_rng(0).integers(0, 256, (1100, 16, 16, 3), np.uint8)
    assert len(Detector(settings=tiny | {"pair.size": 32}).fit(images).model_.scorer.bank) == 2 * 1100


def test_a_small_object_on_a_plain_ground_is_enlarged_whatever_its_place_and_size():
    def disc(x, y, radius):
        image = Image.new("RGB", (128, 128), (90, 90, 90))
        ImageDraw.Draw(image).circle((x, y), radius, (250, 30, 30))
        return to_float(torch.tensor(np.asarray(image))[None])

    small = torch.cat([disc(64, 64, 16), disc(30, 95, 10)])
    crops = focus.crop(small, focus.find_box(small, focus.CLOSE_REACH), 64)
    assert (crops[0] - crops[1]).abs().mean() < 0.03
    photograph = to_float(torch.tensor(load_sample_image("china.jpg")[:128, :128])[None])
    assert [focus.show_small_objects(each) for each in (small, disc(64, 64, 45), photograph)] == [True, False, False]


@pytest.mark.parametrize("left_out", [0, 4])
def test_patch_statistics_equal_their_definition(left_out):
    random = np.random.default_rng(0)
    positions = random.integers(4, size=(30 + left_out, 3))
    values = random.normal(size=(*positions.shape, 5)) + positions[..., None]
    sample = {
        "patch_sample": values[:, :2],
        "patch_position_sample": positions[:, :2],
        "patch_count": [4] * len(values),
    }
    sample |= {"view_patch_sample": values[:, 2:], "view_patch_position_sample": positions[:, 2:]}
    features = {name: torch.tensor(each) for name, each in sample.items()}
    if left_out:
        features = patches.leaving_out_patches(features)(torch.arange(len(values)) < left_out)
    means, covariance = patches.patch_statistics(features)
    values, positions = values[left_out:], positions[left_out:]
    expected = np.array([values[positions == at].sum(0) / ((positions == at).sum() + 2) for at in range(4)])
    offsets = (values - expected[positions]).reshape(-1, 5)
    np.testing.assert_allclose(means, expected, atol=1e-5)
    np.testing.assert_allclose(covariance, offsets.T @ offsets / 90, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 7])
def test_an_images_views_and_blemishes_do_not_depend_on_its_place_in_the_batch(tiny, request, threads):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    embedder = Embedder(CoreEncoder(CoreTraining(**tiny["train"]["core"]), True), Hardware("cpu", bf16=False))
    tiles, order = np.stack([shape(seed) for seed in range(48)]), np.random.default_rng(0).permutation(48)
    plain, shuffled = (embedder.augment(each, seed=0, count=32) for each in (tiles, tiles[order]))
    torch.testing.assert_close(shuffled, take(plain, order), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "expected"), [("defects", (448, 25, 16)), ("lesions", (224, 100, 64))])
def test_tiles_of_twice_the_side_get_a_quarter_of_the_views_and_blemishes_and_a_clone_no_fewer(kind, expected):
    preprocessing, sample = Preprocessing(size=448, looking_for=kind), torch.zeros(1, 3, 448, 448)
    settings = CoreEncoder.settings_for(CoreTraining(), preprocessing, sample)
    assert (settings.size, settings.view_budget, settings.blemish_budget) == expected
    assert CoreEncoder.settings_for(settings, preprocessing, sample) == settings
