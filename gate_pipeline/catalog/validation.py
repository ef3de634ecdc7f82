"""Validation beyond the models: that a contract's parts fit together, and that each will be enforced."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from gate_pipeline import settings
from gate_pipeline.catalog.cron import cron_problem
from gate_pipeline.catalog.delivery_validation import delivery_problems, merge_rule_problems, placing_problems
from gate_pipeline.catalog.groups import group_problems
from gate_pipeline.catalog.layout_validation import layout_problems
from gate_pipeline.catalog.partition_validation import partition_problems
from gate_pipeline.catalog.query_validation import query_problems
from gate_pipeline.catalog.rule_validation import Problems, check_sql, declared_problems, keyword_hint, rule_problems
from gate_pipeline.catalog.target_validation import target_problems
from gate_pipeline.contract import checks, date_formats, locations, sql
from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.time_limit import OutOfTime
from gate_pipeline.contract.types import NESTED, NUMERIC, TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import KeyPath
from gate_pipeline.errors import did_you_mean
from gate_pipeline.files.remote import origins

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
        *partition_problems(contract),
        *_source_problems(contract),
        *query_problems(contract),
        *layout_problems(contract),
        *delivery_problems(contract),
        *group_problems(contract),
        *_schedule_and_limit_problems(contract),
        *declared_problems(contract),
        *target_problems(contract),
    ]
    yield from structural
    if not structural:  # Rules are compiled from the rest, so they would only repeat its problems.
        yield from _audience_problems(contract)
        yield from rule_problems(contract)
        yield from merge_rule_problems(contract)
        yield from placing_problems(contract)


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


def _source_problems(contract: Contract) -> Problems:
    source = contract.source
    for key in locations.SOURCE_KEYS:
        if template := getattr(source, key):
            yield from ((("source", key), message) for message in _template_problems(contract, key, template))
    if source.sql and (source.path or source.control):
        yield ("source", "sql"), "A source is either 'sql' or files. Remove 'path' and 'control', or 'sql'."
    elif len(source.kinds) > 1:
        first, second = source.kinds[:2]
        yield ("source", second), f"A source is either '{first}' or '{second}'. Remove one."
    elif source.query or source.topic:
        if not source.connection:
            message = f"'{source.kinds[0]}' needs 'connection': the NAME of a variable GATE_CONNECTION_<NAME>."
            yield ("source", source.kinds[0]), message
        if source.control:
            yield ("source", "control"), f"'control' is for files, not for a {source.kinds[0]}. Remove it."
    elif source.connection and not source.path:
        yield ("source", "connection"), "'connection' needs what to read there: a 'query', a 'topic' or a 'path'."
    elif source.connection and not (source.path or "").startswith((*origins.SCHEMES, "${")):
        yield ("source", "connection"), f"'connection' is for a 'path' in {', '.join(origins.SCHEMES)}. Remove it."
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
    if problem := locations.scheme_problem(key, locations.expand(contract, template, lambda _: "0")):
        yield problem
    secrets = {settings.HASH_KEY.name, *(audience.key for audience in contract.audiences.values())}
    for name in sorted(set(locations.variables(contract, template))):
        if name in secrets or name.startswith(settings.CONNECTION_PREFIX):
            yield f"{name} holds a secret, and messages show locations. Use another variable."
    known = locations.placeholders(contract)
    used = set(re.findall(r"\{([^{}/]*)\}", locations.expand(contract, template, lambda _: "")))
    hint = locations.shell_syntax_hint(contract, template)
    for name in sorted(used - set(known)):
        yield f"There is no placeholder {{{name}}}.{hint if f'${{{name}}}' in template else did_you_mean(name, known)}"
    spec, by = contract.partition, contract.partitioned_by
    if spec is None:
        if used:
            yield f"'{key}' has a placeholder, but the contract has no 'partition' block."
    elif spec.grain is None and used & set(locations.TIME_PARTS):
        yield f"'{key}' has a placeholder for time, but 'partition' has no 'grain'."
    elif key == "path" and not used and contract.delivery.mode == "append":
        return  # The rows may find their own partitions: see `placing_problems`.
    elif key == "path" and used <= set(known):
        parts = {None: 0, "hourly": 4, "monthly": 2}.get(spec.grain, 3)
        missing = [f"{{{name}}}" for name in locations.TIME_PARTS[:parts] if name not in used]
        if missing and "partition" not in used:
            yield f"Several partitions would read the same files. Add {{partition}}, or {' '.join(missing)}.{hint}"
        if by and by not in used and (spec.grain or "partition" not in used):
            yield f"Every {by} would read the same files. Add {{{by}}}.{hint}"


def _schedule_and_limit_problems(contract: Contract) -> Problems:
    if contract.schedule and (problem := cron_problem(contract.schedule)):
        yield ("schedule",), f"'{contract.schedule}' is not a cron schedule like \"0 6 * * *\": {problem}."
    volume, freshness = contract.volume, contract.freshness
    if volume.max_rows is not None and volume.max_rows < volume.min_rows:
        yield ("volume", "max_rows"), "'max_rows' is below 'min_rows', so no batch could pass."
    if freshness is None:
        return
    if freshness.available_by and not (contract.partition and contract.partition.grain):
        yield ("freshness", "available_by"), "'available_by' needs partitions by time. Use 'sla_hours' instead."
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
