"""Converting values that each carry their own kind, as those of JSON and of a workbook do."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import NESTED, NUMERIC, TEMPORAL, arrow_type
from gate_pipeline.intake import arrays, jsontext
from gate_pipeline.intake.arrays import Bytes
from gate_pipeline.intake.json_columns import Spans
from gate_pipeline.intake.members import members_of
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.values import nested, schemaless
from gate_pipeline.intake.values.conversion import Converted, Style, merge_parts, refuse_all, refuse_where
from gate_pipeline.intake.values.text import apply_null_values, from_text


class Kind(IntEnum):
    NULL = 0
    #: Text that may stand for any type, as in CSV or a spreadsheet's text cell.
    TEXT = 1
    #: Text in a format that has numbers and booleans of its own.
    STRING = 2
    NUMBER = 3
    BOOLEAN = 4
    TEMPORAL = 5
    OBJECT = 6
    ARRAY = 7
    ERROR = 8
    #: A number too long for the spreadsheet that held it.
    SHORTENED = 9


_DESCRIPTIONS = {
    Kind.STRING: "text",
    Kind.NUMBER: "a number",
    Kind.BOOLEAN: "a boolean",
    Kind.TEMPORAL: "a date or time",
    Kind.OBJECT: "an object",
    Kind.ARRAY: "a list",
}
_BY_FIRST_BYTE = np.full(256, Kind.NUMBER, np.uint8)
_BY_FIRST_BYTE[list(b'"tf{[')] = [Kind.STRING, Kind.BOOLEAN, Kind.BOOLEAN, Kind.OBJECT, Kind.ARRAY]
_BY_FIRST_BYTE[[0, ord("n")]] = Kind.NULL


@dataclass(frozen=True)
class Cells:
    """A column as text, with the kind of each value or one kind for all of them."""

    text: pa.Array
    kinds: Bytes | Kind

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, rows: slice) -> "Cells":
        return Cells(self.text[rows], self.kinds if isinstance(self.kinds, Kind) else self.kinds[rows])

    @staticmethod
    def from_json(texts: pa.Array) -> "Cells":
        return Cells.from_spans(Spans.of(texts))

    @staticmethod
    def from_spans(values: Spans) -> "Cells":
        """The JSON values that lie there."""
        kinds = _BY_FIRST_BYTE.take(values.first_bytes)
        quoted = kinds == Kind.STRING.value
        valid = None if kinds.all() else kinds != Kind.NULL.value
        text = arrays.substrings(values.data, values.starts + quoted, values.ends - quoted, valid)
        return Cells(jsontext.unescaped(text, quoted) if quoted.any() else text, kinds)


def from_cells(cells: Cells, shape: Shape, style: Style) -> Converted:
    if isinstance(cells.kinds, Kind):
        return from_kind(cells.text, cells.kinds, shape, style)
    kinds = [Kind(kind) for kind in np.flatnonzero(np.bincount(cells.kinds)).tolist() if kind != Kind.NULL]
    if len(kinds) == 1:
        return from_kind(cells.text, kinds[0], shape, style)
    groups = [(np.flatnonzero(cells.kinds == kind), kind) for kind in kinds]
    parts = [(where, from_kind(arrays.take(cells.text, where), kind, shape, style)) for where, kind in groups]
    return merge_parts(len(cells), arrow_type(shape), parts)


def from_kind(text: pa.Array, kind: Kind, shape: Shape, style: Style) -> Converted:
    """Convert the text of values that are all of one kind."""
    type_ = arrow_type(shape)
    if kind == Kind.STRING:
        text = apply_null_values(text, style.contract.source.null_values)
    if text.null_count == len(text):
        return Converted(pa.nulls(len(text), type_))
    if kind == Kind.ERROR:
        return refuse_all(text, type_, "is a spreadsheet error; correct the cell, or list it in source.null_values")
    if kind == Kind.SHORTENED:
        if not shape.round:
            reason = "has more than the 15 digits that a spreadsheet keeps; send it as text, or set round: true"
            return refuse_all(text, type_, reason)
        kind = Kind.NUMBER
    if style.lacks_connect_schema and kind == Kind.STRING and shape.kind == "decimal" and not shape.coerce:
        return schemaless.from_decimal_text(text, shape, style)
    if style.lacks_connect_schema and kind == Kind.NUMBER and shape.kind in (*TEMPORAL, "time") and not shape.format:
        return schemaless.from_count(text, shape, style)
    container = shape.kind in NESTED or shape.kind == "object"
    if container and kind == (Kind.ARRAY if shape.kind == "list" else Kind.OBJECT):
        return _from_container(text, shape, style)
    if container and kind in (Kind.TEXT, Kind.STRING):
        return _from_json_text(text, shape, style)
    coercible = not container and _coercible(kind, shape)
    if container or not (_fits(kind, shape) or (coercible and shape.coerce)):
        advice = "; set coerce: true to convert it" if coercible else ""
        return refuse_all(text, type_, f"is {_DESCRIPTIONS[kind]}, not of type {shape.type}{advice}")
    if kind == Kind.NUMBER:
        if shape.kind in NUMERIC:  # Python writes NaN, which is not JSON, for a missing number.
            text = apply_null_values(text, ("NaN",))
        return from_text(text, shape, style.for_machine_numbers())
    if kind == Kind.BOOLEAN and shape.kind in NUMERIC:
        text = text.cast(pa.bool_()).cast(pa.int8()).cast(pa.string())
    if kind == Kind.TEMPORAL:
        shape = shape.model_copy(update={"format": None})
    return from_text(text, shape, style)


def _fits(kind: Kind, shape: Shape) -> bool:
    if kind == Kind.STRING:
        return shape.kind not in ("integer", "number", "boolean")
    if kind == Kind.NUMBER:
        return shape.kind in NUMERIC or shape.kind == "boolean" or (shape.kind in TEMPORAL and bool(shape.format))
    if kind == Kind.TEMPORAL:
        return shape.kind in TEMPORAL or shape.kind == "time"
    return kind == Kind.TEXT or (kind == Kind.BOOLEAN and shape.kind == "boolean")


def _coercible(kind: Kind, shape: Shape) -> bool:
    return shape.kind == "string" or kind == Kind.STRING or (kind == Kind.BOOLEAN and shape.kind in NUMERIC)


def _from_json_text(text: pa.Array, shape: Shape, style: Style) -> Converted:
    text = apply_null_values(pc.ascii_trim(text, jsontext.BLANKS), ("",))
    where = np.flatnonzero(arrays.not_null(text))
    faults = jsontext.find_faults(arrays.take(text, where), style.contract.source.limits)
    bad = where[list(faults)]
    good = np.setdiff1d(where, bad)
    # A JSON string is not unwrapped in its turn: the cell must hold the object or list itself.
    cells = Cells.from_json(arrays.take(text, good))
    quoted = np.equal(cells.kinds, Kind.STRING)
    containers = refuse_where(cells.text, quoted, f"is text, not of type {shape.type}")
    typed = containers.map(lambda rest: from_cells(Cells(rest, cells.kinds), shape, style))
    reasons = pa.array([fault.reason for fault in faults.values()], pa.string())
    type_ = arrow_type(shape)
    return merge_parts(len(text), type_, [(good, typed), (bad, Converted(pa.nulls(len(bad), type_), reasons))])


def _from_container(text: pa.Array, shape: Shape, style: Style) -> Converted:
    if shape.kind == "object":
        bare = pc.replace_substring_regex(text, r'"(?:[^"\\]|\\.)*"', "")
        not_finite = arrays.matches(bare, r"(?s).*[NI].*")
        return refuse_where(jsontext.compact(text), not_finite, "holds NaN or Infinity, which JSON lacks")
    valid = arrays.not_null(text)
    if not (shape.items or shape.keys):
        return _from_objects(text, shape, style)
    children = jsontext.children(arrays.filter_by(text, valid), objects=shape.kind != "list")
    counts = np.zeros(len(text), np.int64)
    counts[valid] = children.counts

    def convert(texts: pa.Array, child: Shape, step: str) -> Converted:
        return from_cells(Cells.from_json(texts), child, style.child(step))

    if shape.items:
        return nested.as_list(convert(children.values, shape.items, "items"), counts, valid, shape)
    assert children.keys is not None and shape.keys and shape.values
    keys = from_kind(children.keys.dictionary_decode(), Kind.TEXT, shape.keys, style.child("keys"))
    return nested.as_map(keys, convert(children.values, shape.values, "values"), counts, valid, shape)


def _from_objects(text: pa.Array, shape: Shape, style: Style) -> Converted:
    objects = pc.coalesce(text, arrays.from_strings(["{}"])[0]) if text.null_count else text
    members = members_of(objects, NameMatcher(shape.fields or ()))
    style.extra.update((f"{style.path}.{name}", None) for name in members.undeclared)
    fields = [
        from_cells(Cells.from_spans(members.column(members.declared.get(field.name))), field, style.child(field.name))
        for field in shape.fields or ()
    ]
    struct = nested.as_struct(fields, arrays.not_null(text), shape)
    return struct.map(lambda values: refuse_where(values, members.repeated, "has two keys for one field"))
