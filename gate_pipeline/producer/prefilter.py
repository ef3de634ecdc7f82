"""The build step of `check`, which serves nothing and so need not write what no rule will read.

Rows that pass every rule on single rows are counted as they go by, and only the others are written whole.
Of all rows, only the columns are written that rules on the whole batch read. The audit then runs as usual.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from gate_pipeline.audit.context import sql_parameters
from gate_pipeline.audit.fast_paths import proves_pass
from gate_pipeline.audit.predicates import row_predicate
from gate_pipeline.audit.rules import privacy
from gate_pipeline.builder import quarantine
from gate_pipeline.builder.generation import Builder, BuildResources, numbered_rows, read_delivery
from gate_pipeline.builder.parts import Rows, may_be_personal
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition
from gate_pipeline.contract.rules import Rule
from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.intake.arrays import Mask, from_numpy, not_null, to_mask
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.delivery import Delivery

# A query costs some milliseconds however few its rows, so batches share one.
_GROUP_BATCHES = 4
_GROUP_BYTES = 32 << 20


def prefilter(
    contract: Contract, delivery: Delivery, partition: Partition | None, now: datetime, folder: Path
) -> tuple[Candidate, Candidate]:
    """Build two candidates: every row, for the rules not `cleared`; and the rows that may fail a row rule."""
    with ExitStack() as stack:
        resources = BuildResources(contract, stack, lasting=False)
        row_filter = _RowFilter(contract, partition, now, resources)
        rest = [rule for rule in resources.rules if rule.id not in row_filter.cleared or rule.severity == "quarantine"]
        kept = _columns_read(contract, rest)
        whole, suspects = (Builder(contract, partition, folder / name, resources) for name in ("whole", "suspects"))
        for reading in read_delivery(contract, delivery):
            batches = (rows.with_value(partition) for rows in numbered_rows(reading))
            for rows, is_suspect in row_filter.flag_suspects(batches):
                if is_suspect.any():
                    suspects.add(rows if is_suspect.all() else rows.where(from_numpy(is_suspect)))
                whole.add(replace(rows, batch=replace(rows.batch, rows=rows.batch.rows.select(kept), undeclared=None)))
            for builder in (whole, suspects):
                builder.end_file(reading.name, reading.findings)
        manifest = whole.finish(delivery.control)
    key = partition.key if partition else None
    kinds = dict(manifest.layout)
    narrow = manifest.model_copy(update={"layout": tuple((name, kinds[name]) for name in kept)})
    short = manifest.model_copy(update={"parts": tuple(suspects.parts)})
    return Candidate(folder / "whole", narrow, key), Candidate(folder / "suspects", short, key, row_filter.cleared)


def _sql_names_its_columns(check: checks.Check) -> bool:
    return not any(sql.tables or sql.has_star or "batch" in sql.names for sql in check.statements())


def _columns_read(contract: Contract, rules: list[Rule]) -> list[str]:
    """The columns that the rules read: at least one, as a Parquet file without columns has no rows."""
    names = [column.name for column in contract.columns]
    for check in (rule.check for rule in rules):
        other_dataset = isinstance(check, checks.References) and check.dataset != contract.dataset
        if not ((other_dataset or check.reads_only_named_columns) and _sql_names_its_columns(check)):
            return names
    read = {name for rule in rules for name in rule.check.names()}
    return [name for name in names if name.lower() in read] or names[:1]


def _needs_only_its_row(check: checks.Check, contract: Contract, partition: Partition | None) -> bool:
    needs_partition = check.needs_partition(contract.partitioned_by)
    row_by_row = check.scope == "row" or isinstance(check, checks.NothingPersonal)
    return row_by_row and _sql_names_its_columns(check) and not (needs_partition and partition is None)


class _RowFilter:
    """Clears the rows that surely pass every row rule. The audit decides whether the others fail."""

    def __init__(
        self, contract: Contract, partition: Partition | None, now: datetime, resources: BuildResources
    ) -> None:
        self._contract, self._resources = contract, resources
        values = sql_parameters(partition, now)
        rules = [rule for rule in resources.rules if _needs_only_its_row(rule.check, contract, partition)]
        #: By rule id, how many of the cleared rows it tested.
        self.cleared = Counter({rule.id: 0 for rule in rules})
        self._privacy = [rule.check for rule in rules if isinstance(rule.check, checks.NothingPersonal)]
        self._tests = [
            (rule, row_predicate(rule.check, contract, partition, lambda sql: sql.render(values), ()))
            for rule in rules
            if not isinstance(rule.check, checks.NothingPersonal)
        ]
        # A row that is set aside counts for no other rule, so none is cleared unless that is known here.
        others = (rule for rule in resources.rules if rule.id not in self.cleared)
        self._disabled = any(quarantine.is_applicable(rule, contract, partition) for rule in others)

    def flag_suspects(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Mask]]:
        """Each batch, with which of its rows could not be cleared."""
        group: list[Rows] = []
        for rows in batches:
            group.append(rows)
            if len(group) == _GROUP_BATCHES or sum(member.batch.rows.nbytes for member in group) >= _GROUP_BYTES:
                yield from zip(group, self._suspect_flags([member.batch for member in group]), strict=True)
                group = []
        if group:
            yield from zip(group, self._suspect_flags([member.batch for member in group]), strict=True)

    def _suspect_flags(self, batches: list[TypedBatch]) -> list[Mask]:
        tables = [batch.rows for batch in batches]
        doubts = []
        for rule, test in self._tests:
            if not all(proves_pass(rule.check, self._contract, rows) for rows in tables):
                doubts.append(test.failed)
        for check, rows in product(self._privacy, tables):
            doubts += privacy.suspect_conditions(self._contract, check, rows)
        tested = list(dict.fromkeys(test.tested for _, test in self._tests))
        results = self._evaluate([*doubts, *tested], pa.Table.from_batches(tables))
        if results is None:
            return [np.ones(len(rows), np.bool_) for rows in tables]
        suspect = np.concatenate([_flawed_rows(batch) for batch in batches])
        for condition in set(doubts):
            suspect |= results[condition]
        counts = {condition: int(np.count_nonzero(results[condition] & ~suspect)) for condition in tested}
        self.cleared.update({rule.id: counts[test.tested] for rule, test in self._tests})
        return np.split(suspect, np.cumsum([len(rows) for rows in tables])[:-1])

    def _evaluate(self, conditions: list[str], rows: pa.Table) -> dict[str, Mask] | None:
        if self._disabled:
            return None
        results = {"TRUE": np.ones(len(rows), np.bool_), "FALSE": np.zeros(len(rows), np.bool_)}
        if pending := [condition for condition in dict.fromkeys(conditions) if condition not in results]:
            try:
                answers = self._resources.engine.evaluate_per_row(rows, pending)
            except EngineError:
                self._disabled = True  # The audit gets these rows too, and names the rule that cannot run.
                return None
            results |= zip(pending, map(to_mask, answers), strict=True)
        return results


def _flawed_rows(batch: TypedBatch) -> Mask:
    """The rows with a value that failed its type, or an undeclared one that may be personal."""
    flawed = np.zeros(len(batch.rows), np.bool_)
    for cells in batch.mistyped.values():
        flawed |= not_null(cells)
    if batch.undeclared is not None:
        for text in batch.undeclared.columns:
            flawed |= to_mask(may_be_personal(text))
    return flawed
