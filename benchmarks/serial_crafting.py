"""coreshift's own albumentations calls in a serial loop, with no workers, cache or store: PAIR"""

import sys

import numpy as np

from coreshift.config.params import load
from coreshift.pipeline.aood.crafting import Craft, Material
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

job = Craft(load().aood)
rows = zip(*(Store(Layout(sys.argv[1]).store(name))["train"].read_all() for name in ("train", "saliency")), strict=True)
np.save("data/peer.npy", [[twin for twin, _ in job.twins(Material(image, heat, []))] for image, heat in rows])
