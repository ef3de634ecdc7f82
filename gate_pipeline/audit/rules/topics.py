"""What would make a table that is merged from a topic differ from its source."""

from collections.abc import Sequence
from itertools import chain

from gate_pipeline.audit.context import NEEDS_STORE, AuditContext
from gate_pipeline.audit.merged import PLACE, changes_sql
from gate_pipeline.audit.rules.conflicts import merged_deliveries
from gate_pipeline.audit.samples import declared_names, row_samples, sample_sql
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.message_columns import OFFSET, PARTITION
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.rules import Rule
from gate_pipeline.engines.relations import QUARANTINED, ROWS, Slice
from gate_pipeline.records.measurement import Finding, passed, skipped, verdict

_UNORDERED, _MOVED = "__gate_unordered", "__gate_moved"


def not_truncated(context: AuditContext, rule: Rule, check: checks.NotTruncated) -> Finding:
    places = [place for file in context.manifest.files if (place := file.detected.get("first_truncate"))]
    if not places:
        return passed("the table was not truncated")
    fix = "Merge a new snapshot into a new dataset. Or waive the rule, to keep serving the rows from before."
    return verdict(False, f"{places[0]} truncates the table, and a merge removes rows only by their keys", fix)


def offsets_ordered(context: AuditContext, rule: Rule, check: checks.OffsetsOrdered) -> Finding:
    contract, engine = context.contract, context.engine
    names = declared_names(contract, contract.delivery.key or ())
    key = ", ".join(map(quoted, names))
    deliveries = merged_deliveries(context)
    own = f"SELECT {key} FROM ({changes_sql(contract, deliveries[:1])})"
    earlier = f"{PLACE}.delivery BETWEEN 1 AND {_count_earlier(context)}"
    goes_back = f"min({OFFSET}) FILTER ({PLACE}.delivery = 0) < max({OFFSET}) FILTER ({earlier})"
    engine.materialize(
        _UNORDERED,
        f"SELECT {key}, min({PARTITION}) <> max({PARTITION}) AS {_MOVED}"
        f" FROM ({changes_sql(contract, deliveries)}) SEMI JOIN ({own}) USING ({key})"
        f" GROUP BY {key} HAVING {_MOVED} OR {goes_back}",
    )
    [(moved, suspects)] = engine.rows(f"SELECT count(*) FILTER ({_MOVED}), count(*) FROM {_UNORDERED}")
    if moved:
        problem, among = f"{plural(moved, 'key')} came on several partitions", _MOVED
    # Otherwise a lower offset is only a batch that was merged late.
    elif suspects and _has_reused_offsets(context, deliveries[1:]):
        problem, among = f"{plural(suspects, 'key')} came at a lower offset since the topic began again", "TRUE"
    elif context.served is None:
        return skipped(f"no key changes partition in these files; the rest {NEEDS_STORE}")
    else:
        return passed("each key is on one partition")
    keys = f"SELECT {key} FROM {_UNORDERED} WHERE {among}"
    rows = f"FROM {ROWS} AS batch SEMI JOIN ({keys}) USING ({key}) WHERE NOT {QUARANTINED}"
    return Finding(
        status="failed",
        message=f"{problem}, so offsets do not tell which change is later",
        fix="Order the changes by another delivery.sequence, such as _timestamp or Debezium's _source_lsn.",
        samples=row_samples(context, sample_sql(names, rows), names),
    )


def _count_earlier(context: AuditContext) -> int:
    """How many deliveries were merged before the candidate."""
    units = [delivery.unit for delivery in context.merged.deliveries] if context.merged else []
    return units.index(context.candidate.unit) if context.candidate.unit in units else len(units)


def _has_reused_offsets(context: AuditContext, others: Sequence[Slice]) -> bool:
    candidates = chain([context.candidate], map(context.merged.candidate_of, others) if context.merged else ())
    return any("offsets_reused" in file.detected for each in candidates for file in each.manifest.files)
