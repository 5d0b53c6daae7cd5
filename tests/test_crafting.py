"""Light views, saliency and A-OOD twins."""

import typing
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pairs import build
from pictures import fill, picture, save, shape
from PIL import Image
from sections import training
from torchvision.transforms.v2 import functional as reference

from coreshift.config.images import Backbone, Views
from coreshift.config.params import defaults
from coreshift.config.pipeline import Corruption, Distortion
from coreshift.nn import views
from coreshift.nn.backbones import Network, to_float
from coreshift.nn.devices import Hardware
from coreshift.pipeline.aood import saliency
from coreshift.pipeline.aood.crafting import (
    Box,
    Craft,
    Material,
    changes_of,
    hard_transform,
    most_salient,
    relative_change,
)
from coreshift.pipeline.aood.twins import build_aood
from coreshift.pipeline.workers.jobs import open_workers
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

IMAGE = np.asarray(picture(0, (64, 64)))
NOTHING = dict.fromkeys(Views.model_fields, 0) | {"min_crop": 1}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, lambda x: x),
        ({"jitter": 1, "brightness": 0.8}, lambda x: reference.adjust_brightness(x, 1.4)),
        ({"jitter": 1, "contrast": 0.8}, lambda x: reference.adjust_contrast(x, 1.4)),
        ({"jitter": 1, "saturation": 0.8}, lambda x: reference.adjust_saturation(x, 1.4)),
        ({"gray": 1}, lambda x: reference.rgb_to_grayscale(x, 3)),
        ({"flip": 1}, reference.horizontal_flip),
        ({"solarize": 1}, lambda x: reference.solarize(x, 0.5)),
        ({"blur": 1}, lambda x: reference.gaussian_blur(x, [9, 9], [1.525] * 2)),
    ],
)
def test_light_transforms_equal_torchvisions(settings, expected):
    pixels = to_float(torch.tensor(IMAGE)[None], 224)
    found = views.light_views(pixels, torch.full((1, views.DRAWS), 0.75), Views(**NOTHING | settings))
    torch.testing.assert_close(found, expected(pixels), atol=1e-3, rtol=0)


def test_a_third_of_a_turn_of_hue_makes_red_green():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    found = views.light_views(red, torch.full((1, views.DRAWS), 5 / 6), Views(**NOTHING | {"jitter": 1, "hue": 0.5}))
    torch.testing.assert_close(found, reference.adjust_hue(red, 1 / 3))


def test_each_image_gets_its_own_view(params):
    pixels, draws = to_float(torch.tensor(IMAGE).expand(6, -1, -1, -1)), torch.rand(6, views.DRAWS)
    together = views.light_views(pixels, draws, training(params, "cvt").views)
    alone = [views.light_views(pixels[:1], row[None], training(params, "cvt").views) for row in draws]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)
    assert torch.pdist(together.flatten(1)).min() > 1


@pytest.mark.parametrize(
    ("name", "layer", "as_map"),
    [
        ("resnet10t", "layer4", lambda x: x),
        ("test_vit", "blocks.5.norm1", lambda x: x[:, 1:].reshape(-1, 4, 4, x.shape[-1]).permute(0, 3, 1, 2)),
        ("swin_tiny_patch4_window7_224", "layers.3", lambda x: x.permute(0, 3, 1, 2)),
    ],
)
def test_grad_cam_equals_its_definition_with_a_full_backward_pass(name, layer, as_map):
    torch.manual_seed(1)
    network = Network(Backbone(backbone=name, weights=None, size=64), pretrained=False, classifier=True).eval()
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        for values in (norm.weight, norm.running_var):
            torch.nn.init.uniform_(values, 0.5, 1.5)
    pixels, seen = to_float(torch.tensor(IMAGE)[None]), []
    hook = network.model.get_submodule(layer).register_forward_hook(lambda _m, _i, output: seen.append(output))
    (gradient,) = torch.autograd.grad(network(pixels).max(), seen[0])
    hook.remove()
    cam = (as_map(gradient).mean((2, 3), keepdim=True) * as_map(seen[0])).sum(1, keepdim=True).relu().detach()
    cam = torch.nn.functional.interpolate(cam, 64, mode="bilinear")[0, 0]
    expected = (cam - cam.min()) / (cam.max() - cam.min())
    np.testing.assert_allclose(saliency.grad_cam(network)(pixels, None)[0], expected, atol=2e-3)


