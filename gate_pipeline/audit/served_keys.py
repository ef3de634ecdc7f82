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
from gate_pipeline.intake.arrays import ints
from gate_pipeline.records.manifest import layout_of

#: Eight bytes are kept for each.
MOST_ROWS = 4_000_000

Hashes = NDArray[np.int64]


@lru_cache(maxsize=4)
def _kept(key: Hashable) -> dict[Slice, Hashes]:
    return {}


def may_clash(context: AuditContext, others: list[Slice], key: str, counted: str, own: str) -> list[Slice]:
    """`key` lists the columns, `counted` is true of a served row that has a key, and `own` is the candidate's FROM."""
    if context.manifest.rows.accepted + sum(each.rows for each in others) > MOST_ROWS:
        return others
    layout, hashed = layout_of(context.contract), f"CAST(hash({key}) >> 1 AS BIGINT)"
    kept = _kept((layout, context.contract.timezone, key, counted))
    known = {each: kept.get(each) for each in others}
    if unknown := [each for each in others if known[each] is None]:
        known |= zip(unknown, _read(context, unknown, hashed, counted), strict=True)
    served = {each: hashes for each, hashes in known.items() if hashes is not None}
    kept.clear()
    kept.update(served)
    ours = np.sort(_numbers(context.engine.table(f"SELECT {hashed} {own}").column(0)))
    if not len(ours):
        return []
    theirs = np.concatenate(list(served.values()))
    # A table of the low bits rules out nearly all of them, many times quicker than searching does.
    seen = np.zeros(1 << 20, np.bool_)
    seen[ours % len(seen)] = True
    near = np.flatnonzero(seen[theirs % len(seen)])
    equal = near[ours[np.searchsorted(ours, theirs[near]) % len(ours)] == theirs[near]]
    ends = np.cumsum([len(each) for each in served.values()])
    return [others[at] for at in sorted(set(np.searchsorted(ends, equal, "right").tolist()))]


def _read(context: AuditContext, slices: list[Slice], hashed: str, counted: str) -> list[Hashes]:
    numbered = [replace(each, partition=str(at)) for at, each in enumerate(slices)]
    rows = relations.table(numbered, layout_of(context.contract))
    select = f"SELECT CAST({PARTITION_KEY} AS BIGINT), {hashed} FROM ({rows}) AS batch WHERE {counted} ORDER BY 1"
    owners, hashes = map(_numbers, context.engine.table(select).columns)
    return np.split(hashes, np.searchsorted(owners, range(1, len(slices))))


def _numbers(column: pa.ChunkedArray) -> Hashes:
    return ints(column.combine_chunks())
