"""A query's rows from any database that SQLAlchemy has a dialect for, as its driver gives them."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import sqlalchemy as sa

from gate_pipeline.common.extras import require_extra
from gate_pipeline.contract.database_query import QueryText
from gate_pipeline.contract.types import Value
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.sources.column_errors import column_error, translate_column_errors
from gate_pipeline.sources.database.query import RESULT, Query
from gate_pipeline.sources.python_values import from_python

_PLACEHOLDERS = {
    "qmark": "?",
    "format": "%s",
    "pyformat": "%(p{})s",
    "named": ":p{}",
    "numeric": ":{}",
    "numeric_dollar": "${}",
}
_FIRST_ROWS, _MAX_ROWS, _BATCH_BYTES = 100, 20_000, 16 << 20


class _Database:
    """What is assumed of a database that is not known by name. Its transaction is never committed."""

    is_mysql = False

    def __init__(self, query: Query) -> None:
        self.query = query

    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)

    def begin(self, connection: sa.Connection) -> None:
        """Make the session read-only, and limit its time."""

    def parameter(self, value: Value | None) -> object:
        return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value

    def collation(self, parameter: str) -> str:
        """What follows the parameter's placeholder, to say how it is compared."""
        return ""

    def to_arrow(self, values: Sequence[Any], name: str, type_code: object) -> pa.Array:
        return from_python(values)

    def finish(self, connection: sa.Connection, cursor: Any) -> None:
        """Let go of a result, which may not have been read to its end."""

    def translate(self, error: sa.exc.DBAPIError) -> GateError:
        """The error for a query that failed while the connection held."""
        return self.query.failed(type(error.orig).__name__)


class _SQLite(_Database):
    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        # Read-only, a file that is missing is not created.
        file = url.database if "uri" in url.query else f"file:{quote(url.database or '')}"
        return super().create_engine(url.set(database=file).update_query_dict({"uri": "true", "mode": "ro"}))

    def begin(self, connection: sa.Connection) -> None:
        deadline = time.monotonic() + self.query.timeout_seconds
        driver: Any = connection.connection.driver_connection
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        driver.create_collation("gate_time", _compare_times)
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()  # Only now is the file read.

    def parameter(self, value: Value | None) -> object:
        """Times are compared as text, in which the day 2026-01-02 comes before 2026-01-02 00:00:00."""
        if isinstance(value, datetime):
            return f"{super().parameter(value):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        return value if isinstance(value, int) else str(value)

    def collation(self, parameter: str) -> str:
        """As text, 06:00-05:00 would come before a cursor at 10:00 UTC, and its row would never be read."""
        return (
            " COLLATE gate_time" if parameter == "cursor" and isinstance(self.query.value_of(parameter), date) else ""
        )

    def translate(self, error: sa.exc.DBAPIError) -> GateError:
        code, message = getattr(error.orig, "sqlite_errorname", ""), str(error.orig)
        if code == "SQLITE_INTERRUPT":
            return self.query.timed_out()
        if code.startswith(("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CORRUPT", "SQLITE_FULL")):
            return self.query.unavailable(message)
        if re.match(r"no such |ambiguous |near |incomplete input|wrong number |misuse |attempt to write", message):
            return self.query.rejected(message)
        return self.query.failed(code)


