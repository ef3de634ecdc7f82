"""Validation beyond the models: that a contract's parts fit together, and that each will be enforced."""

import codecs
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from gate_pipeline.catalog.cron import cron_problem
from gate_pipeline.catalog.layout_validation import layout_problems
from gate_pipeline.catalog.rule_validation import Problems, check_sql, declared_problems, keyword_hint, rule_problems
from gate_pipeline.contract import checks, date_formats, sql
from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.model import PARTITION_KEY, Column, Contract, Shape
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.shell_syntax import shell_syntax_hint
from gate_pipeline.contract.time_limit import OutOfTime
from gate_pipeline.contract.types import NESTED, NUMERIC, TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import KeyPath
from gate_pipeline.errors import UsageError, did_you_mean

PLACEHOLDERS = ("partition", "year", "month", "day", "hour")
#: Columns that the gate adds to its own relations begin with this.
_RESERVED_PREFIX = "__gate_"

_ORDERED = NUMERIC | TEMPORAL | {"time"}
_APPLIES_TO = {
    "pattern": {"string", "uuid", "time"},
    "enum": _ORDERED | {"string", "uuid", "boolean"},
    "minimum": _ORDERED,
    "maximum": _ORDERED,
    "min_length": {"string", "binary", "list", "map"},
    "max_length": {"string", "binary", "list", "map"},
    "required_keys": {"object"},
    "format": TEMPORAL | {"time", "binary", "fixed"},
    "round": NUMERIC | TEMPORAL | {"time"},
    "fields": {"struct"},
    "items": {"list"},
    "keys": {"map"},
    "values": {"map"},
}


def contract_problems(contract: Contract) -> Problems:
    structural = [
        *_name_problems(contract),
        *_column_problems(contract),
        *_partition_problems(contract),
        *_source_problems(contract),
        *layout_problems(contract),
        *_schedule_and_limit_problems(contract),
        *declared_problems(contract),
    ]
    yield from structural
    if not structural:  # Rules are compiled from the rest, so they would only repeat its problems.
        yield from _audience_problems(contract)
        yield from rule_problems(contract)


def _name_problems(contract: Contract) -> Problems:
    name = contract.dataset
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,99}", name):
        yield ("name",), "A name is a to z, digits, _ and -, and starts with a letter, like card_payments."
    elif "__" in name or name.endswith(("_raw", "_candidate")) or name in sql.OWN_TABLES:
        message = "it may not hold __, end in _raw or _candidate, or be batch, landed or control"
        yield ("name",), f"The name '{contract.name}' would clash with the gate's own: {message}."


def _column_problems(contract: Contract) -> Problems:
    yield from _member_name_problems(contract.columns, ("schema",))
    for index, column in enumerate(contract.columns):
        where = ("schema", index)
        name = column.name.lower()
        if name.startswith(_RESERVED_PREFIX) or (contract.partition and name == PARTITION_KEY):
            yield where, f"The gate uses the name '{column.name}'. Rename it, and list this one under aliases."
        if column.kind in NESTED and (column.unique or column.references):
            yield where, f"A {column.kind} cannot be a key."
        yield from _shape_problems(contract, column, where)


def _member_name_problems(members: Any, where: KeyPath) -> Problems:
    seen: dict[str, int] = {}
    for index, member in enumerate(members):
        for name in (member.name, *member.aliases):
            if "\0" in name or not name.strip():
                yield (*where, index), "A name cannot be blank or hold a NUL character."
            elif seen.setdefault(name.lower(), index) != index:
                yield (*where, index), f"The name '{name}' is used twice. Names must differ in more than case."


