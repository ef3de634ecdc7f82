"""Publish partition after partition, with one sync for those that follow each other quickly.

Each has its own audit and release. A sync slows as the table grows, and soon takes longer than a small partition does.
"""

from contextlib import AbstractContextManager, suppress
from time import monotonic

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.records.report import Report
from gate_pipeline.serving.sync import sync
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing

#: A sync is put off only if the partition took less than this,
QUICK_SECONDS = 1.0
#: the last sync is more recent than this,
WAIT_SECONDS = 3.0
#: and the next delivery is smaller than this.
LARGE_BYTES = 8 << 20


class BatchedPublisher(AbstractContextManager["BatchedPublisher"]):
    """Holds reports back until their releases are synced. Each method returns those that are ready, in order."""

    def __init__(self, gate: Gate, contract: Contract) -> None:
        self._gate, self._dataset = gate, contract.dataset
        self._held: list[Report] = []
        self._synced_at: float | None = None
        self._last_at = monotonic()

    def __exit__(self, *error: object) -> None:
        """Serve what was released, even if the range is interrupted."""
        with suppress(GateError):
            self.flush()

    def flush_if_large(self, landing: Landing) -> list[Report]:
        return self.flush() if sum(file.bytes for file in landing.event.raw) >= LARGE_BYTES else []

    def publish(self, generation: Generation) -> list[Report]:
        if self._synced_at is None:
            # The first goes the whole way, so that a table which cannot take a release stops the range before any.
            report = self._gate.publish(generation)
            self._synced_at = self._last_at = monotonic()
            return [report]
        self._held += self._gate.publish_together([generation], sync_later=True)
        started, self._last_at = self._last_at, monotonic()
        can_wait = self._last_at - started < QUICK_SECONDS and self._last_at - self._synced_at < WAIT_SECONDS
        return [] if can_wait else self.flush()

    def add_report(self, report: Report) -> list[Report]:
        """Queue a report that needs no sync behind those that do."""
        if not self._held:
            return [report]
        self._held.append(report)
        return []

    def flush(self) -> list[Report]:
        """Sync the held releases. If that fails, their reports stay held for the next try."""
        if self._held:
            with translate_os_errors():
                sync(self._gate.store, self._dataset)
            self._synced_at = self._last_at = monotonic()
        return self.drain()

    def drain(self) -> list[Report]:
        """Hand over the held reports, synced or not."""
        held, self._held = self._held, []
        return held
