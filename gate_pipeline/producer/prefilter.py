"""The build step of `check`, which serves nothing and so need not write what no rule will read.

Rows that pass every rule on single rows are counted as they go by, and only the others are written whole.
Of all rows, only the columns are written that rules on the whole batch read. The audit then runs as usual.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from gate_pipeline.audit.fast_paths import looks_personal
from gate_pipeline.audit.screen import Screen, is_full_group, names_its_columns
from gate_pipeline.builder import quarantine
from gate_pipeline.builder.generation import Builder, BuildResources, numbered_rows, read_delivery
from gate_pipeline.builder.parts import Rows
from gate_pipeline.builder.routing import Router
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.intake.arrays import Mask, from_numpy, not_null
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.delivery import Delivery


def prefilter(
    contract: Contract, delivery: Delivery, partition: Partition | None, now: datetime, folder: Path
) -> tuple[Candidate, Candidate]:
    """Build two candidates: every row, for the rules not `cleared`; and the rows that may fail a row rule."""
    spans = partition is not None and partition.spans
    key = partition.key if partition and not spans else None
    with ExitStack() as stack:
        resources = BuildResources(contract, stack, lasting=False)
        screen = stack.enter_context(Screen(contract, partition, now))
        row_filter = _RowFilter(contract, partition, screen)
        rest = [rule for rule in resources.rules if rule.id not in row_filter.cleared or rule.severity == "quarantine"]
        kept = _columns_read(contract, rest)
        router = Router(contract, key, now) if partition and _needs_placing(rest) else None
        whole = Builder(contract, partition, folder / "whole", resources, router)
        suspects = Builder(contract, partition, folder / "suspects", resources)
        for reading in read_delivery(contract, delivery, keep_dictionaries=True):
            batches = (rows.with_value(partition) for rows in numbered_rows(reading))
            for rows, is_suspect in row_filter.flag_suspects(batches):
                if is_suspect.any():
                    suspects.add(rows if is_suspect.all() else rows.where(from_numpy(is_suspect)))
                whole.add(replace(rows, batch=replace(rows.batch, rows=rows.batch.rows.select(kept), undeclared=None)))
            for builder in (whole, suspects):
                builder.end_file(reading.name, reading.findings)
        manifest = whole.finish(delivery.control)
        screening = screen.finish()
    name = delivery.files[0].name if spans else None
    kinds = dict(manifest.layout)
    narrow = manifest.model_copy(update={"layout": tuple((column, kinds[column]) for column in kept)})
    short = manifest.model_copy(update={"parts": tuple(suspects.parts)})
    every_row = Candidate(folder / "whole", narrow, key, delivery=name, screening=screening)
    return every_row, Candidate(folder / "suspects", short, key, row_filter.cleared, name)


def _needs_placing(rules: list[Rule]) -> bool:
    """Whether a rule must know which partition each appended row would go to."""
    return any(isinstance(rule.check, checks.Unique) and rule.check.by_partition for rule in rules)


def _columns_read(contract: Contract, rules: list[Rule]) -> list[str]:
    """The columns that the rules read: at least one, as a Parquet file without columns has no rows."""
    names = [column.name for column in contract.columns]
    for check in (rule.check for rule in rules):
        other_dataset = isinstance(check, checks.References) and check.dataset != contract.dataset
        if not ((other_dataset or check.reads_only_named_columns) and names_its_columns(check)):
            return names
    read = {name for rule in rules for name in rule.check.names()}
    if contract.partition and _needs_placing(rules):
        read |= {name.lower() for name in (contract.partition.column, contract.partitioned_by) if name}
    return [name for name in names if name.lower() in read] or names[:1]


class _RowFilter:
    """Clears the rows that surely pass every row rule. The audit decides whether the others fail."""

    def __init__(self, contract: Contract, partition: Partition | None, screen: Screen) -> None:
        self._screen = screen
        #: By rule id, how many of the cleared rows it tested.
        self.cleared = Counter(dict.fromkeys(screen.rule_ids, 0))
        # A row that is set aside counts for no other rule, so none is cleared unless that is known here.
        others = (rule for rule in rules_of(contract) if rule.id not in self.cleared)
        self._disabled = any(quarantine.is_applicable(rule, contract, partition) for rule in others)

    def flag_suspects(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Mask]]:
        """Each batch, with which of its rows could not be cleared."""
        group: list[Rows] = []
        for rows in batches:
            group.append(rows)
            if is_full_group([member.batch.rows for member in group]):
                yield from zip(group, self._suspect_flags([member.batch for member in group]), strict=True)
                group = []
        if group:
            yield from zip(group, self._suspect_flags([member.batch for member in group]), strict=True)

    def _suspect_flags(self, batches: list[TypedBatch]) -> list[Mask]:
        tables = [batch.rows for batch in batches]
        verdict = None if self._disabled else self._screen.add(tables)
        if verdict is None:
            return [np.ones(len(rows), np.bool_) for rows in tables]
        suspect = verdict.in_doubt | np.concatenate([_flawed_rows(batch) for batch in batches])
        doubtful = np.flatnonzero(suspect)
        for rule_id, tested in verdict.tested.items():
            self.cleared[rule_id] += int(np.count_nonzero(tested) - np.count_nonzero(tested[doubtful]))
        return np.split(suspect, np.cumsum([len(rows) for rows in tables])[:-1])


def _flawed_rows(batch: TypedBatch) -> Mask:
    """The rows with a value that failed its type, or an undeclared one that looks personal."""
    flawed = np.zeros(len(batch.rows), np.bool_)
    for cells in batch.mistyped.values():
        flawed |= not_null(cells)
    if batch.undeclared is not None:
        for text in batch.undeclared.columns:
            flawed |= looks_personal(text)
    return flawed
