"""Run partitions or deliveries: one after another, or together in one release."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from gate_pipeline.common import progress
from gate_pipeline.common.backlog import raise_behind_after
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.errors import GateError, MissingDelivery, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.operations.batched_sync import BatchedPublisher
from gate_pipeline.operations.failures import UnitErrors
from gate_pipeline.records.report import SUCCESSFUL, Report
from gate_pipeline.serving.sync import sync
from gate_pipeline.store import rebuilds
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing


def run_units(
    gate: Gate, contract: Contract, landers: Mapping[str, Callable[[], Landing]], atomic: bool
) -> Iterator[Report]:
    """Run each unit, landing it with its function. Errors are raised at the end, and only an outage stops the rest."""
    return ending_synced(gate, contract.dataset, _run_units(gate, contract, landers, atomic))


def _run_units(
    gate: Gate, contract: Contract, landers: Mapping[str, Callable[[], Landing]], atomic: bool
) -> Iterator[Report]:
    candidates: list[Generation] = []
    missing: list[str] = []
    errors = UnitErrors(landers, mode_of(contract).noun)
    if landers or _changes_targets(gate, contract):
        with translate_os_errors():
            activate(gate.store, contract)  # A contract that cannot be used says so once, not for each day.
    with progress.task(contract.name, len(landers)) as advance, BatchedPublisher(gate, contract) as publisher:
        for unit, land in landers.items():
            try:
                landing = land()
                yield from publisher.flush_if_large(landing)
                generation = gate.build(landing)
                if atomic:
                    candidates.append(generation)
                else:
                    yield from publisher.publish(generation)
            except MissingDelivery as cause:
                if is_due(gate, contract, unit):
                    missing.append(unit)
                    yield from publisher.add_report(gate.missing(contract, unit, cause))
            except GateError as error:
                if atomic or len(landers) == 1:
                    raise
                if not errors.add(unit, error):
                    break
            advance(1)
        try:
            yield from publisher.flush()
        except GateError as error:
            for report in publisher.drain():
                if report.outcome in SUCCESSFUL:
                    errors.by_label[report.delivery or report.partition or ""] = error
                else:
                    yield report
    errors.raise_if_any()
    if candidates:
        yield from gate.publish_together(candidates, held_by=missing)
    yield from rebuild_served(gate, contract)


def rebuild_served(gate: Gate, contract: Contract) -> Iterator[Report]:
    """Bring what is served up to a changed audience or type, if no new delivery has done so."""
    with translate_os_errors():
        pointer = selection.next_to_rebuild(gate.store, contract)
    if pointer:
        yield gate.publish(gate.build(rebuilds.served_landing(gate.store, contract, pointer)))


def _changes_targets(gate: Gate, contract: Contract) -> bool:
    """Such an edit takes effect even when there is nothing to land: a new target is filled from what is served."""
    before = gate.store.ledger.active_contract(contract.dataset) or contract
    return (before.serve_to, before.release_group) != (contract.serve_to, contract.release_group)


def ending_synced(gate: Gate, dataset: str, reports: Iterable[Report]) -> Iterator[Report]:
    """Yield the reports, and then sync unless one of them did: an earlier run may have died just after its release.

    A target that is behind stops no unit, and is raised at the end.
    """
    return raise_behind_after(_then_sync(gate, dataset, reports))


def _then_sync(gate: Gate, dataset: str, reports: Iterable[Report]) -> Iterator[Report]:
    synced = False
    for report in reports:
        synced |= report.outcome == "published"
        yield report
    with translate_os_errors():
        if not synced and gate.store.ledger.release(dataset):
            sync(gate.store, dataset)


def is_due(gate: Gate, contract: Contract, key: str) -> bool:
    """Whether a delivery is due. None is on a day off, or while the partition is still open."""
    partitioning = partitioning_of(contract)
    partition = partitioning.find(key)
    return partition is None or (partitioning.expected(partition) and not partition.is_open(gate.store.now()))
