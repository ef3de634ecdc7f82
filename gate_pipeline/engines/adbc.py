"""A session with PostgreSQL by ADBC, in which a source's query runs or a target is loaded.

It uses the driver's low-level interface, since its DB-API modules import pandas and Polars.
"""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gate_pipeline.intake.arrays import from_strings

if TYPE_CHECKING:
    from adbc_driver_manager import AdbcConnection, AdbcStatement


@contextmanager
def connect(url: str) -> Iterator["AdbcConnection"]:
    """Connect. Every statement is part of a transaction, which is rolled back unless it is committed."""
    import adbc_driver_postgresql
    from adbc_driver_manager import AdbcConnection

    with adbc_driver_postgresql.connect(url) as database, AdbcConnection(database) as connection:
        connection.set_autocommit(False)
        yield connection


class AdbcSession:
    """Its failures are the driver's own errors, which may quote a row or the URL."""

    def __init__(self, connection: "AdbcConnection") -> None:
        self.connection = connection

    def begin(self, isolation: str, settings: Mapping[str, str]) -> None:
        """Start a transaction."""
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        self.configure(settings)

    def configure(self, settings: Mapping[str, str]) -> None:
        """Set these until the transaction ends, and no longer, so that a pooler may stand in between."""
        with self.statement("SELECT set_config($1, $2, true)") as statement:
            columns = [from_strings(list(settings)), from_strings(list(settings.values()))]
            statement.bind(pa.record_batch(columns, ["name", "value"]))
            statement.execute_update()

    def execute(self, sql: str) -> int:
        """Run a statement, and return how many rows it changed."""
        with self.statement(sql) as statement:
            return int(statement.execute_update())

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return [row for batch in self.stream(sql) for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)]

    def stream(self, sql: str) -> Generator[pa.RecordBatch]:
        from adbc_driver_manager._reader import AdbcRecordBatchReader  # Unlike Arrow's, it raises with the SQLSTATE.

        with self.statement(sql) as statement:
            handle, _ = statement.execute_query()
            with AdbcRecordBatchReader._import_from_c(handle.address) as reader, suppress(StopIteration):
                while True:
                    yield reader.read_next_batch()

    @contextmanager
    def statement(self, sql: str | None = None) -> Iterator["AdbcStatement"]:
        from adbc_driver_manager import AdbcStatement

        with AdbcStatement(self.connection) as statement:
            if sql:
                statement.set_sql_query(sql)
            yield statement
