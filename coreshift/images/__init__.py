"""From files and arrays to pixels: find, decode, tile, find copies, and draw overlays."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
