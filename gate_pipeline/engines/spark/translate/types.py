"""DuckDB's types, and the Spark types that carry their values unchanged."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from gate_pipeline.contract.sql import SqlError

#: The digits that a value of each type may need.
_WHOLE = {"tinyint": 3, "smallint": 5, "integer": 10, "bigint": 19, "ubigint": 20, "hugeint": 38}
_FLAT = {
    "boolean": ("BOOLEAN", pa.bool_()),
    "tinyint": ("TINYINT", pa.int8()),
    "smallint": ("SMALLINT", pa.int16()),
    "integer": ("INT", pa.int32()),
    "bigint": ("BIGINT", pa.int64()),
    "ubigint": ("DECIMAL(20,0)", pa.decimal128(20, 0)),
    "hugeint": ("DECIMAL(38,0)", pa.decimal128(38, 0)),
    "float": ("FLOAT", pa.float32()),
    "double": ("DOUBLE", pa.float64()),
    "varchar": ("STRING", pa.string()),
    "json": ("STRING", pa.string()),
    "blob": ("BINARY", pa.binary()),
    "date": ("DATE", pa.date32()),
    "timestamp": ("TIMESTAMP_NTZ", pa.timestamp("us")),
    "timestamp with time zone": ("TIMESTAMP", pa.timestamp("us", "UTC")),
}


class Untranslatable(SqlError):
    """SQL that DuckDB can run, but for which Spark is not known to give the same result."""

    def __init__(self, what: str, remedy: str = "Write it another way") -> None:
        super().__init__(f"Spark cannot run {what}. {remedy}, or use engine: duckdb.")


@dataclass(frozen=True)
class Carrier:
    """The Spark type that holds the values of a DuckDB type."""

    spark: str
    #: The Arrow types that Spark and DuckDB use. They have one layout, so `Array.view` turns either into the other.
    in_spark: pa.DataType
    in_duckdb: pa.DataType


@dataclass(frozen=True)
class Type:
    #: As DuckDB spells it.
    sql: str
    kind: str = field(compare=False)
    #: An exact number's digits before and after the point.
    digits: tuple[int, int] | None = field(default=None, compare=False)
    carried_by: Carrier | None = field(default=None, compare=False)

    @property
    def carrier(self) -> Carrier:
        if self.carried_by is None:
            hint = "Count it with date_diff() or epoch()" if self.kind == "interval" else "Cast it to another type"
            raise Untranslatable(f"a query that returns, groups or aggregates a value of type {self.sql}", hint)
        return self.carried_by

    @property
    def flat(self) -> bool:
        """Whether both engines compare and sort its values alike."""
        return self.kind == "decimal" or (self.kind in _FLAT and self.kind != "json")

    @property
    def whole(self) -> bool:
        return self.kind in _WHOLE

    @property
    def integer(self) -> bool:
        """Whether Spark too holds it as an integer, and not as a decimal."""
        return self.whole and _WHOLE[self.kind] <= _WHOLE["bigint"]

    @property
    def numeric(self) -> bool:
        return self.digits is not None or self.kind == "double"


def type_from(duck: Any) -> Type:
    """Convert a `DuckDBPyType`."""
    sql = str(duck)
    kind = "json" if sql == "JSON" else duck.id
    if kind == "decimal":
        precision, scale = (size for _, size in duck.children)
        exact = pa.decimal128(precision, scale)
        return Type(sql, kind, (precision - scale, scale), Carrier(sql, exact, exact))
    if kind in ("list", "struct", "tuple", "map"):
        return Type(sql, kind, None, _nested(kind, [(name, type_from(child)) for name, child in duck.children]))
    if kind == "null":
        return Type(sql, kind, None, Carrier("STRING", pa.string(), pa.string()))
    return flat_type(kind) if kind in _FLAT else Type(sql, kind)


def flat_type(kind: str) -> Type:
    spark, arrow = _FLAT[kind]
    return Type(kind.upper(), kind, (_WHOLE[kind], 0) if kind in _WHOLE else None, Carrier(spark, arrow, arrow))


def _nested(kind: str, children: list[tuple[str, Type]]) -> Carrier | None:
    if not children or any(child.carried_by is None or child.kind == "null" for _, child in children):
        return None
    inner = [child.carrier for _, child in children]
    if kind == "list":
        return _list_of(inner[0], pa.list_(inner[0].in_duckdb))
    # Fields go by position, so that no name of the contract's is written into Spark's SQL.
    record = Carrier(
        f"STRUCT<{', '.join(f'f{i}: {item.spark}' for i, item in enumerate(inner))}>",
        pa.struct([(f"f{i}", item.in_spark) for i, item in enumerate(inner)]),
        pa.struct([(name or f"f{i}", child.carrier.in_duckdb) for i, (name, child) in enumerate(children)]),
    )
    # Spark can neither group nor compare its own maps.
    return _list_of(record, pa.map_(inner[0].in_duckdb, inner[1].in_duckdb)) if kind == "map" else record


def _list_of(item: Carrier, in_duckdb: pa.DataType) -> Carrier:
    return Carrier(f"ARRAY<{item.spark}>", pa.list_(pa.field("element", item.in_spark)), in_duckdb)


BOOLEAN, BIGINT, DOUBLE, VARCHAR = map(flat_type, ("boolean", "bigint", "double", "varchar"))
