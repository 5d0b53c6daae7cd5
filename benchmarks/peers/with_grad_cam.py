"""Saliency by pytorch-grad-cam, one image a call, as in its own example: IMAGES.npy DEVICE"""

import sys

import numpy as np
import timm
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import preprocess_image
from torchvision.transforms import ColorJitter

model, jitter = timm.create_model("resnet18.tv_in1k", pretrained=True).to(sys.argv[2]), ColorJitter(0.4, 0.4, 0.4, 0.1)
maps = []
with GradCAM(model, [model.get_submodule("layer4")]) as cam:
    for image in np.load(sys.argv[1]):
        pixels = preprocess_image(image)
        maps.append((255 * cam(pixels, None)[0] * cam(jitter(pixels), None)[0]).astype(np.uint8))
np.save("data/peer.npy", maps)
