"""How each rule fared on each of a dataset's latest days."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, get_args

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.status import DatasetStatus
from gate_pipeline.records.events import Decided, Fault
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store import gaps
from gate_pipeline.store.store import Store
from gate_pipeline.store.whole_partitions import partitions_decided, served_partitions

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
    #: Of each partition's latest batch, or what is served of appended ones. A row that fails two rules is two failures.
    accepted_rows: int
    failures: int


def grid(store: Store, contract: Contract, status: DatasetStatus, days: int) -> tuple[Day, ...]:
    """The last `days` days on which anything was decided, rolled back or late, however long ago they are."""
    value_of = partitioning_of(contract).value_of
    decided = _decisions(store, contract, days)
    blocked = {(each.unit, each.attempt) for each in status.blocked}
    failing = {(each.unit, each.generation): each for each in status.failing}
    undecided = _late_or_rolled_back(store, contract, status)
    appended = _appended_rows(store, contract)
    result = []
    for day in sorted({*decided, *undecided})[-days:]:
        # Each is a partition, a rule and a cell. The rule "" is the partition's verdict.
        marks = [(key, "", cell) for key, cell in undecided[day]]
        for (key, unit), history in decided[day].items():
            last = history[-1]
            marks += [(key, rule, cell) for rule, cell in _cells(history, (unit, last.attempt) in blocked)]
            if audit := failing.get((unit, last.generation)) or failing.get((key, last.generation)):
                cell = Cell(state="failing", attempt=audit.attempt)
                marks += [(key, rule, cell) for rule in ("", *(fault.id for fault in audit.rules))]
        rules = _worst((rule, cell) for _, rule, cell in marks)
        values = _worst((value, cell) for key, rule, cell in marks if not rule and (value := value_of(key)))
        latest = {unit: history[-1] for (_, unit), history in decided[day].items()}.values()
        rows = sum(each.rows for each in latest) if appended is None else appended[day]
        failures = sum(fault.failed_rows for each in latest for fault in each.faults)
        verdict = rules.pop("")
        result.append(Day(day=day, verdict=verdict, values=values, rules=rules, accepted_rows=rows, failures=failures))
    return tuple(result)


def _appended_rows(store: Store, contract: Contract) -> Counter[str] | None:
    """By day, the rows that are served, if a delivery can have rows of several days."""
    partitioning = partitioning_of(contract)
    if not (partitioning.calendar and mode_of(contract).by_delivery):
        return None
    rows = Counter[str]()
    for key, partition in served_partitions(store, contract.dataset).items():
        rows[partitioning.day_of(key) or ""] += partition.rows
    return rows


def _late_or_rolled_back(store: Store, contract: Contract, status: DatasetStatus) -> dict[str, list[tuple[str, Cell]]]:
    """By day, the verdicts that no audit gave, each with its partition."""
    by_day = defaultdict[str, list[tuple[str, Cell]]](list)
    for event in status.rollbacks:
        cell = Cell(state="rolled_back" if event.restored else "withdrawn")
        unmasked = store.ledger.last(contract.dataset, RolledBack, subject=str(event.release)) or event
        for key in gaps.partitions_of(store, contract.dataset, unmasked.partition):
            by_day[_day(contract, key, event.at)].append((key, cell))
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


def _decisions(store: Store, contract: Contract, days: int) -> dict[str, dict[tuple[str, str], list[Decided]]]:
    """The decisions by day, and by partition and unit, oldest first."""
    ledger, dataset = store.ledger, contract.dataset
    partitioning = partitioning_of(contract)
    if partitioning.calendar and mode_of(contract).by_delivery:
        decisions = ledger.find(dataset, Decided)[::-1]  # No index knows the days of a delivery.
    elif partitioning.calendar:
        known = sorted(set(filter(None, map(partitioning.day_of, recent.partitions(ledger, dataset, Decided)))))[-days:]
        decisions = recent.from_partition(ledger, dataset, Decided, known[0]) if known else []
    elif last := ledger.last(dataset, Decided):
        decisions = recent.since(ledger, dataset, Decided, last.at - timedelta(days=days))[::-1]
    else:
        decisions = []
    by_day = defaultdict[str, dict[tuple[str, str], list[Decided]]](dict)
    for event in decisions:
        if event.outcome != "superseded":
            for key in partitions_decided(contract, event) or [""]:
                by_day[_day(contract, key, event.at)].setdefault((key, event.partition), []).append(event)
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
