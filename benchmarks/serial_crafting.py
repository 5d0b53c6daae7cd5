"""coreshift's own albumentations calls in a serial loop, with no workers, cache or store: PAIR"""

import sys

import numpy as np

from coreshift.config.params import load
from coreshift.pipeline.aood.crafting import Craft, Material
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

job = Craft(load().aood)
images, maps = (Store(Layout(sys.argv[1]).store(name))["train"].array[:] for name in ("train", "saliency"))
rows = zip(np.asarray(images), np.asarray(maps), strict=True)
np.save("data/peer.npy", [job.one(Material(image, heat, []))["twins"] for image, heat in rows])
