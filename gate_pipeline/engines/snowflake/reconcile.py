"""Reconcile queries on Snowflake, which gets the columns that a query reads in a temporary table.

The stage and the table end with the session, so nothing has to be dropped, even after a run that is killed.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.engines import relations, servers
from gate_pipeline.engines.duckdb import EngineError, timeout_error
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.engines.snowflake.account import SETTING, Account, configured_account
from gate_pipeline.engines.transpiler import snowflake_name, transpile
from gate_pipeline.errors import GateError
from gate_pipeline.files.cache import local_copy
from gate_pipeline.records.manifest import Layout

_TYPES = {
    "BLOB": "BINARY",
    "TIMESTAMP": "TIMESTAMP_NTZ",
    # TIMESTAMP_TZ would keep UTC's offset, and so have its days in UTC and not in the contract's zone.
    "TIMESTAMPTZ": "TIMESTAMP_LTZ",
}
# By default, Snowflake reads bytes as text, and a timestamp as a number of unknown unit.
_FORMAT = "TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE"
#: The connector holds a whole file in memory while it sends it.
_FILE_BYTES = 32 << 20
_CANCELLED = "57014"
#: A lost connection, a refused login, and no warehouse.
_SESSION_FAULTS = ("08", "28", "57")
_QUERY_FAULT = "42"
_VALUE_FAULT = "22"


def run(contract: Contract, candidate: Candidate, select: str) -> tuple[pa.Table, str]:
    """The query's result, and Snowflake's version."""
    account = configured_account()
    table = servers.new_table_name()
    names = sql.query(select).names
    read = {name: _TYPES.get(kind, kind) for name, kind in relations.flat_layout(contract) if name.lower() in names}
    layout = tuple((name, _TYPES.get(kind, kind)) for name, kind in candidate.manifest.layout if name in read)
    text = transpile(select, "snowflake", _select_sql(read, layout, table), contract.dataset)
    has_data = False
    try:
        with closing(account.connect(contract)) as session:
            cursor = session.cursor()
            [(version,)] = cursor.execute("SELECT CURRENT_VERSION()").fetchall()
            _create(cursor, table, layout)
            has_data = True
            _load(cursor, table, layout, candidate)
            rows = cursor.execute(text).fetchall()
            return servers.result_table(rows, len(cursor.description)), str(version)
    except (EngineError, GateError):
        raise
    except Exception as error:
        raise _engine_error(error, account, contract.timeout_seconds, has_data=has_data) from None


def _select_sql(read: Mapping[str, str], layout: Layout, table: str) -> str:
    aliases = relations.positional_names(layout)
    columns = {snowflake_name(name): aliases.get(name, f"CAST(NULL AS {kind})") for name, kind in read.items()}
    return servers.batch_sql(columns or {"PRESENT": "present"}, table)


def _create(cursor: Any, table: str, layout: Layout) -> None:
    """Create a stage, and a table with these columns, named by position. `present` is true in every row."""
    columns = "".join(f", c{index} {kind}" for index, (_, kind) in enumerate(layout))
    # The schema's own collation could make 'a' equal 'A'.
    cursor.execute(f"CREATE TEMPORARY TABLE {table} (present BOOLEAN{columns}) DEFAULT_DDL_COLLATION = ''")
    cursor.execute(f"CREATE TEMPORARY STAGE {table}")


def _load(cursor: Any, table: str, layout: Layout, candidate: Candidate) -> None:
    sent = {f"c{index}": 0 for index in range(len(layout))}
    for number, rows in enumerate(_pieces(candidate, [name for name, _ in layout])):
        for name in sent:
            sent[name] += rows.num_rows - rows[name].null_count
        file = io.BytesIO()
        pq.write_table(rows, file, store_schema=False)
        file.seek(0)
        cursor.execute(f"PUT 'file://{number}.parquet' @{table} AUTO_COMPRESS = FALSE", file_stream=file)
    values = "".join(f", $1:c{index}::{kind}" for index, (_, kind) in enumerate(layout))
    source = f"SELECT $1:present::BOOLEAN{values} FROM @{table}"
    cursor.execute(f"COPY INTO {table} FROM ({source}) FILE_FORMAT = ({_FORMAT}) PURGE = TRUE")
    # COPY succeeds with a file that did not arrive, and gives nulls for a column that it did not find.
    counts = "".join(f", count({name})" for name in sent)
    [loaded] = cursor.execute(f"SELECT count(*){counts} FROM {table}").fetchall()
    expected = [candidate.manifest.rows.accepted, *sent.values()]
    labels = ["rows", *(f"values of {name}" for name, _ in layout)]
    for label, found, wanted in zip(labels, loaded, expected, strict=True):
        if found != wanted:
            raise EngineError(f"it loaded {found:,} of {wanted:,} {label}", transient=True)


def _pieces(candidate: Candidate, names: list[str]) -> Iterator[pa.Table]:
    """The candidate's rows in tables of bounded size, with these columns named by position."""
    for file in candidate.slice.files:
        held: list[pa.RecordBatch] = []
        size = 0
        with pq.ParquetFile(local_copy(file)) as reader:
            for batch in reader.iter_batches(8192, columns=names):
                columns = {f"c{index}": batch[name] for index, name in enumerate(names)}
                held.append(pa.record_batch({"present": pa.repeat(True, batch.num_rows), **columns}))
                size += held[-1].nbytes
                if size >= _FILE_BYTES:
                    yield pa.Table.from_batches(held)
                    held.clear()
                    size = 0
        if held:
            yield pa.Table.from_batches(held)


def _engine_error(error: Exception, account: Account, seconds: float, *, has_data: bool) -> EngineError:
    """The SQLSTATE's first two characters say whether the fault is the session's, the query's or a value's."""
    state = str(getattr(error, "sqlstate", ""))
    message = account.connection.redact(str(getattr(error, "raw_msg", None) or error))
    if state == _CANCELLED:
        return timeout_error(seconds)
    if not has_data or state[:2] in _SESSION_FAULTS:
        return EngineError(f"{message}. See that Snowflake is up and that {SETTING} is right", transient=True)
    permanent = state[:2] in (_QUERY_FAULT, _VALUE_FAULT)
    return EngineError(f"Snowflake Error: {message}", quotes_data=state[:2] != _QUERY_FAULT, transient=not permanent)
