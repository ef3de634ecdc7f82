"""Divide one historic delivery among partitions by `partition.column`, parsing it once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.builder.generation import Builder, BuildResources, numbered_rows, read_delivery
from gate_pipeline.builder.parquet_options import CURRENT_WRITER
from gate_pipeline.builder.parts import Rows
from gate_pipeline.contract.model import Column, Contract
from gate_pipeline.contract.partitions import Partition, key_order
from gate_pipeline.contract.periods import Period
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.batches import Findings
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.manifest import Manifest, WriterSettings


@dataclass
class Split:
    manifests: dict[str, Manifest] = field(default_factory=dict)
    #: Why rows belong to no partition, each with how many and the place of the first.
    unplaced: dict[str, tuple[int, str]] = field(default_factory=dict)
    #: What made a file unreadable. Its other rows may belong anywhere.
    broken: list[str] = field(default_factory=list)


def split_column(contract: Contract) -> Column:
    """The column by which a delivery is split."""
    column = contract.partition and contract.partition.column and contract.column(contract.partition.column)
    if not column:
        raise UsageError(f"Splitting needs partition.column in the contract of {contract.name}.")
    return column


def split_delivery(
    contract: Contract,
    delivery: Delivery,
    partitions: list[Partition],
    folder_for: Callable[[Partition], Path],
    always: bool = False,
    writer: WriterSettings = CURRENT_WRITER,
) -> Split:
    """Build a generation for each of the consecutive `partitions` that has rows, or `always` for each."""
    split, builders, done = Split(), dict[Partition, Builder](), list[tuple[str, Findings]]()
    with ExitStack() as stack:
        resources = BuildResources(contract, stack, writer)
        periods = sorted({partition.period for partition in partitions if partition.period})
        edges = _edges(contract, periods)

        def builder(partition: Partition) -> Builder:
            if partition not in builders:
                builders[partition] = Builder(contract, partition, folder_for(partition), resources)
                for name, findings in done:
                    builders[partition].end_file(name, findings)
            return builders[partition]

        if always:
            for partition in partitions:
                builder(partition)
        for reading in read_delivery(contract, delivery):
            for rows in numbered_rows(reading):
                for place, group in _group_rows(contract, rows, partitions, edges):
                    if isinstance(place, str):
                        count, first = split.unplaced.get(place, (0, f"{reading.name}:{group.batch.lines[0]}"))
                        split.unplaced[place] = (count + len(group), first)
                    else:
                        builder(place).add(group)
            for open_builder in builders.values():
                open_builder.end_file(reading.name, reading.findings)
            done.append((reading.name, reading.findings))
            for flaw in reading.findings.broken:
                where = f"{reading.name}:{flaw.line}" if flaw.line else reading.name
                split.broken.append(f"{where}: {flaw.message}")
        for partition in sorted(builders, key=lambda each: key_order(each.key)):
            split.manifests[partition.key] = builders[partition].finish(delivery.control)
    return split


def _edges(contract: Contract, periods: list[Period]) -> pa.Array:
    """Where each period starts and the last one ends, in microseconds on the column's own clock."""
    moments = [period.start for period in periods] + [period.end for period in periods[-1:]]
    if split_column(contract).kind != "timestamp":
        moments = [moment.astimezone(contract.zone).replace(tzinfo=None) for moment in moments]
    return pa.array(moments, pa.timestamp("us")).cast(pa.int64())


def _group_rows(
    contract: Contract, rows: Rows, partitions: list[Partition], edges: pa.Array
) -> Iterator[tuple[Partition | str, Rows]]:
    """The rows of each partition, and those of none with the reason."""
    column = split_column(contract)
    values = rows.batch.rows.column(column.name)
    micros = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).fill_null(0).to_numpy()
    places = np.searchsorted(edges.to_numpy(), micros, side="right") - 1
    places[pc.is_null(values).to_numpy(zero_copy_only=False)] = -2
    reasons = {
        -2: f"{column.name} is empty or not a {column.type}",
        -1: f"{column.name} is before {partitions[0].key if partitions else 'the first partition'}",
        len(partitions): f"{column.name} is after {partitions[-1].key if partitions else 'now'}",
    }
    order = np.argsort(places, kind="stable")
    distinct, starts = np.unique(places[order], return_index=True)
    # Many partitions may ask for the text that was sent, and it is rendered for the whole batch.
    rows = replace(rows, batch=replace(rows.batch, originals=cache(rows.batch.originals)))
    for place, indices in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
        yield reasons.get(place) or partitions[place], rows.take(pa.array(indices))
