"""A derived dataset's delivery: the result of its query over what other datasets serve."""

from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq

from gate_pipeline.audit.context import parameters, served_table
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Calendar, Partition, span_of
from gate_pipeline.contract.rules import inputs_of
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.records.events import Landed, Requeried
from gate_pipeline.sources.delivery import Delivery, Input
from gate_pipeline.store import landings
from gate_pipeline.store.served_state import ServedState
from gate_pipeline.store.store import Store


def is_current(store: Store, contract: Contract, landed: Landed | None) -> bool:
    """Whether the same query would read the same releases again."""
    assert contract.source.sql
    releases = {name: store.ledger.release(name) for name in inputs_of(contract)}
    same = landed is not None and _last_asked(store, contract, landed) == (contract.source.sql, releases)
    return same and not sql.query(contract.source.sql).uses("now")


def _last_asked(store: Store, contract: Contract, landed: Landed) -> tuple[str | None, dict[str, int]]:
    last = store.ledger.last(contract.dataset, Requeried, partition=landed.partition, landing=landed.landing) or landed
    return last.query, last.inputs


def land(store: Store, contract: Contract, partition: str, spare: Path, correction: bool) -> landings.Landing:
    """Land the query's result, unless it could not have changed, and return the partition's latest landing."""
    dataset, query = contract.dataset, contract.source.sql
    assert query
    latest = store.ledger.last(dataset, Landed, partition=partition)
    if latest and is_current(store, contract, landings.last_from_source(store, dataset, partition)):
        return landings.Landing(contract, latest)
    result, inputs = query_result(store, contract, span_of(contract, partition), spare)
    landing = landings.land(
        store, contract, partition, result, "source", query=query, inputs=inputs, correction=correction
    )
    known = landings.last_from_source(store, dataset, partition)
    if known and _last_asked(store, contract, known) != (query, inputs):
        # Without this the partition would count as out of date, and be queried, for ever.
        again = Requeried(at=store.now(), partition=partition, landing=known.landing, query=query, inputs=inputs)
        store.ledger.append(dataset, again)
    return landing


def query_result(
    store: Store, contract: Contract, span: Partition | None, folder: Path
) -> tuple[Delivery, dict[str, int]]:
    """Run the query into a file in `folder`. Also returns the release of each input."""
    assert contract.source.sql
    snapshot, path = ServedState(store, contract), folder / "query.parquet"
    folder.mkdir(parents=True, exist_ok=True)
    with DuckDB([snapshot.root], contract.timezone, contract.timeout_seconds) as engine:
        try:
            for name in sorted(inputs_of(contract)):
                engine.define(name, _input(snapshot, name, contract, span))
            select = sql.query(contract.source.sql).render(parameters(span, store.now()))
            # In a fixed order the same rows are the same bytes, and so no new landing.
            batches = engine.stream(f"SELECT * FROM {select} ORDER BY ALL")
            with pq.ParquetWriter(str(path), next(batches).schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        except EngineError as error:
            raise UsageError(f"source.sql of {contract.name} failed: {error.without_data()}") from None
    return Delivery([Input(path.name, path)]), {name: snapshot.basis[name] for name in inputs_of(contract)}


def _input(snapshot: ServedState, name: str, contract: Contract, span: Partition | None) -> str:
    parent, slices = snapshot.contract(name), snapshot.slices(name)
    if parent is None or not slices:
        raise MissingDelivery(f"its input {name} serves nothing yet")
    if span and parent.accumulates:
        # Rows computed from an input with a hole in it would be wrong, not merely late.
        calendar, served = Calendar(parent), {each.partition for each in slices}
        for needed in calendar.overlapping(span):
            if needed.key not in served and calendar.expected(needed):
                raise MissingDelivery(f"its input {name} does not serve {needed.key} yet")
    return served_table(parent, slices)


def partitions_with_inputs(store: Store, contract: Contract, now: datetime) -> list[Partition]:
    """The partitions for which some partitioned input serves rows; or all, if no input accumulates."""
    calendar, found, partitioned = Calendar(contract), set[Partition](), False
    for name in inputs_of(contract):
        parent = store.ledger.released_contract(name, store.ledger.release(name))
        if parent is None:
            return []
        partitioned |= parent.accumulates
        for pointer in store.ledger.served(name) if parent.accumulates else ():
            span = span_of(parent, pointer.partition)
            found.update(calendar.overlapping(span) if span else ())
    return sorted(each for each in found if each.start <= now) if partitioned else calendar.between(None, None, now)
