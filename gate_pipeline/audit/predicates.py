"""A rule on one row as SQL. Building uses these to set rows aside, and auditing to count them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition, partitioning_of
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.types import parse_literal
from gate_pipeline.engines.relations import MISTYPED
from gate_pipeline.intake.batches import WHOLE_MESSAGE

Render = Callable[[sql.Sql], str]
_FAILING_OPERATOR = {"enum": "NOT IN", "minimum": "<", "maximum": ">"}


@dataclass(frozen=True)
class Predicate:
    #: True for a row that breaks the rule; false or null otherwise.
    broken: str
    #: Which rows the rule applies to. `broken` is not evaluated on the others.
    applies: tuple[str, ...] = ()
    #: True for a row that breaks it only by being null.
    null: str | None = None

    @property
    def tested(self) -> str:
        return self._guarded("TRUE")

    @property
    def failed(self) -> str:
        return self._guarded(self.broken)

    @property
    def failed_as_null(self) -> str:
        return self._guarded(self.null or "FALSE")

    def only(self, *conditions: str) -> "Predicate":
        return replace(self, applies=(*conditions, *self.applies))

    def _guarded(self, result: str) -> str:
        if result == "FALSE":
            return result
        if result != "TRUE":
            result = f"(({result}) IS TRUE)"
        # CASE, unlike AND, promises an order: a `where` can keep a cast from rows that it would fail on.
        for condition in reversed(self.applies):
            guarded = f"CASE WHEN {condition} THEN {result} ELSE FALSE END"
            result = f"(({condition}) IS TRUE)" if result == "TRUE" else guarded
        return result


def batch_column(name: str) -> str:
    return f"batch.{quoted(name)}"


def mistyped_in(names: Collection[str]) -> str:
    return f"(list_has_any({MISTYPED}, [{sql_list(sorted(names))}]) IS TRUE)" if names else "FALSE"


def apply_where(predicate: Predicate, check: checks.Filtered, render: Render) -> Predicate:
    return predicate.only(render(sql.expression(check.where))) if check.where else predicate


def key_sql(columns: Collection[str]) -> str:
    return ", ".join(map(batch_column, columns))


def key_predicate(check: checks.OnKey, broken: str, render: Render) -> Predicate:
    # As in SQL, a key with a null in it equals no other. `required` is the rule for nulls.
    complete = " AND ".join(f"{batch_column(name)} IS NOT NULL" for name in check.columns)
    return apply_where(Predicate(broken, (complete,)), check, render)


def is_delete(contract: Contract) -> str:
    """SQL that is true of a change that deletes its key, and false of any other row."""
    condition = contract.delivery.delete_when
    return f"({sql.expression(condition).render({})} IS TRUE)" if condition else "FALSE"


def _spares_deletes(check: checks.Check, contract: Contract) -> bool:
    """A delete needs only its key and sequence. A rule that reads what marks a delete can tell one for itself."""
    delivery = contract.delivery
    if not delivery.delete_when or check.names() & sql.expression(delivery.delete_when).names:
        return False
    return not check.names() <= {name.lower() for name in delivery.identifying}


def row_predicate(
    check: checks.Check, contract: Contract, partition: Partition | None, render: Render, mistyped: Collection[str]
) -> Predicate:
    """The predicate of a check that needs only its own row, in a relation named `batch`."""
    match check:
        case checks.Typed():
            return Predicate(mistyped_in([check.column] if check.column in mistyped else []))
        case checks.MessageReadable():
            return Predicate(mistyped_in([WHOLE_MESSAGE] if WHOLE_MESSAGE in mistyped else []))
        case checks.Assert() | checks.PythonRule():
            condition = _condition(check, render)
            predicate = apply_where(Predicate(f"{condition} IS NOT TRUE", null=f"{condition} IS NULL"), check, render)
        case checks.NoNul():
            has_nul = f"regexp_matches({batch_column(check.column)}, '\\x00')"
            predicate = apply_where(Predicate(has_nul), check, render)
        case checks.Window() if partition and partition.period and (column := contract.column(check.column)):
            value = batch_column(column.name)
            late_days = 0 if partition.spans else check.late_days
            outside = _outside_window(value, column.kind, Calendar(contract), partition, late_days)
            predicate = Predicate(f"{value} IS NULL OR {outside}" if partition.spans else outside)
        case checks.PartitionValue() if partition and partition.spans:
            value = batch_column(check.column)
            predicate = Predicate(f"{value} IS NULL OR {value} NOT IN ({sql_list(partitioning_of(contract).values)})")
        case checks.PartitionValue() if partition:
            predicate = Predicate(f"{batch_column(check.column)} <> {sql_value(partition.value)}")
        case checks.Constraint() if column := contract.column(check.column):
            predicate = Predicate(_violation_at(batch_column(column.name), column, check.path, check, contract))
        case _:
            raise AssertionError(f"{check} cannot be judged on one row of this contract.")
    if _spares_deletes(check, contract):
        predicate = predicate.only(f"NOT {is_delete(contract)}")
    return skip_mistyped(predicate, check, mistyped)


def _condition(check: checks.Assert | checks.PythonRule, render: Render) -> str:
    if isinstance(check, checks.PythonRule):
        return f"{check.sql_name}({key_sql(check.columns)})"
    return render(sql.expression(check.condition))


def skip_mistyped(predicate: Predicate, check: checks.Check, mistyped: Collection[str]) -> Predicate:
    """Skip the rows in which a value that this check reads failed its type, and the unreadable messages."""
    names = check.names()
    read = [name for name in mistyped if name.lower() in names or name == WHOLE_MESSAGE]
    return predicate.only(f"NOT {mistyped_in(read)}") if read else predicate


def _outside_window(value: str, kind: str, calendar: Calendar, partition: Partition, late_days: int) -> str:
    period = partition.period
    assert period
    start, end = (moment.astimezone(calendar.zone) for moment in (period.start, period.end))
    if late_days:
        start -= timedelta(days=late_days)
    low: date = start
    high: date = end
    if kind == "date":
        low, high = start.date(), end.date()
    elif kind != "timestamp":
        low, high = start.replace(tzinfo=None), end.replace(tzinfo=None)
    if kind == "timestamp_local" and calendar.grain == "hourly" and not partition.spans:
        high = period.start.astimezone(calendar.zone).replace(tzinfo=None) + timedelta(hours=1)
    return f"{value} < {sql_value(low)} OR {value} >= {sql_value(high)}"


def _violation_at(value: str, shape: Shape, path: tuple[str, ...], check: checks.Constraint, contract: Contract) -> str:
    if not path:
        return _violation(value, shape, check, contract)
    step = path[0]
    child = dict(shape.children())[step]
    if shape.fields:
        inner = _violation_at(f"struct_extract({value}, {sql_value(step)})", child, path[1:], check, contract)
        return f"{value} IS NOT NULL AND ({inner})"
    items = value if step == "items" else f"map_{step}({value})"
    item = f"__gate_item{len(path)}"
    return f"len(list_filter({items}, lambda {item}: {_violation_at(item, child, path[1:], check, contract)})) > 0"


def _violation(value: str, shape: Shape, check: checks.Constraint, contract: Contract) -> str:
    name, given = check.name, check.value
    if name == "required":
        return f"{value} IS NULL"
    if name == "pattern":
        return f"NOT regexp_full_match({value}, {sql_value(given[0])})"
    if name == "required_keys":
        return f"NOT list_has_all(json_keys({value}), [{sql_list(given)}])"
    if name in ("min_length", "max_length"):
        length = {"binary": "octet_length", "map": "cardinality"}.get(shape.kind, "length")
        return f"{length}({value}) {'<' if name == 'min_length' else '>'} {int(given[0])}"
    if shape.kind == "decimal":
        return _decimal_violation(value, shape, name, [Fraction(Decimal(text)) for text in given])
    literals = sql_list(parse_literal(text, shape.kind, contract.zone) for text in given)
    return f"{value} {_FAILING_OPERATOR[name]} ({literals})"


def _decimal_violation(value: str, shape: Shape, name: str, given: list[Fraction]) -> str:
    """Compare in the column's own type: DuckDB would widen both sides, and overflow past 38 digits."""
    precision, scale = shape.sizes
    units = [number * 10**scale for number in given]
    if name == "enum":
        units = [unit for unit in units if unit.denominator == 1]
    whole = [ceil(unit) if name == "minimum" else floor(unit) for unit in units]
    in_range = [Decimal(f"{unit}e-{scale}") for unit in whole if abs(unit) < 10**precision]
    fitting = [f"CAST('{number:f}' AS {shape.type})" for number in in_range]
    if fitting:
        return f"{value} {_FAILING_OPERATOR[name]} ({', '.join(fitting)})"
    return f"{value} IS NOT NULL" if name == "enum" or (whole[0] > 0) == (name == "minimum") else "FALSE"
