"""Land, build, audit, publish. The CLI, the Python API and Dagster all reach serving through these four."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from gate_pipeline.builder.dispatch import build_partition
from gate_pipeline.catalog.folder import Catalog
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_key, span_of
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files import durable
from gate_pipeline.files.listing import display_path
from gate_pipeline.records.events import Audited, Decided, Landed, Pointer, Released
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.release import outcomes, pointers, waivers
from gate_pipeline.release.atomic import all_or_none
from gate_pipeline.release.decision import Decision, State, blocking_inputs, decide, is_current, results_of, still_holds
from gate_pipeline.serving.sync import own_table, sync
from gate_pipeline.settings import PathLike, Settings
from gate_pipeline.sources import paths
from gate_pipeline.steps import derived
from gate_pipeline.store import attempts, generations, landings, rebuilds
from gate_pipeline.store.active_contract import Review, activate, review
from gate_pipeline.store.generations import Generation, Rollback
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.served_state import replaced_by
from gate_pipeline.store.store import Clock, Store, current_run, retry_if_interrupted, translate_os_errors

#: How often served data may move under an audit before the audit takes the locks.
_CONFLICTS = 3


class Gate:
    """The contracts and the store. Settings that are not given come from the environment.

    Every step can be killed and run again. Wherever a dataset is named, a loaded contract may be given.
    """

    def __init__(
        self,
        contracts: PathLike | None = None,
        store: PathLike | None = None,
        ledger: PathLike | None = None,
        *,
        clock: Clock | None = None,
    ) -> None:
        self.settings = Settings.resolve(contracts, store, ledger)
        self.catalog = Catalog(self.settings.contracts)
        self.store = Store(self.settings, lambda: (clock() if clock else datetime.now(UTC)).astimezone(UTC))

    def contract(self, dataset: str | Contract) -> Contract:
        return dataset if isinstance(dataset, Contract) else self.catalog.get(dataset)

    def run(
        self,
        dataset: str | Contract,
        partition: str | None = None,
        data: paths.Data = None,
        *,
        correction: bool = False,
    ) -> Report:
        """All four steps for one partition, from the contract's source or from `data`: paths or a frame."""
        contract = self.contract(dataset)
        try:
            landing = self.land(contract, partition, data, correction=correction)
        except MissingDelivery as missing:
            return self.missing(contract, partition_key(contract, partition), missing)
        return self.publish(self.build(landing))

    @translate_os_errors()
    def land(
        self,
        dataset: str | Contract,
        partition: str | None = None,
        data: paths.Data = None,
        *,
        correction: bool = False,
    ) -> Landing:
        """Store the delivery unchanged, if it is new, and return the partition's latest landing.

        When the source has nothing, that is the landing retained from before. With none, raises `MissingDelivery`.
        """
        contract = self.contract(dataset)
        key = partition_key(contract, partition, self.store.now())
        # A frame or an iterator may give its rows only once, and would then land as empty.
        repeatable = data is None or isinstance(data, str | os.PathLike | list | tuple)
        return (retry_if_interrupted(self._land) if repeatable else self._land)(contract, key, data, correction)

    def _land(self, contract: Contract, key: str, data: paths.Data, correction: bool) -> Landing:
        store = self.store
        span, notes = span_of(contract, key), {"correction": correction}
        activate(store, contract)
        # One run at a time looks and lands, or what a slow one saw earlier could get the later number.
        with store.ledger.lock(f"{contract.dataset}@{key}"), durable.scratch(store.raw(contract.dataset)) as spare:
            if data is not None:
                return landings.land(store, contract, key, paths.given(contract, data, span, spare), "file", **notes)
            if contract.source.sql:
                return derived.land(store, contract, key, spare, correction)
            try:
                delivery = paths.find_delivery(contract, span)
            except MissingDelivery:
                if (latest := store.ledger.last(contract.dataset, Landed, partition=key)) is None:
                    raise
                if not generations.has_raw(store, retained := Landing(contract, latest)):
                    raise
                return retained
            return landings.land(store, contract, key, delivery, "source", **notes)

    @translate_os_errors()
    @retry_if_interrupted
    def build(self, landing: Landing) -> Generation:
        """Type the landed rows and set aside those that quarantine rules fail. Built once, then found again."""
        if found := generations.find_built(self.store, landing):
            return found
        contract, event, started = landing.contract, landing.event, time.perf_counter()
        generations.require_secrets(self.store, contract)
        delivery = landings.verified_delivery(self.store, landing)
        with generations.workspace(self.store, contract) as folder:
            manifest = build_partition(contract, delivery, event.partition, folder, split=event.origin == "split")
            generations.require_same_share(self.store, landing, manifest)
            return generations.store_generation(self.store, landing, folder, manifest, time.perf_counter() - started)

    @translate_os_errors()
    @retry_if_interrupted
    def audit(self, generation: Generation) -> Report:
        """Measure every rule and say what `publish` would decide now. A refusal is recorded; nothing moves."""
        if served := self._already_served(generation):
            return served
        generations.verify(self.store, generation)
        contract = generation.contract
        activate(self.store, contract)  # It may have been approved since it landed.
        group = [generation, *self._rebuilt(contract, self._outdated([generation]))]
        evidence = self._evidence(group)
        with self.store.ledger.transaction():
            decisions = self._decide(group, evidence, self._states(group), 1, (), self.store.now())
            for each in decisions:
                if each.outcome != "published":
                    self._record(each)
        passed = decisions[0].outcome == "published"
        return self.report(contract, replace(decisions[0], outcome="passed", reason=None) if passed else decisions[0])

    def publish(self, generation: Generation) -> Report:
        """Release the generation if current evidence allows it, auditing first when there is none."""
        return self.publish_together([generation])[0]

    @translate_os_errors()
    def publish_together(
        self, candidates: Sequence[Generation], *, held_by: Sequence[str] = (), sync_later: bool = False
    ) -> list[Report]:
        """Release several partitions of one dataset in one commit, or none of them.

        `held_by` names partitions that belong with them but have no candidate. Then none is released.
        If the contract retypes a column or changes an audience, what is served is rebuilt from raw and joins them.
        `sync_later` is for a range, which answers for the served table itself, and holds the reports until it has.
        """
        if not candidates:
            return []
        contract = candidates[0].contract
        if len({each.event.partition for each in candidates}) < len(candidates) or any(
            each.contract != contract for each in candidates
        ):
            raise UsageError("Generations published together must be of different partitions under one contract.")
        reports, decisions = self._released(candidates, held_by, sync_later)
        if not sync_later:
            sync(self.store, contract.dataset)
        reports |= {each.evidence.generation: self.report(contract, each) for each in decisions}
        return [reports[each.id] for each in candidates]

    @translate_os_errors()
    def withdraw(self, contract: Contract, request: Rollback) -> None:
        """Serve nothing for a partition. With no rows to judge, the table keeps the contract of its last release."""
        ledger, dataset = self.store.ledger, contract.dataset
        with ledger.lock(dataset), ledger.transaction():
            current, last = ledger.pointer(dataset, request.partition), ledger.last(dataset, Released)
            if not (last and current and current.generation and current.release == request.seen):
                raise UsageError(f"Nothing is served there, or it has just changed. See: gate status {contract.name}")
            nothing = pointers.to_nothing(current, last.release + 1, self.store.now())
            self._append_release(dataset, last.contract, [nothing], request)
        sync(self.store, dataset)

    def missing(self, contract: Contract, partition: str, cause: MissingDelivery) -> Report:
        """The report for a partition that has nothing to land."""
        chosen = outcomes.command_target(contract, partition)
        step = "publish its inputs" if contract.source.sql else "deliver the files"
        return Report(
            dataset=contract.name,
            partition=partition or None,
            outcome="missing",
            reason=str(cause),
            serving=outcomes.serving(replaced_by(self.store, contract, partition)),
            next_step=f"{step}, then  gate run {chosen}"
            + ("" if contract.source.path or contract.source.sql else " --file FILE"),
        )

    def report(self, contract: Contract, decision: Decision) -> Report:
        served = replaced_by(self.store, contract, decision.evidence.partition)
        return outcomes.report(contract, decision, served, display_path(self.store.raw(contract.dataset)))

    @retry_if_interrupted
    def _released(
        self, candidates: Sequence[Generation], held_by: Sequence[str], sync_later: bool
    ) -> tuple[dict[str, Report], list[Decision]]:
        """The reports of those that are served already, and the decisions on the others."""
        contract = candidates[0].contract
        activate(self.store, contract)  # It may have been approved since they landed.
        reports = {each.id: report for each in candidates if (report := self._already_served(each))}
        pending = [each for each in candidates if each.id not in reports]
        if not sync_later:
            own_table(self.store, contract.dataset)
        for generation in pending:
            generations.verify(self.store, generation)
        return reports, self._settle(pending, held_by)[: len(pending)] if pending else []

    def _settle(self, candidates: list[Generation], held_by: Sequence[str]) -> list[Decision]:
        """Decide and release in one transaction, auditing again for as long as the evidence goes stale."""
        contract, ledger = candidates[0].contract, self.store.ledger
        for conflicts in count():
            with self._locked({contract.dataset, *blocking_inputs(contract)} if conflicts >= _CONFLICTS else set()):
                outdated = self._outdated(candidates)
                group = [*candidates, *self._rebuilt(contract, outdated)]
                evidence = self._evidence(group)
                with ledger.lock(contract.dataset):
                    # Before the transaction, which holds up every dataset and so must not wait for S3.
                    gone = {each.id for each in group if not generations.is_kept(self.store, each)}
                    with ledger.transaction():
                        now, states = self.store.now(), self._states(group)
                        grounds = zip(evidence, states, strict=True)
                        if self._outdated(candidates) == outdated and all(
                            still_holds(found, contract, state, now) for found, state in grounds
                        ):
                            decisions = self._decide(group, evidence, states, len(candidates), held_by, now)
                            return self._release(group, states, decisions, gone)
        raise AssertionError

    def _outdated(self, candidates: Sequence[Generation]) -> list[Pointer]:
        """The served partitions that could not be read as one table with the candidates, oldest first."""
        contract, own = candidates[0].contract, {each.event.partition for each in candidates}
        if not contract.accumulates or self.store.ledger.active(contract.dataset) != fingerprint(contract):
            return []
        return [
            each for each in reversed(rebuilds.outdated_pointers(self.store, contract)) if each.partition not in own
        ]

    def _rebuilt(self, contract: Contract, outdated: Sequence[Pointer]) -> Iterator[Generation]:
        for pointer in outdated:
            generation = self.build(rebuilds.served_landing(self.store, contract, pointer))
            generations.verify(self.store, generation)
            yield generation

    def _evidence(self, group: Sequence[Generation]) -> list[Evidence]:
        """Of each generation, beside all the others."""
        beside = ((each, [other for other in group if other is not each]) for each in group)
        return [self._stored_evidence(each, others) or self._audit(each, others) for each, others in beside]

    def _decide(
        self,
        group: Sequence[Generation],
        evidence: Sequence[Evidence],
        states: Sequence[State],
        asked: int,
        held_by: Sequence[str],
        now: datetime,
    ) -> list[Decision]:
        """The first `asked` of the group were asked for, and the rest were rebuilt to go with them."""
        grounds = zip(group, evidence, states, strict=True)
        decisions = [decide(each.contract, each.event, found, state, now) for each, found, state in grounds]
        return all_or_none(decisions[:asked], decisions[asked:], held_by)

    @contextmanager
    def _locked(self, datasets: set[str]) -> Iterator[None]:
        with ExitStack() as stack:
            for dataset in sorted(datasets):  # Always in one order, so that two runs cannot deadlock.
                stack.enter_context(self.store.ledger.lock(dataset))
            yield

    def _release(
        self, candidates: list[Generation], states: list[State], decisions: list[Decision], gone: set[str]
    ) -> list[Decision]:
        contract, ledger = candidates[0].contract, self.store.ledger
        number, now = ledger.release(contract.dataset) + 1, self.store.now()
        passed = {each.evidence.generation: each for each in decisions if each.outcome == "published"}
        moves = []
        for generation, state in zip(candidates, states, strict=True):
            if generation.id in passed:
                if generation.id in gone:
                    raise generations.missing_files_error(generation)
                generations.require_served_secrets(self.store, generation)
                moves.append(
                    pointers.to_generation(generation.event, passed[generation.id], state.pointer, number, now)
                )
        request = candidates[0].rollback
        # A rollback that is refused says nothing about the deliveries.
        for decision in decisions if moves or not request else ():
            self._record(decision)
        if moves:
            moves = moves if contract.accumulates else pointers.one_snapshot(moves, ledger.served(contract.dataset))
            self._append_release(contract.dataset, fingerprint(contract), moves, request)
        return decisions

    def _append_release(self, dataset: str, contract: str, moves: list[Pointer], request: Rollback | None) -> None:
        ledger, first = self.store.ledger, moves[0]
        if request:
            key = request.partition
            current = ledger.pointer(dataset, key)
            assert current
            # Any snapshot that the rollback passes over would take the table back if it were run again.
            oldest = key if ledger.contract(dataset, contract).accumulates else first.partition * bool(first.generation)
            landed = ledger.last_by_partition(dataset, Landed)
            barred = {each: last.landing for each, last in landed.items() if oldest <= each <= key}
            moves = pointers.with_bars(moves, ledger.pointers(dataset), barred)
            asked = {"partition": key, "owner": request.owner, "reason": request.reason}
            moved = {"release": first.release, "removed": current.generation, "restored": first.generation}
            ledger.append(dataset, RolledBack.model_validate({"at": first.at, **asked, **moved}))
        ledger.append(dataset, Released(at=first.at, release=first.release, contract=contract, pointers=tuple(moves)))

    def _record(self, decision: Decision) -> None:
        """Append the decision, unless it only repeats the last one."""
        event, dataset = (
            outcomes.decided_event(decision, self.store.now(), current_run.get()),
            decision.evidence.dataset,
        )
        last = self.store.ledger.last(dataset, Decided, partition=event.partition, landing=event.landing)
        if last is None or last != event.model_copy(update={"at": last.at, "run": last.run}):
            self.store.ledger.append(dataset, event)

    def _already_served(self, generation: Generation) -> Report | None:
        """The report on which the generation is served, if it was made under this same contract."""
        contract, built, ledger = generation.contract, generation.event, self.store.ledger
        pointer = ledger.pointer(contract.dataset, built.partition)
        if pointer is None or pointer.generation != generation.id:
            return None
        last = ledger.last(contract.dataset, Decided, partition=built.partition, landing=built.landing)
        if last is None or (last.generation, last.contract) != (generation.id, fingerprint(contract)):
            return None
        granted = ledger.waivers(contract.dataset, partition=built.partition)
        if any(each.generation == generation.id and each.at > last.at for each in granted):
            return None  # A waiver may have been renewed, which a new decision must record.
        audited = ledger.last(contract.dataset, Audited, subject=last.attempt)
        evidence = attempts.find_evidence(self.store, contract.dataset, audited)
        if evidence is None or last.outcome not in ("published", "unchanged"):
            return None
        if ledger.active(contract.dataset) != last.contract and review(self.store, contract).awaited:
            return None  # It was active once, but going back to it is a change like any other.
        used = attempts.waivers_used(self.store, contract.dataset, last)
        results = results_of(contract, evidence, used, last.at, last.approval)
        return self.report(contract, Decision(evidence, "unchanged", results))

    def _states(self, group: Sequence[Generation]) -> list[State]:
        reviewed = review(self.store, group[0].contract)
        return [self._state(each, reviewed) for each in group]

    def _state(self, generation: Generation, reviewed: Review | None = None) -> State:
        contract, partition, ledger = generation.contract, generation.event.partition, self.store.ledger
        request = generation.rollback
        seen = ledger.pointer(contract.dataset, request.partition) if request else None
        replaced = replaced_by(self.store, contract, partition)
        overtaken = request and replaced and replaced.partition > request.partition
        return State(
            rollback_holds=bool(seen and seen.release == request.seen and not overtaken) if request else None,
            active=ledger.active(contract.dataset),
            pointer=ledger.pointer(contract.dataset, partition),
            replaced=replaced,
            release=ledger.release,
            waivers=ledger.waivers(contract.dataset, partition=partition),
            review=reviewed or review(self.store, contract),
        )

    def _stored_evidence(self, generation: Generation, others: Sequence[Generation]) -> Evidence | None:
        contract, built = generation.contract, generation.event
        audited = self.store.ledger.last(contract.dataset, Audited, partition=built.partition, landing=built.landing)
        evidence = attempts.find_evidence(self.store, contract.dataset, audited)
        together = {each.event.partition: each.id for each in others}
        if evidence and is_current(evidence, contract, built, together, self._state(generation), self.store.now()):
            return evidence
        return None

    def _audit(self, generation: Generation, others: Sequence[Generation]) -> Evidence:
        granted = self.store.ledger.waivers(generation.contract.dataset, partition=generation.event.partition)
        return attempts.audit(self.store, generation, others, waivers.narrowed(granted, generation.id))
