"""Divide one historic delivery among partitions by `partition.column` and `partition.by`, parsing it once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from gate_pipeline.builder.generation import Builder, BuildResources, numbered_rows, read_delivery
from gate_pipeline.builder.parquet_options import CURRENT_WRITER
from gate_pipeline.builder.parts import Rows
from gate_pipeline.builder.routing import group_rows, on_clock, places_among, to_micros
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition, key_order
from gate_pipeline.contract.periods import Period
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.arrays import Ints, not_null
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


def require_splittable(contract: Contract) -> None:
    if contract.partition is None or (contract.partition.grain and not contract.partition.column):
        raise UsageError(f"Splitting needs partition.column in the contract of {contract.name}.")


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
        placer = _Placer(contract, partitions)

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
                for place, group in placer.group(rows):
                    if isinstance(place, str):
                        count, first = split.unplaced.get(place, (0, f"{reading.name}:{group.batch.lines[0]}"))
                        split.unplaced[place] = (count + len(group), first)
                    else:
                        builder(place).add(group)
            for open_builder in builders.values():
                open_builder.end_file(reading.name, reading.findings)
            done.append((reading.name, reading.findings))
            split.broken += [flaw.located(reading.name) for flaw in reading.findings.broken]
        for partition in sorted(builders, key=lambda each: key_order(each.key)):
            split.manifests[partition.key] = builders[partition].finish(delivery.control)
    return split


class _Placer:
    """Finds each row's partition among some consecutive periods and some values."""

    def __init__(self, contract: Contract, partitions: list[Partition]) -> None:
        require_splittable(contract)
        self._contract = contract
        self._column = contract.column(contract.partition.column or "") if contract.partition else None
        self._periods = sorted({partition.period for partition in partitions if partition.period})
        self._values = sorted({partition.value for partition in partitions if partition.value})
        self._partitions = {(partition.period, partition.value): partition for partition in partitions}
        self._edges = self._find_edges()

    def group(self, rows: Rows) -> Iterator[tuple[Partition | str, Rows]]:
        """The rows of each partition, and those of none with the reason."""
        # Many partitions may ask for the text that was sent, and it is rendered for the whole batch.
        rows = replace(rows, batch=replace(rows.batch, originals=cache(rows.batch.originals)))
        for period, of_period in self._by_period(rows):
            if isinstance(period, str):
                yield period, of_period
            elif by := self._contract.partitioned_by:
                yield from self._by_value(of_period, period, by)
            else:
                yield self._partitions[period, None], of_period

    def _find_edges(self) -> Ints:
        """Where each period starts and the last one ends, in microseconds on the column's own clock."""
        moments = [period.start for period in self._periods] + [period.end for period in self._periods[-1:]]
        return np.array([on_clock(moment, self._column, self._contract.zone) for moment in moments], np.int64)

    def _by_period(self, rows: Rows) -> Iterator[tuple[Period | str | None, Rows]]:
        column, periods = self._column, self._periods
        if column is None:
            yield None, rows
            return
        values = rows.batch.rows.column(column.name)
        places = np.searchsorted(self._edges, to_micros(values), side="right") - 1
        places[~not_null(values)] = -2
        reasons = {
            -2: f"{column.name} is empty or not a {column.type}",
            -1: f"{column.name} is before {periods[0].key if periods else 'the first partition'}",
            len(periods): f"{column.name} is after {periods[-1].key if periods else 'now'}",
        }
        for place, group in group_rows(rows, places):
            yield reasons.get(place) or periods[place], group

    def _by_value(self, rows: Rows, period: Period | None, by: str) -> Iterator[tuple[Partition | str, Rows]]:
        values = rows.batch.rows.column(by)
        places = places_among(values, self._values)
        # With one value to choose from, a row that has none takes it, as in any delivery.
        places[~not_null(values)] = 0 if len(self._values) == 1 else -2
        reasons = {-2: f"{by} is empty", -1: f"{by} is not among the values to split into"}
        for place, group in group_rows(rows, places):
            yield reasons.get(place) or self._partitions[period, self._values[place]], group
