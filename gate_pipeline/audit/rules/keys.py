"""Rules that compare a row's key with other rows: `unique` and `references`."""

from dataclasses import dataclass

from gate_pipeline.audit.context import AuditContext, served_table
from gate_pipeline.audit.predicates import Predicate, column_of, narrowed, well_typed
from gate_pipeline.audit.repeats import repeated
from gate_pipeline.audit.served_keys import may_clash
from gate_pipeline.common import resources
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.contract.quoting import quoted, sql_list
from gate_pipeline.contract.references import reference_problems
from gate_pipeline.contract.types import literal
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.engines.relations import QUARANTINED, ROWS
from gate_pipeline.records.measurement import Finding, NoResult

#: Below this many rows, grouping the keys themselves is as quick.
HASH_FROM_ROWS = 200_000
_HASH_BYTES, _MOST_SUSPECTS = 1 << 30, 20_000


@dataclass(frozen=True)
class SharedKeys:
    predicate: Predicate
    keys: int
    #: How many of them another partition serves, and an expression that says which, for a row.
    served: int
    served_in: str


def _keyed(context: AuditContext, check: checks.OnKey, broken: str) -> Predicate:
    # As in SQL, a key with a null in it equals no other. `required` is the rule for nulls.
    complete = " AND ".join(f"{column_of(name)} IS NOT NULL" for name in check.columns)
    return narrowed(Predicate(broken, (complete,)), check, context.render)


def shared_keys(context: AuditContext, check: checks.Unique, name: str) -> SharedKeys:
    """Find the keys that occur more than once, and keep them under `name`."""
    engine, listed = context.engine, ", ".join(f"k{at}" for at in range(len(check.columns)))
    key = ", ".join(f"{column_of(column)} AS k{at}" for at, column in enumerate(check.columns))
    same = " AND ".join(f"k.k{at} = {column_of(column)}" for at, column in enumerate(check.columns))
    counted = _keyed(context, check, f"EXISTS (SELECT 1 FROM {name} AS k WHERE {same})")
    predicate = well_typed(counted, check, context.mistyped(False))
    own_rows = f"FROM {ROWS} AS batch WHERE NOT {QUARANTINED} AND {predicate.tested}"
    own = f"SELECT {key} {own_rows}"
    shared = f"SELECT {listed}, CAST(NULL AS VARCHAR) AS elsewhere FROM ({_suspects(context, own, listed)})"
    shared += " GROUP BY ALL HAVING count(*) > 1"
    others = context.others() if check.across_partitions and context.served else []
    # A condition that reads a table may mean other rows tomorrow.
    if others and isinstance(engine, DuckDB) and not any(each.tables for each in check.statements()):
        others = may_clash(context, others, ", ".join(map(column_of, check.columns)), counted.tested, own_rows)
    if others:
        table = served_table(context.contract, others)
        theirs = f"SELECT {key}, {PARTITION_KEY} AS elsewhere FROM ({table}) AS batch WHERE {counted.tested}"
        clashing = f"SELECT * FROM ({theirs}) SEMI JOIN ({own}) USING ({listed})"
        shared = f"SELECT {listed}, min(elsewhere) AS elsewhere FROM ({shared} UNION ALL {clashing}) GROUP BY ALL"
    engine.keep(name, shared)
    [(keys, served)] = engine.rows(f"SELECT count(*), count(elsewhere) FROM {name}")
    served_in = f"(SELECT 'also in ' || elsewhere FROM {name} AS k WHERE {same})"
    return SharedKeys(predicate if keys else Predicate("FALSE", predicate.applies), keys, served, served_in)


def _suspects(context: AuditContext, keys: str, listed: str) -> str:
    """Those of the keys that may repeat. Equal keys have equal hashes, so none is missed; grouping confirms them."""
    rows, memory = context.manifest.rows.accepted, resources.memory_bytes()
    if rows < HASH_FROM_ROWS or not isinstance(context.engine, DuckDB):  # The hashes would pass through the driver.
        return keys
    hashed, found = f"SELECT hash({listed}) AS h FROM ({keys})", []
    # The hashes are sorted in memory, so a batch with more than fit is taken in several passes.
    passes = -(-rows * 9 // (memory or _HASH_BYTES))
    for share in range(passes):
        some = f"{hashed} WHERE h % {passes} = {share}" if passes > 1 else hashed
        repeats = repeated(context.engine.stream(some), rows, _MOST_SUSPECTS)
        if repeats is None:
            return keys
        found += repeats
    within = f"hash({listed}) IN (SELECT unnest(CAST([{sql_list(found)}] AS UBIGINT[])))" if found else "FALSE"
    return f"SELECT * FROM ({keys}) WHERE {within}"


def orphaned(context: AuditContext, check: checks.References) -> Predicate:
    parent = context.contract_of(check.dataset)
    if parent is None or (parent is not context.contract and not context.store().slices(check.dataset)):
        message, fix = f"{check.dataset} serves nothing yet", f"Publish it first: gate run {check.dataset}"
        raise NoResult(Finding(status="errored", message=message, fix=fix))
    for problem in reference_problems(context.contract, check, parent):
        raise NoResult(Finding(status="errored", message=problem, fix="Fix the contracts: gate lint"))
    predicate = not_found_in(context, check, context.relation(check.dataset))
    return well_typed(predicate, check, context.mistyped(False))


def not_found_in(context: AuditContext, check: checks.References, parent: str) -> Predicate:
    pairs = zip(check.columns, check.to, strict=True)
    same = " AND ".join(f"parent.{quoted(to)} = {column_of(name)}" for name, to in pairs)
    predicate = _keyed(context, check, f"NOT EXISTS (SELECT 1 FROM {parent} AS parent WHERE {same})")
    column = context.contract.column(check.columns[0])
    if column and check.except_:
        values = sql_list(literal(text, column.kind, context.contract.zone) for text in check.except_)
        return predicate.only(f"{column_of(column.name)} NOT IN ({values})")
    return predicate
