"""The sensor that runs a partition when its files have settled, or when something could unblock it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from time import time as clock
from typing import Any, NamedTuple

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.files.digests import digest
from gate_pipeline.operations import selection
from gate_pipeline.operations.pending import FEED, PendingRun, search
from gate_pipeline.orchestration import jobs
from gate_pipeline.orchestration.failures import JUDGED_TAG
from gate_pipeline.orchestration.partitions import dagster_key
from gate_pipeline.orchestration.scope import DATASET_TAG, Scope
from gate_pipeline.orchestration.timed_search import SearchResult, search_until
from gate_pipeline.orchestration.unattended import PULL_TAG, REQUEST_TAG
from gate_pipeline.sources.registry import source_type

_PARTITION_TAG = "dagster/partition"
# Dagster ends a tick after a minute, and it then launches nothing. What is left over is done by the next.
_TICK_SECONDS = 30
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 60, 3600
# A parent that is always busy must not starve the datasets that read it.
_PARENT_WAIT_SECONDS = 900
# Above this many at once, one run for all is far quicker than a run for each.
_MAX_SEPARATE_RUNS = 20
# A run of more would take so long that it might be presumed dead.
_MAX_DELIVERIES = 2000


def deliveries(scope: Scope, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Runs a partition when its files have arrived and settled, or when a waiver, a contract change or
    a parent's release could unblock it. It retries errors with backoff, and never an unchanged refusal."""
    tick = Tick(scope, context.instance, json.loads(context.cursor or "{}"), clock())
    requests = list(tick.requests())
    for note in tick.notes:
        context.log.warning(note)
    reason = None if requests else " ".join(tick.notes[:5]) or "Nothing is new."
    return dg.SensorResult(run_requests=requests, skip_reason=reason, cursor=json.dumps(tick.next_cursor))


class _Asked(NamedTuple):
    """What the cursor keeps of a partition or a delivery that a run was requested for."""

    cause: str
    tries: int
    at: float
    request: str
    #: The last round of the search that found it pending. An earlier version's cursor has none.
    round: int | None = None


