"""The frozen transformer against timm's own, and its kernels against one another."""

import pickle
import subprocess
import sys

import pytest
import timm
import torch
from pictures import fill_shapes
from safetensors.torch import save_file

from coreshift import CoreshiftError
from coreshift.config.images import Backbone
from coreshift.nn import kernels
from coreshift.nn.backbones import Network
from coreshift.nn.transformer import Transformer

PIXELS = torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0))


def random_backbone(name):
    """Every weight is random, also the gains and biases that timm starts at a constant, and exact in bf16."""
    torch.manual_seed(0)
    state = timm.create_model(name, img_size=112).state_dict()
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
