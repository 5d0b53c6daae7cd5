"""Find an image's background with Segment Anything."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from segment_anything import SamPredictor, sam_model_registry
from torch.nn import functional

from coreshift.errors import CoreshiftError
from coreshift.images import Pixels
from coreshift.nn.devices import Hardware
from coreshift.nn.hub import hub_settings
from coreshift.pipeline.workers.jobs import Arrays, Job
from coreshift.pipeline.workers.networks import check_weights, once_per_worker

PATCH = 16
SIZES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}
# From the names on the Hugging Face hub to those of segment-anything, applied in order.
RENAMES = (
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"layer_norm", "norm"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"(mlps\.\d|prediction_head)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in", ".layers.0"),
    (r"\.proj_out", ".layers.2"),
    (r".*\.positional_embedding$", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
)


@hub_settings()
def load_sam(weights: str) -> Any:
    """Load a hub repository, or a local file in the hub's format or in Meta's."""
    from huggingface_hub import hf_hub_download

    try:
        path = weights if Path(weights).is_file() else hf_hub_download(weights, "model.safetensors")
        state = load_file(path) if path.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        if "image_encoder.pos_embed" not in state:
            state = {_rename(key): value for key, value in state.items()}
        sam = sam_model_registry[SIZES[state["image_encoder.pos_embed"].shape[-1]]]()
        sam.load_state_dict(state, strict=True)
    except Exception as error:  # the hub client and the weight loaders raise many kinds
        raise CoreshiftError(
            f"params.yaml: segment.weights: cannot load SAM from {weights}: {str(error).partition(chr(10))[0]}\n"
            "Check the connection, or give the path of a SAM checkpoint."
        ) from error
    return sam.eval()


def with_input_size(sam: Any, size: int) -> Any:
    """SAM enlarges every image to 1024 pixels. Make it work at `size`, with its position codes resampled."""
    encoder, prompts, cells = sam.image_encoder, sam.prompt_encoder, size // PATCH
    codes = functional.interpolate(encoder.pos_embed.permute(0, 3, 1, 2), cells, mode="bicubic")
    encoder.pos_embed, encoder.img_size = torch.nn.Parameter(codes.permute(0, 2, 3, 1).contiguous()), size
    prompts.input_image_size, prompts.image_embedding_size = (size, size), (cells, cells)
    return sam


def _rename(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


@dataclass(frozen=True)
class FindBackground(Job[Pixels]):
    """Prompt with the four corners. A centre point or a box often erases the object or its defect."""

    weights: str = field(repr=False)
    weights_digest: str | None
    size: int
    hardware: Hardware

    title = "segment"
    code = (__name__, "segment-anything", "torch")
    batch_size = 1

    def _load(self) -> Any:
        check_weights(self.weights, self.weights_digest)
        return with_input_size(load_sam(self.weights), self.size).to(self.hardware.device)

    def one(self, item: Pixels) -> Arrays:
        predictor = SamPredictor(once_per_worker(self, "sam", self._load))
        with self.hardware.autocast():
            predictor.set_image(item)
        predictor.features = predictor.features.float()
        corners = len(item) * np.array([[0.02, 0.02], [0.98, 0.02], [0.02, 0.98], [0.98, 0.98]])
        masks, _, _ = predictor.predict(corners, np.ones(4), multimask_output=False)
        return {"background": masks[0]}
