"""Finding line ends, and other single bytes, in a block of text."""

import numpy as np

from gate_pipeline.intake.arrays import Ints

LF, CR = b"\n\r"
# Small enough that the comparison's result stays in the processor's cache.
_STEP = 1 << 17


def positions_of(byte: int, block: bytes) -> Ints:
    if byte not in block:
        return np.zeros(0, np.int64)
    data = np.frombuffer(block, np.uint8)
    starts = range(0, len(data), _STEP)
    return np.concatenate([(data[start : start + _STEP] == byte).nonzero()[0] + start for start in starts])


def line_ends(block: bytes) -> Ints:
    """The position after each LF, CRLF or lone CR."""
    feeds, returns = positions_of(LF, block), positions_of(CR, block)
    lone = returns[np.frombuffer(block, np.uint8)[np.minimum(returns + 1, len(block) - 1)] != LF]
    return (np.union1d(feeds, lone) if len(lone) else feeds) + 1
