"""Validation of `schema`: names, types, and the constraints that each type can have."""

from collections.abc import Sequence
from typing import Any

from gate_pipeline.contract import date_formats, sql
from gate_pipeline.contract.columns import Member, Shape
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.types import NESTED, NUMERIC, TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import Problems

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


def column_problems(contract: Contract) -> Problems:
    yield from _member_name_problems(contract.columns, ("schema",))
    for index, column in enumerate(contract.columns):
        where = ("schema", index)
        name = column.name.lower()
        if name.startswith(_RESERVED_PREFIX) or (contract.partition and name == PARTITION_KEY):
            yield where, f"The gate uses the name '{column.name}'. Rename it, and list this one under aliases."
        if column.kind in NESTED and (column.unique or column.references):
            yield where, f"A {column.kind} cannot be a key."
        yield from _shape_problems(contract, column, where)


def _member_name_problems(members: Sequence[Member], where: KeyPath) -> Problems:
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
