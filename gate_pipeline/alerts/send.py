"""Send the difference between what is wrong now and what the ledger says that each route was told."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from gate_pipeline.alerts import apprise_client
from gate_pipeline.alerts.apprise_client import Message
from gate_pipeline.alerts.messages import Writer
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.incidents import BROKEN, NEWS, TOPICS, Incident, Topic, open_incidents
from gate_pipeline.operations.monitoring.routes import Route, routes_of
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status, known_contracts
from gate_pipeline.records.alert_events import Alerted, stream
from gate_pipeline.reports.wording import printable
from gate_pipeline.settings import has_alert_routes
from gate_pipeline.store.store import Store

_LONGEST_WAIT_MINUTES = 60


@dataclass(frozen=True)
class _Told:
    partition: str
    #: Names the message that announced it.
    thread: str


@dataclass(frozen=True)
class _Owed:
    message: Message
    thread: str
    opened: dict[str, str] = field(default_factory=dict)
    closed: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()


@translate_os_errors()
def send_alerts(gate: Gate, dataset: str | None = None) -> list[str]:
    """Send what is owed, for one dataset or all. Returns a line for each attempt, with no URL in it.

    It can be called at any time, from any number of processes. A failed delivery raises nothing: it is recorded, and
    a later call tries again.
    """
    if not has_alert_routes():
        return []
    contracts, broken = known_contracts(gate, dataset)
    lines: list[str] = []
    down: set[Route] = set()
    for name in sorted({*contracts, *broken}):
        # Not the dataset's own lock: a slow mail server must never hold up publishing.
        with gate.store.ledger.lock(f".alerts.{name}"):
            lines += _Round(gate, name, contracts.get(name), broken.get(name), down).send()
    return lines


class _Round:
    """One look at one dataset. `down` gathers the routes that failed, so that each costs a call only one timeout."""

    def __init__(self, gate: Gate, name: str, contract: Contract | None, error: str | None, down: set[Route]) -> None:
        self.store, self.dataset, self.down = gate.store, dataset_name(name), down
        self.writer = Writer(gate, contract.name if contract else name, contract)
        # A dataset with no file here may be another project's, in the same store, or have its contract in code.
        self.elsewhere = bool(error and error.startswith("no contract in "))
        error = None if self.elsewhere else error
        self.status = (
            dataset_status(self.store, contract, error)
            if contract
            else DatasetStatus(dataset=name, contract_error=error)
        )
        self.incidents = open_incidents(self.store, contract, self.status)
        self.open = {each.id for each in self.incidents}

    def send(self) -> Iterator[str]:
        last = {each.subject(): each for each in recent.last_by_subject(self.store.ledger, self.dataset, Alerted)}
        shares = defaultdict[tuple[str, Topic], list[Incident]](list)
        for incident in self.incidents:
            shares[incident.team, incident.topic].append(incident)
        for sent in last.values():
            if sent.open and sent.topic in TOPICS and not (self.elsewhere and sent.topic == BROKEN.name):
                shares.setdefault((sent.team, TOPICS[sent.topic]), [])
        for (team, topic), incidents in shares.items():
            for route in routes_of(team):
                yield from self._tell(team, topic, route, incidents, last.get(stream(team, route.name, topic.name)))

    def _tell(
        self, team: str, topic: Topic, route: Route, incidents: Sequence[Incident], last: Alerted | None
    ) -> Iterator[str]:
        failures = last.failures if last else 0
        if route in self.down or (last and failures and self.store.now() < last.at + _backoff(failures)):
            return
        told = _told(self.store, self.dataset, last)
        believed = len(told)
        owing = self._changes(team, topic, route, incidents, told) if topic.lasts else self._news(route, incidents)
        for owed in owing:
            error = apprise_client.deliver(route, owed.message, owed.thread)
            believed += 0 if error else len(owed.opened) - len(owed.closed)
            failures = failures + 1 if error else 0
            event = Alerted(
                at=self.store.now(),
                team=team,
                route=route.name,
                topic=topic.name,
                title=owed.message.title,
                opened={} if error else owed.opened,
                closed=() if error else owed.closed,
                rules=() if error else owed.rules,
                open=believed,
                error=error,
                failures=failures,
            )
            # Recorded after sending: a crash between the two repeats a message, and never loses one.
            yield printable(self.store.ledger.append(self.dataset, event).describe())
            if error:
                self.down.add(route)
                return

    def _changes(
        self, team: str, topic: Topic, route: Route, incidents: Sequence[Incident], told: dict[str, _Told]
    ) -> Iterator[_Owed]:
        new = [each for each in incidents if each.id not in told]
        # An incident ends for everybody at once: a team whose own rule now passes must not hear that all is well.
        ended = [name for name in told if name not in self.open] if self.status.synced else []
        if not (new or ended):
            return
        pager = apprise_client.is_pager(route)
        again = set() if pager else {each.partition for each in incidents}
        relapsed = tuple(name for name in ended if told[name].partition in again)
        if new and (topic.pages or not pager):
            opened = {each.id: each.partition for each in new}
            yield _Owed(self.writer.alert(new), _thread(self.dataset, team, opened), opened, relapsed)
        groups = {"": [name for name in ended if name not in relapsed]}
        if pager:  # A page is resolved when all that it announced has ended.
            groups = defaultdict(list)
            for name, each in told.items() if apprise_client.can_resolve(route) else ():
                groups[each.thread].append(name)
        for thread, names in groups.items():
            if names and set(names) <= set(ended):
                message = self.writer.recovery(topic, team, [told[name].partition for name in names], len(incidents))
                yield _Owed(message, thread, closed=tuple(names))

    def _news(self, route: Route, incidents: Sequence[Incident]) -> Iterator[_Owed]:
        subject = stream(incidents[0].team, route.name, incidents[0].topic.name)
        sent = recent.since(self.store.ledger, self.dataset, Alerted, self.store.now() - 2 * NEWS)

        def is_news(incident: Incident) -> bool:
            near = (each for each in sent if each.subject() == subject and each.at > incident.since - NEWS)
            return bool(incident.news - {rule for each in near for rule in each.rules})

        if (new := list(filter(is_news, incidents))) and not apprise_client.is_pager(route):
            rules = sorted({name for each in new for name in each.news})
            yield _Owed(self.writer.alert(new), "", rules=tuple(rules))


def _backoff(failures: int) -> timedelta:
    return timedelta(minutes=min(2 ** (failures - 1), _LONGEST_WAIT_MINUTES))


def _thread(dataset: str, team: str, opened: dict[str, str]) -> str:
    return digest([dataset, team, sorted(opened)])[:32]


def _told(store: Store, dataset: str, last: Alerted | None) -> dict[str, _Told]:
    """The incidents that a route believes open."""
    told: dict[str, _Told] = {}
    for sent in reversed(store.ledger.find(dataset, Alerted, subject=last.subject()) if last and last.open else []):
        thread = _thread(dataset, sent.team, sent.opened)
        told |= {name: _Told(partition, thread) for name, partition in sent.opened.items()}
        for name in sent.closed:
            told.pop(name, None)
    return told
