"""Judge rows while they are in memory, so that the audit need not read them back.

The screen evaluates the very SQL that the audit would, and its counts are found by that SQL. So it can spare the
audit a scan, but cannot answer another question than the audit asks.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa

from gate_pipeline.audit.context import sql_parameters
from gate_pipeline.audit.fast_paths import is_harmless, proves_pass
from gate_pipeline.audit.predicates import Predicate, key_predicate, key_sql, row_predicate
from gate_pipeline.audit.repeats import HashCollector, hash_memory
from gate_pipeline.audit.rules import privacy
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.contract.sql import Sql
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import QUARANTINED, Screening
from gate_pipeline.intake.arrays import Mask, to_mask

# A query costs some milliseconds however few its rows, so batches share one.
_GROUP_ROWS = 500_000
_GROUP_BYTES = 32 << 20
_GROUP_BATCHES = 8


def is_full_group(batches: Sequence[pa.RecordBatch]) -> bool:
    """Whether the batches are enough for one query."""
    rows = sum(map(len, batches))
    size = sum(batch.get_total_buffer_size() for batch in batches)
    return rows >= _GROUP_ROWS or size >= _GROUP_BYTES or len(batches) >= _GROUP_BATCHES


def names_its_columns(check: checks.Check) -> bool:
    """Whether its SQL reads only the columns that it names, and only of the row at hand."""
    return not any(sql.tables or sql.has_star or "batch" in sql.names for sql in check.statements())


@dataclass(frozen=True)
class Verdict:
    """What the screen says of each row of a group."""

    #: Whether it fails a rule, or holds what may be personal.
    in_doubt: Mask
    #: By rule id, whether the rule applies to it.
    tested: Mapping[str, Mask]


class Screen:
    """Counts, for each rule that needs only its own row, the rows that it tests and fails. It also hashes keys.

    Rules that read the clock are left out unless `now` is given.
    """

    def __init__(self, contract: Contract, partition: Partition | None, now: datetime | None = None) -> None:
        self._contract = contract
        values = sql_parameters(partition, now)

        def render(sql: Sql) -> str:
            return sql.render(values)

        def can_judge(check: checks.Check) -> bool:
            lacks_partition = not check.can_judge(partition, contract.partitioned_by)
            lacks_clock = now is None and any(sql.uses("now") for sql in check.statements())
            runs_code = isinstance(check, checks.PythonRule)  # If it hung, it would be waited for twice.
            return names_its_columns(check) and not (lacks_partition or lacks_clock or runs_code)

        rules = [rule for rule in rules_of(contract) if can_judge(rule.check)]
        self._row_rules = [rule for rule in rules if rule.check.scope == "row"]
        self._predicates = {
            rule.id: row_predicate(rule.check, contract, partition, render, ()) for rule in self._row_rules
        }
        constraints = {rule.id: rule.check for rule in rules if isinstance(rule.check, checks.Constraint)}
        self._columns = {rule_id: contract.column(check.column) for rule_id, check in constraints.items()}
        self._privacy = {rule.id: rule.check for rule in rules if isinstance(rule.check, checks.NothingPersonal)}
        searched = (each for check in self._privacy.values() for each in privacy.searched_columns(contract, check))
        self._suspect_conditions = [(column.name, privacy.suspect_sql(column)) for column in searched]
        # The keys of a change feed are judged in the merged table.
        keys = [rule.check for rule in rules if isinstance(rule.check, checks.Unique) and not contract.delivery.merges]
        self._keys = {
            (key.columns, key_predicate(key, "FALSE", render)): HashCollector(hash_memory() // 2 // len(keys))
            for key in keys
        }
        self._counts: Counter[str] = Counter()
        self._rows = 0
        self._failed = False

    def __enter__(self) -> Self:
        self._engine = DuckDB([], self._contract.timezone, self._contract.timeout_seconds).__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._engine.__exit__(*exc_info)

    @property
    def rule_ids(self) -> list[str]:
        """The rules that a row passes if it is in no doubt."""
        return [*self._predicates, *self._privacy]

    def add(self, batches: Sequence[pa.RecordBatch]) -> Verdict | None:
        """Judge a group of batches. None, from then on, if a rule cannot run."""
        if self._failed:
            return None
        rows = pa.Table.from_batches(batches)
        doubts = self._doubts(batches)
        tested = [predicate.tested for predicate in self._all_predicates()]
        try:
            answers = self._evaluate(rows, [*doubts, *tested])
        except EngineError:
            self._failed = True  # The audit gets these rows too, and names the rule that cannot run.
            return None
        self._rows += len(rows)
        self._counts.update({condition: int(np.count_nonzero(mask)) for condition, mask in answers.items()})
        in_doubt = np.zeros(len(rows), np.bool_)
        for condition in doubts:
            in_doubt |= answers[condition]
        return Verdict(in_doubt, {rule_id: answers[each.tested] for rule_id, each in self._predicates.items()})

    def finish(self) -> Screening | None:
        """What is known of all the rows that were added."""
        if self._failed:
            return None
        counts = {condition: self._counts[condition] for _, condition in self._suspect_conditions}
        for predicate in self._all_predicates():
            # The audit adds this guard when rows were set aside. It holds of every accepted row.
            for asked in (predicate, predicate.only(f"NOT {QUARANTINED}")):
                counts[asked.tested] = self._counts[predicate.tested]
                counts[asked.failed] = self._counts[predicate.failed]
                if not counts[asked.failed]:
                    counts[asked.failed_as_null] = 0
        distinct = ((columns, key.tested) for (columns, key), hashes in self._keys.items() if hashes.finish())
        return Screening(self._rows, counts, frozenset(distinct))

    def _all_predicates(self) -> list[Predicate]:
        return [*self._predicates.values(), *(predicate for _, predicate in self._keys)]

    def _doubts(self, batches: Sequence[pa.RecordBatch]) -> list[str]:
        """The conditions of failure that no cheap proof shows to be false of every row."""
        doubts = [
            self._predicates[rule.id].failed
            for rule in self._row_rules
            if not all(proves_pass(rule.check, self._columns.get(rule.id), rows) for rows in batches)
        ]
        doubts += [
            condition
            for name, condition in self._suspect_conditions
            if not all(is_harmless(rows[name]) for rows in batches)
        ]
        return doubts

    def _evaluate(self, rows: pa.Table, conditions: list[str]) -> dict[str, Mask]:
        """The rows of which each condition is true. The same query hashes their keys."""
        answers = {"TRUE": np.ones(len(rows), np.bool_), "FALSE": np.zeros(len(rows), np.bool_)}
        pending = [condition for condition in dict.fromkeys(conditions) if condition not in answers]
        hashes = [f"hash({key_sql(columns)})" for columns, _ in self._keys]
        results = self._engine.evaluate_per_row(rows, [*pending, *hashes]) if pending or hashes else []
        answers |= zip(pending, map(to_mask, results), strict=False)
        for ((_, predicate), collector), hashed in zip(self._keys.items(), results[len(pending) :], strict=True):
            collector.add(hashed, answers[predicate.tested])
        return answers
