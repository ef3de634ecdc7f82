"""The source `source.sql`: a query over what other datasets serve."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.audit.context import sql_parameters
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition, partitioning_of, sorted_keys
from gate_pipeline.contract.rules import inputs_of
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import served_table
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.digests import digest
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.events import Landed, Requeried
from gate_pipeline.sources.column_errors import translate_column_errors
from gate_pipeline.sources.duckdb_columns import exact_select_list, out_of_range_error
from gate_pipeline.sources.source import Arrival, Cursor, Fetched, Source
from gate_pipeline.store import landings
from gate_pipeline.store.served_state import ServedState


class DerivedSource(Source):
    dagster_kind = "sql"
    how_to_deliver = "publish its inputs"
    how_to_correct = "correct its inputs or its query"

    @staticmethod
    def address(contract: Contract) -> str:
        return " ".join((contract.source.sql or "").split())

    @property
    def query(self) -> str:
        assert self.contract.source.sql
        return self.contract.source.sql

    def partitions(self) -> list[str]:
        """The partitions for which some partitioned input serves rows; or all, if no input keeps its periods."""
        ledger, own, now = self.store.ledger, partitioning_of(self.contract), self.store.now()
        parents = [ledger.released_contract(name) for name in inputs_of(self.contract)]
        if None in parents:
            return []
        accumulating = [parent for parent in parents if parent and partitioning_of(parent).keeps_history]
        if not (accumulating and own.calendar):
            return [partition.key for partition in own.between(None, None, now)]
        found: set[Partition] = set()
        for parent in accumulating:
            for key in {key for pointer in ledger.served(parent.dataset) for key in pointer.partitions}:
                if theirs := partitioning_of(parent).find(key):
                    found.update(own.overlapping(theirs))
        return sorted_keys(partition.key for partition in found if partition.has_begun(now))

    def has_new(self, partition: str) -> bool:
        landed = landings.last_from_source(self.store, self.contract.dataset, partition)
        if landed is None or sql.query(self.query).uses("now"):
            return True
        return self._last_cursor(landed) != Cursor(self.query, self._input_releases())

    def poll(self, partition: str, settle_seconds: float, now: float) -> Arrival | None:
        releases = self._input_releases()
        if all(releases.values()) and self.has_new(partition):
            return Arrival("inputs", "an input has a new release", digest([releases, self.query]))
        return None

    def fetch(self, partition: str, scratch: Path) -> Fetched | None:
        if not self.has_new(partition):
            return None
        contract = self.contract
        own = partitioning_of(contract).find(partition)
        served = ServedState(self.store, contract)
        path = scratch / "query.parquet"
        scratch.mkdir(parents=True, exist_ok=True)
        with DuckDB(served.roots, contract.timezone, contract.timeout_seconds) as engine:
            try:
                for name in sorted(inputs_of(contract)):
                    engine.define(name, _input_table(served, name, own))
                select = sql.query(self.query).render(sql_parameters(own, self.store.now()))
                _write_result(engine, select, path, f"source.sql of {contract.name}")
            except EngineError as error:
                raise UsageError(f"source.sql of {contract.name} failed: {error.redacted_message()}") from None
        releases = {name: served.basis[name] for name in inputs_of(contract)}
        return Fetched(Delivery([Input(path.name, path)]), Cursor(self.query, releases))

    def why_empty(self) -> str:
        return "its inputs serve nothing yet"

    def record_cursor(self, partition: str, cursor: Cursor) -> None:
        """Note that newer inputs gave the same rows. Otherwise the partition would be queried again for ever."""
        landed = landings.last_from_source(self.store, self.contract.dataset, partition)
        if landed and self._last_cursor(landed) != cursor:
            event = Requeried(
                at=self.store.now(), partition=partition, landing=landed.landing, query=self.query, inputs=cursor.inputs
            )
            self.store.ledger.append(self.contract.dataset, event)

    def _input_releases(self) -> dict[str, int]:
        return {name: self.store.ledger.release(name) for name in inputs_of(self.contract)}

    def _last_cursor(self, landed: Landed) -> Cursor:
        ledger = self.store.ledger
        last = (
            ledger.last(self.contract.dataset, Requeried, partition=landed.partition, landing=landed.landing) or landed
        )
        return Cursor(last.query, last.inputs)


def _write_result(engine: DuckDB, select: str, path: Path, whole: str) -> None:
    described = engine.rows(f"DESCRIBE SELECT * FROM {select}")
    names = [column[0] for column in described]
    if select_list := exact_select_list(names, [column[1] for column in described], whole):
        select = f"(SELECT {select_list} FROM {select})"
    # In a fixed order the same rows are the same bytes, and so no new landing.
    batches = engine.stream(f"SELECT * FROM {select} ORDER BY ALL")
    try:
        batch = next(batches)
        with pq.ParquetWriter(str(path), batch.schema) as writer:
            for batch in batches:
                batch.validate(full=True)
                writer.write_batch(batch)
    except EngineError as error:
        raise out_of_range_error(error, names, whole) or error from None
    except pa.ArrowException:
        _refuse_unwritable_column(batch, whole)
        raise


def _refuse_unwritable_column(batch: pa.RecordBatch, whole: str) -> None:
    """Raise for the first column that Parquet cannot hold. Arrow's own error does not say which it is."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        with translate_column_errors(name, whole):
            column.validate(full=True)
            pq.write_table(pa.table([column], [name]), pa.MockOutputStream())


def _input_table(served: ServedState, name: str, own: Partition | None) -> str:
    parent = served.contract(name)
    slices = served.slices(name)
    if parent is None or not slices:
        raise MissingDelivery(f"its input {name} serves nothing yet")
    partitioning = partitioning_of(parent)
    if own and own.period and partitioning.keeps_history:
        # Rows computed from an input with a hole in it would be wrong, not merely late.
        served_keys = {each.partition for each in slices}
        for needed in partitioning.overlapping(own):
            if needed.key not in served_keys and partitioning.expected(needed):
                raise MissingDelivery(f"its input {name} does not serve {needed.key} yet")
    elif own and own.by and own.by == partitioning.by:
        served_values = {partitioning.value_of(each.partition) for each in slices}
        if own.value not in served_values:
            raise MissingDelivery(f"its input {name} serves nothing of {own.value} yet")
    return served_table(parent, slices)
