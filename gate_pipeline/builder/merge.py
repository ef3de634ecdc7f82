"""Merge the changes of deliveries into a table: for each key the row with the highest sequence, unless it is a delete.

The table is the deliveries' rows in their order, less those that lost. So nothing is sorted, no value passes through
SQL, and adding deliveries to an earlier table gives the very bytes that merging all of them at once does.
"""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.audit.predicates import batch_column, is_delete
from gate_pipeline.audit.repeats import repeated, sorted_hashes
from gate_pipeline.builder.audiences import write_audiences
from gate_pipeline.builder.parquet_options import data_options
from gate_pipeline.common import progress, resources
from gate_pipeline.contract.model import Contract
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import Candidate, Slice
from gate_pipeline.errors import GateError
from gate_pipeline.files.cache import local_copy
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.arrays import Mask, from_numpy, to_ints
from gate_pipeline.records.manifest import (
    Layout,
    Manifest,
    Merged,
    Part,
    Segment,
    WriterSettings,
    data_file,
    deletes_file,
    layout_of,
)
from gate_pipeline.records.measurement import Finding, errored

# A segment is full at this many times the rows, or the bytes, of the writer's row group. Stored tables depend on them.
_SEGMENT_ROWS = 8
_SEGMENT_BYTES = 2
#: From this many new changes, hashes tell which keys have more than one.
HASH_FROM_CHANGES = 1_000_000
# Each worker holds a segment in memory.
_MAX_WORKERS = 4


@dataclass(frozen=True)
class _Run:
    """Consecutive rows of a Parquet file. Every row that takes part in a merge has a position of its own."""

    file: Location
    layout: Layout
    start: int
    rows: int
    #: The row group of a delivery's file, with its size; None for a whole file of the earlier table.
    group: int | None = None
    bytes: int = 0

    def of(self, mask: Mask) -> Mask:
        return mask[self.start : self.start + self.rows]


@dataclass
class _Plan:
    """What one segment is written from."""

    changes: int = 0
    bytes: int = 0
    runs: list[_Run] = field(default_factory=list)


@dataclass(frozen=True)
class _Output:
    """One file to write: the rows of some runs that a mask keeps."""

    path: Path
    schema: pa.Schema
    runs: list[_Run]
    kept: Mask


def merge_changes(
    contract: Contract,
    earlier: Candidate | None,
    deliveries: Sequence[Slice],
    folder: Path,
    writer: WriterSettings,
    root: Location,
) -> Manifest:
    """Write in `folder` the table that `earlier` becomes with the deliveries. All their files lie below `root`.

    `earlier` must have been merged under the same settings and writer. Of two equal changes the first is kept.
    """
    folder.mkdir(exist_ok=True)  # A table with no rows and no deletes has no file.
    plans, deleted_before = _earlier_plans(contract, earlier)
    old = [run for plan in plans for run in plan.runs]
    with DuckDB([root], contract.timezone, contract.timeout_seconds) as engine:
        new = list(_delivered_runs(deliveries, sum(run.rows for run in old)))
        deleted = _mask(engine, _deletes_sql(contract, new), [*old, *new])
        for run in deleted_before:
            run.of(deleted)[:] = True
        counts = ~_mask(engine, _losers_sql(engine, contract, old, new), [*old, *new])
        _extend(plans, new, writer)
        segments, outputs = _lay_out(contract, plans, counts & ~deleted, counts & deleted, folder)
        _write_all(outputs, writer)
    sizes = [segment.rows for segment in segments if segment.rows]
    before = earlier.manifest.merged.deliveries if earlier and earlier.manifest.merged else 0
    manifest = Manifest(
        layout=layout_of(contract),
        files=(),
        parts=tuple(
            Part(file=0, quarantined=False, rows=rows, data=data_file(number), places="")
            for number, rows in enumerate(sizes)
        ),
        writer=writer,
        merged=Merged(deliveries=before + len(deliveries), segments=tuple(segments)),
    )
    return write_audiences(contract, folder, manifest)


