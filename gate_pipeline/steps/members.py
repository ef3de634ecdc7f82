"""The members of a release group: who they are, landing them all, and the landing with which each takes part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gate_pipeline.catalog.folder import Catalog, problem_at
from gate_pipeline.catalog.validation.groups import member_problems
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError, MissingDelivery, UsageError
from gate_pipeline.records.events import Landed
from gate_pipeline.release.advice import restore_command, withdraw_command
from gate_pipeline.sources.paths import Data
from gate_pipeline.steps.build import build
from gate_pipeline.steps.land import Request, land
from gate_pipeline.store import groups, raw, rebuilds, taken_out
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store

#: By dataset and partition, what a run has landed, or why it found nothing.
Landings = Mapping[tuple[str, str], Landing | MissingDelivery]


def declared_beside(store: Store, catalog: Catalog, contract: Contract) -> tuple[Contract, ...]:
    """The contracts on disk of the datasets that name the contract's group, or that are members and no longer do."""
    group = contract.release_group
    if group is None:
        return ()
    declared = {each.dataset: each for each in catalog.naming_group(group)}
    for name in set(groups.members(store, group)) - declared.keys() - {contract.dataset}:
        try:
            declared[name] = catalog.get(name)
        except ContractError:
            raise
        except UsageError:
            continue  # It has no file here, and takes part under its active contract.
    declared[contract.dataset] = contract
    problems = [problem_at(each, *problem) for each in declared.values() for problem in member_problems(each, declared)]
    if problems:
        raise ContractError(problems)
    return tuple(declared.values())


def activate_members(store: Store, contract: Contract, declared: Sequence[Contract]) -> list[Contract]:
    """Activate the contracts, and return the members, with `contract` first. One that may not leave yet counts."""
    by_dataset = {contract.dataset: contract} | {each.dataset: each for each in declared}
    for each in by_dataset.values():
        activate(store, each)
    group = contract.release_group
    if group is None:
        return [contract]
    names = {*groups.members(store, group), *(each.dataset for each in declared if each.release_group == group)}
    siblings = (
        by_dataset.get(name) or store.ledger.active_contract(name) for name in sorted(names - {contract.dataset})
    )
    return [contract, *filter(None, siblings)]


def land_members(
    store: Store,
    members: Sequence[Contract],
    key: str,
    corrected: Collection[str] = (),
    named: bool = False,
    given: Mapping[str, Data] | None = None,
) -> Landings:
    """Land one partition of each member, from its source or from what is `given` for it."""
    landings: dict[tuple[str, str], Landing | MissingDelivery] = {}
    for member in members:
        data = (given or {}).get(member.dataset)
        try:
            landings[member.dataset, key] = land(store, Request(member, key, member.dataset in corrected, named), data)
        except MissingDelivery as cause:
            if data is not None:
                raise
            landings[member.dataset, key] = cause
    return landings


def taking_part(store: Store, landing: Landing) -> Landing:
    """The landing itself; or the served one, if this one was rolled back or overtaken and can never be published."""
    contract, landed = landing.contract, landing.event
    pointer = store.ledger.pointer(contract.dataset, landed.partition)
    if pointer is None or pointer.generation is None or pointer.landing == landed.landing:
        return landing
    if landed.landing > max(pointer.barred, pointer.landing):
        returning = taken_out.find_taken_out(store, contract.dataset, landed)
        if not (returning and returning.exact):
            return landing
    note = f"landing {landed.landing} was rolled back or replaced, so it takes part with what it serves"
    return replace(rebuilds.served_landing(store, contract, pointer), note=note)


def latest_landing(store: Store, member: Contract, key: str, landings: Landings) -> Landing | None:
    landed = store.ledger.last(member.dataset, Landed, partition=key)
    own = landings.get((member.dataset, key))
    if isinstance(own, Landing) and own.event == landed:
        return own  # It has a note, and needs no second reading.
    return Landing(member, landed) if landed else None


def rollback_target(store: Store, sibling: Contract, target: Generation) -> Generation | None:
    """What the sibling serves after a rollback to `target`: the last that it served beside it."""
    request, dataset = target.rollback, target.contract.dataset
    assert request
    release = groups.last_releases_beside(store, dataset, target.landing.event).get(sibling.dataset)
    now = pointer_to_replace(store, sibling, request.partition)
    then = now if release is None else pointer_to_replace(store, sibling, target.event.partition, release)
    if then is None and now:
        raise UsageError(
            f"Beside generation {target.id}, {sibling.name} served nothing there, so the group cannot go back to it. "
            f"Name another with --to, or serve nothing: {withdraw_command(target.contract, request.partition)}"
        )
    if then is None:
        return None
    landing = rebuilds.served_landing(store, sibling, then)
    if now and (now.partition, now.landing) == (then.partition, then.landing):
        return build(store, landing)
    returns = taken_out.was_rolled_back(store, sibling.dataset, landing.event)
    if returns and not taken_out.was_rolled_back(store, dataset, target.landing.event):
        raise UsageError(
            f"Generation {target.id} was last served with rows of {sibling.name} that have been rolled back. To serve "
            f"those again: {restore_command(sibling, request.partition, then.generation)}"
        )
    raw.require_raw(store, landing)
    partition = now.partition if now else request.partition
    seen = store.ledger.pointer(sibling.dataset, partition)
    clock = taken_out.first_judged(store, landing)
    along = replace(request, partition=partition, seen=seen.release if seen else 0, clock=clock, asked_of=dataset)
    return replace(build(store, landing), rollback=along)
