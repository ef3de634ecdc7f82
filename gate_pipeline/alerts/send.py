"""Send the difference between what is wrong now and what the ledger says that each route was told."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from gate_pipeline.alerts import apprise_client
from gate_pipeline.alerts.apprise_client import Message
from gate_pipeline.alerts.messages import MessageWriter
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.alert_routes import Route, routes_of
from gate_pipeline.operations.monitoring.incidents import BROKEN, NOTICE_WINDOW, TOPICS, Incident, Topic, open_incidents
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status, known_contracts
from gate_pipeline.records.alert_events import Alerted, alert_subject
from gate_pipeline.reports.wording import printable
from gate_pipeline.settings import has_alert_routes
from gate_pipeline.store.store import Store

_MAX_BACKOFF_MINUTES = 60


@dataclass(frozen=True)
class _Announcement:
    partition: str
    #: Names the message that announced it.
    thread: str


@dataclass(frozen=True)
class _PendingMessage:
    message: Message
    thread: str
    opened: dict[str, str] = field(default_factory=dict)
    closed: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()


@translate_os_errors()
def send_alerts(gate: Gate, dataset: str | None = None) -> list[str]:
    """Send pending alerts, for one dataset or all. Returns a line for each attempt, with no URL in it.

    It can be called at any time, from any number of processes. A failed delivery raises nothing: it is recorded, and
    a later call tries again.
    """
    if not has_alert_routes():
        return []
    contracts, broken = known_contracts(gate, dataset)
    lines: list[str] = []
    down: set[Route] = set()
    for name in sorted({*contracts, *broken}):
        with gate.store.ledger.lock(alerts_lock(name)):
            lines += _DatasetSender(gate, name, contracts.get(name), broken.get(name), down).send()
    return lines


def alerts_lock(dataset: str) -> str:
    """The lock of whoever sends a dataset's alerts. It is not the dataset's: slow mail must not hold up publishing."""
    return f".alerts.{dataset}"


class _DatasetSender:
    """Sends one dataset's alerts. `down` collects failed routes, so that each times out only once per call."""

    def __init__(self, gate: Gate, name: str, contract: Contract | None, error: str | None, down: set[Route]) -> None:
        self.store = gate.store
        self.dataset = dataset_name(name)
        self.down = down
        self.writer = MessageWriter(gate, contract.name if contract else name, contract)
        # A dataset with no file here may be another project's, in the same store, or have its contract in code.
        self.elsewhere = bool(error and error.startswith("no contract in "))
        error = None if self.elsewhere else error
        if contract:
            self.status = dataset_status(self.store, contract, error)
        else:
            self.status = DatasetStatus(dataset=name, contract_error=error)
        self.incidents = open_incidents(self.store, contract, self.status)
        self.open = {each.id for each in self.incidents}

    def send(self) -> Iterator[str]:
        last = {each.subject(): each for each in recent.last_by_subject(self.store.ledger, self.dataset, Alerted)}
        by_team_and_topic = defaultdict[tuple[str, Topic], list[Incident]](list)
        for incident in self.incidents:
            by_team_and_topic[incident.team, incident.topic].append(incident)
        for sent in last.values():
            if sent.open and sent.topic in TOPICS and not (self.elsewhere and sent.topic == BROKEN.name):
                by_team_and_topic.setdefault((sent.team, TOPICS[sent.topic]), [])
        for (team, topic), incidents in by_team_and_topic.items():
            for route in routes_of(team):
                yield from self._send_to_route(
                    team, topic, route, incidents, last.get(alert_subject(team, route.name, topic.name))
                )

    def _send_to_route(
        self, team: str, topic: Topic, route: Route, incidents: Sequence[Incident], last: Alerted | None
    ) -> Iterator[str]:
        failures = last.failures if last else 0
        if route in self.down or (last and failures and self.store.now() < last.at + _backoff(failures)):
            return
        announced = _announced(self.store, self.dataset, last)
        open_count = len(announced)
        messages = (
            self._changes(team, topic, route, incidents, announced)
            if topic.stays_open
            else self._news(route, incidents)
        )
        for pending in messages:
            error = apprise_client.deliver(route, pending.message, pending.thread)
            open_count += 0 if error else len(pending.opened) - len(pending.closed)
            failures = failures + 1 if error else 0
            event = Alerted(
                at=self.store.now(),
                team=team,
                route=route.name,
                topic=topic.name,
                title=pending.message.title,
                opened={} if error else pending.opened,
                closed=() if error else pending.closed,
                rules=() if error else pending.rules,
                open=open_count,
                error=error,
                failures=failures,
            )
            # Recorded after sending: a crash between the two repeats a message, and never loses one.
            yield printable(self.store.ledger.append(self.dataset, event).describe())
            if error:
                self.down.add(route)
                return

    def _changes(
        self, team: str, topic: Topic, route: Route, incidents: Sequence[Incident], announced: dict[str, _Announcement]
    ) -> Iterator[_PendingMessage]:
        new = [each for each in incidents if each.id not in announced]
        # An incident ends for everybody at once: a team whose own rule now passes must not hear that all is well.
        ended = [name for name in announced if name not in self.open] if self.status.synced else []
        if not (new or ended):
            return
        traits = apprise_client.traits_of(route)
        threaded = traits.pages or traits.resolves
        open_partitions = set() if threaded else {each.partition for each in incidents}
        relapsed = tuple(name for name in ended if announced[name].partition in open_partitions)
        if new and (topic.pages or not traits.pages):
            opened = {each.id: each.partition for each in new}
            yield _PendingMessage(self.writer.alert(new), _thread(self.dataset, team, opened), opened, relapsed)
        groups = {"": [name for name in ended if name not in relapsed]}
        if threaded:  # A page is resolved when all that it announced has ended.
            groups = defaultdict(list)
            if traits.resolves:
                for name, announcement in announced.items():
                    groups[announcement.thread].append(name)
        for thread, names in groups.items():
            if names and set(names) <= set(ended):
                message = self.writer.recovery(
                    topic, team, [announced[name].partition for name in names], len(incidents)
                )
                yield _PendingMessage(message, thread, closed=tuple(names))

    def _news(self, route: Route, incidents: Sequence[Incident]) -> Iterator[_PendingMessage]:
        subject = alert_subject(incidents[0].team, route.name, incidents[0].topic.name)
        sent = recent.since(self.store.ledger, self.dataset, Alerted, self.store.now() - 2 * NOTICE_WINDOW)

        def is_news(incident: Incident) -> bool:
            near = (each for each in sent if each.subject() == subject and each.at > incident.since - NOTICE_WINDOW)
            return bool(incident.news - {rule for each in near for rule in each.rules})

        if (new := list(filter(is_news, incidents))) and not apprise_client.traits_of(route).pages:
            rules = sorted({name for each in new for name in each.news})
            yield _PendingMessage(self.writer.alert(new), "", rules=tuple(rules))


def _backoff(failures: int) -> timedelta:
    return timedelta(minutes=min(2 ** (failures - 1), _MAX_BACKOFF_MINUTES))


def _thread(dataset: str, team: str, opened: dict[str, str]) -> str:
    return digest([dataset, team, sorted(opened)])[:32]


def _announced(store: Store, dataset: str, last: Alerted | None) -> dict[str, _Announcement]:
    """The incidents that were announced to a route and not yet closed."""
    announced: dict[str, _Announcement] = {}
    if not (last and last.open):
        return announced
    for sent in reversed(store.ledger.find(dataset, Alerted, subject=last.subject())):
        thread = _thread(dataset, sent.team, sent.opened)
        announced |= {name: _Announcement(partition, thread) for name, partition in sent.opened.items()}
        for name in sent.closed:
            announced.pop(name, None)
    return announced