def merge_failure(error: EngineError) -> Finding:
    """What the rules on the table say when `merge_changes` has failed. A cause that may pass is raised instead."""
    if error.transient:
        raise GateError(f"The changes could not be merged: {error.redacted_message()}. Run again.") from None
    return errored(f"the changes could not be merged: {error.redacted_message()}", "Fix delivery.delete_when.")


def _identity_schema(contract: Contract) -> pa.Schema:
    names = {name.lower() for name in contract.delivery.identifying}
    return pa.schema([each for each in contract.arrow_schema if each.name.lower() in names])


def _identity_layout(contract: Contract) -> Layout:
    names = _identity_schema(contract).names
    return tuple((name, kind) for name, kind in layout_of(contract) if name in names)


def _earlier_plans(contract: Contract, earlier: Candidate | None) -> tuple[list[_Plan], list[_Run]]:
    """The earlier table's segments, and which of their runs are deletes."""
    if earlier is None or earlier.manifest.merged is None:
        return [], []
    plans, deletes = [], list[_Run]()
    data_files = iter(earlier.manifest.data_files)
    start = 0
    for segment in earlier.manifest.merged.segments:
        plan = _Plan(segment.changes, segment.bytes)
        if segment.rows:
            plan.runs.append(_Run(earlier.folder / next(data_files), earlier.manifest.layout, start, segment.rows))
        if segment.deletes:
            file = earlier.folder / deletes_file(len(deletes))
            deletes.append(_Run(file, _identity_layout(contract), start + segment.rows, segment.deletes))
            plan.runs.append(deletes[-1])
        start += segment.rows + segment.deletes
        plans.append(plan)
    return plans, deletes


def _delivered_runs(deliveries: Sequence[Slice], start: int) -> Iterator[_Run]:
    for delivery in deliveries:
        for file in delivery.files:
            metadata = pq.read_metadata(local_copy(file))
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                yield _Run(file, delivery.layout, start, group.num_rows, index, group.total_byte_size)
                start += group.num_rows


def _extend(plans: list[_Plan], runs: list[_Run], writer: WriterSettings) -> None:
    """Fill the last segment, and then new ones. Where a segment ends never depends on what comes later."""
    for run in runs:
        if (
            not plans
            or plans[-1].changes >= _SEGMENT_ROWS * writer.group_rows
            or plans[-1].bytes >= _SEGMENT_BYTES * writer.group_bytes
        ):
            plans.append(_Plan())
        plans[-1].changes += run.rows
        plans[-1].bytes += run.bytes
        plans[-1].runs.append(run)


def _rows_sql(runs: list[_Run], wanted: Layout) -> str:
    """The rows of the runs' files, each with its position."""
    return relations.scan_keyed(
        ((run.file, run.layout, run.start) for run in runs),
        wanted,
        lambda starts: f", CAST({relations.key_by_file(starts)} AS BIGINT) + file_row_number AS __gate_at",
    )


def _deletes_sql(contract: Contract, new: list[_Run]) -> str | None:
    if not (new and contract.delivery.delete_when):
        return None
    return f"SELECT __gate_at FROM ({_rows_sql(new, layout_of(contract))}) AS batch WHERE {is_delete(contract)}"


def _losers_sql(engine: DuckDB, contract: Contract, old: list[_Run], new: list[_Run]) -> str | None:
    """The positions of the changes that another one to their key beats."""
    if not new:
        return None
    *key, sequence = map(batch_column, contract.delivery.identifying)
    wanted = _identity_layout(contract)
    contenders = delivered = _rows_sql(new, wanted)
    if sum(run.rows for run in new) >= HASH_FROM_CHANGES:
        contenders = _sharing_a_hash(engine, _rows_sql([*old, *new], wanted), ", ".join(key))
    elif old:
        same = " AND ".join(f"{column} = delivered{column.removeprefix('batch')}" for column in key)
        touched = f"SELECT * FROM ({_rows_sql(old, wanted)}) AS batch SEMI JOIN ({delivered}) AS delivered ON {same}"
        contenders = f"{touched} UNION ALL {delivered}"
    rank = f"row_number() OVER (PARTITION BY {', '.join(key)} ORDER BY {sequence} DESC NULLS LAST, __gate_at)"
    return f"SELECT __gate_at FROM ({contenders}) AS batch QUALIFY {rank} > 1"


