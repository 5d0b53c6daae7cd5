"""imagecorruptions, made repeatable and able to take any size."""

import threading

import numpy as np
from PIL import Image

from coreshift.images import Pixels

SMALLEST = 32
_GLOBAL_GENERATOR = threading.Lock()


def corrupt(image: Pixels, name: str, severity: int, random: np.random.Generator) -> Pixels:
    import imagecorruptions

    height, width, _ = image.shape
    large = Image.fromarray(image).resize((max(width, SMALLEST), max(height, SMALLEST)))
    seed = int(random.integers(2**31))
    # Two corruptions take a seed. The others draw from NumPy's global generator, which all threads share.
    options = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
    with _GLOBAL_GENERATOR:
        state = np.random.get_state()
        np.random.seed(seed)
        result = imagecorruptions.corrupt(np.array(large), severity, name, **options)
        np.random.set_state(state)
    return np.asarray(Image.fromarray(result).resize((width, height)))