def _shape_problems(contract: Contract, shape: Shape, where: KeyPath) -> Problems:
    for key, kinds in _APPLIES_TO.items():
        given = getattr(shape, key)
        if given is not None and given is not False and shape.kind not in kinds:
            yield (*where, key), f"'{key}' does not apply to {shape.kind}, only to {', '.join(sorted(kinds))}."
            return
        if shape.kind in NESTED and kinds == {shape.kind} and not given:
            yield where, f"A {shape.kind} needs '{key}'."
    if shape.pattern:
        try:
            sql.compile_pattern(shape.pattern)
        except sql.SqlError as error:
            hint = "Patterns are RE2, which has no lookaround or backreferences."
            yield (*where, "pattern"), f"This pattern does not compile: {error}. {hint}"
    if shape.format and (problem := _format_problem(shape.format, shape.kind)):
        yield (*where, "format"), problem
    if shape.keys and shape.keys.kind in NESTED:
        yield (*where, "keys"), f"A map's keys cannot be of type {shape.keys.kind}."
    yield from _bound_problems(contract, shape, where)
    yield from _member_name_problems(shape.fields or (), (*where, "fields"))
    for steps, child in shape.places():
        yield from _shape_problems(contract, child, (*where, *steps))


def _format_problem(format: str, kind: str) -> str | None:
    if kind in ("binary", "fixed"):
        return None if format == "hex" else "Bytes are read as base64, unless 'format' is hex."
    try:
        if kind == "time" or format not in date_formats.NUMERIC_FORMATS:
            date_formats.pattern_for_format(format, kind)
    except ValueError as error:
        return f"'{format}' is not a strptime format like %d/%m/%Y: {error}."
    return None


def _bound_problems(contract: Contract, shape: Shape, where: KeyPath) -> Problems:
    parsed: dict[str, Any] = {"min_length": shape.min_length, "max_length": shape.max_length}
    given = [("minimum", shape.minimum), ("maximum", shape.maximum)]
    for key, text in [*given, *(("enum", entry) for entry in shape.enum or ())]:
        try:
            parsed[key] = None if text is None else parse_literal(text, shape.kind, contract.zone)
        except ValueError as error:
            yield (*where, key), f"'{key}': {error}"
    for low, high in (("minimum", "maximum"), ("min_length", "max_length")):
        if parsed.get(low) is not None and parsed.get(high) is not None and parsed[low] > parsed[high]:
            yield (*where, low), f"'{low}' is above '{high}', so no value could pass."


def _partition_problems(contract: Contract) -> Problems:
    spec = contract.partition
    if spec is None:
        return
    try:
        calendar = Calendar(contract)
        if calendar.last and calendar.last < calendar.first:
            yield ("partition", "end"), "'end' is before 'start'."
        if spec.grain == "hourly" and _shifts_within_the_hour(calendar):
            yield ("timezone",), f"Clocks in {contract.timezone} move by part of an hour. For hourly data use UTC."
    except UsageError as error:
        yield ("partition", "end" if spec.end and spec.end in str(error) else "start"), str(error)
    column: Column | None = contract.column(spec.column) if spec.column else None
    if spec.column and column is None:
        yield ("partition", "column"), unknown_column_message(contract, spec.column)
    elif column and (column.kind not in TEMPORAL or (column.kind, spec.grain) == ("date", "hourly")):
        yield ("partition", "column"), f"A column of type {column.type} cannot place a row {spec.grain}."
    elif spec.late_days and not column:
        yield ("partition", "late_days"), "'late_days' needs 'column': the one that says when a row happened."
    if spec.days and spec.grain in ("weekly", "monthly"):
        yield ("partition", "days"), f"'days' applies to daily and hourly partitions, not {spec.grain} ones."


def _shifts_within_the_hour(calendar: Calendar) -> bool:
    seasons = (calendar.first.start + timedelta(days=91 * step) for step in range(200))
    return len({moment.astimezone(calendar.zone).minute for moment in seasons}) > 1


def _source_problems(contract: Contract) -> Problems:
    source = contract.source
    for key in ("path", "control", "ready"):
        if template := getattr(source, key):
            yield from ((("source", key), message) for message in _template_problems(contract, key, template))
    if source.sql and (source.path or source.control):
        yield ("source", "sql"), "A source is either 'sql' or files. Remove 'path' and 'control', or 'sql'."
    if source.ready and not source.path:
        yield ("source", "ready"), "'ready' needs 'path': it marks the files there as complete."
    if source.delimiter and not re.fullmatch(r'tab|\\t|(?!["\r\n])[\x01-\x7f]', source.delimiter):
        yield ("source", "delimiter"), "'delimiter' is one ASCII character, or the word tab."
    if source.encoding:
        try:
            b"".decode(codecs.lookup(source.encoding).name)
            "a".encode(source.encoding)
        except (LookupError, ValueError):
            message = f"'{source.encoding}' is not an encoding. Try utf-8, utf-16 or windows-1252."
            yield ("source", "encoding"), message


