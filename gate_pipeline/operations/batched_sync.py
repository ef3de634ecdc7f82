"""Publishing partition after partition, with one sync for those that follow each other quickly.

Each still has its own audit and release. But a sync takes longer the more is served, and longer than a small day does.
"""

from contextlib import suppress
from time import monotonic
from typing import Self

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.records.report import Report
from gate_pipeline.serving.sync import sync
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing

#: A release waits for its sync only if its partition took less than the first, and the oldest less than the second.
QUICK_SECONDS, WAIT_SECONDS = 1.0, 3.0
#: Nor does it wait for a delivery of this size to be built.
LARGE_BYTES = 8 << 20


class Pacer:
    """Each method returns the reports that are now true for readers, in the order that they were made."""

    def __init__(self, gate: Gate, contract: Contract) -> None:
        self._gate, self._dataset = gate, contract.dataset
        self._held: list[Report] = []
        self._synced_at: float | None = None
        self._last_at = monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """However the range ends, as by Ctrl-C, what it released is served."""
        with suppress(GateError):
            self.finish()

    def before(self, landing: Landing) -> list[Report]:
        return self.finish() if sum(file.bytes for file in landing.event.raw) >= LARGE_BYTES else []

    def publish(self, generation: Generation) -> list[Report]:
        if self._synced_at is None:
            # The first goes the whole way, so that a table which cannot take a release stops the range before any.
            report = self._gate.publish(generation)
            self._synced_at = self._last_at = monotonic()
            return [report]
        self._held += self._gate.publish_together([generation], sync_later=True)
        now, before, self._last_at = monotonic(), self._last_at, monotonic()
        return [] if now - before < QUICK_SECONDS and now - self._synced_at < WAIT_SECONDS else self.finish()

    def tell(self, report: Report) -> list[Report]:
        """A report that needs no sync of its own."""
        if not self._held:
            return [report]
        self._held.append(report)
        return []

    def finish(self) -> list[Report]:
        """If the sync fails, the reports stay held, and the next one tries again."""
        if self._held:
            with translate_os_errors():
                sync(self._gate.store, self._dataset)
            self._synced_at = self._last_at = monotonic()
        return self.drain()

    def drain(self) -> list[Report]:
        """The reports that are held, synced or not."""
        held, self._held = self._held, []
        return held
