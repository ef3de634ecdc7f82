"""Building for `check`, which serves nothing and so need not write what no rule will read.

Rows that pass every rule on single rows are counted as they go by, and only the others are written whole.
Of all rows, only the columns are written that rules on the whole batch read. The audit then runs as ever.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from gate_pipeline.audit.context import parameters
from gate_pipeline.audit.fast_paths import proven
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
from gate_pipeline.intake.arrays import Flags, flags, from_numpy, present
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.sources.delivery import Delivery

# A query costs some milliseconds however few its rows, so batches share one.
_GROUP, _GROUP_BYTES = 4, 32 << 20


@dataclass(frozen=True)
class Sifted:
    #: Every row, for the rules that are not in `suspects.cleared`.
    whole: Candidate
    #: The rows that may fail a rule on single rows.
    suspects: Candidate


def sift(contract: Contract, delivery: Delivery, span: Partition | None, now: datetime, folder: Path) -> Sifted:
    with ExitStack() as stack:
        resources = BuildResources(contract, stack, lasting=False)
        sieve = _Sieve(contract, span, now, resources)
        rest = [rule for rule in resources.rules if rule.id not in sieve.cleared or rule.severity == "quarantine"]
        kept = _columns_read(contract, rest)
        whole, suspects = (Builder(contract, span, folder / name, resources) for name in ("whole", "suspects"))
        for reading in read_delivery(contract, delivery):
            for rows, doubted in sieve.marked(numbered_rows(reading)):
                if doubted.any():
                    suspects.add(rows if doubted.all() else rows.where(from_numpy(doubted)))
                whole.add(replace(rows, batch=replace(rows.batch, rows=rows.batch.rows.select(kept), undeclared=None)))
            for builder in (whole, suspects):
                builder.end_file(reading.name, reading.findings)
        manifest, key = whole.finish(delivery.control), span.key if span else None
    narrow = manifest.model_copy(update={"layout": tuple(each for each in manifest.layout if each[0] in kept)})
    few = manifest.model_copy(update={"parts": tuple(suspects.parts)})
    return Sifted(Candidate(folder / "whole", narrow, key), Candidate(folder / "suspects", few, key, sieve.cleared))


def _reads_what_it_names(check: checks.Check) -> bool:
    return not any(each.tables or each.has_star or "batch" in each.names for each in check.statements())


def _columns_read(contract: Contract, rules: list[Rule]) -> list[str]:
    """At least one, as a Parquet file without columns has no rows."""
    names = [column.name for column in contract.columns]
    for check in (rule.check for rule in rules):
        abroad = isinstance(check, checks.References) and check.dataset != contract.dataset
        if not ((abroad or check.reads_only_named_columns) and _reads_what_it_names(check)):
            return names
    return [name for name in names if any(name.lower() in rule.check.names() for rule in rules)] or names[:1]


def _needs_only_its_row(check: checks.Check, span: Partition | None) -> bool:
    used = {name for each in check.statements() for _, name in each.parameters}
    needs_span = isinstance(check, checks.Window) or bool(used - {"now"})
    row_by_row = check.scope == "row" or isinstance(check, checks.NothingPersonal)
    return row_by_row and _reads_what_it_names(check) and not (needs_span and span is None)


class _Sieve:
    """It only ever clears a row. Whether one of the others fails is for the audit to say."""

    def __init__(self, contract: Contract, span: Partition | None, now: datetime, resources: BuildResources) -> None:
        self._contract, self._resources, values = contract, resources, parameters(span, now)
        rules = [rule for rule in resources.rules if _needs_only_its_row(rule.check, span)]
        #: By rule id, how many of the cleared rows it tested.
        self.cleared = Counter(dict.fromkeys((rule.id for rule in rules), 0))
        self._privacy = [rule.check for rule in rules if isinstance(rule.check, checks.NothingPersonal)]
        self._tests = [
            (rule, row_predicate(rule.check, contract, span, lambda each: each.render(values), ()))
            for rule in rules
            if not isinstance(rule.check, checks.NothingPersonal)
        ]
        # A row that is set aside counts for no other rule, so none is cleared unless that is known here.
        self._given_up = any(quarantine.applicable(rule, span) and rule not in rules for rule in resources.rules)

    def marked(self, batches: Iterator[Rows]) -> Iterator[tuple[Rows, Flags]]:
        """Each batch, with which of its rows could not be cleared."""
        group: list[Rows] = []
        for rows in batches:
            group.append(rows)
            if len(group) == _GROUP or sum(each.batch.rows.nbytes for each in group) >= _GROUP_BYTES:
                yield from zip(group, self._doubted([each.batch for each in group]), strict=True)
                group = []
        yield from zip(group, self._doubted([each.batch for each in group]) if group else (), strict=True)

    def _doubted(self, batches: list[TypedBatch]) -> list[Flags]:
        contract, each_rows = self._contract, [batch.rows for batch in batches]
        doubts = [t.failed for rule, t in self._tests if not all(proven(rule.check, contract, r) for r in each_rows)]
        doubts += [doubt for check in self._privacy for r in each_rows for doubt in privacy.doubts(contract, check, r)]
        tested = list(dict.fromkeys(test.tested for _, test in self._tests))
        found = self._evaluated([*doubts, *tested], pa.Table.from_batches(each_rows))
        if found is None:
            return [np.ones(len(rows), np.bool_) for rows in each_rows]
        doubted = np.concatenate([_flawed(batch) for batch in batches])
        for each in set(doubts):
            doubted |= found[each]
        counts = {each: int(np.count_nonzero(found[each] & ~doubted)) for each in tested}
        self.cleared.update({rule.id: counts[test.tested] for rule, test in self._tests})
        return np.split(doubted, np.cumsum([len(rows) for rows in each_rows])[:-1])

    def _evaluated(self, conditions: list[str], rows: pa.Table) -> dict[str, Flags] | None:
        if self._given_up:
            return None
        found = {"TRUE": np.ones(len(rows), np.bool_), "FALSE": np.zeros(len(rows), np.bool_)}
        if asked := [each for each in dict.fromkeys(conditions) if each not in found]:
            try:
                answers = self._resources.engine.for_each_row(rows, asked)
            except EngineError:
                self._given_up = True  # The audit gets these rows too, and names the rule that cannot run.
                return None
            found |= zip(asked, map(flags, answers), strict=True)
        return found


def _flawed(batch: TypedBatch) -> Flags:
    """The rows with a value that failed its type, or an undeclared one that may be personal."""
    flawed = np.zeros(len(batch.rows), np.bool_)
    for cells in batch.mistyped.values():
        flawed |= present(cells)
    for text in batch.undeclared.columns if batch.undeclared is not None else ():
        flawed |= flags(may_be_personal(text))
    return flawed
