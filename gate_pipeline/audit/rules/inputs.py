"""The warning that a derived dataset was computed from inputs with gaps."""

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.rules import Rule, inputs_of
from gate_pipeline.records.measurement import Finding, passed, verdict

_MAX_NAMED = 5


def inputs_complete(context: AuditContext, rule: Rule, check: checks.InputsComplete) -> Finding:
    served = context.store()
    gaps = [
        " ".join(filter(None, (name, key, f"is {state}")))
        for name in sorted(inputs_of(context.contract))
        for key, state in sorted(served.gaps(name).items())
        if _is_read(context, name, key)
    ]
    if not gaps:
        return passed("no input is refused or withdrawn")
    more = f", and {len(gaps) - _MAX_NAMED:,} more" if len(gaps) > _MAX_NAMED else ""
    fix = "Publish those inputs, and this dataset is built again. See: gate status"
    return verdict(False, ", ".join(gaps[:_MAX_NAMED]) + more, fix)


def _is_read(context: AuditContext, dataset: str, key: str) -> bool:
    """A query that uses its own period or value is taken to read only the inputs' partitions that share it."""
    query = sql.query(context.contract.source.sql or "")
    parent = context.store().contract(dataset)
    theirs = partitioning_of(parent).find(key) if parent else None
    own = context.partition
    if parent is None or own is None or theirs is None:
        return True
    by_time = partitioning_of(parent).keeps_history and any(map(query.uses, ("partition", "start", "end")))
    return own.shares_value(theirs) and (own.shares_time(theirs) or not by_time)
