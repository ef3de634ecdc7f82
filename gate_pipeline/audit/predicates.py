"""A rule on one row as SQL. Building uses these to set rows aside, and auditing to count them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import Contract, Shape
from gate_pipeline.contract.partitions import Calendar, Partition
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.types import literal
from gate_pipeline.engines.relations import MISTYPED

Render = Callable[[sql.Sql], str]
_BREAKS = {"enum": "NOT IN", "minimum": "<", "maximum": ">"}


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
        result = result if result in ("TRUE", "FALSE") else f"(({result}) IS TRUE)"
        # CASE, unlike AND, promises an order: a `where` can keep a cast from rows that it would fail on.
        for condition in reversed(self.applies if result != "FALSE" else ()):
            guarded = f"CASE WHEN {condition} THEN {result} ELSE FALSE END"
            result = f"(({condition}) IS TRUE)" if result == "TRUE" else guarded
        return result


def column_of(name: str) -> str:
    return f"batch.{quoted(name)}"


def mistyped_in(names: Collection[str]) -> str:
    return f"(list_has_any({MISTYPED}, [{sql_list(sorted(names))}]) IS TRUE)" if names else "FALSE"


def narrowed(predicate: Predicate, check: checks.Filtered, render: Render) -> Predicate:
    return predicate.only(render(sql.expression(check.where))) if check.where else predicate


def row_predicate(
    check: checks.Check, contract: Contract, span: Partition | None, render: Render, mistyped: Collection[str]
) -> Predicate:
    """The predicate of a check that needs only its own row, in a relation named `batch`."""
    match check:
        case checks.Typed():
            return Predicate(mistyped_in({check.column} & set(mistyped)))
        case checks.Assert():
            condition = render(sql.expression(check.condition))
            predicate = narrowed(Predicate(f"{condition} IS NOT TRUE", null=f"{condition} IS NULL"), check, render)
        case checks.Window() if span and (column := contract.column(check.column)):
            calendar = Calendar(contract)
            predicate = Predicate(_outside(column_of(column.name), column.kind, calendar, span, check.late_days))
        case checks.Constraint() if column := contract.column(check.column):
            predicate = Predicate(_nested(column_of(column.name), column, check.path, check, contract))
        case _:
            raise AssertionError(f"{check} cannot be judged on one row of this contract.")
    return well_typed(predicate, check, mistyped)


def well_typed(predicate: Predicate, check: checks.Check, mistyped: Collection[str]) -> Predicate:
    """A value that failed its type hides its row from the rules that read that column, and no others."""
    read = [name for name in mistyped if name.lower() in check.names()]
    return predicate.only(f"NOT {mistyped_in(read)}") if read else predicate


def _outside(value: str, kind: str, calendar: Calendar, span: Partition, late_days: int) -> str:
    start, end = (moment.astimezone(calendar.zone) for moment in (span.start, span.end))
    if late_days:
        start -= timedelta(days=late_days)
    low, high = (
        moment.date() if kind == "date" else moment.replace(tzinfo=None) if kind != "timestamp" else moment
        for moment in (start, end)
    )
    if kind == "timestamp_local" and calendar.grain == "hourly":
        high = span.start.astimezone(calendar.zone).replace(tzinfo=None) + timedelta(hours=1)
    return f"{value} < {sql_value(low)} OR {value} >= {sql_value(high)}"


def _nested(value: str, shape: Shape, path: tuple[str, ...], check: checks.Constraint, contract: Contract) -> str:
    if not path:
        return _constraint(value, shape, check, contract)
    step, child = path[0], dict(shape.children())[path[0]]
    if shape.fields:
        inner = _nested(f"struct_extract({value}, {sql_value(step)})", child, path[1:], check, contract)
        return f"{value} IS NOT NULL AND ({inner})"
    items, item = value if step == "items" else f"map_{step}({value})", f"__gate_item{len(path)}"
    return f"len(list_filter({items}, lambda {item}: {_nested(item, child, path[1:], check, contract)})) > 0"


def _constraint(value: str, shape: Shape, check: checks.Constraint, contract: Contract) -> str:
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
        return _decimal(value, shape, name, [Fraction(Decimal(text)) for text in given])
    return f"{value} {_BREAKS[name]} ({sql_list(literal(text, shape.kind, contract.zone) for text in given)})"


def _decimal(value: str, shape: Shape, name: str, given: list[Fraction]) -> str:
    """Compare in the column's own type: DuckDB would widen both sides, and overflow past 38 digits."""
    precision, scale = shape.sizes
    units = [each * 10**scale for each in given]
    whole = [ceil(each) if name == "minimum" else floor(each) for each in units if name != "enum" or not each % 1]
    fitting = [
        f"CAST('{Decimal(f'{each}e-{scale}'):f}' AS {shape.type})" for each in whole if abs(each) < 10**precision
    ]
    if fitting:
        return f"{value} {_BREAKS[name]} ({', '.join(fitting)})"
    return f"{value} IS NOT NULL" if name == "enum" or (whole[0] > 0) == (name == "minimum") else "FALSE"
