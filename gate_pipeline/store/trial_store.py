"""A store in a temporary folder, in which one dataset's history is run again. The real store is only read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from gate_pipeline.common.graphs import reachable
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.files import folders
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.locations import Location
from gate_pipeline.ledger.database import Database, events, pointers
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.records.alert_events import Alerted
from gate_pipeline.records.events import (
    Activated,
    Approved,
    Audited,
    Built,
    Decided,
    Grouped,
    Released,
    Revoked,
    Waived,
)
from gate_pipeline.records.evidence import ContractRecord
from gate_pipeline.records.upkeep_events import Compacted, RolledBack
from gate_pipeline.settings import SQLITE_FILE, Settings
from gate_pipeline.store.store import Store

#: What was made of the deliveries, as opposed to what was delivered. The trial starts without it.
_OUTCOMES = (Activated, Approved, Grouped, Built, Audited, Decided, Released, RolledBack, Compacted)
_RESPONSES = (Waived, Revoked, Alerted)


class _PinnedLedger(Ledger):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        #: For other datasets, the release that passes for their last.
        self.pinned: dict[str, int] = {}

    def release(self, dataset: str) -> int:
        return self.pinned.get(dataset) or super().release(dataset)


class TrialStore(Store):
    """It has the dataset's landings, with the contract active and nothing released, and the datasets that it reads."""

    def __init__(self, real: Store, settings: Settings, folder: Path, contract: Contract) -> None:
        self._time = real.now()
        super().__init__(replace(settings, store=folder, ledger=folder / SQLITE_FILE), lambda: self._time)
        self._real = real
        self._dataset = contract.dataset
        self.ledger: _PinnedLedger = _PinnedLedger(self.ledger.database)
        self.readable = [self.restricted, real.restricted]
        self._is_stored = cache(self._find_stored)
        #: The datasets that were read as they are today, because their state at the time is not there.
        self.read_as_today: set[str] = set()
        self.prepare()
        self._copy_ledger(contract)
        self._releases = {name: self.ledger.find(name, Released) for name in datasets_read(contract)}

    def raw(self, dataset: str) -> Location:
        return self._real.raw(dataset)

    def generations(self, dataset: str) -> Location:
        return super().generations(dataset) if dataset == self._dataset else self._real.generations(dataset)

    def travel_to(self, time: datetime) -> None:
        """Set the clock, and have the other datasets read as they were served then."""
        self._time = time
        for name, releases in self._releases.items():
            release = next((each.release for each in releases if each.at <= time), 0)
            if not (release and all(self._is_stored(name, p.generation) for p in self.ledger.served(name, release))):
                release = 0
                self.read_as_today.update([name] if releases else [])
            self.ledger.pinned[name] = release

    def _find_stored(self, dataset: str, generation: str) -> bool:
        built = self.ledger.last(dataset, Built, subject=generation)
        return built is not None and folders.is_installed(self.generations(dataset) / generation, built.digests)

    def _copy_ledger(self, contract: Contract) -> None:
        real = self._real.ledger
        with self.ledger.transaction() as connection:
            for name in _upstream(real, contract):
                for table in (events, pointers):
                    if rows := real.database.read(sa.select(table).where(table.c.dataset == name)):
                        connection.execute(table.insert(), [dict(zip(table.c.keys(), r, strict=True)) for r in rows])
            reads = tuple(sorted(datasets_read(contract)))
            record = ContractRecord.of(contract)
            self.ledger.append(self._dataset, Activated(at=self._time, contract=record, read_ns=0, reads=reads))
            for entry in real.history(self._dataset):
                if not isinstance(entry.event, _OUTCOMES + _RESPONSES):
                    self.ledger.append(self._dataset, entry.event)


def _upstream(ledger: Ledger, contract: Contract) -> set[str]:
    """The datasets that the contract reads, and those that they ever read."""

    def ever_read(name: str) -> set[str]:
        return {read for event in ledger.find(name, Activated) for read in event.reads} - {contract.dataset}

    return reachable(datasets_read(contract), ever_read)


@contextmanager
def open_trial_store(real: Store, settings: Settings, contract: Contract) -> Iterator[TrialStore]:
    with temporary_folder() as folder:
        yield TrialStore(real, settings, folder, contract)
