"""An edited contract becomes its dataset's active contract the first time that it is run."""

from gate_pipeline.audit.evidence import ContractRecord
from gate_pipeline.audit.manifest import layout_of
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Calendar
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import UsageError
from gate_pipeline.ledger.events import Activated
from gate_pipeline.ledger.store import Store


def activate(store: Store, contract: Contract) -> None:
    ledger, dataset = store.ledger, contract.dataset
    store.prepare()
    if ledger.active(dataset) == fingerprint(contract):
        return
    with ledger.transaction():
        active = ledger.last(dataset, Activated)
        # A slow run still holds the contract as it read it, which must not displace a later edit.
        if active and (
            active.contract.fingerprint == fingerprint(contract) or active.read_ns > contract.origin.read_ns
        ):
            return
        _refuse_unservable(store, contract)
        record, reads = ContractRecord.of(contract), tuple(sorted(datasets_read(contract)))
        ledger.append(dataset, Activated(at=store.now(), contract=record, read_ns=contract.origin.read_ns, reads=reads))


def _slicing(contract: Contract) -> str:
    if contract.partition is None:
        return "not partitioned"
    calendar = Calendar(contract)
    return f"weekly from {calendar.day(calendar.first):%A}" if calendar.grain == "weekly" else calendar.grain


def _refuse_unservable(store: Store, contract: Contract) -> None:
    """Refuse an edit under which the partitions that are served could not be read as one table."""
    ledger, dataset = store.ledger, contract.dataset
    released = ledger.released_contract(dataset, ledger.release(dataset))
    if released and _slicing(released) != _slicing(contract):
        raise UsageError(
            f"{contract.name} was released as {_slicing(released)}, so it cannot become {_slicing(contract)}. "
            "Give the new contract a new name."
        )
    wanted = dict(layout_of(contract))
    spelled = {name.lower(): name for name in wanted}
    for pointer in ledger.served(dataset) if contract.accumulates else ():
        for name, stored in pointer.layout:
            # Some readers would match the old files' column, and the others would read nulls.
            if spelled.get(name.lower(), name) != name:
                raise UsageError(
                    f"{contract.name}.{name} is served in {pointer.partition}, so it cannot be respelled "
                    f"{spelled[name.lower()]}. Keep the old spelling: headers match in any case."
                )
            if wanted.get(name, stored) != stored:
                raise UsageError(
                    f"{contract.name}.{name} is served as {stored} in {pointer.partition}, so its type cannot "
                    "change. Add a column of the new type under a new name."
                )
