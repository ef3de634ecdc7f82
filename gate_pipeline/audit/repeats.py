"""Which of many 64-bit hashes occur twice. Sorting them takes a fraction of the time and memory of grouping keys."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa


def repeated_hashes(batches: Iterable[pa.RecordBatch], count: int, limit: int) -> list[int] | None:
    """The hashes that repeat among at most `count`, or None if there are more than `limit` repeats."""
    # Only the pages that are filled take memory.
    hashes = np.empty(count, np.uint64)
    filled = 0
    for batch in batches:
        column = batch.column(0)
        if size := len(column):
            hashes[filled : filled + size] = np.frombuffer(column.buffers()[1], np.uint64, size, column.offset * 8)
            filled += size
    hashes = hashes[:filled]
    hashes.sort()
    is_repeat = hashes[1:] == hashes[:-1]
    return None if np.count_nonzero(is_repeat) > limit else sorted(set(hashes[1:][is_repeat].tolist()))
