"""Reconcile queries on DataFusion, which ships inside deltalake."""

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.common.parallel import start_daemon
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.engines.duckdb import EngineError, timeout_error
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.files.cache import local_copy, temporary_folder


def run(contract: Contract, candidate: Candidate, select: str) -> pa.Table:
    def work() -> pa.Table:
        try:
            return _run(contract, candidate, select)
        except BaseException as error:  # A Rust panic is no Exception.
            raise EngineError(" ".join(str(error).split())[:500], quotes_data=True) from None

    try:
        # A query cannot be cancelled, so one that overruns is left behind.
        return start_daemon(work).result(contract.timeout_seconds)
    except TimeoutError:
        raise timeout_error(contract.timeout_seconds) from None


def _run(contract: Contract, candidate: Candidate, select: str) -> pa.Table:
    from deltalake import QueryBuilder

    session = QueryBuilder()
    with temporary_folder() as empty:
        if candidate.slice.files:
            folder = local_copy(candidate.folder / "data")
        else:
            folder = empty
            pq.write_table(contract.arrow_schema.empty_table(), folder / "empty.parquet")
        columns = _select_list(contract, dict(candidate.manifest.layout))
        for statement in (
            # Otherwise count(*), min and max come from the files' statistics, not from their rows.
            "SET datafusion.execution.collect_statistics = false",
            f"SET datafusion.execution.time_zone = {sql_value(contract.timezone)}",
            f"CREATE EXTERNAL TABLE __gate_files STORED AS PARQUET LOCATION {sql_value(folder.as_uri() + '/')}",
            f"CREATE VIEW batch AS SELECT {columns} FROM __gate_files",
            f"CREATE VIEW {quoted(contract.dataset)} AS SELECT * FROM batch",
        ):
            session.execute(statement).read_all()
        return pa.table(session.execute(select).read_all())


def _select_list(contract: Contract, stored: dict[str, str]) -> str:
    columns = []
    for column in contract.columns:
        value = quoted(column.name) if column.name in stored else "NULL"
        if column.kind == "timestamp":
            zoned = f'Timestamp(Microsecond, Some("{contract.timezone}"))'
            value = f"arrow_cast({value}, {sql_value(zoned)})"
        # DataFusion lowers unquoted names and then matches exactly, so a column goes by both spellings.
        columns += [f"{value} AS {quoted(name)}" for name in dict.fromkeys([column.name, column.name.lower()])]
    return ", ".join(columns)
