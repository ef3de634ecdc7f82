"""How old the data is, at its partition's end or now, whichever is earlier."""

from datetime import UTC, datetime, timedelta

from gate_pipeline.audit.context import NEEDS_PARTITION, NEEDS_STORE, AuditContext
from gate_pipeline.audit.exposure import classified_columns
from gate_pipeline.audit.rules.volume import EMPTY_ALLOWED
from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.rules import Rule
from gate_pipeline.records.measurement import Finding, skipped, verdict

_FIX = "Deliver newer data: the export may be stale or cut short."
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = ((datetime(year, 1, 1, tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1) for year in (2, 9000))
# A date, or a time whose zone was taken for another, can be this far ahead and still be right.
_ZONE_SLACK = timedelta(hours=26)
_FIX_PLACEHOLDER = "Send real times, or leave such rows out of measured_by with FILTER (WHERE ...)."


def fresh(context: AuditContext, rule: Rule, check: checks.Fresh) -> Finding:
    period = context.partition.period if context.partition else None
    if context.empty_and_allowed:
        return skipped(EMPTY_ALLOWED)
    if context.partitioning.calendar and period is None:
        return skipped(NEEDS_PARTITION)
    if not context.manifest.rows.accepted:
        return verdict(False, "there are no rows, so nothing is fresh", _FIX)
    newest = context.landed_at
    if check.measured_by:
        context.require_valid_columns(check.names())
        measure = f"epoch_us(CAST({context.render(sql.expression(check.measured_by))} AS TIMESTAMPTZ))"
        [(micros,)] = context.engine.rows(f"SELECT {measure} FROM {context.relation('batch')}")
        if micros is None:
            return verdict(False, f"{check.measured_by} is null, so nothing is fresh", _FIX)
        if not _EARLIEST < micros < _LATEST:
            message = f"{check.measured_by} is no real time, but a placeholder such as 9999-12-31"
            return verdict(False, message, _FIX_PLACEHOLDER)
        newest = _EPOCH + timedelta(microseconds=micros)
        if newest > (context.landed_at or context.now) + _ZONE_SLACK:
            message = f"{check.measured_by} is more than a day after the delivery came, and hides how old the rest is"
            return verdict(False, message, _FIX_PLACEHOLDER)
    if newest is None:
        return skipped(NEEDS_STORE)
    ended = period is not None and period.end <= context.now
    age = (period.end if period and ended else context.now) - newest
    hours = age / timedelta(hours=1)
    limit = timedelta(hours=check.hours)
    when = newest.astimezone(context.contract.zone).isoformat(" ", "seconds")
    message = f"{check.measured_by or 'the landing'} is {when}, {abs(hours):,.2f} hours "
    message += f"{'before' if hours >= 0 else 'after'} {'the end of the partition' if ended else 'now'}"
    finding = verdict(age <= limit, message, _FIX, f"{hours:.2f}")
    valid_until = newest + limit
    if any(classified_columns(context, statement) for statement in check.statements()):
        finding = verdict(age <= limit, f"{check.measured_by} is {MASK}", _FIX)
        valid_until = context.now  # The true time would give the value away, so it is measured again each time.
    will_age = age <= limit and (period is None or newest + limit < period.end)
    return finding.model_copy(update={"valid_until": valid_until}) if will_age else finding
