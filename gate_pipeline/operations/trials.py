"""Try a contract on a dataset's history: each landing is built and audited again, in a store that is thrown away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from gate_pipeline.audit.judge import causes
from gate_pipeline.common import progress
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import By, partitioning_of
from gate_pipeline.contract.units import delivery_label, is_delivery
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import require_active_contract
from gate_pipeline.records.events import Decided, Landed, Released
from gate_pipeline.records.report import RuleResult
from gate_pipeline.records.trial import Effect, RuleTotal, Trial, TriedLanding, TriedRule
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.release.decision import Decision, by_rules_alone, results_of
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.audit import run_attempt
from gate_pipeline.steps.build import build
from gate_pipeline.steps.publish import append_release, pointers_to
from gate_pipeline.store import merged_tables, raw
from gate_pipeline.store.active_contract import require_same_grain
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store
from gate_pipeline.store.trial_store import TrialStore, open_trial_store

_LOCAL_ENGINES = {"duckdb", "datafusion"}
#: A unit, and the number of one of its landings.
_LandingKey = tuple[str, int]


@dataclass(frozen=True)
class _Round:
    """Landings that were decided together."""

    at: datetime
    landed: Sequence[Landed]
    was_released: bool
    #: Whether they were released and not rolled back. Only then are later landings judged beside them.
    stayed: bool


@translate_os_errors()
def trial(
    gate: Gate, dataset: str | Contract, first: str | None = None, last: str | None = None, *, by: By = None
) -> Trial:
    """What the contract would have refused of all that has landed, or of a range. It changes nothing in the store."""
    contract = gate.contract(dataset)
    _require_comparable(gate, contract)
    today = gate.store.now()
    wanted = None
    if first or last or by:
        wanted = {partition.key for partition in partitioning_of(contract).between(first, last, today, by)}
    rounds = _needed(_history(gate.store, contract.dataset), wanted)
    local, notes = _on_this_host(contract)
    tried = []
    with (
        open_trial_store(gate.store, gate.settings, local) as store,
        progress.task(contract.name, len(rounds)) as advance,
    ):
        for each in rounds:
            tried += _try_round(store, local, each, today)
            advance(1)
    notes += [f"{name} was read as it is today where its earlier state is not kept." for name in store.read_as_today]
    if contract.delivery.holds and any(each.outcome == "blocked" for each in tried):
        notes.append("A refused delivery would also have held those after it. Here they were judged without it.")
    landings = tuple(each for each in tried if wanted is None or wanted & {each.partition, *each.partitions})
    if contract.release_group and any(each.outcome == "blocked" and not each.was_released for each in landings):
        notes.append("A landing that was never released met what its release group served, not what came with it.")
    return Trial(
        dataset=contract.name,
        contract=fingerprint(contract),
        landings=landings,
        rules=_totals(landings),
        notes=tuple(sorted(notes)),
    )


def _require_comparable(gate: Gate, contract: Contract) -> None:
    active = require_active_contract(gate, contract.name)
    require_same_grain(gate.store, contract)
    if active.delivery.mode != contract.delivery.mode:
        raise UsageError(
            f"{contract.name} landed in mode {active.delivery.mode}, so its history cannot be tried in mode "
            f"{contract.delivery.mode}. Try the other edits by themselves."
        )


def _on_this_host(contract: Contract) -> tuple[Contract, list[str]]:
    """The contract without what needs a server, which could not read the temporary folder; and a note of each rule."""
    remote = [rule for rule in contract.rules if rule.reconcile and set(rule.reconcile.engines) - _LOCAL_ENGINES]
    rules = tuple(rule for rule in contract.rules if rule not in remote)
    notes = [f"{rule.id} was not tried, since it reconciles on a server." for rule in remote]
    return contract.model_copy(update={"engine": "duckdb", "rules": rules}), notes


def _history(store: Store, dataset: str) -> list[_Round]:
    """Each landing once: at its first release, or else at its last decision, or else when it landed."""
    landed: dict[_LandingKey, Landed] = {}
    moments: dict[_LandingKey, tuple[int, datetime]] = {}
    released: dict[_LandingKey, set[str]] = defaultdict(set)
    rolled_back = set()
    for entry in store.ledger.history(dataset):
        event = entry.event
        if isinstance(event, Landed):
            landed[event.partition, event.landing] = event
        if isinstance(event, Landed | Decided) and (event.partition, event.landing) not in released:
            moments[event.partition, event.landing] = (entry.number, event.at)
        elif isinstance(event, RolledBack):
            rolled_back.add(event.removed)
        elif isinstance(event, Released):
            for pointer in event.pointers:
                key = (pointer.partition, pointer.landing)
                if pointer.generation and key not in released:
                    moments[key] = (entry.number, event.at)
                if pointer.generation:
                    released[key].add(pointer.generation)
                    rolled_back.discard(pointer.generation)
    together: dict[tuple[int, datetime, bool], list[_LandingKey]] = defaultdict(list)
    for key in landed:
        together[*moments[key], key in released and rolled_back.isdisjoint(released[key])].append(key)
    return [
        _Round(at, [landed[key] for key in keys], keys[0] in released, stayed)
        for (_, at, stayed), keys in sorted(together.items())
    ]


def _needed(rounds: list[_Round], wanted: set[str] | None) -> list[_Round]:
    """The rounds that may hold a wanted partition, and the earlier ones that made the table which those met."""
    if wanted is None:
        return rounds
    is_wanted = [any(is_delivery(e.partition) or e.partition in wanted for e in each.landed) for each in rounds]
    end = max((index + 1 for index, found in enumerate(is_wanted) if found), default=0)
    return [each for each, found in zip(rounds[:end], is_wanted, strict=False) if found or each.stayed]


def _try_round(store: TrialStore, contract: Contract, round_: _Round, today: datetime) -> list[TriedLanding]:
    store.travel_to(round_.at)
    tried, built = [], []
    for landed in round_.landed:
        landing = Landing(contract, landed)
        if reason := _obstacle(store, landing):
            tried.append(_described(landing, round_).model_copy(update={"reason": reason}))
        else:
            built.append(build(store, landing))
    passed: list[tuple[Generation, Decision]] = []
    refused: list[tuple[Generation, Decision]] = []
    for generation in built:
        evidence = run_attempt(store, generation, [other for other in built if other is not generation])
        # Judged as of today, so that a `warn_until` which has passed no longer spares the past.
        decision = by_rules_alone(evidence, results_of(contract, evidence, (), today))
        found = {
            "outcome": decision.outcome,
            "partitions": evidence.partitions,
            "rows": evidence.rows,
            "rules": tuple(_failures(decision.results)),
        }
        tried.append(_described(generation.landing, round_).model_copy(update=found))
        (passed if decision.outcome == "passed" else refused).append((generation, decision))
    # A change feed's table was made of all of them, so it cannot be released for only some.
    kept = passed if round_.stayed and not (refused and contract.delivery.merges) else []
    _advance(store, contract, kept, [*passed, *refused])
    return tried


def _obstacle(store: Store, landing: Landing) -> str | None:
    unit = landing.event.partition
    if not (is_delivery(unit) or partitioning_of(landing.contract).holds(unit)):
        return "the contract has no such partition"
    return None if raw.has_raw(store, landing) else "its raw files are no longer kept"


def _described(landing: Landing, round_: _Round) -> TriedLanding:
    return TriedLanding(
        partition=landing.partition,
        delivery=delivery_label(landing.event.partition),
        landing=landing.number,
        was_released=round_.was_released,
        outcome="not_tried",
    )


def _failures(results: Sequence[RuleResult]) -> Iterator[TriedRule]:
    refusing = {result.id for result in causes(results)}
    for result in results:
        effect: Effect
        if result.id in refusing:
            effect = "refuses"
        elif result.blocking or result.cause:
            continue  # It only follows from another rule's failure.
        elif result.severity == "quarantine" and result.failed_rows:
            effect = "sets_aside"
        elif result.status in ("failed", "errored"):
            effect = "warns"
        else:
            continue
        yield TriedRule(id=result.id, effect=effect, errored=result.status == "errored", failed_rows=result.failed_rows)


def _advance(
    store: TrialStore,
    contract: Contract,
    kept: Sequence[tuple[Generation, Decision]],
    judged: Sequence[tuple[Generation, Decision]],
) -> None:
    """Put the kept generations in the trial's table, and delete what no later audit will read."""
    dataset, now = contract.dataset, store.now()
    unread = {generation.id for generation, _ in judged} - {generation.id for generation, _ in kept}
    tables = {each.evidence.merge.table for _, each in judged if each.evidence.merge}
    tables.add(_merged_table(store, contract))
    for _, decision in kept:  # A later audit asks which contract judged what is served.
        decision_log.record(store, decision, now)
    if moves := pointers_to(store, contract, kept, now):
        append_release(store, dataset, now, moves, contract)
    for name in filter(None, (*unread, *(tables - {_merged_table(store, contract)}))):
        durable.remove(store.generations(dataset) / name)


def _merged_table(store: Store, contract: Contract) -> str | None:
    pointer = merged_tables.served_table(store, contract)
    return pointer.generation if pointer else None


def _totals(landings: Sequence[TriedLanding]) -> tuple[RuleTotal, ...]:
    counts: dict[tuple[str, Effect], list[int]] = defaultdict(list)
    for landing in landings:
        for rule in landing.rules:
            counts[rule.id, rule.effect].append(rule.failed_rows)
    totals = (
        RuleTotal(id=rule, effect=effect, landings=len(rows), failed_rows=sum(rows))
        for (rule, effect), rows in counts.items()
    )
    return tuple(sorted(totals, key=lambda each: (get_args(Effect).index(each.effect), -each.landings, each.id)))
