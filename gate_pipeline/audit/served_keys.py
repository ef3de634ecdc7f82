"""Which served partitions may share a key with the candidate.

A range would otherwise read every served file again for each of its days. Generations never change, so the hashes of
their keys are kept in memory. They only narrow the search: what is shared is decided on the keys themselves.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.engines import relations
from gate_pipeline.engines.relations import Slice
from gate_pipeline.intake.arrays import to_ints
from gate_pipeline.records.manifest import layout_of

#: Eight bytes are kept for each row.
MAX_CACHED_ROWS = 4_000_000

Hashes = NDArray[np.int64]


@lru_cache(maxsize=4)
def _hash_cache(key: Hashable) -> dict[Slice, Hashes]:
    return {}


def clashing_slices(context: AuditContext, others: list[Slice], key: str, has_key: str, own_rows: str) -> list[Slice]:
    """The slices among `others` that may share a key with the candidate.

    `key` lists the columns, `has_key` is true of a served row that has a key, and `own_rows` is the candidate's FROM.
    """
    if context.manifest.rows.accepted + sum(slice_.rows for slice_ in others) > MAX_CACHED_ROWS:
        return others
    hashed = f"CAST(hash({key}) >> 1 AS BIGINT)"
    cache = _hash_cache((layout_of(context.contract), context.contract.timezone, key, has_key))
    known = {slice_: cache.get(slice_) for slice_ in others}
    if unknown := [slice_ for slice_ in others if known[slice_] is None]:
        known |= zip(unknown, _read_hashes(context, unknown, hashed, has_key), strict=True)
    served = {slice_: hashes for slice_, hashes in known.items() if hashes is not None}
    cache.clear()
    cache.update(served)
    ours = np.sort(_to_numpy(context.engine.table(f"SELECT {hashed} {own_rows}").column(0)))
    if not len(ours):
        return []
    theirs = np.concatenate(list(served.values()))
    # A table of the low bits rules out nearly all of them, many times quicker than searching does.
    seen = np.zeros(1 << 20, np.bool_)
    seen[ours % len(seen)] = True
    near = np.flatnonzero(seen[theirs % len(seen)])
    equal = near[ours[np.searchsorted(ours, theirs[near]) % len(ours)] == theirs[near]]
    ends = np.cumsum([len(hashes) for hashes in served.values()])
    return [others[index] for index in sorted(set(np.searchsorted(ends, equal, "right").tolist()))]


def _read_hashes(context: AuditContext, slices: list[Slice], hashed: str, has_key: str) -> list[Hashes]:
    numbered = [replace(slice_, partition=str(index)) for index, slice_ in enumerate(slices)]
    rows = relations.table(numbered, layout_of(context.contract))
    select = f"SELECT CAST({PARTITION_KEY} AS BIGINT), {hashed} FROM ({rows}) AS batch WHERE {has_key} ORDER BY 1"
    owners, hashes = map(_to_numpy, context.engine.table(select).columns)
    return np.split(hashes, np.searchsorted(owners, range(1, len(slices))))


def _to_numpy(column: pa.ChunkedArray) -> Hashes:
    return to_ints(column.combine_chunks())
