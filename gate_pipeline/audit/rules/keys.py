"""Rules that compare a row's key with other rows: `unique` and `references`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.predicates import Predicate, batch_column, key_predicate, skip_mistyped
from gate_pipeline.audit.repeats import hash_memory, repeated, sorted_hashes
from gate_pipeline.audit.served_keys import candidate_hashes, slices_with_keys
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.references import reference_problems
from gate_pipeline.contract.types import parse_literal
from gate_pipeline.contract.units import unit_label
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.engines.relations import PART, QUARANTINED, ROWS, Slice, served_table
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.records.measurement import NoResult, errored

#: Below this many rows, grouping the keys themselves is as quick.
HASH_FROM_ROWS = 200_000
_MAX_REPEATED_HASHES = 20_000
_UNIT = "__gate_unit"


@dataclass(frozen=True)
class SharedKeys:
    predicate: Predicate
    keys: int
    #: How many of them another partition or delivery has, and an expression that says which, for a row.
    served: int
    served_in: str


def find_shared_keys(context: AuditContext, check: checks.Unique, name: str) -> SharedKeys:
    """Find the keys that occur more than once, and keep them under `name`."""
    columns = [batch_column(column) for column in check.columns]
    own_key = [*columns, _partition_of_row(context)] if check.by_partition else columns
    aliases = ", ".join(f"k{i}" for i in range(len(own_key)))
    same = " AND ".join(f"k.k{i} = {value}" for i, value in enumerate(own_key))
    is_shared = f"EXISTS (SELECT 1 FROM {name} AS k WHERE {same})"
    if isinstance(context.engine, DuckDB):
        # For EXISTS, DuckDB first collects every distinct key of the batch. For IN it holds only the shared ones.
        is_shared = f"({', '.join(own_key)}) IN (SELECT {aliases} FROM {name})"
    counted = key_predicate(check, is_shared, context.render)
    predicate = skip_mistyped(counted, check, context.mistyped(False))
    own_rows = f"FROM {ROWS} AS batch WHERE NOT {QUARANTINED} AND {predicate.tested}"
    all_differ = (check.columns, predicate.tested) in context.screening.distinct
    others = _rivals(context, check)
    if others and (hashes := candidate_hashes(context, check.columns, own_rows)) is not None:
        all_differ = all_differ or not len(repeated(hashes))
        others = slices_with_keys(context, context.contract, others, check.columns, check.columns, hashes)
    none_shared = SharedKeys(Predicate("FALSE", predicate.applies), 0, 0, "NULL")
    if all_differ and not others:
        return none_shared
    own = f"SELECT {_as_key(own_key)} {own_rows}"
    repeats = f"{own} AND FALSE" if all_differ else possible_repeats(context, own, aliases)
    shared = f"SELECT {aliases}, CAST(NULL AS VARCHAR) AS elsewhere FROM ({repeats})"
    shared += " GROUP BY ALL HAVING count(*) > 1"
    if others:
        theirs = _served_keys(context, check, others, counted.tested)
        clashing = f"SELECT * FROM ({theirs}) SEMI JOIN ({own}) USING ({aliases})"
        shared = f"SELECT {aliases}, min(elsewhere) AS elsewhere FROM ({shared} UNION ALL {clashing}) GROUP BY ALL"
    context.engine.materialize(name, shared)
    [(keys, served)] = context.engine.rows(f"SELECT count(*), count(elsewhere) FROM {name}")
    served_in = f"(SELECT 'also in ' || elsewhere FROM {name} AS k WHERE {same})"
    return SharedKeys(predicate, keys, served, served_in) if keys else none_shared


def _as_key(values: Sequence[str]) -> str:
    return ", ".join(f"{value} AS k{i}" for i, value in enumerate(values))


def _partition_of_row(context: AuditContext) -> str:
    """SQL for the partition that a row of the candidate goes to. It is null for one that was set aside."""
    given = context.candidate.partition or ""
    parts = context.manifest.parts
    keys = ("NULL" if part.quarantined else sql_value(part.partition or given) for part in parts)
    return f"CAST([{', '.join(keys)}] AS VARCHAR[])[batch.{PART} + 1]"


def _rivals(context: AuditContext, check: checks.Unique) -> list[Slice]:
    """The served slices with which the candidate may share no key."""
    others = context.others() if check.across_partitions and context.served else []
    if not check.by_partition:
        return others
    partitions = {slice_.partition for slice_ in context.candidate.slices}
    return [slice_ for slice_ in others if slice_.partition in partitions]


def _served_keys(context: AuditContext, check: checks.Unique, others: list[Slice], tested: str) -> str:
    """A query for the keys of the slices, each with the partition or delivery that has it."""
    groups: defaultdict[str, list[Slice]] = defaultdict(list)
    for slice_ in others:
        labelled = replace(slice_, partition=unit_label(slice_.unit) or "the table")
        groups[slice_.partition if check.by_partition else ""].append(labelled)
    columns = [batch_column(column) for column in check.columns]
    selects = []
    for partition, slices in groups.items():
        key = _as_key([*columns, sql_value(partition)] if check.by_partition else columns)
        table = relations.table(slices, layout_of(context.contract), _UNIT)
        selects.append(f"SELECT {key}, {_UNIT} AS elsewhere FROM ({table}) AS batch WHERE {tested}")
    return " UNION ALL ".join(selects)


def possible_repeats(context: AuditContext, keys: str, aliases: str) -> str:
    """A query for the keys that may repeat. Equal keys have equal hashes, so none is missed; grouping confirms them."""
    rows = context.manifest.rows.accepted
    if rows < HASH_FROM_ROWS or not isinstance(context.engine, DuckDB):  # The hashes would pass through the driver.
        return keys
    hashed = f"SELECT hash({aliases}) AS h FROM ({keys})"
    hashes = []
    # The hashes are sorted in memory, so a batch with more than fit is taken in several passes.
    passes = ceil(rows * 9 / hash_memory())
    for remainder in range(passes):
        select = f"{hashed} WHERE h % {passes} = {remainder}" if passes > 1 else hashed
        repeats = repeated(sorted_hashes(context.engine, select))
        if len(repeats) > _MAX_REPEATED_HASHES:
            return keys
        hashes += sorted(set(repeats.tolist()))
    within = f"hash({aliases}) IN (SELECT unnest(CAST([{sql_list(hashes)}] AS UBIGINT[])))" if hashes else "FALSE"
    return f"SELECT * FROM ({keys}) WHERE {within}"


def orphan_predicate(context: AuditContext, check: checks.References, name: str) -> Predicate:
    """What is true of a row whose key the parent lacks. The parent's keys may be kept under `name`."""
    is_own = check.dataset in ("batch", "landed", context.contract.dataset)
    parent = context.contract if is_own else context.served_dataset(check.dataset)[0]
    for problem in reference_problems(context.contract, check, parent):
        raise NoResult(errored(problem, "Fix the contracts: gate lint"))
    pairs = zip(check.columns, check.to, strict=True)
    same = " AND ".join(f"parent.{quoted(to)} = {batch_column(name)}" for name, to in pairs)
    table = _parent_keys(context, check, parent, same, name)
    predicate = key_predicate(check, f"NOT EXISTS (SELECT 1 FROM {table} AS parent WHERE {same})", context.render)
    column = context.contract.column(check.columns[0])
    if column and check.except_:
        values = sql_list(parse_literal(text, column.kind, context.contract.zone) for text in check.except_)
        predicate = predicate.only(f"{batch_column(column.name)} NOT IN ({values})")
    return skip_mistyped(predicate, check, context.mistyped(False))


def _parent_keys(context: AuditContext, check: checks.References, parent: Contract, same: str, name: str) -> str:
    """The name of a table with every key of the parent that the candidate uses, and perhaps others."""
    own = parent is context.contract
    slices = context.others() if own else context.store().slices(check.dataset)
    if not isinstance(context.engine, DuckDB) or sum(each.rows for each in slices) <= context.manifest.rows.landed:
        return context.relation(check.dataset)
    if len(slices) > 1 and (hashes := candidate_hashes(context, check.columns, f"FROM {ROWS} AS batch")) is not None:
        slices = slices_with_keys(context, parent, slices, check.to, check.columns, hashes)
    table = served_table(parent, [*slices, *context.candidate.slices] if own else slices)
    # NOT EXISTS would hash the whole parent. A semi join hashes the smaller side, and only scans the other.
    columns = ", ".join(f"parent.{quoted(to)}" for to in dict.fromkeys(check.to))
    context.engine.materialize(name, f"SELECT {columns} FROM ({table}) AS parent SEMI JOIN {ROWS} AS batch ON {same}")
    return name
