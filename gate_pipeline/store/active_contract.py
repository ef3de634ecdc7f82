"""An edited contract becomes its dataset's active contract when it is run, if it needs no approval or has one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gate_pipeline.catalog.loader import read_text
from gate_pipeline.contract.diff.changes import Difference
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.diff.side_effects import Surroundings
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.python_code import changed_code
from gate_pipeline.contract.rules import datasets_read, inputs_of
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.records.events import Activated, Approved, Released
from gate_pipeline.records.evidence import ContractRecord
from gate_pipeline.store import groups
from gate_pipeline.store.erasures import require_erased_columns
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class Review:
    """Where a contract stands with the ledger."""

    #: What it changes in the active contract. None if it is that one, or if nothing has been released.
    difference: Difference | None = None
    #: The approval under which it became active, or may.
    approval: Approved | None = None
    #: Whether a later edit became active after this one was read.
    overtaken: bool = False

    @property
    def unapproved_difference(self) -> Difference | None:
        """The difference, if it still needs an approval."""
        return self.difference if self.difference and self.difference.needs_approval and not self.approval else None


def review(store: Store, contract: Contract) -> Review:
    ledger, dataset, edited = store.ledger, contract.dataset, fingerprint(contract)
    active = ledger.last(dataset, Activated)
    seen = contract.origin.active_when_seen.setdefault(str(store.root), active.contract.fingerprint if active else None)
    if active is None:
        return Review()
    if active.contract.fingerprint == edited:
        return Review(approval=ledger.last(dataset, Approved, subject=active.approval) if active.approval else None)
    # A slow run still holds the contract as it read it, which must not displace a later edit. Which is later
    # follows from the ledger and the file, never from a clock.
    if active.contract.fingerprint != seen or _was_edited_since(contract):
        return Review(overtaken=True)
    if not ledger.release(dataset):
        return Review()
    # An approval lapses when any contract becomes active, so an edit that was undone cannot be made again on it.
    approvals = ledger.after_last(dataset, Approved, Activated)
    approval = next((each for each in approvals if (each.old, each.new) == (active.contract.fingerprint, edited)), None)
    old = ledger.contract(dataset, active.contract.fingerprint)
    return Review(compare(old, contract, store.now(), _surroundings(store, old)), approval)


def enforced_contract(store: Store, contract: Contract) -> Contract:
    """The contract, or the active one if a run could not make this one active."""
    state = review(store, contract)
    if state.overtaken or state.unapproved_difference:
        return store.ledger.active_contract(contract.dataset) or contract
    return contract


def _surroundings(store: Store, contract: Contract) -> Surroundings:
    ledger, dataset = store.ledger, contract.dataset
    readers = (
        ledger.active_contract(name) for name in readers_of(store, dataset, ledger.datasets()) if name != dataset
    )
    inputs = (ledger.released_contract(name) for name in sorted(inputs_of(contract)))
    return Surroundings(
        history=contracts_since_first_release(store, dataset),
        readers=list(filter(None, readers)),
        inputs=list(filter(None, inputs)),
    )


def readers_of(store: Store, dataset: str, among: Iterable[str]) -> list[str]:
    """The datasets whose active contracts read this one."""
    return [name for name in among if (active := store.ledger.last(name, Activated)) and dataset in active.reads]


def contracts_since_first_release(store: Store, dataset: str) -> list[Contract]:
    """The contracts that may have shaped a served file, oldest first."""
    ledger = store.ledger
    first = ledger.last(dataset, Released, subject="1")
    activated = [event.contract.fingerprint for event in reversed(ledger.find(dataset, Activated))]
    since = activated[activated.index(first.contract) :] if first else activated
    return [ledger.contract(dataset, each) for each in dict.fromkeys(since)]


def _was_edited_since(contract: Contract) -> bool:
    for file, text in contract.origin.texts.items():
        with suppress(ContractError):  # A file that is gone holds no later edit.
            if read_text(file) != text:
                return True
    return any(current for _, current in changed_code(contract).values())


def activate(store: Store, contract: Contract) -> None:
    """Make the contract the active one, unless it awaits approval. The decision then refuses its data."""
    ledger, dataset = store.ledger, contract.dataset
    store.prepare()
    if ledger.active(dataset) == fingerprint(contract):
        contract.origin.active_when_seen.setdefault(str(store.root), fingerprint(contract))
        return
    with ledger.transaction():
        state = review(store, contract)
        if state.overtaken or ledger.active(dataset) == fingerprint(contract):
            return
        require_same_grain(store, contract)
        require_erased_columns(store, contract)
        if not state.unapproved_difference:
            activated = Activated(
                at=store.now(),
                contract=ContractRecord.of(contract),
                read_ns=contract.origin.read_ns,
                reads=tuple(sorted(datasets_read(contract))),
                approval=state.approval.id if state.approval else None,
            )
            ledger.append(dataset, activated)
            groups.record_membership(store, contract)
    if not state.unapproved_difference:
        contract.origin.active_when_seen[str(store.root)] = fingerprint(contract)


def _slicing(contract: Contract) -> str:
    if contract.partition is None:
        return "not partitioned"
    calendar, by = partitioning_of(contract).calendar, contract.partitioned_by
    words = [str(calendar.grain)] if calendar else ["partitioned"]
    if calendar and calendar.grain == "weekly":
        words.append(f"from {calendar.day(calendar.first):%A}")
    return " ".join([*words, f"by {by}"] if by else words)


def require_same_grain(store: Store, contract: Contract) -> None:
    """No approval could make partitions of two grains one table, or turn deliveries back into partitions."""
    released = store.ledger.released_contract(contract.dataset)
    if released and _slicing(released) != _slicing(contract):
        raise UsageError(
            f"{contract.name} was released as {_slicing(released)}, so it cannot become {_slicing(contract)}. "
            "Give the new contract a new name."
        )
    if released and not mode_of(contract).may_follow(mode_of(released)):
        raise UsageError(
            f"{contract.name} was released in mode {released.delivery.mode}, so it cannot go to mode "
            f"{contract.delivery.mode}. Give the new contract a new name."
        )
