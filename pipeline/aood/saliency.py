"""The `saliency` stage: Grad-CAM of an image times Grad-CAM of a light view of it."""

import copy
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_grad_cam import GradCAM
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from coreshift.config.pipeline import SaliencySettings
from coreshift.images import Pixels
from coreshift.nn.backbones import Network, resize, to_float, weights_digest
from coreshift.nn.devices import Hardware
from coreshift.nn.views import DRAWS, flipped, light_views
from coreshift.pipeline.workers.jobs import Arrays, Job, Workers
from coreshift.pipeline.workers.networks import check_weights, once_per_worker, one_thread_each
from coreshift.storage.hashing import array_digest, generator
from coreshift.storage.layout import Layout
from coreshift.storage.store import Columns, Store, write_store


def build_saliency(settings: SaliencySettings, layout: Layout, workers: Workers) -> None:
    """Write a map for each row of the pair's training set."""
    train = Store(layout.store("train"))["train"]
    hardware = Hardware.choose(workers.compute.device, settings.precision)
    results = workers.map(
        Saliency(settings, weights_digest(settings.weights), hardware),
        train.columns["pixels"],
        lambda rows: list(train.take(rows)),
        count=None if hardware.device == "cpu" else 1,
    )
    columns: Columns = {name: train.columns[name] for name in ("path", "sha256", "tile")} | {"pixels": []}

    def maps() -> Iterator[Pixels]:
        for result in results:
            columns["pixels"].append(array_digest(result["saliency"]))
            yield result["saliency"]

    with one_thread_each(), write_store(layout.store("saliency"), {}) as store:
        store.add("train", train.shape[:3], maps(), columns)


def grad_cam(network: Network) -> GradCAM:
    """Grad-CAM of the predicted class at the last block, with no backward pass through the trunk."""
    model = network.eval().requires_grad_(False).model
    if isinstance(model, ResNet):
        _fold_batch_norms(model)
    layer = model.get_submodule(network.stages[-1]["module"])
    if hasattr(model, "num_prefix_tokens") and hasattr(layer, "norm1"):
        layer = layer.norm1  # after the last attention, no patch token reaches the class token

    def start_graph(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return output.detach().requires_grad_().clone()

    layer.register_forward_hook(start_graph)
    return GradCAM(network, [layer], reshape_transform=partial(_as_maps, model))


def _fold_batch_norms(model: ResNet) -> None:
    """In timm's ResNets, a batch norm that is listed after a convolution also runs straight after it."""
    for module in list(model.modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                module.add_module(first, fuse_conv_bn_eval(conv, norm))
                module.add_module(second, nn.Identity())


def _as_maps(model: Any, output: Tensor) -> Tensor:
    if output.ndim == 3:  # (n, tokens, c)
        side = math.isqrt(output.shape[1] - getattr(model, "num_prefix_tokens", 0))
        return output[:, -side * side :].reshape(len(output), side, side, -1).permute(0, 3, 1, 2).float()
    return (output.permute(0, 3, 1, 2) if getattr(model, "output_fmt", None) == "NHWC" else output).float()


@dataclass(frozen=True)
class Saliency(Job[Pixels]):
    settings: SaliencySettings
    weights_digest: str | None
    hardware: Hardware

    title = "saliency"
    code = (__name__, "coreshift.nn.backbones", "coreshift.nn.views", "grad-cam", "timm", "torch")
    batch_size = 8

    def _load(self) -> Network:
        check_weights(self.settings.weights, self.weights_digest)
        return Network(self.settings, pretrained=True, classifier=True).to(self.hardware.device)

    def many(self, items: Sequence[Pixels]) -> list[Arrays]:
        settings, device = self.settings, self.hardware.device
        network = once_per_worker(self, "network", self._load)
        # Grad-CAM's hooks keep state between calls, so each thread needs a copy.
        cam = once_per_worker(self, threading.get_ident(), lambda: grad_cam(copy.deepcopy(network)))
        # Kernels are chosen by batch size. A full batch makes a map independent of its neighbours, to the bit.
        images = [*items, *[items[0]] * (self.batch_size - len(items))]
        draws = [generator(settings.seed, "saliency", array_digest(image)).random(DRAWS) for image in images]
        view_draws = torch.tensor(np.array(draws), dtype=torch.float32)
        pixels = to_float(torch.from_numpy(np.stack(images)).to(device), settings.size)
        both = torch.cat([pixels, light_views(pixels, view_draws, settings.views)])
        with self.hardware.autocast():
            plain, view = torch.from_numpy(cam(both, targets=None)).chunk(2)
        view = torch.where(flipped(view_draws, settings.views).view(-1, 1, 1), view.flip(-1), view)
        maps = resize((plain * view)[:, None], len(items[0]))[: len(items), 0]
        return [{"saliency": quantise(product.numpy())} for product in maps]


def quantise(product: NDArray[np.float32]) -> Pixels:
    """Scale to 0-255. A map with nothing in it falls back to the centre."""
    if not product.max() > 1e-6:
        bump = np.hanning(len(product))
        product = np.outer(bump, bump).astype(np.float32)
    scaled: Pixels = (255 * product / product.max()).round().astype(np.uint8)
    return scaled
