"""Which served slices may hold one of the candidate's keys, by the key index.

The index only narrows what is read. Whether a key is there is decided on the keys themselves.
"""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import duckdb

from gate_pipeline.audit.context import AuditContext, Hashes
from gate_pipeline.audit.predicates import key_sql
from gate_pipeline.audit.repeats import hash_memory, sorted_hashes, to_hashes
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB, Engine, EngineError
from gate_pipeline.engines.relations import Slice
from gate_pipeline.files.digests import digest
from gate_pipeline.records.manifest import Layout, layout_of

_PLACE = "__gate_place"


def index_name(key: Layout) -> str:
    """The name of the index of these columns and types. DuckDB's hash may differ between its builds."""
    return digest(["segments-1", duckdb.__version__, duckdb.__git_revision__, platform.machine(), key])[:16]


def candidate_hashes(context: AuditContext, columns: Sequence[str], rows: str) -> Hashes | None:
    """The sorted hashes of the keys of the candidate's `rows`, a FROM clause. None if they cannot be held here."""
    # On another engine, the hashes would pass through the driver.
    if context.manifest.rows.landed * 16 > hash_memory() or not isinstance(context.engine, DuckDB):
        return None
    return sorted_hashes(context.engine, f"SELECT hash({key_sql(columns)}) {rows}")


def slices_with_keys(
    context: AuditContext,
    owner: Contract,
    slices: list[Slice],
    theirs: Sequence[str],
    ours: Sequence[str],
    hashes: Hashes,
) -> list[Slice]:
    """The slices of `owner` whose columns `theirs` may equal `ours` in a row that has one of the sorted hashes."""
    types = dict(layout_of(owner))
    key = tuple((name, types.get(name, "")) for name in theirs)
    # Equal values of different types have different hashes.
    same_types = [context.stored_types.get(name) for name in ours] == [kind for _, kind in key]
    layouts = {slice_.layout for slice_ in slices}
    same_types &= all(dict(layout).get(name, kind) == kind for layout in layouts for name, kind in key)
    if not same_types:
        return slices
    if not len(hashes):
        return []
    hasher = partial(_hash_keys, context.engine, key)
    try:
        return context.store().narrow(owner.dataset, index_name(key), slices, hashes, hasher)
    except EngineError:
        return slices  # The rule's own query will meet the cause, and report it.


def _hash_keys(engine: Engine, key: Layout, slices: Sequence[Slice]) -> Iterator[tuple[Hashes, Hashes]]:
    numbered = [replace(slice_, partition=str(place)) for place, slice_ in enumerate(slices)]
    rows = relations.table(numbered, tuple(dict(key).items()), _PLACE)
    select = f"SELECT CAST({_PLACE} AS UBIGINT), hash({', '.join(quoted(name) for name, _ in key)}) FROM ({rows})"
    for batch in engine.stream(select):
        yield to_hashes(batch.column(0)), to_hashes(batch.column(1))
