"""Rules that only a delivery of mode append or merge has."""

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.rules import Rule
from gate_pipeline.records.measurement import Finding, passed, verdict

_MAX_NAMED = 5


def not_repeated(context: AuditContext, rule: Rule, check: checks.NotRepeated) -> Finding:
    served = context.store()
    if context.candidate.delivery is None:
        return passed("it is a whole partition or table")
    if not context.manifest.rows.landed:
        return passed("it has no rows")
    repeat = served.repeat_of(context.candidate.unit)
    fix = "Withdraw this delivery if it was sent twice. If its rows really happened again, waive the rule."
    harmless = "it brings back nothing" if context.contract.delivery.merges else "no other delivery has these bytes"
    return verdict(repeat is None, repeat or harmless, fix)


def no_gap(context: AuditContext, rule: Rule, check: checks.NoGap) -> Finding:
    losses = [loss for file in context.manifest.files for loss in file.lost]
    if not losses:
        return passed("no offset was dropped unread")
    more = f" (and {len(losses) - _MAX_NAMED:,} more)" if len(losses) > _MAX_NAMED else ""
    fix = "Have what was lost sent again, if it can be. Then waive the rule, to serve the messages that were read."
    return verdict(False, "; ".join(losses[:_MAX_NAMED]) + more, fix)


def placed(context: AuditContext, rule: Rule, check: checks.Placed) -> Finding:
    context.store()  # `gate check` does not place rows.
    rows = sum(part.rows for part in context.manifest.parts if part.partition == "")
    if not rows:
        return passed("every row has a partition")
    fix = "Correct their time or value. To serve the rest without them, give `partition` the severity quarantine."
    finding = verdict(False, f"{plural(rows, 'row')} cannot be placed in any partition that has begun", fix)
    return finding.model_copy(update={"failed_rows": rows})
