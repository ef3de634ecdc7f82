"""From the ledger to what Dagster should show of a dataset."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from gate_pipeline.common.text import first_few
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.files.digests import digest
from gate_pipeline.operations.monitoring.status import DatasetStatus, Refusal, WaiverStatus
from gate_pipeline.orchestration import events
from gate_pipeline.orchestration.display import phrases, status_checks
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.records.events import Decided, Landed
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports.markdown import escape
from gate_pipeline.reports.wording import printable, readers_see
from gate_pipeline.store import gaps
from gate_pipeline.store.whole_partitions import WholePartition, group_by_partition, partitions_decided

_MAX_NAMED = 20


@dataclass
class ExpectedPartition:
    """What one partition's three assets should show."""

    #: The raw asset: the latest delivery.
    landed: Landed | None = None
    #: The candidate and its checks: the last decision on the latest delivery that has one, or on one that is refused.
    decided: Decided | None = None
    #: The served asset: what readers get.
    served: WholePartition | None = None
    #: Its own refusal, or that of each of its deliveries. The last is the one to act on.
    refusals: list[Refusal] = field(default_factory=list)
    #: What a later audit found in the served rows.
    failing: Refusal | None = None
    rollback: RolledBack | None = None
    withdrawn: bool = False
    waivers: list[WaiverStatus] = field(default_factory=list)

    @property
    def refusal(self) -> Refusal | None:
        return self.refusals[-1] if self.refusals else None

    @property
    def is_appended(self) -> bool:
        """Whether it is served from deliveries, each of which can come and go."""
        return bool(self.served and self.served.has_deliveries)

    @property
    def served_version(self) -> str:
        """The data version of the served asset; empty if nothing is served."""
        versions = [events.served_version(pointer) for pointer in (self.served.pointers if self.served else ())]
        return digest(versions)[:16] if self.is_appended else "".join(versions[-1:])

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
        return self.how_served

    @property
    def how_served(self) -> str:
        return "rolled back" if self.rollback and not is_delivery(self.rollback.partition) else "published"

    @property
    def cause(self) -> str:
        """A text that changes when the reason for its red does."""
        refusal = self.refusal and [self.refusal.attempt, self.refusal.reason, [rule.id for rule in self.refusal.rules]]
        others = [each.attempt for each in self.refusals[:-1]]
        return digest([refusal, self.withdrawn and self.rollback and self.rollback.release, *others])[:8]

    @property
    def stamp(self) -> str:
        """A text that changes when the partition's note does. Unlike the note, it costs no reading of evidence."""
        facts = [self.refusal, self.failing, self.rollback, *self.waivers]
        served = self.served_version or None
        return self.cause + digest([served, *(fact and fact.model_dump_json() for fact in facts)])[:8]


@dataclass(frozen=True)
class ExpectedState:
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
        return status_checks.results(self.dataset, self.status, withdrawn)

    def served_metadata(self, partition: ExpectedPartition, outcome: str) -> events.Metadata:
        gate, contract, served = self.dataset.gate, self.dataset.contract, partition.served
        assert served
        metadata = events.served_metadata(gate, contract, served.newest, outcome)
        if not partition.is_appended:
            return metadata
        return metadata | {
            "latest delivery": unit_label(served.newest.unit),
            "deliveries": sum(is_delivery(pointer.unit) for pointer in served.pointers),
            "rows quarantined": sum(pointer.quarantined for pointer in served.pointers),
            events.rows_label(contract): served.rows,
        }

    def note(self, partition: ExpectedPartition) -> tuple[str, events.Metadata]:
        """The description and the metadata of the served asset's observation of a partition."""
        hints = self.dataset.hints
        facts: dict[str, str] = {}
        links = ""
        if rollback := partition.rollback:
            if is_delivery(rollback.partition):
                facts["rolled back"] = printable(f"{unit_label(rollback.partition)}: {phrases.rollback_line(rollback)}")
            else:
                facts["withdrawn" if partition.withdrawn else "rolled back"] = phrases.signature(rollback)
        if names := [
            refusal.delivery for refusal in reversed(partition.refusals) if refusal.delivery and not refusal.held
        ]:
            facts["refused deliveries"] = printable(first_few(names, _MAX_NAMED))
        if held := [refusal.label for refusal in partition.refusals if refusal.held]:
            facts["held deliveries"] = printable(first_few(held, _MAX_NAMED))
        for label, refusal in (("refused", partition.refusal), ("fails a later audit", partition.failing)):
            if refusal:
                report = self.dataset.refusal_report(refusal)
                facts[label] = "; ".join(phrases.rule_lines(refusal, report)) or hints.text(refusal.reason or "")
                if refusal.delivery and len(names) > 1:
                    facts[label] = f"{printable(refusal.delivery)}: {facts[label]}"
                facts["readers see"] = readers_see(refusal.serving, refusal.unit)
                if refusal.acknowledged_by:
                    facts["acknowledged by"] = printable(refusal.acknowledged_by)
                if report and report.next_step and not links:
                    facts["next step"] = hints.text(report.next_step)
                    links = hints.links(report.next_step)
        if partition.waivers:
            facts["waivers"] = "; ".join(phrases.waiver_line(self.dataset, waiver) for waiver in partition.waivers)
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


def expected_state(dataset: Dataset, status: DatasetStatus) -> ExpectedState:
    """What Dagster should show of a dataset with this status."""
    store, contract = dataset.gate.store, dataset.contract
    ledger, name = store.ledger, contract.dataset
    partitions = defaultdict[str, ExpectedPartition](ExpectedPartition)
    decisions = ledger.last_by_partition(name, Decided)

    def of_unit(unit: str, given: str | None = None) -> Iterable[ExpectedPartition]:
        if unit in decisions:
            keys = partitions_decided(contract, decisions[unit])
        elif is_delivery(unit) and contract.partition:
            keys = (given,) if given else ()
        else:
            keys = ("" if is_delivery(unit) else unit,)
        return (partitions[key] for key in keys)

    for landed in sorted(ledger.last_by_partition(name, Landed).values(), key=lambda event: event.at):
        for partition in of_unit(landed.partition, landed.given):
            partition.landed = landed
    for decided in sorted(decisions.values(), key=lambda event: event.at):
        # A refusal that was withdrawn is no longer the partition's verdict, if it has another.
        for partition in of_unit(decided.partition):
            if partition.decided is None or decided.outcome not in ("blocked", "rolled_back"):
                partition.decided = decided
    served = ledger.served(name)
    for key, share in group_by_partition(served).items():
        partitions[key].served = share
    for refusal in status.blocked:
        for partition in of_unit(refusal.unit):
            partition.refusals.append(refusal)
            partition.decided = ledger.last(name, Decided, subject=refusal.attempt) or partition.decided
    for refusal in status.failing:
        for partition in of_unit(refusal.unit):
            partition.failing = refusal
    standing = {rollback.release for rollback in status.rollbacks}
    for unit, rollback in ledger.last_by_partition(name, RolledBack).items():
        for partition in of_unit(unit) if rollback.release in standing else ():
            partition.rollback = rollback
    for unit, rollback in gaps.withdrawals(store, contract).items():
        # Withdrawing a delivery is how a feed is repaired, so only a partition that is left empty stays red.
        for partition in of_unit(unit) if rollback.removed or not is_delivery(unit) else ():
            if partition.served is None:
                partition.rollback = rollback
                partition.withdrawn = True
    for waiver in status.waivers:
        for partition in of_unit(waiver.unit):
            partition.waivers.append(waiver)
    return ExpectedState(dataset, status, dict(partitions), events.table_metadata(dataset.gate, contract, served))
