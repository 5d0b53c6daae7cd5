"""Backgrounds by SamPredictor at its defaults, prompted with the corners: IMAGES.npy CHECKPOINT DEVICE"""

import sys

import numpy as np
from segment_anything import SamPredictor, sam_model_registry

predictor, masks = SamPredictor(sam_model_registry["vit_b"](sys.argv[2]).to(sys.argv[3])), []
for image in np.load(sys.argv[1]):
    predictor.set_image(image)
    corners = len(image) * np.array([[x, y] for y in (0.02, 0.98) for x in (0.02, 0.98)])
    masks.append(predictor.predict(corners, np.ones(4), multimask_output=False)[0][0])
np.save("data/peer.npy", masks)
