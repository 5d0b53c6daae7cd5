"""Decode a folder into one array, in a serial loop: FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

files = sorted(Path(sys.argv[1]).iterdir())
images = (Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR) for file in files)
np.save("data/peer.npy", [np.asarray(image) for image in images])
