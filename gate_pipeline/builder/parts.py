"""Typed batches to the Parquet files of one part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.builder.parquet_options import data_options
from gate_pipeline.builder.parquet_spool import Spool, SpooledParquet
from gate_pipeline.contract.partitions import Partition
from gate_pipeline.intake.arrays import from_numpy, from_strings, to_ints
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.records.manifest import Part


def _may_be_personal(undeclared: pa.Array) -> pa.Array:
    """Which values hold an @, or eight digits close together. No others can be personal."""
    return pc.match_substring_regex(undeclared.cast(pa.string()), r"@|(\d\D{0,2}){8}")


@dataclass(frozen=True)
class Rows:
    """A batch, with each row's number in its file, from 0."""

    batch: TypedBatch
    numbers: pa.Array

    def __len__(self) -> int:
        return len(self.numbers)

    def with_value(self, partition: Partition | None) -> "Rows":
        """The rows, with the partition's value in the column of `partition.by` wherever they have none."""
        if partition is None or partition.by is None or partition.value is None:
            return self
        rows = self.batch.rows
        index = rows.schema.get_field_index(partition.by)
        if index < 0:  # `gate check` drops the columns that no rule reads.
            return self
        filled = pc.coalesce(rows.column(index), from_strings([partition.value])[0])
        return replace(self, batch=replace(self.batch, rows=rows.set_column(index, rows.schema.field(index), filled)))

    def where(self, mask: pa.Array) -> "Rows":
        return self.take(pc.indices_nonzero(mask))

    def numbered(self, numbers: Sequence[int]) -> "Rows":
        """Those that have one of the numbers. Erased rows leave gaps, so a number is no position."""
        return self.where(pc.is_in(self.numbers, pa.array(numbers, pa.int64())))

    def take(self, indices: pa.Array | list[int]) -> "Rows":
        batch = self.batch
        kept = TypedBatch(
            batch.rows.take(indices),
            batch.lines.take(indices),
            {name: cells.take(indices) for name, cells in batch.mistyped.items()},
            batch.undeclared.take(indices) if batch.undeclared is not None else None,
            lambda: batch.originals().take(indices),
            batch.offsets.take(indices) if batch.offsets is not None else None,
        )
        return Rows(kept, self.numbers.take(indices))


class PartWriter:
    def __init__(
        self, folder: Path, file: int, data: str, quarantined: bool, spool: Spool, partition: str | None = None
    ) -> None:
        self._folder, self._file, self._quarantined, self._spool = folder, file, quarantined, spool
        self._partition = partition
        stem = f"notes/{'quarantined' if quarantined else 'accepted'}-{file:05}"
        if partition is not None:  # One file then gives several parts.
            stem += f"-{Path(data).stem}"
        self._names = {"data": data} | {kind: f"{stem}.{kind}.parquet" for kind in ("places", "mistyped", "undeclared")}
        self._writers: dict[str, SpooledParquet] = {}
        self._rows = 0
        self._mistyped: Counter[str] = Counter()

    def write(self, rows: Rows, notes: dict[str, pa.Array] | None = None) -> None:
        batch = rows.batch
        options = {} if self._rows else data_options(batch.rows, self._spool.writer, self._spool.lasting)
        self._write("data", batch.rows, **options)
        counters = {"number": rows.numbers, "line": batch.lines}
        if batch.offsets is not None:
            counters |= zip(batch.offsets.schema.names, batch.offsets.columns, strict=True)
        places = pa.record_batch(counters | (notes or {}))
        encodings = dict.fromkeys(counters, "DELTA_BINARY_PACKED")
        self._write("places", places, use_dictionary=False, column_encoding=encodings)
        for name, cells in batch.mistyped.items():
            if count := self._write_cells(
                "mistyped", name, cells.is_valid(), text=cells.field("text"), reason=cells.field("reason")
            ):
                self._mistyped[name] += count
        if batch.undeclared is not None:
            for name, text in zip(batch.undeclared.schema.names, batch.undeclared.columns, strict=True):
                self._write_cells("undeclared", name, _may_be_personal(text), text=text.cast(pa.string()))
        self._rows += len(rows)

    def close(self) -> Part:
        for writer in self._writers.values():
            writer.close()
        names = {kind: self._names[kind] for kind in self._writers}
        fields = {"file": self._file, "quarantined": self._quarantined, "rows": self._rows, **names}
        return Part.model_validate({**fields, "mistyped_counts": self._mistyped, "partition": self._partition})

    def _write_cells(self, kind: str, name: str, mask: pa.Array, **columns: pa.Array) -> int:
        indices = pc.indices_nonzero(mask)
        if len(indices):
            positions = from_numpy(to_ints(indices) + self._rows)
            taken = {key: column.take(indices) for key, column in columns.items()}
            names = pa.repeat(from_strings([name])[0], len(indices))
            self._write(kind, pa.record_batch({"position": positions, "name": names, **taken}))
        return len(indices)

    def _write(self, kind: str, batch: pa.RecordBatch, **options: object) -> None:
        if kind not in self._writers:
            self._writers[kind] = SpooledParquet(self._folder / self._names[kind], batch.schema, self._spool, **options)
        self._writers[kind].write(batch)
