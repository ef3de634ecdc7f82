"""Run partitions of a release group: each with all its members, or all of them in one release."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from gate_pipeline.common import progress
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, UsageError, did_you_mean, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.failures import UnitErrors
from gate_pipeline.operations.unit_runs import is_due, rebuild_served
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.sources.registry import source_of
from gate_pipeline.store.active_contract import activate


@translate_os_errors()
def first_member(gate: Gate, group: str) -> Contract:
    """A member through which to run the group of that name."""
    if members := gate.catalog.naming_group(group):
        return min(members, key=lambda member: member.dataset)
    known = sorted({each.release_group for each in gate.catalog.load()[0].values() if each.release_group})
    raise UsageError(f"No contract has  release_group: {group}.{did_you_mean(group, known)}")


def with_siblings(reports: Iterable[Report]) -> Iterator[Report]:
    """Each report, followed by those of the other members of its group."""
    for report in reports:
        yield report
        yield from report.siblings


def run_group_partitions(
    gate: Gate, contract: Contract, keys: Sequence[str], atomic: bool, corrected: Collection[str], named: bool
) -> Iterator[Report]:
    """Yield every member's reports. Errors are raised at the end, and only an outage stops the other partitions."""
    members = gate.members(contract)
    with translate_os_errors():
        for member in members:  # Joining takes effect even when there is nothing to land.
            activate(gate.store, member)
    owed = [key for key in keys if _is_owed(gate, members, key)]
    errors = UnitErrors(owed, "partition")
    with progress.task(contract.release_group or "", len(owed)) as advance:
        for batch in [owed] if atomic and owed else [[key] for key in owed]:
            try:
                yield from with_siblings(gate.run_together(contract, batch, corrected=corrected, named=named))
            except GateError as error:
                if len(batch) == len(owed):
                    raise
                if not errors.add(batch[0], error):
                    break
            advance(len(batch))
    errors.raise_if_any()
    for member in members:
        yield from with_siblings(rebuild_served(gate, member))


@translate_os_errors()
def _is_owed(gate: Gate, members: Sequence[Contract], key: str) -> bool:
    """Whether the partition is due, or some member has something for it all the same."""
    store = gate.store
    return any(is_due(gate, member, key) for member in members) or any(
        store.ledger.last(member.dataset, Landed, partition=key) or source_of(store, member).has_new(key)
        for member in members
    )