def _sharing_a_hash(engine: DuckDB, rows: str, key: str) -> str:
    """The rows whose key may occur again. Sorting hashes takes far less memory than ranking every row."""
    repeats = repeated(sorted_hashes(engine, f"SELECT hash({key}) FROM ({rows}) AS batch"))
    engine.attach("__gate_repeats", pa.table({"h": from_numpy(repeats)}))
    return f"SELECT * FROM ({rows}) AS batch WHERE hash({key}) IN (SELECT h FROM __gate_repeats)"


def _mask(engine: DuckDB, positions: str | None, runs: list[_Run]) -> Mask:
    mask = np.zeros(sum(run.rows for run in runs), np.bool_)
    for batch in engine.stream(positions) if positions else ():
        mask[to_ints(batch.column(0))] = True
    return mask


def _lay_out(
    contract: Contract, plans: list[_Plan], rows: Mask, deletes: Mask, folder: Path
) -> tuple[list[Segment], list[_Output]]:
    segments, row_files, delete_files = [], list[_Output](), list[_Output]()
    for plan in plans:
        left = [sum(int(np.count_nonzero(run.of(mask))) for run in plan.runs) for mask in (rows, deletes)]
        if left[0]:
            row_files.append(_Output(folder / data_file(len(row_files)), contract.arrow_schema, plan.runs, rows))
        if left[1]:
            path = folder / deletes_file(len(delete_files))
            delete_files.append(_Output(path, _identity_schema(contract), plan.runs, deletes))
        if any(left) or plan is plans[-1]:  # The last one says where the next changes go.
            segments.append(Segment(changes=plan.changes, bytes=plan.bytes, rows=left[0], deletes=left[1]))
    return segments, [*row_files, *delete_files]


def _write_all(outputs: list[_Output], writer: WriterSettings) -> None:
    with (
        progress.task("Merging", len(outputs)) as advance,
        ThreadPoolExecutor(min(resources.threads(), _MAX_WORKERS), "gate-merge") as pool,
    ):
        for _ in pool.map(partial(_write, writer=writer), outputs):
            advance(1)


def _write(output: _Output, writer: WriterSettings) -> None:
    output.path.parent.mkdir(parents=True, exist_ok=True)
    runs = [run for run in output.runs if run.of(output.kept).any()]
    if len(runs) == 1 and runs[0].group is None and runs[0].of(output.kept).all():
        shutil.copyfile(local_copy(runs[0].file), output.path)
        return
    # Where pages end depends on the chunks that the writer is handed, so it always gets one.
    rows = pa.concat_tables(_read(run, output) for run in runs).combine_chunks()
    options = data_options(rows.to_batches()[0], writer, lasting=True)
    with pq.ParquetWriter(str(output.path), output.schema, **options) as file:
        file.write_table(rows, row_group_size=2 * writer.group_rows)


def _read(run: _Run, output: _Output) -> pa.Table:
    """The run's rows that are kept, with null in each column that came after it was built."""
    stored = [name for name, _ in run.layout]
    with pq.ParquetFile(local_copy(run.file), pre_buffer=False) as file:
        groups = range(file.num_row_groups) if run.group is None else [run.group]
        # By index: a name with a dot in it would be taken for a path into a struct.
        leaves = [index for index, path in enumerate(file.reader.column_paths) if path[0] in output.schema.names]
        table = file.reader.read_row_groups(groups, column_indices=leaves, use_threads=False)
    kept = run.of(output.kept)
    if not kept.all():
        table = table.filter(from_numpy(kept))
    columns = [
        table[each.name].cast(each.type) if each.name in stored else pa.nulls(len(table), each.type)
        for each in output.schema
    ]
    return pa.Table.from_arrays(columns, schema=output.schema)
