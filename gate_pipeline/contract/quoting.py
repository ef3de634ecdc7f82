"""Names, values and types as SQL text. Users' text goes into SQL only through these."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal

from gate_pipeline.contract.columns import Member, Shape
from gate_pipeline.contract.types import Value

_SQL_TYPES = {
    "integer": "BIGINT",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMPTZ",
    "timestamp_local": "TIMESTAMP",
    "binary": "BLOB",
    "fixed": "BLOB",
}


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_value(value: Value | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    if isinstance(value, float):
        return f"CAST('{value!r}' AS DOUBLE)"
    if isinstance(value, int | Decimal):
        return f"({Decimal(value):f})"
    return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def sql_list(values: Iterable[Value]) -> str:
    return ", ".join(map(sql_value, values))


def sql_type(shape: Shape) -> str:
    if shape.kind == "decimal":
        return shape.type.upper()
    if shape.fields:
        return f"STRUCT({', '.join(f'{quoted(field.name)} {sql_type(field)}' for field in shape.fields)})"
    if shape.items:
        return f"{sql_type(shape.items)}[]"
    if shape.keys and shape.values:
        return f"MAP({sql_type(shape.keys)}, {sql_type(shape.values)})"
    return _SQL_TYPES.get(shape.kind, "VARCHAR")


def empty_select(columns: Iterable[Member], extra: str = "") -> str:
    """A query that has these columns and no rows."""
    typed = ", ".join(f"CAST(NULL AS {sql_type(column)}) AS {quoted(column.name)}" for column in columns)
    return f"SELECT {typed}{extra} WHERE FALSE"
