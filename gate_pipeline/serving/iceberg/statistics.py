"""A served file's statistics for its manifest, by which readers skip files. They come from its footer."""

from collections.abc import Collection

import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.schema import Schema
from pyiceberg.types import PrimitiveType

from gate_pipeline.serving.footers import column_statistics

STATISTICS = ("value_counts", "null_value_counts", "lower_bounds", "upper_bounds")

#: For each of `STATISTICS`, its values by field id.
Statistics = dict[str, dict[int, int | bytes]]


def file_statistics(footer: pq.FileMetaData, schema: Schema, columns: Collection[str]) -> Statistics:
    fields = {field.name: field for field in schema.fields if field.name in columns}
    statistics: Statistics = {name: {} for name in STATISTICS}
    for column, nulls, bounds in column_statistics(footer, fields):
        number, kind = fields[column.name].field_id, fields[column.name].field_type
        statistics["value_counts"][number] = footer.num_rows
        statistics["null_value_counts"][number] = nulls
        if bounds and isinstance(kind, PrimitiveType):
            for name, bound in zip(("lower_bounds", "upper_bounds"), bounds, strict=True):
                statistics[name][number] = bound.encode() if isinstance(bound, str) else to_bytes(kind, bound)
    return statistics
