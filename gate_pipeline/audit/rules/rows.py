"""Rules that pass or fail each row. They share one scan of the candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from gate_pipeline.audit.context import NEEDS_PARTITION, NEEDS_STORE, AuditContext
from gate_pipeline.audit.merged import judges_table
from gate_pipeline.audit.predicates import Predicate, batch_column, row_predicate
from gate_pipeline.audit.row_counts import count_rows
from gate_pipeline.audit.rules import conflicts, keys
from gate_pipeline.audit.samples import row_samples, sample_sql
from gate_pipeline.common.text import percent, plural
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.rules import Rule
from gate_pipeline.contract.scalars import allowed_amount
from gate_pipeline.engines import relations
from gate_pipeline.engines.relations import PART, QUARANTINED, ROW, ROWS, UNREADABLE, served_table
from gate_pipeline.records.measurement import Coverage, Finding, NoResult, Sample, Status, errored, skipped, unevaluated

# What is wrong with the rows, and what the producer can do about it.
_WORDING = {
    "required": ("with no value", "Fill in {column} (or, in the contract, make it optional)."),
    "pattern": ("not matching {value}", "Send {column} in that form; the whole value must match."),
    "enum": ("with a value that is not listed", "Send a listed value (or, in the contract, extend the enum)."),
    "minimum": ("below {value}", "Send {column} of at least {value}."),
    "maximum": ("above {value}", "Send {column} of at most {value}."),
    "min_length": ("shorter than {value}", "Send {column} with a length of at least {value}."),
    "max_length": ("longer than {value}", "Send {column} with a length of at most {value}."),
    "required_keys": ("lacking a key", "Send {column} with the keys {value}."),
}


@dataclass(frozen=True)
class RowTest:
    rule: Rule
    predicate: Predicate
    shared: keys.SharedKeys | None = None

    @property
    def failing(self) -> str:
        """The FROM clause of its failing rows."""
        return f"FROM {ROWS} AS batch WHERE {self.predicate.failed}"


@dataclass(frozen=True)
class Counts:
    tested: int
    failed: int
    null: int
    #: Rows that failed but are not set aside.
    accepted: int


def prepare(context: AuditContext, rule: Rule, number: int) -> RowTest:
    check = rule.check
    if context.partition is None and check.needs_partition(context.contract.partitioned_by):
        raise NoResult(skipped(NEEDS_PARTITION))
    shared = None
    match check:
        case checks.Unique():
            shared = keys.find_shared_keys(context, check, f"__gate_keys{number}")
            predicate = shared.predicate
        case checks.NoConflict():
            predicate = conflicts.conflict_predicate(context, check)
        case checks.References():
            predicate = keys.orphan_predicate(context, check, f"__gate_keys{number}")
        case _:
            predicate = row_predicate(
                check, context.contract, context.partition, context.render, context.mistyped(True)
            )
    for statement in check.statements():
        context.require_valid_inputs(statement)
    missing = [parts for name, parts in context.missing.items() if name.lower() in check.names()]
    if lacking := [part for parts in missing for part in parts]:
        predicate = predicate.only(f"{PART} NOT IN ({sql_list(lacking)})")
    if rule.severity != "quarantine" and context.manifest.rows.quarantined:
        predicate = predicate.only(f"NOT {QUARANTINED}")
    test = RowTest(rule, predicate, shared)
    return _spare_replaced_rows(context, test) if context.merged and context.merged.only_served else test


def _spare_replaced_rows(context: AuditContext, test: RowTest) -> RowTest:
    """They still count as tested, so that a tolerance allows as many failures as it did."""
    contract, predicate = context.contract, test.predicate
    table = context.store().replaced(context.candidate.unit)
    # The table is read only for a rule that fails at all.
    if (
        table is None
        or judges_table(contract, test.rule.check)
        or not context.engine.rows(f"SELECT 1 {test.failing} LIMIT 1")
    ):
        return test
    same = " AND ".join(f"served.{quoted(name)} = {batch_column(name)}" for name in contract.delivery.identifying)
    counts = f"({QUARANTINED} OR EXISTS (FROM ({served_table(contract, [table])}) AS served WHERE {same}))"
    null = predicate.null and f"({predicate.null}) AND {counts}"
    return replace(test, predicate=replace(predicate, broken=f"({predicate.broken}) AND {counts}", null=null))


def count(context: AuditContext, tests: Sequence[RowTest]) -> list[Counts]:
    """Count every test's rows in one scan."""
    wanted = [
        (
            test.predicate.tested,
            test.predicate.failed,
            test.predicate.failed_as_null,
            test.predicate.only(f"NOT {QUARANTINED}").failed if test.rule.severity == "quarantine" else "FALSE",
        )
        for test in tests
    ]
    total_of = count_rows(context, chain.from_iterable(wanted))
    counts = (Counts(*(total_of[condition] for condition in group)) for group in wanted)
    cleared = (context.candidate.cleared.get(test.rule.id, 0) for test in tests)
    return [replace(scanned, tested=scanned.tested + more) for scanned, more in zip(counts, cleared, strict=True)]


