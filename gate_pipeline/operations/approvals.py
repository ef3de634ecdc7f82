"""Sign off changes of contracts. It publishes nothing: the next run makes a contract active, and decides."""

import secrets
from dataclasses import replace
from time import time_ns

from gate_pipeline.contract.diff.changes import Difference
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import require_active_contract, require_text
from gate_pipeline.records.events import Activated, Approved
from gate_pipeline.records.evidence import ContractRecord
from gate_pipeline.release.approvals import notice_owed
from gate_pipeline.store.active_contract import require_same_grain, review
from gate_pipeline.store.erasures import require_erased_columns
from gate_pipeline.store.store import Store


@translate_os_errors()
def approve(
    gate: Gate, dataset: str | Contract, *, owner: str, reason: str, give_up_notice: bool = False
) -> Approved | None:
    """Approve the change from the active contract to the deployed one, or to a loaded one that is not deployed yet.

    Returns None if nothing needs approval, and the earlier approval if this change already has one.
    """
    contract, store = gate.contract(dataset), gate.store
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    require_active_contract(gate, contract.name)  # In the wrong store, "nothing to approve" would mislead.
    with store.ledger.transaction():
        approved, is_new = _approval(store, contract, owner, reason, give_up_notice)
        return store.ledger.append(contract.dataset, approved) if approved and is_new else approved


@translate_os_errors()
def approve_all(
    gate: Gate, *, owner: str, reason: str, give_up_notice: bool = False, dry_run: bool = False
) -> dict[str, Approved]:
    """Approve every contract in the folder that awaits it, or none if any cannot be. Returns what it signed, by name.

    With `dry_run` it returns what it would sign, and records nothing.
    """
    store = gate.store
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    contracts, broken = gate.catalog.load()
    if broken:
        problems = (str(error) for error in broken.values())
        raise UsageError("\n".join(["Nothing was approved, because not every contract loads.", *problems]))
    if not contracts.keys() & set(store.ledger.datasets()):
        raise UsageError(f"None of these contracts has been run in the store {store.root}.")
    signed, obstacles = {}, []
    with store.ledger.transaction():
        for dataset in sorted(contracts):
            try:
                approved, is_new = _approval(store, contracts[dataset], owner, reason, give_up_notice)
            except UsageError as error:
                obstacles.append(str(error))
                continue
            if approved and is_new:
                signed[contracts[dataset].name] = approved
        if obstacles:
            raise UsageError("\n".join([*obstacles, "Nothing was approved: one sign-off covers all or none."]))
        if not dry_run:
            for name, approved in signed.items():
                store.ledger.append(dataset_name(name), approved)
    return signed


def _approval(
    store: Store, contract: Contract, owner: str, reason: str, give_up_notice: bool
) -> tuple[Approved | None, bool]:
    """The approval of the contract's change, if it needs one, and whether that has yet to be recorded."""
    reviewed = review(store, contract.with_origin(replace(contract.origin, read_ns=time_ns())))
    if reviewed.overtaken:
        raise UsageError(f"{contract.name} was edited after it was read. Look at the edit, then approve again.")
    require_same_grain(store, contract)
    require_erased_columns(store, contract)
    if (difference := reviewed.unapproved_difference) is None:
        return reviewed.approval if reviewed.difference else None, False
    approved = Approved(
        at=store.now(),
        id=f"a-{secrets.token_hex(5)}",
        old=store.ledger.active(contract.dataset) or "",
        new=fingerprint(contract),
        contract=ContractRecord.of(contract),
        changes=difference.to_approve,
        consumers=difference.consumers,
        notice_given_up=_require_ready(store, contract, difference, give_up_notice),
        owner=owner,
        reason=reason,
    )
    return approved, True


def _require_ready(store: Store, contract: Contract, difference: Difference, give_up_notice: bool) -> tuple[str, ...]:
    """Refuse a breaking change that is not ready. Returns the notice that is given up."""
    history = [(event.at, event.contract.load()) for event in store.ledger.find(contract.dataset, Activated)]
    owed = tuple(notice_owed(contract, difference, history, store.now()))
    problems = []
    if difference.needs_version:
        change = next(change for change in difference.changes if change.kind == "breaking")
        than = f" than {history[0][1].version}" if history[0][1].version else ""
        problems.append(f"This breaks consumers ({change}), so it needs a new version. Set another 'version'{than}.")
    if owed and not give_up_notice:
        problems += [f"{notice}." for notice in owed]
        problems.append("Run the contract with 'deprecated: true' on the column and wait, or add --give-up-notice.")
    if problems:
        raise UsageError("\n".join([f"The change to {contract.name} was not approved.", *problems]))
    return owed
