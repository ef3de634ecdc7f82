"""Serve an earlier generation again, or nothing. It is a release like any other, with an owner and a reason."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from gate_pipeline.common.model import Model
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import is_before, key_order, newest_first, partitioning_of
from gate_pipeline.contract.rules import references_to
from gate_pipeline.contract.units import delivery_label, is_delivery, partition_of, unit_label
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.files.listing import display_path
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import recorded_key, require_active_contract, require_text
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.report import SUCCESSFUL, Report, Serving
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.release import pointers
from gate_pipeline.release.advice import can_be_waived, command_target, waive_command, withdraw_command
from gate_pipeline.release.outcomes import serving_of
from gate_pipeline.serving.registry import former_targets
from gate_pipeline.serving.sync import sync
from gate_pipeline.store import gaps, generations, groups, merged_tables, raw
from gate_pipeline.store.active_contract import readers_of, review
from gate_pipeline.store.generations import Generation, Rollback
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store
from gate_pipeline.store.taken_out import first_judged, landing_of, served_pointers, was_rolled_back


class RollbackResult(Model):
    dataset: str
    partition: str | None
    #: False if the target was refused, and nothing moved.
    ok: bool
    #: The generation that was taken out of service.
    removed: str | None
    serving: Serving | None
    #: The served datasets that read this one, and may now hold orphans or stale rows.
    dependents: tuple[str, ...]
    #: The target's audit. None for a withdrawal, or when the same request had been carried out already.
    report: Report | None
    #: Whether this same request had been carried out already, so that nothing moved now.
    repeated: bool = False
    delivery: str | None = None
    #: For a partition from before the mode was append: the deliveries that still serve rows in it.
    still_served: tuple[str, ...] = ()
    #: In mode merge, the table that readers get now.
    table: Serving | None = None
    #: What each other member of its release group serves there now.
    siblings: dict[str, Serving | None] = Field(default_factory=dict)
    #: The targets that were removed from `serve_to`, here or in its group. The rollback does not reach them.
    former_targets: tuple[str, ...] = ()


@translate_os_errors()
def rollback(
    gate: Gate,
    dataset: str,
    partition: str | None = None,
    *,
    owner: str,
    reason: str,
    to: str | None = None,
    withdraw: bool = False,
    delivery: str | None = None,
) -> RollbackResult:
    """Serve the partition's previous generation, or the one named, if it passes today's contract; or withdraw it.

    No run publishes any delivery of the partition so far again: only a new one, or another rollback.
    The other members of a release group go back to what they last served beside that generation, or are withdrawn too.
    In modes append and merge it is about one `delivery`, which can be withdrawn even if it was refused.
    """
    if to and withdraw:
        raise UsageError("Give either a generation to go back to, or withdraw.")
    contract, store = _todays_contract(gate, dataset), gate.store
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    key, name = recorded_key(gate, contract, partition, delivery), contract.dataset
    current = store.ledger.pointer(name, key)
    if current is None and withdraw and is_delivery(key):
        current = pointers.never_released(key, store.now())
    if current is None:
        raise UsageError(f"Nothing was ever served there. See: gate history {command_target(contract, key)}")
    if (served := pointer_to_replace(store, contract, key)) and is_before(key, served.partition):
        raise UsageError(f"The snapshot that is served is {served.partition}. Name that as the partition.")
    intent = Rollback(key, current.release, store.now(), owner, reason)
    report = None
    done = store.ledger.last(name, RolledBack, partition=key) if current.landing <= current.barred else None
    # A command that was killed is simply given again, and must not go back a second step.
    repeated = done is not None and _same_request(store, contract, done, intent, to, withdraw)
    if repeated and is_delivery(key):  # Unless it has been delivered again, and refused.
        repeated = key not in gaps.refusals(store, contract)
    if repeated:
        sync(store, name)
    elif withdraw:
        report = gate.withdraw(contract, intent)
    else:
        target = _named_target(store, contract, key, to) if to else _previous_target(store, contract, current)
        intent = replace(intent, clock=first_judged(store, target.landing))
        raw.require_raw(store, target.landing)
        report = gate.publish(replace(gate.build(target.landing), rollback=intent))
    ok = report is None or report.outcome in SUCCESSFUL
    done = store.ledger.last(name, RolledBack, partition=key) if ok else None
    if report and not ok:
        next_step = f"name another generation with --to, or serve nothing:  {withdraw_command(contract, key)}"
        if withdraw:
            next_step = _after_refused_withdrawal(contract, report)
        report = report.model_copy(update={"next_step": next_step})
    siblings = groups.siblings(store, name)
    return RollbackResult(
        dataset=contract.name,
        partition=partition_of(key),
        delivery=delivery_label(key),
        ok=ok,
        removed=done.removed if done else None,
        serving=serving_of(pointer_to_replace(store, contract, key)),
        dependents=tuple(_dependents(store, require_active_contract(gate, name), siblings)) if ok else (),
        report=report,
        repeated=repeated,
        still_served=() if is_delivery(key) else _deliveries_in(store, name, key),
        table=serving_of(merged_tables.served_table(store, contract)),
        siblings={
            each: serving_of(pointer_to_replace(store, require_active_contract(gate, each), key)) for each in siblings
        },
        former_targets=tuple(label for each in (name, *siblings) for label in former_targets(store, each) if ok),
    )


def _deliveries_in(store: Store, dataset: str, key: str) -> tuple[str, ...]:
    served = store.ledger.deliveries(dataset)
    return tuple(unit_label(each.unit) for each in served if any(s.partition == key and s.rows for s in each.placed))


def _after_refused_withdrawal(contract: Contract, report: Report) -> str:
    advice = "first withdraw the deliveries that rely on it, or deliver changes that put the table right"
    blocking = [result for result in report.rules if result.blocking]
    if not can_be_waived(blocking):
        return advice
    waive = waive_command(f"{contract.name} --generation {report.generation}", blocking[0].id)
    return f"{advice}; or accept it with  {waive}  and withdraw it again"


def _same_request(
    store: Store, contract: Contract, done: RolledBack, intent: Rollback, to: str | None, withdraw: bool
) -> bool:
    if (done.owner, done.reason) != (intent.owner, intent.reason) or withdraw != (done.restored is None):
        return False
    # A generation that is built again gets another id, and keeps its landing.
    return to is None or landing_of(store, contract.dataset, to) == landing_of(store, contract.dataset, done.restored)


def _todays_contract(gate: Gate, dataset: str) -> Contract:
    """The contract on disk, or the active one if that is broken, a draft or unapproved: a rollback cannot wait."""
    active = require_active_contract(gate, dataset)
    try:
        on_disk = gate.contract(dataset)
    except UsageError:
        return active
    return active if on_disk.status == "draft" or review(gate.store, on_disk).unapproved_difference else on_disk


def _named_target(store: Store, contract: Contract, key: str, name: str) -> Generation:
    target = generations.find_by_id(store, contract, name)
    # A snapshot gives way to an earlier snapshot, which is another partition.
    slot = partitioning_of(contract).slot
    if target is None or is_before(key, target.event.partition) or slot(target.event.partition) != slot(key):
        raise UsageError(f"There is no generation {name} there. See: gate history {command_target(contract, key)}")
    served = pointer_to_replace(store, contract, key)
    built = target.event
    if served and (served.partition, served.landing) == (built.partition, built.landing):
        raise UsageError(f"Generation {name} is of landing {built.landing}, which is the one that is served.")
    if not served_pointers(store, contract.dataset, target.landing.event):
        raise UsageError(
            f"Generation {name} was never served, and a rollback goes only to what was. To publish its files, "
            f"deliver them: gate run {command_target(contract, built.partition)} --file FILE --correction"
        )
    return target


def _previous_target(store: Store, contract: Contract, current: Pointer) -> Generation:
    """The newest delivery that was served before this one, and that no rollback has taken out."""
    ledger, name, key = store.ledger, contract.dataset, current.partition
    if current.generation is None:
        raise UsageError(f"Nothing is served there now. Name a generation with --to; see: gate history {name}")
    refusal = gaps.refusals(store, contract).get(key) if is_delivery(key) else None
    if refusal and refusal.landing > current.landing:
        raise _refused_replacement_error(store, contract, current)
    slot = partitioning_of(contract).slot
    for pointer in newest_first(ledger.ever_served(name, current.release - 1)):
        is_earlier = (key_order(pointer.partition), pointer.landing) < (key_order(key), current.landing)
        if slot(pointer.partition) == slot(key) and is_earlier:
            earlier = generations.find_released(store, contract, pointer)
            if not was_rolled_back(store, name, earlier.landing.event):
                return earlier
    raise UsageError(f"There is no earlier delivery to go back to. To serve nothing: {withdraw_command(contract, key)}")


def _refused_replacement_error(store: Store, contract: Contract, current: Pointer) -> UsageError:
    """Whoever rolls back a refused replacement most likely wants to keep the served rows, not to lose them."""
    landed = generations.find_released(store, contract, current).landing.event
    folder = store.raw(contract.dataset)
    files = "".join(f" --file {shlex.quote(display_path(folder / file.sha256))}" for file in landed.files)
    target = command_target(contract, current.unit)
    return UsageError(
        f"Its latest landing was refused, so readers still get the {plural(current.rows, 'row')} of landing "
        f"{current.landing}. To keep them and end the refusal: gate run {target}{files}\n"
        "To take them out too, add --withdraw; to go further back, --to GENERATION."
    )


def _dependents(store: Store, contract: Contract, siblings: Sequence[str]) -> list[str]:
    """The served datasets that read its group from outside. Also itself, if its partitions refer to each other."""
    ledger, dataset = store.ledger, contract.dataset
    members = {dataset, *siblings}
    readers = {name for member in members for name in readers_of(store, member, ledger.datasets())} - members
    if contract.accumulates and references_to(contract, dataset):
        readers.add(dataset)
    return sorted(name for name in readers if ledger.served(name, limit=1))
