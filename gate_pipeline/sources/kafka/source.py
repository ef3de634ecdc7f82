"""The source `source.topic`: ranges of offsets, of which the ledger is the only record."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from gate_pipeline import settings
from gate_pipeline.common.connections import connection
from gate_pipeline.common.extras import require_extra
from gate_pipeline.common.retry import ATTEMPTS
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import delivery_of, delivery_unit
from gate_pipeline.errors import Unavailable
from gate_pipeline.files.digests import digest
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.intake.formats.message_files import SUFFIX, MessageWriter, OffsetRange, WriterSchema
from gate_pipeline.records.events import Landed
from gate_pipeline.sources.kafka import batches
from gate_pipeline.sources.kafka.position import Backlog, Bounds, Position, TopicState, backlog_of
from gate_pipeline.sources.source import Arrival, Cursor, Fetched, Source
from gate_pipeline.store import gaps

if TYPE_CHECKING:
    from gate_pipeline.sources.kafka.cluster import Cluster
    from gate_pipeline.sources.kafka.schema_registry import SchemaRegistry

#: How long a run's request waits for an answer, and how long one does that only looks.
_RUN_SECONDS, _LOOK_SECONDS = 10, 3
_PREFIX = "batch-"
_LOG = logging.getLogger("gate_pipeline.kafka")


class TopicSource(Source):
    is_pulled = True
    dagster_kind = "kafka"
    how_to_deliver = "produce a message"
    how_to_correct = "amend the rows, edit the contract, or withdraw the batch"

    @staticmethod
    def address(contract: Contract) -> str:
        return contract.source.topic or ""

    @property
    def _topic(self) -> str:
        return self.address(self.contract)

    def why_empty(self) -> str:
        return f"the topic {self._topic} has no messages"

    def backlog(self) -> Backlog:
        """What a run would read now. It waits only briefly for the broker."""
        positions = self._positions()
        # The ledger first: a batch that landed after the broker answered would seem to lie beyond the topic's end.
        newest = list(islice(positions, 1))
        with self._connect(_LOOK_SECONDS) as cluster:
            return backlog_of(cluster.describe(self._topic), chain(newest, positions))

    def poll_feed(self, now: float) -> Arrival | None:
        backlog = self.backlog()
        batch = self.contract.source.batch
        unread = sum(backlog.unread.values())
        last = next(self._landings(), None)
        # A landing from the future, by another host's clock, must not hold the topic up.
        is_time = last is None or not 0 <= (self.store.now() - last.at).total_seconds() < batch.seconds
        if unread >= batch.records or (is_time and (unread or backlog.has_loss)):
            # Not the backlog's end: on a busy topic, a run that fails would then be retried without a pause.
            return Arrival("files", "new messages", digest([backlog.state.identity, last and last.partition]))
        if owing := batches.owing_dead_letters(self.store, self.contract):
            return Arrival("files", "dead letters are owed", digest([pointer.generation for pointer in owing]))
        return None

    def pull(self, scratch: Path) -> Iterator[tuple[str, Fetched]]:
        registry = self._registry()
        scratch.mkdir(exist_ok=True)
        path = scratch / "batch"
        with self._connect(_RUN_SECONDS) as cluster:
            first = state = cluster.describe(self._topic)
            if registry:
                yield from self._with_found_schemas(registry, path)
            failures = 0
            while True:
                backlog = backlog_of(state, self._positions())
                # A run ends, however fast the topic grows.
                backlog = replace(backlog, state=_ending_as(first, state))
                if not (any(backlog.unread.values()) or (backlog.has_loss and state is first)):
                    break
                offsets = self._write_batch(cluster, registry, backlog, path)
                position = backlog.position(offsets)
                state = cluster.describe(self._topic)
                # If the topic was made again meanwhile, the batch may hold messages of both.
                if position.is_of(state) and (offsets != backlog.starts or backlog.has_loss):
                    yield _pulled(self._next_name(), path, position)
                elif (failures := failures + 1) >= ATTEMPTS:
                    raise cluster.connection.unavailable(f"the offsets of {self._topic} keep changing as it is read")
            if backlog.previous:  # Even if nothing was new: the run before may have died, or the commit expired.
                self._commit(cluster, backlog.previous.offsets)

    def finish_run(self) -> None:
        if owing := batches.owing_dead_letters(self.store, self.contract):
            with require_extra("kafka", self._needs_extra):
                from gate_pipeline.sources.kafka.dead_letters import send_dead_letters
            send_dead_letters(self.store, self.contract, owing, _patience(_RUN_SECONDS))

    def _write_batch(
        self, cluster: "Cluster", registry: "SchemaRegistry | None", backlog: Backlog, path: Path
    ) -> dict[int, int]:
        """Write the next batch to the file, and return each partition's next offset."""
        with path.open("wb") as stream:
            writer = MessageWriter(stream, self._topic)
            offsets = cluster.read(backlog, self.contract.source.batch.records, writer.add)
            ranges = [
                OffsetRange(partition=partition, start=start, end=offsets[partition])
                for partition, start in sorted(backlog.starts.items())
                if offsets[partition] > start
            ]
            recreated = backlog.recreated or self._awaits_waiver(backlog.state)
            writer.finish(ranges, backlog.gaps, _schemas(registry, writer), backlog.truncated, recreated)
        return offsets

    def _awaits_waiver(self, state: TopicState) -> bool:
        """Whether the topic has taken another's place, and none of it is served. It may be a mirror or a mistake."""
        if self.contract.delivery.holds:  # Its first batch holds the rest.
            return False
        follows_another = False
        for landed in self._landings():
            position = Position.from_stored(landed.position or {})
            if position.topic == state.name:
                follows_another = not position.is_of(state)
                pointer = self.store.ledger.pointer(self.contract.dataset, landed.partition)
                if pointer and pointer.generation and not follows_another:
                    return False
        return follows_another

    def _with_found_schemas(self, registry: "SchemaRegistry", path: Path) -> Iterator[tuple[str, Fetched]]:
        """Each refused batch again, if the registry now has a schema that it was landed without."""
        for unit, refusal in gaps.refusals(self.store, self.contract).items():
            landed = self.store.ledger.last(self.contract.dataset, Landed, partition=unit)
            if not (landed and gaps.is_at_fault(refusal)):
                continue
            with batches.open_batch(self.store, self.contract.dataset, landed) as batch:
                if batch is None or not registry.schemas(batch.summary.missing_schemas):
                    continue
                old = batch.summary
                with path.open("wb") as stream:
                    writer = MessageWriter(stream, old.topic)
                    for rows in batch.batches():
                        for message in batches.messages_of(rows):
                            writer.add(message)
                    schemas = _schemas(registry, writer) | old.schemas
                    writer.finish(old.ranges, old.gaps, schemas, old.truncated, old.recreated)
            yield _pulled(delivery_of(unit) or "", path, None)

    def _commit(self, cluster: "Cluster", offsets: Mapping[int, int]) -> None:
        try:
            cluster.commit(self._topic, offsets)
        except Unavailable as error:
            _LOG.warning(
                "%s: offsets were not committed, which only lag monitors notice. %s", self.contract.name, error
            )

    def _landings(self) -> Iterator[Landed]:
        """The batches, newest first. Only a first landing moves the position: a correction may repeat an old one."""
        seen = set()
        for limit in (4, None):
            for landed in self.store.ledger.find(self.contract.dataset, Landed, limit, landing=1):
                if "topic" in (landed.position or ()) and landed.partition not in seen:
                    seen.add(landed.partition)
                    yield landed

    def _positions(self) -> Iterator[Position]:
        return (Position.from_stored(landed.position or {}) for landed in self._landings())

    def _next_name(self) -> str:
        """Names sort as the batches were read. One that was given to a file by hand is passed over."""
        last = next(self._landings(), None)
        number = int(last.partition.rpartition(_PREFIX)[2]) if last else 0
        names = (f"{_PREFIX}{following:08}" for following in count(number + 1))
        ledger, dataset = self.store.ledger, self.contract.dataset
        return next(name for name in names if not ledger.last(dataset, Landed, partition=delivery_unit(name)))

    @property
    def _needs_extra(self) -> str:
        return f"The connection {self.contract.source.connection}"

    def _connect(self, seconds: float) -> AbstractContextManager["Cluster"]:
        with require_extra("kafka", self._needs_extra):
            from gate_pipeline.sources.kafka.cluster import connect
        broker = connection(self.contract.source.connection or "")
        return connect(broker, f"gate-pipeline.{self.contract.dataset}", _patience(seconds))

    def _registry(self) -> "SchemaRegistry | None":
        from gate_pipeline.sources.kafka.schema_registry import SchemaRegistry

        name = self.contract.source.registry
        return SchemaRegistry(connection(name), _patience(_RUN_SECONDS)) if name else None


def _patience(seconds: float) -> float:
    return min(seconds, settings.RETRY_SECONDS.read())


def _ending_as(first: TopicState, state: TopicState) -> TopicState:
    """The topic without what has been written since an earlier look."""
    if first.identity != state.identity:
        return state
    ends = {partition: bounds.end for partition, bounds in first.bounds.items()}
    bounds = {key: Bounds(start, min(end, ends.get(key, 0))) for key, (start, end) in state.bounds.items()}
    return replace(state, bounds=bounds)


def _schemas(registry: "SchemaRegistry | None", writer: MessageWriter) -> dict[int, WriterSchema]:
    return registry.schemas(sorted(writer.value_schema_ids | writer.key_schema_ids)) if registry else {}


def _pulled(name: str, path: Path, position: Position | None) -> tuple[str, Fetched]:
    cursor = Cursor(position=position.stored() if position else None)
    return name, Fetched(Delivery([Input(name + SUFFIX, path)]), cursor)
