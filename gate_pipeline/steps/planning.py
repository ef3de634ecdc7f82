"""From what is proposed to the plan of a release, for audit and publish. Here a member is joined by its group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.report import Report
from gate_pipeline.release.decision import Decision
from gate_pipeline.release.plan import DatasetPlan, ReleasePlan
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.build import build
from gate_pipeline.steps.members import Landings, activate_members, latest_landing, rollback_target, taking_part
from gate_pipeline.store import generations, groups, raw, rebuilds
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class Proposal:
    """What a caller wants decided: some units of one dataset, and with them those of its release group."""

    contract: Contract
    units: tuple[str, ...]
    #: Outside a group, one for each unit. A member without one takes part with its latest landing.
    candidates: tuple[Generation, ...] = ()
    #: Further units that belong with these, but have no candidate. Then nothing is released.
    missing: tuple[str, ...] = ()
    #: The group's contracts on disk. The ledger's members take part whether or not they are among these.
    declared: tuple[Contract, ...] = ()
    landings: Landings = field(default_factory=dict)

    @property
    def is_rollback(self) -> bool:
        return any(candidate.rollback for candidate in self.candidates)


@dataclass
class _Offer:
    """What one member brings."""

    contract: Contract
    generations: list[Generation] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    passed_over: list[Landing] = field(default_factory=list)
    #: The generations that are there only for their rules on the others. If served, they need not pass the rest again.
    bystanders: set[str] = field(default_factory=set)


def make_plan(store: Store, proposal: Proposal) -> ReleasePlan:
    """Build and verify all that the decision is about."""
    contract = proposal.contract
    members = activate_members(store, contract, proposal.declared)  # They may have been approved since they landed.
    if contract.release_group is None:
        return ReleasePlan((_plan_dataset(store, _Offer(contract, [*proposal.candidates], [*proposal.missing])),))
    releases = {member.dataset: store.ledger.release(member.dataset) for member in members}
    offers = {member.dataset: _offer_of(store, member, proposal) for member in members}
    while True:
        offered = [each for offer in offers.values() for each in offer.generations]
        served = {each.id for each in offered if _is_served(store, each)}
        moving = {each.contract.dataset for each in offered if each.id not in served}
        parts = tuple(_plan_dataset(store, offer, moving) for offer in offers.values())
        plan = ReleasePlan(parts, contract.release_group, releases, frozenset(served))
        if not (unjudged := list(_unjudged(store, plan))):
            return plan
        for member, pointer in unjudged:
            generation = build(store, rebuilds.served_landing(store, member, pointer))
            offers[member.dataset].generations.append(generation)
            offers[member.dataset].bystanders.add(generation.id)


def _unjudged(store: Store, plan: ReleasePlan) -> Iterator[tuple[Contract, Pointer]]:
    """What members serve outside the plan, in partitions where it rebuilds a member that their rules read."""
    ledger = store.ledger
    for part in plan.parts:
        if part.missing or ledger.active(part.dataset) != fingerprint(part.contract):
            continue  # It holds the group anyway.
        read = datasets_read(part.contract)
        changing = {each.event.partition for each in plan.new_beside(part.dataset) if each.contract.dataset in read}
        planned = {*part.settled, *(each.event.partition for each in part.generations)}
        for key in sorted(changing - planned):
            if (pointer := ledger.pointer(part.dataset, key)) and pointer.generation:
                yield part.contract, pointer


def plan_alone(generation: Generation) -> ReleasePlan:
    """A plan that gives a member's landing its verdict without its group, and therefore can release nothing."""
    return ReleasePlan((DatasetPlan(generation.contract, (generation,), missing=(generation.event.partition,)),))


def _offer_of(store: Store, member: Contract, proposal: Proposal) -> _Offer:
    is_proposed = member.dataset == proposal.contract.dataset
    if proposal.is_rollback:
        [target] = proposal.candidates
        chosen = target if is_proposed else rollback_target(store, member, target)
        # A rollback cannot wait for a sibling that stays as it is to pass its other rules again.
        return _Offer(member, [chosen], bystanders={chosen.id}) if chosen else _Offer(member)
    offer = _Offer(member, missing=[*proposal.missing] if is_proposed else [])
    given = {each.event.partition: each for each in proposal.candidates if is_proposed}
    for key in proposal.units:
        offered = given[key].landing if key in given else latest_landing(store, member, key, proposal.landings)
        if offered is None:
            offer.missing.append(key)
            continue
        landing = taking_part(store, offered)
        if not (raw.has_raw(store, landing) or generations.find_built(store, landing)):
            offer.missing.append(key)  # Retention has removed it.
            continue
        if landing is not offered:
            offer.passed_over.append(offered)
        offer.generations.append(given[key] if key in given and landing is offered else build(store, landing))
    return offer


