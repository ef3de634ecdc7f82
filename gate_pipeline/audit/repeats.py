"""Which of many 64-bit hashes occur twice. Sorting them takes a fraction of the time and memory of grouping keys."""

import numpy as np
import pyarrow as pa

from gate_pipeline.audit.context import Hashes
from gate_pipeline.common import resources
from gate_pipeline.engines.duckdb import Engine
from gate_pipeline.intake.arrays import Mask

_DEFAULT_BYTES = 1 << 30


def hash_memory() -> int:
    """How many bytes the hashes of keys may take."""
    return resources.memory_bytes() or _DEFAULT_BYTES


def to_hashes(column: pa.Array) -> Hashes:
    if not len(column):
        return np.zeros(0, np.uint64)
    return np.frombuffer(column.buffers()[1], np.uint64, len(column), column.offset * 8)


def sorted_hashes(engine: Engine, select: str) -> Hashes:
    """The result of a query for one column of hashes, sorted."""
    # A bytearray grows in place, where joining arrays would hold each hash twice.
    gathered = bytearray()
    for batch in engine.stream(select):
        gathered += to_hashes(batch.column(0)).data
    return _sort(gathered)


def repeated(hashes: Hashes) -> Hashes:
    """Each of the sorted hashes, once for every time that it occurs again."""
    repeats: Hashes = hashes[1:][hashes[1:] == hashes[:-1]]
    return repeats


def _sort(gathered: bytearray) -> Hashes:
    hashes = np.frombuffer(gathered, np.uint64)
    hashes.sort()
    return hashes


class HashCollector:
    """Hashes, gathered a batch at a time. Past `max_bytes` it drops them, and proves nothing."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._gathered: bytearray | None = bytearray()

    def add(self, hashes: pa.Array, wanted: Mask) -> None:
        if self._gathered is None:
            return
        values = to_hashes(hashes)
        self._gathered += (values if wanted.all() else values[wanted]).data
        if len(self._gathered) > self._max_bytes:
            self._gathered = None

    def finish(self) -> bool:
        """Free the hashes, and return whether they surely all differ."""
        gathered, self._gathered = self._gathered, None
        return gathered is not None and not len(repeated(_sort(gathered)))
