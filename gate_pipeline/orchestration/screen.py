"""From the ledger to what Dagster should show of a dataset. `mending.py` makes Dagster agree with it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.files.digests import digest
from gate_pipeline.gate import Gate
from gate_pipeline.operations.monitoring.status import DatasetStatus, Refusal, WaiverStatus
from gate_pipeline.orchestration import events, notes, status_checks
from gate_pipeline.orchestration.hints import Hints
from gate_pipeline.orchestration.keys import AssetKeys
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.records.events import Decided, Landed, Pointer, Rechecked, Revoked
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports.links import report_for
from gate_pipeline.reports.markdown import escape
from gate_pipeline.reports.wording import printable, readers_see
from gate_pipeline.store import gaps


@dataclass(frozen=True)
class Dataset:
    """A dataset as Dagster has loaded it."""

    gate: Gate
    contract: Contract
    keys: AssetKeys
    #: It may lack partitions that the ledger has: the open one, or those before a start that was moved.
    partitions_def: dg.PartitionsDefinition[str] | None
    hints: Hints

    @classmethod
    def of(cls, scope: Scope, contract: Contract) -> Self:
        name = contract.dataset
        return cls(scope.gate, contract, scope.asset_keys(name), scope.partitions_def(name), scope.hints)

    def report(self, decided: Decided) -> Report | None:
        """A decision's report, with no sample that the active contract has since classified."""
        ledger, name = self.gate.store.ledger, self.contract.dataset
        active = ledger.active(name)
        return report_for(self.gate, ledger.contract(name, active) if active else self.contract, decided)

    def refusal_report(self, refusal: Refusal) -> Report | None:
        ledger, name = self.gate.store.ledger, self.contract.dataset
        decided = ledger.last(name, Decided, subject=refusal.attempt)
        decided = decided or ledger.last(name, Rechecked, subject=refusal.attempt)
        return self.report(decided) if decided else None


@dataclass
class ExpectedPartition:
    """What one partition's three assets should show."""

    #: The raw asset: the latest delivery.
    landed: Landed | None = None
    #: The candidate and its checks: the last decision on the latest delivery that has one.
    decided: Decided | None = None
    #: The served asset: what readers get.
    served: Pointer | None = None
    refusal: Refusal | None = None
    #: What a later audit found in the served rows.
    failing: Refusal | None = None
    rollback: RolledBack | None = None
    withdrawn: bool = False
    waivers: list[WaiverStatus] = field(default_factory=list)

    @property
    def red(self) -> bool:
        return self.refusal is not None or self.withdrawn

    @property
    def eventful(self) -> bool:
        """Whether there is more to say than that it is, or is not, served."""
        return bool(self.red or self.failing or self.rollback or self.waivers)

    @property
    def outcome(self) -> str:
        if self.red:
            return "withdrawn" if self.withdrawn else "refused"
        if self.served is None:
            return "not served"
        return "rolled back" if self.rollback else "published"

    @property
    def cause(self) -> str:
        """A text that changes when the reason for its red does."""
        refusal = self.refusal and [self.refusal.attempt, self.refusal.reason, [rule.id for rule in self.refusal.rules]]
        return digest([refusal, self.withdrawn and self.rollback and self.rollback.release])[:8]

    @property
    def stamp(self) -> str:
        """A text that changes when the partition's note does. Unlike the note, it costs no reading of evidence."""
        facts = [self.refusal, self.failing, self.rollback, *self.waivers]
        served = self.served and events.served_version(self.served)
        return self.cause + digest([served, *(fact and fact.model_dump_json() for fact in facts)])[:8]


@dataclass(frozen=True)
class Screen:
    dataset: Dataset
    status: DatasetStatus
    #: By the gate's key. One that the ledger does not know is neither green nor red.
    partitions: dict[str, ExpectedPartition]
    #: The counts of the whole table.
    table: events.Metadata

    @cached_property
    def checks(self) -> dict[str, dg.AssetCheckResult]:
        """The results of the served asset's checks, by name."""
        withdrawn = {key for key, partition in self.partitions.items() if partition.withdrawn}
        dataset = self.dataset
        return status_checks.results(self.status, withdrawn, dataset.refusal_report, self._waiver_line, dataset.hints)

    def _waiver_line(self, waiver: WaiverStatus) -> str:
        ledger, name = self.dataset.gate.store.ledger, self.dataset.contract.dataset
        return notes.waiver_line(waiver, ledger.last(name, Revoked, subject=waiver.id))

    def note(self, partition: ExpectedPartition) -> tuple[str, events.Metadata]:
        """The description and the metadata of the served asset's observation of a partition."""
        hints = self.dataset.hints
        facts: dict[str, str] = {}
        links = ""
        if partition.rollback:
            facts["withdrawn" if partition.withdrawn else "rolled back"] = notes.signature(partition.rollback)
        for label, refusal in (("refused", partition.refusal), ("fails a later audit", partition.failing)):
            if refusal:
                report = self.dataset.refusal_report(refusal)
                facts[label] = "; ".join(notes.rule_lines(refusal, report)) or hints.text(refusal.reason or "")
                facts["readers see"] = readers_see(refusal.serving, refusal.partition)
                if refusal.acknowledged_by:
                    facts["acknowledged by"] = printable(refusal.acknowledged_by)
                if report and report.next_step and not links:
                    facts["next step"] = hints.text(report.next_step)
                    links = hints.links(report.next_step)
        if partition.waivers:
            facts["waivers"] = "; ".join(map(self._waiver_line, partition.waivers))
        rows = partition.served.rows if partition.served else 0
        metadata: events.Metadata = {
            "outcome": partition.outcome,
            **facts,
            events.rows_label(self.dataset.contract): rows,
        }
        # On one partition of many, the table's counts would go stale.
        if not self.dataset.contract.partition:
            metadata |= self.table
        said = [f"{label.capitalize()}: {text}." for label, text in facts.items() if label != "next step"]
        description = escape(" ".join(said) or f"{partition.outcome.capitalize()}.")
        return f"{description} {links}".strip(), metadata


def expected_screen(dataset: Dataset, status: DatasetStatus) -> Screen:
    """What Dagster should show of a dataset with this status."""
    store, contract = dataset.gate.store, dataset.contract
    ledger, name = store.ledger, contract.dataset
    partitions = defaultdict[str, ExpectedPartition](ExpectedPartition)
    for key, landed in ledger.last_by_partition(name, Landed).items():
        partitions[key].landed = landed
    for key, decided in ledger.last_by_partition(name, Decided).items():
        partitions[key].decided = decided
    served = ledger.served(name)
    for pointer in served:
        partitions[pointer.partition].served = pointer
    for refusal in status.blocked:
        partitions[refusal.partition or ""].refusal = refusal
    for refusal in status.failing:
        partitions[refusal.partition or ""].failing = refusal
    for rollback in status.rollbacks:
        partitions[rollback.partition].rollback = rollback
    for key, rollback in gaps.withdrawals(store, contract).items():
        partitions[key].rollback = rollback
        partitions[key].withdrawn = True
    for waiver in status.waivers:
        partitions[waiver.partition or ""].waivers.append(waiver)
    return Screen(dataset, status, dict(partitions), events.table_metadata(dataset.gate, contract, served))