@dataclass
class Tick:
    """One evaluation of the sensor."""

    scope: Scope
    instance: dg.DagsterInstance
    #: For each `dataset/partition`, an `_Asked`. For each `dataset:search`: its round, how far that has come, and when.
    #: For each dataset that waits for a parent: since when.
    cursor: dict[str, Any]
    now: float
    next_cursor: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _judged: dict[str, bool] = field(default_factory=dict)
    #: By release group and partition, the request of this tick that runs all its members.
    _group_requests: dict[tuple[str, str], str] = field(default_factory=dict)

    def requests(self) -> Iterator[dg.RunRequest]:
        deadline = monotonic() + _TICK_SECONDS
        contracts, broken = self.scope.on_disk()
        self.notes += [f"The contract of {name} is broken: {error}" for name, error in broken.items()]
        if outdated := self.scope.outdated():
            self.notes.append(
                f"Reload the definitions: {', '.join(outdated)} changed or is new since they were loaded."
            )
        self.next_cursor = {key: value for key, value in self.cursor.items() if re.split("[/:]", key)[0] in contracts}
        running = self.scope.active_runs(self.instance, self.now)
        busy = set(running)
        results = self._search(contracts, deadline)
        for name, contract in contracts.items():
            if name not in results:
                continue
            # A run that the contract stopped before it could land is worth another under an edited one.
            contract_fingerprint = fingerprint(contract)
            pending = [
                replace(work, cause=digest([work.cause, contract_fingerprint])) for work in results[name].pending
            ]
            due = [work for work in pending if self._is_due(name, work) and self._is_free(contract, work, running)]
            siblings = _siblings(contract, contracts)
            due = self._left_by_siblings(contract, due, siblings, results, running)
            if due or any(work.kind == "settling" and not is_delivery(work.partition) for work in pending):
                busy.add(name)
            self.next_cursor.pop(name, None)
            if due and self._waits_for_parent(contract, busy - siblings.keys()):
                continue  # The next tick searches the same stretch again.
            if due and mode_of(contract).by_delivery:
                yield self._launch_deliveries(contract, due)
            elif due:
                yield from self._launch(contract, due, siblings)
            self._advance(name, results[name])

    def _search_state(self, dataset: str) -> dict[str, Any]:
        state: dict[str, Any] = self.next_cursor.setdefault(f"{dataset}:search", {"round": 0, "after": "", "at": 0})
        return state

    def _search(self, contracts: Mapping[str, Contract], deadline: float) -> dict[str, SearchResult]:
        """Search as many datasets as there is time for. The longest unseen go first, so that each gets its turn."""
        results: dict[str, SearchResult] = {}
        settle = settings.SETTLE_SECONDS.read()
        for name in sorted(contracts, key=lambda name: self._search_state(name)["at"]):
            if results and monotonic() > deadline:
                self.notes.append(f"Time ran out, so the next tick looks at {len(contracts) - len(results)} more.")
                break
            state = self._search_state(name)
            steps = partial(search, self.scope.gate.store, contracts[name], settle, self.now)
            results[name] = search_until(f"{self.scope.prefix} {name}", steps, state["after"], deadline)
            state["at"] = clock()
            if problem := results[name].problem:
                self.notes.append(f"{name} cannot be checked for new work: {problem}")
            elif not results[name].is_complete:
                self.notes.append(f"Time ran out, so the next tick searches more of {name}.")
        return results

    def _advance(self, dataset: str, found: SearchResult) -> None:
        """Remember how far the search has come. At the end of a round, forget what that did not find pending."""
        state = self._search_state(dataset)
        state["after"] = "" if found.is_complete else found.position
        if found.is_complete:
            for key in [key for key in self.next_cursor if key.startswith(f"{dataset}/")]:
                if _Asked(*self.next_cursor[key]).round != state["round"]:
                    del self.next_cursor[key]
            state["round"] += 1

    def _is_due(self, dataset: str, work: PendingRun) -> bool:
        key = _cursor_key(dataset, work)
        if key not in self.cursor:
            return work.kind != "settling"
        asked = _Asked(*self.cursor[key])
        self.next_cursor[key] = asked._replace(round=self._search_state(dataset)["round"])
        if work.kind == "settling":
            return False
        if work.kind != "unfinished":
            if asked.cause != work.cause[:16]:
                return True
            if self._was_judged(asked.request):
                return False
        pause: int = min(_FIRST_RETRY_SECONDS * 2 ** min(asked.tries - 1, 10), _LONGEST_RETRY_SECONDS)
        return self.now >= asked.at + pause

    def _was_judged(self, request: str) -> bool:
        if request not in self._judged:
            runs = dg.RunsFilter(tags={REQUEST_TAG: request, JUDGED_TAG: "true"})
            self._judged[request] = bool(self.instance.get_runs_count(runs))
        return self._judged[request]

    def _is_free(self, contract: Contract, work: PendingRun, running: dict[str, list[dg.DagsterRun]]) -> bool:
        dataset = contract.dataset
        key = None if mode_of(contract).by_delivery else dagster_key(contract, work.partition)
        for run in running.get(dataset, ()):
            # A dataset without partitions may share a run with assets that have them. Any run may take a delivery.
            if key is None or run.tags.get(_PARTITION_TAG, key) == key:
                if (note := f"{dataset} waits for the run {run.run_id[:8]}.") not in self.notes:
                    self.notes.append(note)
                return False
        return True

    def _left_by_siblings(
        self,
        contract: Contract,
        due: list[PendingRun],
        siblings: Mapping[str, Contract],
        results: Mapping[str, SearchResult],
        running: dict[str, list[dg.DagsterRun]],
    ) -> list[PendingRun]:
        """The work that no run of another member covers, and for which no member's files are still arriving."""
        pending = (work for name in siblings.keys() & results.keys() for work in results[name].pending)
        settling = {work.partition for work in pending if work.kind == "settling"}
        left = []
        for work in due:
            if request := self._group_requests.get((contract.release_group or "", work.partition)):
                self._remember(contract.dataset, work, request)
            elif work.partition not in settling and all(
                self._is_free(each, work, running) for each in siblings.values()
            ):
                left.append(work)
        return left

    def _waits_for_parent(self, contract: Contract, busy: set[str]) -> bool:
        """Whether to let a dataset that this one reads be published first."""
        order = list(self.scope.contracts)
        earlier = order[: order.index(contract.dataset)] if contract.dataset in order else order
        if not (parents := datasets_read(contract) & busy & set(earlier)):
            return False
        since = self.next_cursor[contract.dataset] = self.cursor.get(contract.dataset, self.now)
        self.notes.append(f"{contract.name} waits for {', '.join(sorted(parents))}.")
        return bool(self.now - since < _PARENT_WAIT_SECONDS)

    def _launch(
        self, contract: Contract, due: list[PendingRun], siblings: Mapping[str, Contract]
    ) -> Iterator[dg.RunRequest]:
        name = contract.dataset
        members = [contract, *siblings.values()]
        loaded = {
            each: fingerprint(self.scope.contracts[each])
            for each in self.scope.job_members(name)
            if each in self.scope.contracts
        }
        # A dataset's job has the checks of the contract as it was loaded. The bulk job fits any contract.
        edited = loaded != {member.dataset: fingerprint(member) for member in members}
        rebuilds = any(selection.next_to_rebuild(self.scope.gate.store, member) for member in members)
        in_bulk = edited or rebuilds or len(due) > _MAX_SEPARATE_RUNS or (len(due) > 1 and due[0].kind == "inputs")
        groups = [due] if in_bulk else [[work] for work in due]
        for group in groups:
            request = f"{name}/{group[0].partition}/{self.now:.3f}"
            for work in group:
                self._remember(name, work, request)
                if contract.release_group:
                    self._group_requests[contract.release_group, work.partition] = request
            tags = {REQUEST_TAG: request, DATASET_TAG: name, "gate/why": group[0].why}
            if in_bulk or not self._is_listed(contract, group[0].partition):
                config = {"dataset": name, "partitions": [work.partition for work in group if work.partition]}
                yield dg.RunRequest(request, config, tags, f"{self.scope.prefix}_backfill")
            else:
                yield dg.RunRequest(
                    request,
                    tags=tags,
                    job_name=jobs.job_name(name),
                    partition_key=dagster_key(contract, group[0].partition),
                    asset_selection=_without_landing(self.scope, members),
                )

    def _launch_deliveries(self, contract: Contract, due: list[PendingRun]) -> dg.RunRequest:
        """One run for all. What arrives meanwhile waits for it to end, and then shares the next."""
        name = contract.dataset
        request = f"{name}/deliveries/{self.now:.3f}"
        for work in due[:_MAX_DELIVERIES]:
            self._remember(name, work, request)
        names = [unit_label(work.partition) for work in due[:_MAX_DELIVERIES] if is_delivery(work.partition)]
        tags = {REQUEST_TAG: request, DATASET_TAG: name, "gate/why": due[0].why}
        if any(work.partition == FEED for work in due):
            tags[PULL_TAG] = "true"
        return dg.RunRequest(request, {"dataset": name, "deliveries": names}, tags, f"{self.scope.prefix}_backfill")

    def _is_listed(self, contract: Contract, partition: str) -> bool:
        """Whether the dataset's assets have this partition. They may lack the one that has not ended."""
        partitions = self.scope.partitions_def(contract.dataset)
        key = dagster_key(contract, partition)
        return partitions is None or key is None or partitions.has_partition_key(key)

    def _remember(self, dataset: str, work: PendingRun, request: str) -> None:
        key = _cursor_key(dataset, work)
        cause, tries, *_ = self.cursor.get(key, (None, 0))
        again = work.kind == "unfinished" or cause == work.cause[:16]
        this_round = self._search_state(dataset)["round"]
        self.next_cursor[key] = _Asked(work.cause[:16], tries + 1 if again else 1, self.now, request, this_round)


def _cursor_key(dataset: str, work: PendingRun) -> str:
    """The UI shows the cursor, so a delivery's name is masked."""
    return f"{dataset}/{unit_label(work.partition)}"


def _siblings(contract: Contract, contracts: Mapping[str, Contract]) -> dict[str, Contract]:
    group = contract.release_group
    return {
        name: each for name, each in contracts.items() if group and each.release_group == group and each is not contract
    }


def _without_landing(scope: Scope, members: list[Contract]) -> list[dg.AssetKey] | None:
    """With no source, the raw asset is a user's own, and judging its landing again must not fetch another."""
    own_raws = {scope.asset_keys(member.dataset).raw for member in members if not source_type(member).fetches}
    keys = [key for member in members for key in scope.asset_keys(member.dataset) if key not in own_raws]
    return keys if own_raws else None
