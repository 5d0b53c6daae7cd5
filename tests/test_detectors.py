"""The contract that every detector keeps."""

import shutil
import socket
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from pictures import fill_shapes, picture, save, shape
from PIL import Image
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from coreshift import CoreshiftError, Detector
from coreshift.images.inputs import named_images
from coreshift.nn.devices import Hardware
from coreshift.trainer.detectors.base.registry import BUILT_IN
from coreshift.trainer.inference.prediction import predict

PROBES = [shape(seed, novel=seed % 2) for seed in range(100, 111)]


@pytest.fixture(scope="module", params=BUILT_IN)
def fitted(request, tiny):
    return Detector(request.param, 0.1, tiny).fit([shape(seed) for seed in range(80)])


def test_novel_images_score_higher_with_scikit_learns_signs_reversed(fitted):
    images = [*(shape(seed) for seed in range(300, 330)), *(picture(seed, (64, 64)) for seed in range(15))]
    scores, flags = fitted.score(images), fitted.predict(images)
    assert roc_auc_score([0] * 30 + [1] * 15, scores) > 0.9
    assert flags[:30].mean() < 0.35 < flags[30:].mean()
    np.testing.assert_array_equal(fitted.score_samples(images), -scores)
    np.testing.assert_array_equal(fitted.decision_function(images) < 0, flags)


def test_bf16_scores_within_one_percent_of_fp32(fitted):
    model = fitted.model_
    lower = replace(model, embedder=replace(model.embedder, hardware=replace(model.embedder.hardware, bf16=True)))
    scores = [result.score for _, result in predict(lower, named_images(PROBES), [])]
    assert (scores != fitted.score(PROBES).tolist()) == (fitted.detector == "core")
    np.testing.assert_allclose(scores, fitted.score(PROBES), rtol=0.01)


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "is_rank", "chosen"),
    [
        (True, True, False, "cuda"),
        (False, True, False, "mps"),
        (False, True, True, "cpu"),
        (False, False, False, "cpu"),
    ],
)
def test_auto_takes_the_fastest_device_that_is_present(monkeypatch, has_cuda, has_mps, is_rank, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(has_cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr(torch.distributed, "is_torchelastic_launched", lambda: is_rank)
    assert Hardware.choose("auto", "bf16").device == chosen


def test_fp32_on_a_gpu_turns_tf32_off(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    Hardware.choose("cuda", "fp32")
    assert not torch.backends.cudnn.allow_tf32


def test_a_copied_model_loads_offline_and_scores_the_same(fitted, here, tiny_weights, monkeypatch):
    fitted.save("model")
    shutil.move("model", "copy")
    assert {path.suffix for path in (here / "copy").iterdir()} == {".json", ".safetensors"}
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr("timm.models._builder.load_pretrained")
    loaded = Detector.load("copy")
    np.testing.assert_array_equal(loaded.score(PROBES), fitted.score(PROBES))
    np.testing.assert_array_equal(loaded.predict(PROBES), fitted.p_values(PROBES) <= 0.1)
    assert len(set(loaded.score(PROBES))) == len(PROBES)


def test_scores_ignore_the_batch_the_order_and_the_form_of_the_input(fitted, here):
    paths = fill_shapes("a", 11, start=50)
    expected = fitted.score("a")
    arrays = np.stack([Image.open(path) for path in paths])
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255
    one_by_one = [fitted.score(one)[0] for one in tensors]
    for found in (fitted.score(paths[::-1])[::-1], fitted.score(arrays), fitted.score(tensors), one_by_one):
        np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_fitted_on_cuda_scores_the_same_on_the_cpu(fitted, here):
    fitted.save("model")
    np.testing.assert_allclose(Detector.load("model", "cpu").score(PROBES), fitted.score(PROBES), rtol=0.02)


def test_heat_maps_cover_the_image(fitted):
    (heat,) = fitted.heat_maps(PROBES[1].resize((200, 50)))
    assert heat.shape == (50, 200)
    assert 0 <= heat.min() < heat.max() <= 1


def test_adapting_recalibrates_a_copy(fitted, here):
    site = [shape(seed, ground=(20, 90, 160)) for seed in range(200, 260)]
    before = fitted.score(site[20:])
    fitted.adapt(site[:20]).save("adapted")
    assert Detector.load("adapted").predict(site[20:]).mean() < 0.35
    np.testing.assert_array_equal(fitted.score(site[20:]), before)
    with pytest.raises(CoreshiftError, match=r"needs 10 distinct .* There are 5"):
        fitted.adapt(site[:5] * 3)


def test_the_exported_graph_agrees_on_images_of_any_shape(fitted, here):
    fitted.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    images = [np.asarray(image.resize((20 + 30 * index, 90))) for index, image in enumerate(PROBES)]
    outputs = [session.run(None, {"image": image}) for image in images]
    scores, p_values, flags = np.array([output[:3] for output in outputs])[..., 0].T
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == fitted.threshold_
    if fitted.detector not in ("cts", "cvt"):  # their maps are gradients
        for output, result in zip(outputs, fitted.inspect(images), strict=True):
            np.testing.assert_allclose(output[3], result.map, atol=0.02)
    large = save("large.jpg", PROBES[0].resize((1900, 1400)))
    (found,) = session.run(["score"], {"image": np.asarray(Image.open(large))})
    np.testing.assert_allclose(fitted.score([large, Image.open(large)]), found.repeat(2), rtol=2e-3)
    np.testing.assert_allclose(scores, fitted.score(images), rtol=2e-3)
    np.testing.assert_allclose(p_values, fitted.p_values(images))
    np.testing.assert_array_equal(flags, fitted.predict(images))


def test_a_clone_has_the_settings_but_not_the_fit(fitted):
    fresh = clone(fitted)
    assert fresh.get_params() == fitted.get_params()
    with pytest.raises(CoreshiftError, match="not fitted"):
        fresh.score(PROBES)