def _is_served(store: Store, generation: Generation) -> bool:
    pointer = store.ledger.pointer(generation.contract.dataset, generation.event.partition)
    return pointer is not None and pointer.generation == generation.id


def _plan_dataset(store: Store, offer: _Offer, moving: set[str] | None = None) -> DatasetPlan:
    """`moving` has the members that bring something new."""
    contract = offer.contract
    is_affected = bool(moving and moving & datasets_read(contract))
    candidates: list[Generation] = []
    settled: dict[str, Report] = {}
    for generation in offer.generations:
        report = decision_log.report_if_served(store, generation)
        if report and not is_affected:
            settled[generation.event.partition] = decision_log.with_note(report, generation.landing.note)
            continue
        generations.verify(store, generation)
        is_standing = moving is not None and (report is not None or _only_stands_by(store, offer, generation))
        candidates.append(replace(generation, standing=True) if is_standing else generation)
    rebuilt = []
    for pointer in _outdated_beside(store, contract, candidates):
        rebuilt.append(build(store, rebuilds.served_landing(store, contract, pointer)))
        generations.verify(store, rebuilt[-1])
    missing, passed_over = tuple(offer.missing), tuple(offer.passed_over)
    return DatasetPlan(contract, tuple(candidates), tuple(rebuilt), missing, settled, passed_over)


def _outdated_beside(store: Store, contract: Contract, candidates: Sequence[Generation]) -> list[Pointer]:
    """The served units that must be built again from raw to be one table with the new candidates, oldest first."""
    mode = mode_of(contract)
    new = [candidate.event.partition for candidate in candidates if not candidate.standing]
    if not (new and mode.combines_units) or store.ledger.active(contract.dataset) != fingerprint(contract):
        return []
    return mode.staying(reversed(rebuilds.outdated_pointers(store, contract)), new)


def _only_stands_by(store: Store, offer: _Offer, generation: Generation) -> bool:
    return _is_served(store, generation) and (
        generation.id in offer.bystanders or decision_log.failed_by_siblings(store, generation)
    )


def is_up_to_date(store: Store, plan: ReleasePlan) -> bool:
    """Whether the plan has every member, and none has had a release that would change it."""
    if plan.group and not set(groups.members(store, plan.group)) <= plan.datasets:
        return False
    if any(store.ledger.release(dataset) != release for dataset, release in plan.releases.items()):
        return False
    if plan.group and any(_unjudged(store, plan)):
        return False
    return all(_rebuilds_the_outdated(store, part) for part in plan.parts if not part.missing or part.rebuilt)


def _rebuilds_the_outdated(store: Store, part: DatasetPlan) -> bool:
    outdated = [(each.partition, each.landing) for each in _outdated_beside(store, part.contract, part.candidates)]
    return outdated == [(each.event.partition, each.event.landing) for each in part.rebuilt]


def report_plan(store: Store, proposal: Proposal, plan: ReleasePlan, decided: Sequence[Decision]) -> list[Report]:
    """A report for each proposed unit, which carries those of the other members."""
    decisions = {decision.evidence.generation: decision for decision in decided}
    own, *others = (_report_part(store, proposal, part, decisions) for part in plan.parts)
    if not others:
        return [own[unit] for unit in proposal.units]
    siblings = {unit: [each[unit] for each in others if unit in each] for unit in proposal.units}
    # A rollback of snapshots may take a sibling to another partition, and a rebuild may be refused in any.
    elsewhere = (report for each in (own, *others) for key, report in each.items() if key not in proposal.units)
    siblings[proposal.units[-1]] += [report for report in elsewhere if proposal.is_rollback or not report.ok]
    return [own[unit].model_copy(update={"siblings": tuple(siblings[unit])}) for unit in proposal.units]


def _report_part(
    store: Store, proposal: Proposal, part: DatasetPlan, decisions: Mapping[str, Decision]
) -> dict[str, Report]:
    reports = dict(part.settled)
    for candidate in part.candidates:
        report = decision_log.report(store, part.contract, decisions[candidate.id])
        reports[candidate.event.partition] = decision_log.with_note(report, candidate.landing.note)
    for key in part.missing:
        cause = proposal.landings.get((part.dataset, key))
        if not isinstance(cause, MissingDelivery):
            cause = MissingDelivery("nothing has landed")
        reports.setdefault(key, decision_log.report_missing(store, part.contract, key, cause))
    return reports
