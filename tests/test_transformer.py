"""The frozen transformer against timm's own, and its kernels against one another."""

import pickle
import subprocess
import sys

import pytest
import timm
import torch
from pictures import fill_shapes
from safetensors.torch import load_file, save_file

from coreshift import CoreshiftError
from coreshift.config.images import DINOV2_SMALL, Backbone
from coreshift.nn import kernels
from coreshift.nn.backbones import Network
from coreshift.nn.transformer import Transformer

PIXELS = torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0))


def random_backbone(name, trained_at=112):
    """Every weight is random, also the gains and biases that timm starts at a constant, and exact in bf16."""
    torch.manual_seed(0)
    state = timm.create_model(name, img_size=trained_at).state_dict()
    noisy = {
        key: values + (0.2 if values.ndim == 1 else 0.02) * torch.randn_like(values) for key, values in state.items()
    }
    save_file({key: values.bfloat16().float() for key, values in noisy.items()}, "weights.safetensors")
    return Backbone(backbone=name, weights="weights.safetensors", size=112)


@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch14_reg4_dinov2", "vit_xsmall_patch16_clip_224"])
def test_tokens_equal_timms_own_also_after_loading_and_pickling(here, name):
    settings = random_backbone(name)
    reference, made, loaded = Network(settings, True).eval(), Transformer(settings, True), Transformer(settings, False)
    loaded.load_state_dict(made.state_dict())
    expected = reference.model.forward_features(reference.normalise(PIXELS))
    for network in (made, loaded):
        for _ in range(2):
            ((whole, patches),) = network(PIXELS, network.blocks_at(1))
            torch.testing.assert_close(whole, expected[:, 0], atol=1e-4, rtol=0)
            torch.testing.assert_close(patches, expected[:, reference.model.num_prefix_tokens :], atol=1e-4, rtol=0)
            network = pickle.loads(pickle.dumps(network))
    with torch.autocast("cpu", torch.bfloat16):
        ((_, rounded),) = made(PIXELS, made.blocks_at(1))
    assert 0 < (rounded - patches).norm() / patches.norm() < 0.02


@pytest.mark.parametrize("trained_at", [56, 112, 518])
def test_the_default_network_is_read_without_timm_exactly_as_timm_reads_it(here, monkeypatch, trained_at):
    settings = random_backbone(DINOV2_SMALL, trained_at)
    torch.save(load_file(settings.weights), "weights.pth")
    through_timm = Transformer(settings.model_copy(update={"weights": "weights.pth"}), True)
    monkeypatch.setitem(sys.modules, "timm", None)
    torch.testing.assert_close(Transformer(settings, True).state_dict(), through_timm.state_dict(), atol=0, rtol=0)


def test_the_default_network_is_read_from_the_hubs_cache_without_timm(here, monkeypatch):
    from_file = Transformer(random_backbone(DINOV2_SMALL), True)
    cached = here / "cache" / f"models--timm--{DINOV2_SMALL}"
    for folder in ("refs", "snapshots/abc"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs" / "main").write_text("abc")
    (here / "weights.safetensors").rename(cached / "snapshots" / "abc" / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(here / "cache"))
    monkeypatch.setitem(sys.modules, "timm", None)
    from_cache = Transformer(Backbone(backbone=DINOV2_SMALL, size=112), True)
    torch.testing.assert_close(from_cache.state_dict(), from_file.state_dict(), atol=0, rtol=0)


def test_a_file_that_does_not_hold_the_default_network_is_refused(here):
    state = timm.create_model(DINOV2_SMALL).state_dict()
    save_file({name.replace("ls1", "scale"): values for name, values in state.items()}, "renamed.safetensors")
    (here / "cut.safetensors").write_bytes((here / "renamed.safetensors").read_bytes()[:100_000])
    for file in ("renamed.safetensors", "cut.safetensors", "missing.safetensors", "."):
        with pytest.raises(CoreshiftError, match="Cannot load the weights"):
            Transformer(Backbone(backbone=DINOV2_SMALL, weights=file), True)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("in_onednn", [False, True])
def test_each_kernel_gives_the_product_and_its_gelu(monkeypatch, in_onednn):
    monkeypatch.setattr(kernels, "_is_faster_in_onednn", lambda _: in_onednn)
    weight, bias, inputs = PIXELS[0, 0] - 0.5, PIXELS[0, 1, 0], PIXELS[1] - 0.5
    layer, product = kernels.FrozenLinear(weight, bias), inputs.double() @ weight.double().T + bias
    torch.testing.assert_close(layer(inputs), product.float())
    torch.testing.assert_close(layer(inputs, gelu=True), (product * torch.special.ndtr(product)).float())


@pytest.mark.parametrize("name", ["test_resnet", "test_vit2", "vit_base_patch32_clip_quickgelu_224"])
def test_a_network_that_it_would_run_wrongly_is_refused(here, name):
    save_file(timm.create_model(name).state_dict(), "weights.safetensors")
    with pytest.raises(CoreshiftError, match="not a plain vision transformer"):
        Transformer(Backbone(backbone=name, weights="weights.safetensors"), True)


def test_predicting_with_core_imports_no_library_that_only_fitting_needs(fit, here):
    fill_shapes("good", 24)
    assert fit("good", "model", "--detector=core") == 0
    command = "main(['predict', 'model', 'good', '--out', 'scores.csv'])"
    program = f"import sys; from coreshift.app.cli import main; assert {command} == 0; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"timm", "torchvision", "torch._dynamo", "scipy", "sklearn", "zarr", "matplotlib"} & set(imported)
