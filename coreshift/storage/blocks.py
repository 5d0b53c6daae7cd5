"""Cut a set's rows into the blocks that become files, so that a few new rows change only the files that they fall in.

Where a block ends depends on the rows' content and not on their positions, which every new row would move.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from coreshift.storage.hashing import uniform

FEWEST_ROWS = 8  # that a block has room for; blocks are half full on average
SMALLEST_BYTES, LARGEST_BYTES = 2**18, 2**24  # of that room
FULL_BLOCKS = 1024  # that would hold a set; a larger set gets larger blocks, since DVC is slow with many files


def block_capacity(count: int, row_bytes: int) -> int:
    """The most rows in a block: a power of two, so that it seldom changes as a set grows."""
    wanted = min(count, max(FEWEST_ROWS, SMALLEST_BYTES / row_bytes, count / FULL_BLOCKS))
    return min(2 ** math.ceil(math.log2(max(1, wanted))), rows_within(LARGEST_BYTES, row_bytes))


def rows_within(limit: int, row_bytes: int) -> int:
    """The largest power of two of rows that fit in `limit` bytes, or one."""
    return 1 << max(1, limit // row_bytes).bit_length() - 1


def cut_blocks(keys: Sequence[str], capacity: int) -> list[range]:
    """Cut before the row whose key hashes lowest, and each part again, until all fit."""
    seen, draws = Counter[str](), np.empty(len(keys))
    for row, key in enumerate(keys):
        seen[key] += 1  # an image's tiles share a key
        draws[row] = uniform("block", key, seen[key])
    blocks, pending = [], [range(len(keys))] if keys else []
    while pending:
        part = pending.pop()
        if len(part) <= capacity:
            blocks.append(part)
        else:
            cut = part.start + 1 + int(draws[part.start + 1 : part.stop].argmin())
            pending += [range(cut, part.stop), range(part.start, cut)]
    return blocks