def finding(context: AuditContext, test: RowTest, counts: Counts) -> Finding:
    rule = test.rule
    check = rule.check
    if isinstance(check, checks.Typed) and (stored := _outdated_type(context, check.column)):
        fix = "Run the partition again, to rebuild it under this contract."
        return Finding(status="failed", message=f"these rows were built as {stored}", fix=fix)
    if rule.id in context.manifest.unjudged:
        problem = errored("it could not be evaluated when the rows were built", "Run it again.")
        return problem.model_copy(update={"transient": True})
    if not counts.failed:
        return _no_failures(context, check, counts)
    if isinstance(check, checks.NoConflict):
        return conflicts.conflict_finding(context, check, counts.failed, counts.tested)
    message, fix = _describe(context, test, counts)
    if context.manifest.merged:
        message = f"in the merged table, {message}"
    tolerated = counts.failed <= allowed_amount(rule.tolerance, counts.tested)
    if rule.tolerance:
        side = "within" if tolerated else "over"
        message += f": {percent(counts.failed, counts.tested)} of {counts.tested:,}, {side} the tolerance"
        message += f" of {rule.tolerance}"
    status: Status = "passed" if tolerated else "failed"
    if counts.accepted:
        status = "errored"
        message += f", and {counts.accepted:,} of them were not set aside when the rows were built"
    elif tolerated and _needs_served_rows(context, check):
        status, message = "skipped", f"{message}; the rest {NEEDS_STORE}"
    return Finding(
        status=status,
        message=message,
        fix=fix,
        failed_rows=counts.failed,
        tested_rows=counts.tested,
        null_rows=counts.null,
        coverage=_coverage(context, test),
        samples=_samples(context, test),
    )


def _outdated_type(context: AuditContext, column: str) -> str | None:
    stored = context.stored_types.get(column)
    return stored if stored != context.declared_types[column] else None


def _needs_served_rows(context: AuditContext, check: checks.Check) -> bool:
    return check.reads_other_partitions and context.served is None


def _no_failures(context: AuditContext, check: checks.Check, counts: Counts) -> Finding:
    if any(name.lower() in check.names() for name in context.missing):
        return unevaluated("schema.missing_columns")
    if _needs_served_rows(context, check):
        found = "no changes conflict" if isinstance(check, checks.NoConflict) else "no key repeats"
        return skipped(f"{found} in these files; the rest {NEEDS_STORE}")
    return Finding(status="passed", message=f"{plural(counts.tested, 'row')} tested", tested_rows=counts.tested)


