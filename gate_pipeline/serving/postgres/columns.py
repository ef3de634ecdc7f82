"""How each column is typed in PostgreSQL, and the one Arrow form in which it is both sent and read back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gate_pipeline.contract.columns import Member, Shape
from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.types import NESTED, arrow_type
from gate_pipeline.serving.tables import Table

#: The gate's own column. It says which rows a later release must delete: see `rows.py`.
PART = "__gate_part"

#: As `format_type` spells them. JSON is not jsonb, which would reorder keys and respell numbers.
_TYPES = {
    "string": "text",
    "integer": "bigint",
    "number": "double precision",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp with time zone",
    "timestamp_local": "timestamp without time zone",
    "time": "time without time zone",
    "uuid": "uuid",
    "binary": "bytea",
    "fixed": "bytea",
    **dict.fromkeys(("object", *NESTED), "json"),
}


@dataclass(frozen=True)
class Column:
    name: str
    #: Its type in PostgreSQL.
    type: str
    arrow: pa.DataType
    #: DuckDB's SQL for the Arrow form, from the audited value.
    sent: str
    #: PostgreSQL's SQL for the Arrow form, from the stored value.
    read: str


def columns_of(table: Table) -> list[Column]:
    """The columns that readers get."""
    key = [Member(name=PARTITION_KEY, type="string")] if table.partition_columns else []
    return [_column(member) for member in (*table.contract.columns, *key)]


PART_COLUMN = Column(PART, "bigint", pa.int64(), PART, PART)


def _column(member: Member) -> Column:
    name, kind, value = member.name, member.kind, quoted(member.name)
    stored = member.type.replace("decimal", "numeric") if kind == "decimal" else _TYPES[kind]
    # The driver has no uuid and no json. In a binary COPY they are 16 bytes, and the text.
    if kind == "uuid":
        return Column(name, stored, pa.binary(), f"unhex(replace({value}, '-', ''))", f"uuid_send({value})")
    if kind == "time":
        microseconds = f"CAST(extract(epoch FROM {value}) * 1000000 AS bigint)"
        return Column(name, stored, pa.int64(), f"epoch_us(CAST({value} AS TIME))", microseconds)
    if stored == "json":
        return Column(name, stored, pa.string(), _json(value, member), f"CAST({value} AS text)")
    # The server turns a decimal into text several times as fast as the driver would.
    return Column(name, stored, arrow_type(member), value, f"CAST({value} AS text)" if kind == "decimal" else value)


def _json(value: str, shape: Shape, depth: int = 0) -> str:
    """SQL for a value as JSON text, or null. DuckDB's own `to_json` would turn a decimal into a float."""
    item = f"__gate_item{depth}"

    def nested(inner: str, child: Shape) -> str:
        return f"coalesce({_json(inner, child, depth + 1)}, 'null')"

    def joined(opening: str, items: str, each: str, closing: str) -> str:
        listed = f"array_to_string(list_transform({items}, lambda {item}: {each}), ',')"
        return f"CASE WHEN {value} IS NOT NULL THEN concat('{opening}', {listed}, '{closing}') END"

    if shape.fields:
        members = ", ',', ".join(
            f"{_json_string(sql_value(field.name))}, ':', "
            + nested(f"struct_extract({value}, {sql_value(field.name)})", field)
            for field in shape.fields
        )
        return f"CASE WHEN {value} IS NOT NULL THEN concat('{{', {members}, '}}') END"
    if shape.items:
        return joined("[", value, nested(item, shape.items), "]")
    if shape.keys and shape.values:
        key = _json_string(_text(f"struct_extract({item}, 'key')", shape.keys))
        entry = nested(f"struct_extract({item}, 'value')", shape.values)
        return joined("{", f"map_entries({value})", f"{key} || ':' || {entry}", "}")
    is_bare = shape.kind in ("integer", "number", "decimal", "boolean", "object")
    return _text(value, shape) if is_bare else _json_string(_text(value, shape))


def _json_string(text: str) -> str:
    return f"CAST(to_json({text}) AS VARCHAR)"


def _text(value: str, shape: Shape) -> str:
    if shape.kind in ("binary", "fixed"):
        return f"base64({value})"
    if shape.kind == "timestamp":
        return f"replace(CAST(make_timestamp(epoch_us({value})) AS VARCHAR), ' ', 'T') || 'Z'"
    if shape.kind == "timestamp_local":
        return f"replace(CAST({value} AS VARCHAR), ' ', 'T')"
    if shape.kind == "decimal":  # DuckDB writes .5 for a decimal(1,1).
        return f"regexp_replace(CAST({value} AS VARCHAR), '^(-?)[.]', '\\10.')"
    return f"CAST({value} AS VARCHAR)"


def arrow_schema(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.arrow) for column in columns])


def conform(batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    """The batches with exactly these names and Arrow types. Raises `pa.ArrowInvalid` rather than round."""
    schema = arrow_schema(columns)
    for batch in filter(len, batches):
        arrays = [values.cast(column.arrow) for values, column in zip(batch.columns, columns, strict=True)]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def row_hash(columns: Sequence[Column]) -> str:
    """DuckDB's SQL for 63 bits of a row's MD5, from its Arrow form. Tables store it, so it must never change."""
    fields = []
    for column in columns:
        value = quoted(column.name)
        if pa.types.is_timestamp(column.arrow):
            value = f"epoch_us({value})"
        text = f"hex({value})" if pa.types.is_binary(column.arrow) else f"CAST({value} AS VARCHAR)"
        fields.append(f"strlen({text}), ':', {text}, ','")
    return f"CAST(md5_number(concat({', '.join(fields)})) >> 65 AS BIGINT)"
