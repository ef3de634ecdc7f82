"""Warehouse and Iceberg type names as native types."""

import re

from gate_pipeline.catalog.dialects.nodes import Block, Node, by_spelling
from gate_pipeline.contract.types import KINDS, canonical_type
from gate_pipeline.contract.yaml_document import UNTYPED
from gate_pipeline.errors import did_you_mean

_SPELLINGS = {
    "string": "varchar,char,character,character varying,nvarchar,nchar,varchar2,nvarchar2,bpchar,string,clob",
    "integer": "int2,int4,int8,mediumint,byteint,serial,bigserial,smallserial,uinteger,usmallint,utinyint",
    "number": "double precision,float,float4,float8",
    "decimal": "decimal,numeric,dec",
    "timestamp": "timestamp,timestamptz,timestamp_tz,timestamp with time zone,timestamp_ltz,datetimeoffset,"
    "timestamptz_ns,datetime",
    "timestamp_local": "timestamp without time zone,timestamp_ntz,datetime2,timestamp_ns",
    "time": "time,time without time zone",
    "binary": "bytea,varbinary,binary",
    "uuid": "uniqueidentifier",
    "object": "jsonb,variant",
}
_NAMES = by_spelling(_SPELLINGS, ",")


def untyped(node: Node) -> Block:
    """The shape of a value with no stated type: text, which loses nothing. `gate lint` points it out."""
    shape = Block(node, {"type": "string", "coerce": True})
    shape.lines[UNTYPED] = node.line
    return shape


def required_shape(node: Node) -> Block:
    shape = shape_of(node.text(), node)
    if shape is None:
        node.refuse(f"'{node.value}' is not a type that the gate can store.{did_you_mean(node.value, sorted(KINDS))}")
    return shape


def shape_of(text: str, node: Node, depth: int = 0) -> Block | None:
    """The native keys for a type such as `varchar(18)` or `array<struct<a: int>>`; None if it is unknown."""
    text = " ".join(text.split())
    if depth > 20:
        return None
    if text.endswith("[]"):
        text = f"array<{text[:-2]}>"
    if nested := re.fullmatch(r"(array|list|map|struct|row) ?[<(](.*)[>)]", text, re.IGNORECASE):
        return _nested_shape(nested[1].lower(), _split_arguments(nested[2]), node, depth + 1)
    sized = re.search(r" ?[(\[] ?(\d+|max)(?: ?, ?(\d+))? ?[)\]]", text.lower())
    word = text.lower().replace(sized[0], "") if sized else text.lower()
    size = sized[1] if sized and sized[1] != "max" else None
    kind = "decimal" if word == "number" and size else _NAMES.get(word, word)
    if kind == "decimal":
        # With no size, BigQuery's: a value that does not fit is refused, never rounded.
        return Block(node, {"type": f"decimal({size},{sized[2] or 0})" if sized and size else "decimal(38,9)"})
    if size and kind in ("string", "binary"):
        return Block(node, {"type": kind, "max_length": size})
    try:
        kind = canonical_type(f"fixed({size})" if kind == "fixed" else kind)
    except ValueError:
        return None
    return Block(node, {"type": kind, "items": untyped(node)} if kind == "list" else {"type": kind})


def _nested_shape(word: str, parts: list[str], node: Node, depth: int) -> Block | None:
    if word in ("struct", "row"):
        fields = []
        for part in parts:
            named = re.fullmatch(r'(?:["`](.+?)["`]|([^\s:]+))[ :]+(.+)', part)
            shape = shape_of(named[3], node, depth) if named else None
            if not named or shape is None:
                return None
            fields.append(Block(node, {"name": named[1] or named[2], **shape}))
        return Block(node, {"type": "struct", "fields": fields})
    steps = ("keys", "values") if word == "map" else ("items",)
    shapes = [shape_of(part, node, depth) for part in parts]
    if None in shapes or len(shapes) != len(steps):
        return None
    return Block(node, {"type": "map" if word == "map" else "list", **dict(zip(steps, shapes, strict=True))})


def _split_arguments(text: str) -> list[str]:
    parts = [""]
    depth = 0
    for character in text:
        depth += {"<": 1, "(": 1, ">": -1, ")": -1}.get(character, 0)
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
