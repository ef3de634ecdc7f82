"""The served tables as they were at a past time, read from the generations that the ledger names."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time

from gate_pipeline.engines.relations import key_by_file, table
from gate_pipeline.errors import UsageError
from gate_pipeline.records.events import Released
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.serving.tables import tables_of
from gate_pipeline.store.store import Store


def instant(when: str | date | datetime) -> datetime:
    """A time in UTC unless it has an offset. A bare date means the end of that day."""
    try:
        if isinstance(when, str):
            when = date.fromisoformat(when) if len(when) <= 10 else datetime.fromisoformat(when)
        if not isinstance(when, datetime):
            return datetime.combine(when, time.max, UTC)
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"'{when}' is not a date or a time. Write it like 2026-10-08 or 2026-10-08T17:00.") from None


def tables_as_of(store: Store, moment: datetime, sql: str) -> Iterator[tuple[str, str]]:
    """The name and query of each table that was served then and that the SQL may name."""
    ledger = store.ledger
    named = {word.rsplit("__", 1)[0] for word in re.findall(r"\w+", sql.lower())}  # An audience's table too.
    for dataset in named.intersection(ledger.datasets()):
        released = next((each for each in ledger.find(dataset, Released) if each.at <= moment), None)
        if released is None:
            continue
        contract, served = ledger.contract(dataset, released.contract), ledger.served(dataset, released.release)
        folder = store.generations(dataset)
        if gone := [each for each in served if not (folder / str(each.generation)).is_dir()]:
            raise UsageError(
                f"{dataset} cannot be read as of then: retention has removed generation {gone[0].generation} of "
                f"release {released.release}. To keep a release, use gate pin."
            )
        for each in tables_of(store, contract):
            slices = [each.slice(pointer, store.released(dataset, pointer)) for pointer in reversed(served)]
            yield each.folder.name, table(slices, layout_of(each.contract), key_by_file if contract.partition else None)
