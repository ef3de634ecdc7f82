"""A target's session with PostgreSQL, and its errors in words that hold neither a password nor a row's value."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from gate_pipeline.common.connections import Connection, connection
from gate_pipeline.common.extras import require_extra
from gate_pipeline.engines.adbc import AdbcSession, connect
from gate_pipeline.errors import GateError, Unavailable, UsageError
from gate_pipeline.serving.external import ANSWER_SECONDS

if TYPE_CHECKING:
    from adbc_driver_manager import AdbcConnection, AdbcStatement, Error

_OPTIONS = {
    "application_name": "gate-pipeline",
    "connect_timeout": ANSWER_SECONDS,
    # A host that is gone is noticed within about a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_REMEDIES = {
    "42501": "Let this user create tables in the schema, and read and write its _gate_releases.",
    "25006": "Name the primary server, not a replica.",
    "53100": "Free some space on the server, then run again.",
    "55P03": "Another session holds a lock on the table. Run again when it is done.",
}
#: A column cannot be dropped, or retyped, because something depends on it. The detail names that.
_DEPENDED_ON = ("2BP01", "0A000")
#: Messages of these classes may quote a value: bad data, and what a trigger raises.
_QUOTING_CLASSES = ("22", "P0")


class Refused(GateError):
    """The server refused a statement."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        #: The SQLSTATE.
        self.code = code


class Disconnected(Unavailable):
    """The connection broke after it was made. A commit may or may not have happened."""


class Unconvertible(GateError):
    """A value has no Arrow form, as NaN has none as a decimal."""

    def __init__(self) -> None:
        super().__init__("A value could not be converted between its column's type and PostgreSQL's.")


def literal(text: str) -> str:
    """Text as SQL, whatever `standard_conforming_strings` says."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Session(AdbcSession):
    """Every failure is a `GateError`."""

    def __init__(self, server: Connection, connection: "AdbcConnection") -> None:
        super().__init__(connection)
        self._server = server

    def append(self, schema: str, table: str, columns: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        """COPY rows in binary form. The driver checks no type: each column must be what the table's reads."""
        failures: list[BaseException] = []

        def guarded() -> Iterator[pa.RecordBatch]:
            # The driver would turn our error into text. Ending the COPY early does no harm, as nothing commits.
            try:
                yield from batches
            except BaseException as error:
                failures.append(error)

        with self.statement() as statement:
            options = {"target_db_schema": schema, "target_table": table, "mode": "adbc.ingest.mode.append"}
            statement.set_options(**{f"adbc.ingest.{name}": value for name, value in options.items()})
            statement.bind_stream(pa.RecordBatchReader.from_batches(columns, guarded()).__arrow_c_stream__())
            statement.execute_update()
        if failures:
            raise failures[0]

    def commit(self) -> None:
        with self._translate_errors():
            self.connection.commit()

    @contextmanager
    def statement(self, sql: str | None = None) -> Iterator["AdbcStatement"]:
        with self._translate_errors(), super().statement(sql) as statement:
            yield statement

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from adbc_driver_manager import Error

        try:
            yield
        except Error as error:
            raise self._error(error) from None

    def _error(self, error: "Error") -> GateError:
        code = error.sqlstate or ""
        fields = {os.fsdecode(key): value.decode(errors="replace") for key, value in error.details or ()}
        cause = self._server.redact(fields.get("PG_DIAG_MESSAGE_PRIMARY") or _first_line(error))
        if code.startswith(("08", "57P")) or (not code and re.search("connection|server|SSL|socket", str(error))):
            return Disconnected(str(self._server.unavailable(cause)))
        if not code:
            return Unconvertible()
        remedy = _REMEDIES.get(code, "Fix that, then run again.")
        if code in _DEPENDED_ON and "PG_DIAG_MESSAGE_DETAIL" in fields:
            cause += f" ({self._server.redact(fields['PG_DIAG_MESSAGE_DETAIL'])})"
            remedy = "Drop that, run again, and then create it again."
        elif "row-level security" in cause:
            remedy = "Exempt this user: let it own the table without FORCE ROW LEVEL SECURITY, or give it BYPASSRLS."
        elif code == "22021":
            cause = "a text has a NUL character"
            remedy = "Find the rows with gate audit, and correct or withdraw them."
        elif code.startswith(_QUOTING_CLASSES):
            cause = "its words are withheld, since they may quote a value"
            remedy = "See the server's log."
        return Refused(f"PostgreSQL refused with {code}: {cause}. {remedy}", code)


def _first_line(error: Exception) -> str:
    return re.sub(r"^\w+: (\[libpq\] )?(Failed to connect: )?", "", str(error).partition("\n")[0])


@contextmanager
def open_session(name: str) -> Iterator[Session]:
    """Connect, once: a server that is down is not waited for, since the next run catches up."""
    with require_extra("postgres", "A PostgreSQL target"):
        import adbc_driver_postgresql  # noqa: F401
        from adbc_driver_manager import Error
    server = connection(name)
    if server.kind != "postgresql":
        raise UsageError(f"A target's connection is to PostgreSQL. Write {server.variable} as postgresql://...")
    url = server.libpq_url(_OPTIONS, "client_encoding=UTF8")
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(connect(url))
        except Error as error:
            raise server.unavailable(_first_line(error).replace(url, server.url)) from None
        yield Session(server, opened)