def _template_problems(contract: Contract, key: str, template: str) -> Iterator[str]:
    if template.startswith("s3://"):
        if not re.match(r"s3://[\w.-]+(/|$)", template, re.ASCII):
            yield f"Write '{key}' as s3://bucket/path, with no credentials, and no wildcard in the bucket's name."
    elif "://" in template:
        yield f"'{key}' must be a local path or an s3:// location, not a {template.split('://')[0]}:// URL."
    used = set(re.findall(r"\{([^{}/]*)\}", template))
    for name in sorted(used - set(PLACEHOLDERS)):
        hint = shell_syntax_hint(f"${{{name}}}") if f"${{{name}}}" in template else did_you_mean(name, PLACEHOLDERS)
        yield f"There is no placeholder {{{name}}}.{hint}"
    if contract.partition is None:
        if used:
            yield f"'{key}' has a placeholder, but the contract has no 'partition' block."
    elif key == "path" and used <= set(PLACEHOLDERS) and "partition" not in used:
        parts = {"hourly": 5, "monthly": 3}.get(contract.partition.grain, 4)
        if missing := [f"{{{name}}}" for name in PLACEHOLDERS[1:parts] if name not in used]:
            hint = shell_syntax_hint(template)
            yield f"Several partitions would read the same files. Add {{partition}}, or {' '.join(missing)}.{hint}"


def _schedule_and_limit_problems(contract: Contract) -> Problems:
    if contract.schedule and (problem := cron_problem(contract.schedule)):
        yield ("schedule",), f"'{contract.schedule}' is not a cron schedule like \"0 6 * * *\": {problem}."
    volume, freshness = contract.volume, contract.freshness
    if volume.max_rows is not None and volume.max_rows < volume.min_rows:
        yield ("volume", "max_rows"), "'max_rows' is below 'min_rows', so no batch could pass."
    if freshness is None:
        return
    if freshness.available_by and not contract.partition:
        yield ("freshness", "available_by"), "'available_by' needs partitions. Use 'sla_hours' instead."
    if not freshness.sla_hours and (freshness.measured_by or not freshness.available_by):
        yield ("freshness",), "'freshness' needs 'sla_hours': how old the data may be."


def _audience_problems(contract: Contract) -> Problems:
    declared = {column.name: column for column in contract.columns}
    tables = set()
    for name, audience in contract.audiences.items():
        where: KeyPath = ("audiences", name)
        if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or len(name) > 60:
            yield where, f"'{name}' becomes part of a table's name: use lower-case letters, digits, _ and -."
        elif table_name(contract, name) in tables:
            yield where, f"Two audiences would be served as {table_name(contract, name)}. Rename one."
        tables.add(table_name(contract, name))
        if len(set(audience.columns)) < len(audience.columns):
            yield (*where, "columns"), "A column is listed twice."
        for column in audience.columns:
            if column not in declared:
                yield (*where, "columns"), f"There is no column '{column}'.{did_you_mean(column, declared)}"
            elif declared[column].classified and column not in (*audience.masks, *audience.allow):
                yield (*where, "columns"), f"'{column}' is classified. Give it a mask, or list it under 'allow'."
        for key, listed in (("masks", audience.masks), ("allow", audience.allow)):
            for column in listed:
                if column not in audience.columns:
                    yield (*where, key), f"'{column}' is not among its columns.{did_you_mean(column, audience.columns)}"
        for column in sorted(set(audience.allow) & set(audience.masks)):
            yield (*where, "allow"), f"'{column}' is both masked and allowed as it is. Keep one."
        try:
            rows = sql.expression(audience.rows) if audience.rows else None
            if rows and (rows.tables or rows.parameters):
                raise sql.SqlError("'rows' may read only the row's own columns.")
            check_sql(contract, checks.Filtered(audience.rows), {})
        except (sql.SqlError, OutOfTime) as error:
            yield (*where, "rows"), f"{error}{keyword_hint(contract, error)}"