def _describe(context: AuditContext, test: RowTest, counts: Counts) -> tuple[str, str]:
    """What is wrong with the failing rows, and how to fix it."""
    rows = plural(counts.failed, "row")
    match check := test.rule.check:
        case checks.Typed():
            fix = "Send values of that type (or, in the contract, use the setting that is named)."
            return f"{rows} not of type {check.type}", fix
        case checks.MessageReadable():
            fix = "Correct what is named, and send those changes again."
            return f"{plural(counts.failed, 'message')} that cannot be read", fix
        case checks.Constraint():
            problem, fix = _WORDING[check.name]
            names = {"column": ".".join((check.column, *check.path)), "value": ", ".join(check.value)}
            return f"{rows} {problem.format(**names)}", fix.format(**names)
        case checks.Window() if context.partition and context.partition.spans:
            fix = f"Give each row a time ({context.contract.timezone}) in a partition that has begun."
            return f"{rows} whose {check.column} is empty, in the future or outside the partitions", fix
        case checks.PartitionValue() if context.partition and context.partition.spans:
            fix = f"Give each row a {check.column} that partition.by lists, or deliver it for a partition."
            return f"{rows} whose {check.column} is empty or not listed", fix
        case checks.Window():
            zone = context.contract.timezone
            fix = f"Deliver each row in its own partition ({zone}) (or, in the contract, allow late_days)."
            return f"{rows} outside {context.candidate.partition}", fix
        case checks.PartitionValue():
            fix = f"Deliver the rows of each {check.column} in its own partition, spelled as the partition is."
            return f"{rows} of another {check.column} than that of {context.candidate.partition}", fix
        case checks.NoNul():
            fix = "Send the text without it (or, in the contract, set such rows aside with a pattern)."
            return f"{rows} with a NUL character in {check.column}", fix
        case checks.References():
            fix = f"Publish the missing keys in {check.dataset} first, or correct these rows."
            return f"{rows} with no match in {check.dataset}", fix
    if shared := test.shared:
        message = f"{rows} {'shares' if counts.failed == 1 else 'share'} {plural(shared.keys, 'key')}"
        if shared.served and shared.keys > 1:
            message += f", {shared.served:,} of them"
        if shared.served:
            message += " with another " + ("partition" if context.candidate.delivery is None else "delivery")
        return message, "Send each key once."
    nulls = f" ({counts.null:,} because it is null)" if counts.null else ""
    return f"{rows} where it is not true{nulls}", "Correct these rows, or narrow the rule with `where`."


def _samples(context: AuditContext, test: RowTest) -> tuple[Sample, ...]:
    contract = context.contract
    check = test.rule.check
    read = [column for column in contract.columns if column.name.lower() in check.names()]
    if isinstance(check, checks.Constraint) and check.name == "required":
        # A null says little by itself, so show whose it is.
        read = [column for column in contract.columns if column.unique and column not in read][:1] + read
    names = [column.name for column in read]
    cells = relations.cells_sql(context.candidate, lambda part: part.mistyped)
    if isinstance(check, checks.MessageReadable):
        # Never its bytes: nothing tells which of them are classified.
        return row_samples(context, f"SELECT {PART}, {ROW}, reason FROM ({cells}) WHERE {UNREADABLE}")
    if isinstance(check, checks.Typed):
        select = (
            f"SELECT {PART}, {ROW}, reason, text FROM ({cells}) SEMI JOIN (SELECT {PART}, {ROW} {test.failing})"
            f" USING ({PART}, {ROW}) WHERE name = {sql_value(check.column)}"
        )
        return row_samples(context, select, names)
    note = test.shared.served_in if test.shared and test.shared.served else "NULL"
    # Rows that share a key are shown together.
    order = "".join(f"{batch_column(name)}, " for name in check.columns) if isinstance(check, checks.Unique) else ""
    return row_samples(context, sample_sql(names, test.failing, note), names, order)


def _coverage(context: AuditContext, test: RowTest) -> tuple[Coverage, ...]:
    waivers = context.narrowed.get(test.rule.id)
    if not waivers:
        return ()
    # A condition that cannot be evaluated on a row does not cover it.
    within = ", ".join(f"TRY({context.render(sql.expression(where))}) IS TRUE" for where in waivers.values())
    return tuple(
        Coverage(waivers=tuple(name for name, flag in zip(waivers, flags, strict=True) if flag), rows=rows)
        for *flags, rows in context.engine.rows(f"SELECT {within}, count(*) {test.failing} GROUP BY ALL ORDER BY ALL")
    )
