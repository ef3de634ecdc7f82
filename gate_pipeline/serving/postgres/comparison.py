"""Compare the rows that PostgreSQL gives back with the audited ones, in constant memory and in any order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pyarrow as pa

from gate_pipeline.common.parallel import read_ahead
from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.intake.arrays import side_by_side
from gate_pipeline.serving.postgres.columns import Column, conform, row_hash
from gate_pipeline.serving.postgres.session import Unconvertible
from gate_pipeline.serving.postgres.table import PostgresTable


@dataclass(frozen=True)
class Mismatch:
    #: Empty unless partitions were compared apart.
    partition: str
    #: How many more rows the table has than it should. Negative for fewer, and 0 if some are changed.
    surplus: int


def compare_rows(
    table: PostgresTable,
    columns: Sequence[Column],
    audited: Iterator[pa.RecordBatch],
    new_parts: Sequence[int] | None = None,
    by_partition: bool = False,
) -> list[Mismatch]:
    """Compare these columns of every row, or of the rows that this transaction has added to `new_parts`."""
    with closing(table.read(columns, new_parts)) as stored, closing(read_ahead(stored)) as found:
        try:
            return _mismatches(columns, by_partition, audited, conform(found, columns))
        except pa.ArrowInvalid:
            raise Unconvertible from None


def _mismatches(
    columns: Sequence[Column], by_partition: bool, audited: Iterator[pa.RecordBatch], found: Iterator[pa.RecordBatch]
) -> list[Mismatch]:
    """Rows mostly come back in the order of their load, and are then equal as they stand. The others are hashed."""
    counts, hashes = Counter[str](), Counter[str]()
    partition = f"coalesce({PARTITION_KEY}, '')" if by_partition else "''"
    totals = f"SELECT {partition}, count(*), sum({row_hash(columns)}) FROM batch GROUP BY ALL"
    with ExitStack() as stack:
        engine = None
        for expected, actual in side_by_side(audited, found):
            if expected and actual and _same_bits(expected, actual):
                continue
            engine = engine or stack.enter_context(DuckDB([]))
            for sign, batch in ((-1, expected), (1, actual)):
                if batch:
                    engine.attach("batch", batch)
                    for key, count, total in engine.rows(totals):
                        counts[key] += sign * count
                        hashes[key] += sign * total
    return [Mismatch(key, counts[key]) for key in sorted(counts) if counts[key] or hashes[key]]


def _same_bits(expected: pa.RecordBatch, actual: pa.RecordBatch) -> bool:
    def bits(column: pa.Array) -> pa.Array:
        return column.view(pa.int64()) if pa.types.is_float64(column.type) else column  # Or -0.0 would equal 0.0.

    return all(bits(one).equals(bits(other)) for one, other in zip(expected.columns, actual.columns, strict=True))