def test_saliency_is_the_product_of_two_maps_with_the_flip_undone(params, monkeypatch):
    monkeypatch.setattr(saliency, "once_per_worker", lambda *_: lambda pixels, targets: pixels[:, 0].numpy())
    settings = params.saliency.model_copy(update={"views": Views(**NOTHING | {"flip": 1})})
    lopsided, blank = saliency.Saliency(settings, None, Hardware("cpu", False)).many([IMAGE, 0 * IMAGE])
    squared = IMAGE[..., 0].astype(float) ** 2
    np.testing.assert_allclose(lopsided["saliency"], 255 * squared / squared.max(), atol=1)
    assert (blank["saliency"][32, 32], blank["saliency"][0, 0]) == (255, 0)


@given(arrays(np.uint8, (12, 12)), st.integers(1, 12), st.integers(1, 12))
def test_the_region_equals_a_brute_force_search(heat, height, width):
    corners = product(range(13 - height), range(13 - width))
    best = max(heat[top : top + height, left : left + width].sum() for top, left in corners)
    window = heat[most_salient(heat, height, width).window]
    assert (window.shape, window.sum()) == ((height, width), best)


@pytest.mark.parametrize("method", ["core", "random", "cutpaste"])
def test_a_twin_differs_inside_its_region_and_nowhere_else(params, method):
    heat = np.zeros((64, 64), np.uint8)
    heat[50:54, 8:12] = 255
    settings = params.aood.model_copy(update={"method": method, "variants": 12})
    result = Craft(settings).one(Material(np.asarray(shape(0)), heat, []))
    boxes = [Box(*box) for box in result["boxes"]]
    for twin, box in zip(changes_of(result, 64) ^ np.asarray(shape(0)), boxes, strict=True):
        assert 0.19 <= box.height * box.width / 64**2 <= 0.51
        assert relative_change(np.asarray(shape(0))[box.window], twin[box.window]) >= settings.min_change
        twin[box.window] = np.asarray(shape(0))[box.window]
        np.testing.assert_array_equal(twin, shape(0))
    assert all(heat[box.window].sum() == heat.sum() for box in boxes) == (method == "core")


@pytest.mark.parametrize("name", typing.get_args(Distortion) + typing.get_args(Corruption))
def test_every_hard_transform_is_repeatable_and_takes_a_small_patch(name):
    patch = IMAGE[:19, :26]
    first, second = (hard_transform(patch, name, np.random.default_rng(5)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first.shape, first.dtype) == (patch.shape, np.uint8)
    assert (first != patch).any()


@pytest.mark.parametrize(("method", "low", "high"), [("folder", 0, 0), ("mixup", 0.29, 0.71)])
def test_twins_can_come_from_a_folder(tiny, workers, method, low, high):
    fill("a", 4)
    save("outside/black.png", Image.new("RGB", (20, 30)))
    params = defaults(tiny | {"aood.method": method, "aood.folder": "outside"})
    train, layout = build(params, workers, {"main": "a"})["train"], Layout("mine")
    saliency.build_saliency(params.saliency, layout, workers)
    build_aood(params.aood, layout, workers)
    assert low <= Store(layout.store("aood"))["train"].take([0])[0, 1].mean() / train.take([0]).mean() <= high
    assert Image.open(layout.contact_sheet).height > 5 * 128


def test_saliency_and_twins_do_not_depend_on_workers_or_on_what_was_cached(tiny, params, workers, monkeypatch):
    monkeypatch.setattr("coreshift.pipeline.workers.jobs.FEW", 1)
    layout = Layout("mine")

    def stores(pool):
        build(params, pool, {"main": "a", "train_share": 1, "calibrate": False})
        saliency.build_saliency(params.saliency, layout, pool)
        build_aood(params.aood, layout, pool)
        return [Store(layout.store(name)).digest for name in ("saliency", "aood")]

    fill("a", 30)
    stores(workers)
    fill("a", 3, start=30)
    with open_workers(defaults(tiny | {"compute.workers": 2, "compute.cache": "other"}).compute) as two:
        assert stores(workers) == stores(two)