class _MySQL(_Database):
    is_mysql = True
    _FLOAT, _TIMESTAMP, _TIME = 4, 7, 11
    #: The errors about names, syntax and rights, which quote no row.
    _ABOUT_QUERY = frozenset({1046, 1052, 1054, 1055, 1064, 1066, 1109, 1111, 1142, 1143, 1146, 1305, 1792})
    #: Shutdown, lock timeout, deadlock, and a query or session that was killed.
    _ABOUT_SERVER = frozenset({1053, 1205, 1213, 1317, 1927})
    _TIMED_OUT = frozenset({1969, 3024})

    def create_engine(self, url: sa.URL, **options: Any) -> sa.Engine:
        if "+" in url.drivername:
            return super().create_engine(url)
        with require_extra("mysql", f"A query on {self.query.connection}"):
            # Without a limit, a server that has vanished is awaited for ever.
            driver: dict[str, object] = {"read_timeout": int(self.query.timeout_seconds) + 30}
            if url.password:
                driver["password"] = url.password.encode()  # PyMySQL would send Latin-1, or fail and quote a letter.
            return super().create_engine(url.set(drivername=f"{url.drivername}+pymysql"), connect_args=driver)

    def begin(self, connection: sa.Connection) -> None:
        seconds = self.query.timeout_seconds
        is_mariadb = getattr(connection.dialect, "is_mariadb", False)
        limit = f"max_statement_time = {seconds:f}" if is_mariadb else f"max_execution_time = {seconds * 1000:.0f}"
        # In any other zone, the TIMESTAMP values of a repeated hour would look alike.
        connection.exec_driver_sql(f"SET SESSION time_zone = '+00:00', {limit}")
        connection.exec_driver_sql("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        connection.exec_driver_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def to_arrow(self, values: Sequence[Any], name: str, type_code: object) -> pa.Array:
        if type_code == self._FLOAT:
            reason = "is a FLOAT, of which the server sends only six digits. Select it with CAST(... AS DOUBLE)"
            raise column_error(name, RESULT, reason)
        if type_code == self._TIMESTAMP:
            values = [value.replace(tzinfo=UTC) if isinstance(value, datetime) else value for value in values]
        elif type_code == self._TIME:
            values = [_clock_text(value) if isinstance(value, timedelta) else value for value in values]
        return from_python(values)

    def finish(self, connection: sa.Connection, cursor: Any) -> None:
        # PyMySQL would read the rest of the result, even from a socket that is closed, and print a traceback.
        if unread := getattr(cursor, "_result", None):
            with suppress(AttributeError):
                unread.unbuffered_active = False
        connection.invalidate()

    def translate(self, error: sa.exc.DBAPIError) -> GateError:
        code, message = [*(error.orig or error).args, None, None][:2]
        if code in self._TIMED_OUT:
            return self.query.timed_out()
        if code in self._ABOUT_SERVER:
            return self.query.unavailable(message)
        if code in self._ABOUT_QUERY:
            return self.query.rejected(str(message))
        return self.query.failed(str(code) if isinstance(code, int) else None)


_DATABASES = {"sqlite": _SQLite, "mysql": _MySQL, "mariadb": _MySQL}


def _compare_times(one: str, other: str) -> int:
    left, right = _time_order(one), _time_order(other)
    return (left > right) - (left < right)


@lru_cache(maxsize=4)  # One side is always the cursor.
def _time_order(text: str) -> tuple[int, datetime | str]:
    """A sort key. Text that is no ISO time comes last, so that its row is read and the contract judges it."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return 1, text
    return 0, moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _clock_text(span: timedelta) -> str:
    """A TIME as MySQL shows it. It may be negative, or longer than a day."""
    hours, rest = divmod(abs(span), timedelta(hours=1))
    return f"{'-' if span < timedelta() else ''}{hours:02}:{str(rest).removeprefix('0:')}"


def read_batches(query: Query) -> Generator[pa.RecordBatch]:
    """The result. Its last batch is empty, and its batches may differ in their types."""
    database = _DATABASES.get(query.connection.kind, _Database)(query)
    with _connect(database) as connection:
        cursor = None
        try:
            result = _execute(database, connection)
            cursor = result.cursor
            yield from _batches(database, result)
        except sa.exc.DBAPIError as error:
            raise query.unavailable(error.orig) if error.connection_invalidated else database.translate(error) from None
        finally:
            database.finish(connection, cursor)


@contextmanager
def _connect(database: _Database) -> Iterator[sa.Connection]:
    query = database.query
    engine = _create_engine(database)
    try:
        connection = engine.connect()
    except sa.exc.DBAPIError as error:
        raise query.unavailable(error.orig) from None
    except Exception as error:  # Drivers refuse an unknown option, or a login, each in its own way.
        raise query.unavailable(error) from None
    with connection:
        try:
            database.begin(connection)
        except sa.exc.DBAPIError as error:
            raise query.unavailable(error.orig) from None
        yield connection


def _create_engine(database: _Database) -> sa.Engine:
    connection = database.query.connection
    try:
        return database.create_engine(sa.make_url(connection.url))
    except ImportError as error:
        driver = error.name or "that its URL names"
        raise UsageError(f"A query on {connection} needs the driver {driver}. Install it, then run again.") from None
    except sa.exc.NoSuchModuleError:
        raise UsageError(
            f"A query on {connection} needs SQLAlchemy's dialect for {connection.scheme}://. "
            f"Install it, or correct {connection.variable}."
        ) from None
    except (sa.exc.ArgumentError, ValueError, TypeError) as error:
        reason = connection.redact(str(error).partition("\n")[0])
        raise UsageError(f"SQLAlchemy cannot use {connection}: {reason}. Correct {connection.variable}.") from None


def _execute(database: _Database, connection: sa.Connection) -> sa.CursorResult[Any]:
    """Start the query. `sa.text` would take each `:word` in it for a parameter, even inside a string."""
    text = QueryText(database.query.text, database.is_mysql)
    style = connection.dialect.paramstyle
    names = text.parameters
    values = [database.parameter(database.query.value_of(name)) for name in names]
    statement = text.render(
        lambda index: _PLACEHOLDERS[style].format(index + 1) + database.collation(names[index]),
        lambda piece: piece.replace("%", "%%") if values and style in ("format", "pyformat") else piece,
    )
    named = {f"p{number}": value for number, value in enumerate(values, 1)}
    options = {"stream_results": True, "max_row_buffer": _FIRST_ROWS, "no_parameters": not values}
    return connection.exec_driver_sql(statement, named if style in ("named", "pyformat") else tuple(values), options)


def _batches(database: _Database, result: sa.CursorResult[Any]) -> Iterator[pa.RecordBatch]:
    if not result.returns_rows:
        raise database.query.rejected("it is not a statement that gives rows")
    names = list(result.keys())
    type_codes = [column[1] for column in result.cursor.description]
    size = _FIRST_ROWS
    while True:
        rows = result.fetchmany(size)
        arrays = []
        columns = zip(*rows, strict=True) if rows else [()] * len(names)
        for name, type_code, values in zip(names, type_codes, columns, strict=True):
            with translate_column_errors(name, RESULT):
                arrays.append(database.to_arrow(values, name, type_code))
        batch = pa.record_batch(arrays, names)
        yield batch
        if not rows:
            return
        size = max(1, min(_MAX_ROWS, 4 * size, _BATCH_BYTES * len(rows) // max(1, batch.nbytes)))
