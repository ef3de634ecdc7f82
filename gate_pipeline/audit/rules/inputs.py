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
    """A query that uses its own partition is taken to read the inputs' partitions of the same time, any other all."""
    query = sql.query(context.contract.source.sql or "")
    parent = context.store().contract(dataset)
    if parent is None or not partitioning_of(parent).keeps_history:
        return True
    theirs = partitioning_of(parent).find(key)
    own = context.partition
    if own is None or theirs is None or not any(map(query.uses, ("partition", "start", "end"))):
        return True
    return theirs.overlaps(own)
