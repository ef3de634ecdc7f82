"""A value that DuckDB computed, as a Spark literal of exactly that value and type."""

import re

import pyarrow as pa

from gate_pipeline.engines.spark.translate.types import Type


def literal(value: pa.Scalar, kind: Type) -> str | None:
    """The value as Spark SQL, or None for a struct or a map, which have no literals here."""
    spark = kind.carrier.spark
    if not value.is_valid:
        return f"CAST(NULL AS {spark})"
    if kind.kind == "list":
        items = [_flat(item) if item.is_valid else "NULL" for item in value.values]
        return None if None in items else f"CAST(array({', '.join(map(str, items))}) AS {spark})"
    text = _flat(value)
    if text is None or kind.kind in ("varchar", "boolean"):
        return text
    # The cast also keeps a number in GROUP BY from being read as a position.
    return f"CAST({text} AS {spark})"


def _flat(value: pa.Scalar) -> str | None:
    kind = value.type
    if pa.types.is_timestamp(kind):  # As a count, since text would be read by Spark's calendar and zone.
        return f"timestamp_micros({value.value}L)"
    if pa.types.is_date(kind):
        return f"date_from_unix_date({value.value})"
    if pa.types.is_nested(kind):
        return None
    plain = value.as_py()
    if isinstance(plain, str):
        safe = re.fullmatch(r"[A-Za-z0-9 _.:*@+-]*", plain)
        return f"'{plain}'" if safe else f"CAST(X'{plain.encode().hex()}' AS STRING)"
    if isinstance(plain, bytes):
        return f"X'{plain.hex()}'"
    if isinstance(plain, float):
        return f"CAST('{plain!r}' AS DOUBLE)"
    return f"{plain:f}BD" if pa.types.is_decimal(kind) else str(plain).upper()
