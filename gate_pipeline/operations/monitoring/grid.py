"""How each rule fared on each of a dataset's latest days."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, get_args

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.status import DatasetStatus
from gate_pipeline.records.events import Decided, Fault
from gate_pipeline.store.store import Store

#: Worst first, which is what a day of several partitions shows.
State = Literal[
    "blocked",
    "failing",
    "withdrawn",
    "late",
    "rolled_back",
    "waived",
    "set_aside",
    "warned",
    "refused_earlier",
    "passed",
]
_RANK = {state: rank for rank, state in enumerate(get_args(State))}


class Cell(Model):
    state: State
    attempt: str | None = None


class Day(Model):
    """A partition's own day (or month); for a dataset without periods, the day of the decision."""

    day: str
    verdict: Cell
    #: The verdict of each value of `partition.by` that has one on this day.
    values: dict[str, Cell]
    #: Only the rules that did not simply pass.
    rules: dict[str, Cell]
    #: Of each partition's latest batch. A row that fails two rules is two failures.
    accepted_rows: int
    failures: int


def grid(store: Store, contract: Contract, status: DatasetStatus, days: int) -> tuple[Day, ...]:
    """The last `days` days on which anything was decided, rolled back or late, however long ago they are."""
    value_of = partitioning_of(contract).value_of
    decided = _decisions(store, contract, days)
    blocked = {(each.partition or "", each.attempt) for each in status.blocked}
    failing = {each.generation: each for each in status.failing}
    undecided = _late_or_rolled_back(contract, status)
    result = []
    for day in sorted({*decided, *undecided})[-days:]:
        # Each is a partition, a rule and a cell. The rule "" is the partition's verdict.
        marks = [(key, "", cell) for key, cell in undecided[day]]
        for key, history in decided[day].items():
            last = history[-1]
            marks += [(key, rule, cell) for rule, cell in _cells(history, (key, last.attempt) in blocked)]
            if audit := failing.get(last.generation):
                cell = Cell(state="failing", attempt=audit.attempt)
                marks += [(key, rule, cell) for rule in ("", *(fault.id for fault in audit.rules))]
        rules = _worst((rule, cell) for _, rule, cell in marks)
        values = _worst((value, cell) for key, rule, cell in marks if not rule and (value := value_of(key)))
        latest = [history[-1] for history in decided[day].values()]
        rows = sum(each.rows for each in latest)
        failures = sum(fault.failed_rows for each in latest for fault in each.faults)
        verdict = rules.pop("")
        result.append(Day(day=day, verdict=verdict, values=values, rules=rules, accepted_rows=rows, failures=failures))
    return tuple(result)


def _late_or_rolled_back(contract: Contract, status: DatasetStatus) -> dict[str, list[tuple[str, Cell]]]:
    """By day, the verdicts that no audit gave, each with its partition."""
    by_day = defaultdict[str, list[tuple[str, Cell]]](list)
    for event in status.rollbacks:
        cell = Cell(state="rolled_back" if event.restored else "withdrawn")
        by_day[_day(contract, event.partition, event.at)].append((event.partition, cell))
    for breach in status.timeliness.breaches if status.timeliness else ():
        key = breach.partition or ""
        by_day[_day(contract, key, breach.due)].append((key, Cell(state="late")))
    return by_day


def _worst(cells: Iterable[tuple[str, Cell]]) -> dict[str, Cell]:
    """The worst cell of each name, and of equals the last."""
    worst: dict[str, Cell] = {}
    for name, cell in cells:
        if name not in worst or _RANK[cell.state] <= _RANK[worst[name].state]:
            worst[name] = cell
    return worst


def _decisions(store: Store, contract: Contract, days: int) -> dict[str, dict[str, list[Decided]]]:
    """The decisions by day and partition, oldest first."""
    ledger, dataset = store.ledger, contract.dataset
    partitioning = partitioning_of(contract)
    if partitioning.calendar:
        known = sorted(set(filter(None, map(partitioning.day_of, recent.partitions(ledger, dataset, Decided)))))[-days:]
        decisions = recent.from_partition(ledger, dataset, Decided, known[0]) if known else []
    elif last := ledger.last(dataset, Decided):
        decisions = recent.since(ledger, dataset, Decided, last.at - timedelta(days=days))[::-1]
    else:
        decisions = []
    by_day = defaultdict[str, dict[str, list[Decided]]](dict)
    for event in decisions:
        if event.outcome != "superseded":
            by_day[_day(contract, event.partition, event.at)].setdefault(event.partition, []).append(event)
    return by_day


def _day(contract: Contract, key: str, at: datetime) -> str:
    return partitioning_of(contract).day_of(key) or at.astimezone(contract.zone).date().isoformat()


def _cells(history: Sequence[Decided], still_blocked: bool) -> Iterator[tuple[str, Cell]]:
    """One partition's cells. The rule "" is its verdict."""
    yield "", Cell(state="passed")
    for decided in history:
        is_last = decided is history[-1]
        refused: State = "blocked" if is_last and still_blocked else "refused_earlier"
        if decided.outcome == "blocked":
            yield "", Cell(state=refused, attempt=decided.attempt)
        for fault in decided.faults:
            if fault.blocking or is_last:
                cell = Cell(state=refused if fault.blocking else _passing_state(fault), attempt=decided.attempt)
                yield from ((rule, cell) for rule in ("", fault.id))


def _passing_state(fault: Fault) -> State:
    if fault.status == "waived":
        return "waived"
    return "set_aside" if fault.severity == "quarantine" else "warned"
