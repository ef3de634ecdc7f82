"""Which of many 64-bit hashes occur twice. Sorting them takes a fraction of the time and memory of grouping keys."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa


def repeated(batches: Iterable[pa.RecordBatch], count: int, most: int) -> list[int] | None:
    """Of at most `count` hashes, those that repeat; or None if there are more than `most` of them."""
    # Only the pages that are filled take memory.
    hashes, filled = np.empty(count, np.uint64), 0
    for batch in batches:
        if size := len(column := batch.column(0)):
            hashes[filled : filled + size] = np.frombuffer(column.buffers()[1], np.uint64, size, column.offset * 8)
            filled += size
    hashes = hashes[:filled]
    hashes.sort()
    again = hashes[1:] == hashes[:-1]
    return None if np.count_nonzero(again) > most else sorted(set(hashes[1:][again].tolist()))
