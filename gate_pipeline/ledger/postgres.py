"""The ledger in PostgreSQL, which many hosts can share.

A lock is an advisory lock of the one connection that also carries its holder's reads and transactions, so nothing
is recorded without it. The server frees it when that connection breaks. Each holder therefore signs `gate_locks`:
after connecting again, it takes the lock again and goes on only if the signature is still its own.
"""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from gate_pipeline.errors import Interrupted
from gate_pipeline.files.fencing import fenced
from gate_pipeline.ledger import migrations
from gate_pipeline.ledger import postgres_poolers as poolers
from gate_pipeline.ledger.database import Database, LockBusy, about, metadata
from gate_pipeline.ledger.postgres_server import Server, is_broken
from gate_pipeline.settings import LedgerUrl

T = TypeVar("T")

_postgres_metadata = sa.MetaData()
_locks = sa.Table(
    "gate_locks", _postgres_metadata, sa.Column("key", sa.BigInteger, primary_key=True), sa.Column("holder", sa.Text)
)
#: Each recent transaction leaves a receipt, which tells a writer whose reply was lost that it did commit.
_receipts = sa.Table(
    "gate_receipts",
    _postgres_metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now(), index=True),
)

#: The lock that every transaction takes. No dataset has this name.
_WRITING = ".writing"
# A writer that hangs inside a transaction is cut off before those who wait for it give up.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '120s';"
    " SET LOCAL idle_in_transaction_session_timeout = '100s'"
)
_HAS_TABLES = sa.text("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'gate_about'")
# A pooler may have given the process to another client since. There it is ended only if it has advisory locks.
_END_BACKEND = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE pid = :pid AND backend_start = :started AND pid <> pg_backend_pid()"
    " AND (NOT :pooled OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))"
)


@dataclass
class _Session:
    """One thread's use of the ledger, for as long as it holds a lock or is in a transaction."""

    connection: sa.Connection | None = None
    #: The server's process for the connection that broke, which may live on and keep our locks.
    abandoned: dict[str, Any] | None = None
    backend: dict[str, Any] | None = None
    #: Our signature on each lock, in the order that they were taken.
    held: dict[str, str] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    writing: bool = False

    def disconnect(self) -> None:
        if self.connection is not None:
            self.connection.invalidate()
            self.connection.close()
        self.abandoned = self.abandoned or self.backend
        self.connection = self.backend = None


class Postgres(Database):
    def __init__(self, url: LedgerUrl, admit: Callable[[], None]) -> None:
        super().__init__(admit)
        self._server, self._threads, self._has_tables = Server(url), threading.local(), False

    def read(self, statement: sa.Executable, **values: Any) -> Sequence[Any]:
        self.require_admitted()
        with self._session() as session:
            if not self._tables_exist(session):
                return []
            rows = self._execute(session, lambda connection: connection.execute(statement, values).all())
            self._require_held(session)
            return rows

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        self.require_admitted()
        with self._session() as session:
            if session.writing:
                assert session.connection
                yield session.connection
                return
            self._create_tables(session)
            with self._transaction(session) as connection:
                yield connection

    @contextmanager
    def lock(self, dataset: str, wait: bool = True) -> Iterator[None]:
        self.require_admitted()
        with self._session() as session:
            if dataset in session.held:
                yield
                return
            self._create_tables(session)
            signature = secrets.token_hex(8)

            def take(connection: sa.Connection) -> bool:
                if wait:
                    self._call_lock(connection, "pg_advisory_lock", dataset)
                elif not self._call_lock(connection, "pg_try_advisory_lock", dataset):
                    return False
                signed = insert(_locks).values(key=_lock_key(connection, dataset), holder=signature)
                connection.execute(signed.on_conflict_do_update(index_elements=["key"], set_={"holder": signature}))
                return True

            try:
                taken = self._execute(session, take)
            except BaseException:
                session.disconnect()  # It may have been granted.
                raise
            if not taken:
                raise LockBusy(dataset)
            session.held[dataset] = signature
            try:
                with fenced(lambda: self._fence(session)):
                    yield
            finally:
                del session.held[dataset]
                session.lost.discard(dataset)
                self._try_release(
                    session, lambda connection: self._call_lock(connection, "pg_advisory_unlock", dataset)
                )

    def _call_lock(self, connection: sa.Connection, function: str, name: str) -> Any:
        """Call a lock function, but only in the server's process that this connection has claimed."""
        call = sa.text(f"SELECT {function}(CAST(:key AS bigint)) WHERE {poolers.IS_OWN_BACKEND}")
        row = connection.execute(call, {"key": _lock_key(connection, name), "claim": connection.info["claim"]}).first()
        if row is None:
            # Locks that were taken in that process are out of reach, and would hold up every later run.
            connection.execute(_END_BACKEND, self._server.backend(connection))
            raise poolers.shared_backend_error(self._server.url)
        return row[0]

    @contextmanager
    def _session(self) -> Iterator[_Session]:
        if session := getattr(self._threads, "session", None):
            yield session
            return
        session = self._threads.session = _Session()
        try:
            yield session
        finally:
            self._threads.session = None
            if session.abandoned:
                with suppress(sa.exc.DBAPIError):  # Then the server is down, or frees the locks in its own time.
                    self._connect(session)
            if session.connection is not None:
                session.connection.close()

    def _execute(self, session: _Session, work: Callable[[sa.Connection], T]) -> T:
        """Run `work`, which must be safe to repeat: outside a transaction, it is retried on a new connection."""
        while True:
            began = time.monotonic()
            try:
                result = work(session.connection or self._connect(session))
            except sa.exc.DBAPIError as error:
                if session.writing:
                    raise
                if not is_broken(error):
                    raise self._server.refusal_error(error) from None
                session.disconnect()
                self._server.wait(began, error)
            else:
                self._server.budget.reset()
                return result

    def _try_release(self, session: _Session, release: Callable[[sa.Connection], object]) -> None:
        """Run `release`. If it fails, disconnect, which frees the same locks."""
        try:
            if session.connection is not None:
                release(session.connection)
        except sa.exc.SQLAlchemyError:
            session.disconnect()

    def _connect(self, session: _Session) -> sa.Connection:
        connection = session.connection = self._server.connect()
        try:
            session.backend = self._server.backend(connection)
            if session.abandoned:
                connection.execute(_END_BACKEND, session.abandoned)
                session.abandoned = None
            for name in session.held:
                self._call_lock(connection, "pg_advisory_lock", name)
            _compare_signatures(session, connection)
        except BaseException:
            session.disconnect()  # Or it would pass for a connection that holds the locks.
            raise
        return connection

    def _fence(self, session: _Session) -> None:
        self._execute(session, lambda connection: _compare_signatures(session, connection))
        self._require_held(session)

    def _require_held(self, session: _Session) -> None:
        if session.lost:
            raise Interrupted(
                f"The connection to the ledger {self._server.url} broke, and another run took the lock on "
                f"{min(session.lost)} meanwhile, so this one stopped. Run it again."
            )

    @contextmanager
    def _transaction(self, session: _Session) -> Iterator[sa.Connection]:
        def begin(connection: sa.Connection) -> sa.Connection:
            connection.exec_driver_sql(_BEGIN)
            self._call_lock(connection, "pg_advisory_xact_lock", _WRITING)
            _compare_signatures(session, connection)
            return connection

        receipt, committed, sent = secrets.token_hex(16), False, False
        try:
            connection = self._execute(session, begin)
            self._require_held(session)
            session.writing = True
            yield connection
            old = _receipts.delete().where(_receipts.c.at < sa.func.now() - timedelta(days=1))
            connection.execute(_receipts.insert().values(id=receipt).add_cte(old.cte()))
            sent = True
            connection.exec_driver_sql("COMMIT")
            committed = True
        except sa.exc.DBAPIError as error:
            if not is_broken(error):
                raise self._server.refusal_error(error) from None
            session.disconnect()
        finally:
            session.writing = False
            if not committed:
                self._try_release(session, lambda connection: connection.exec_driver_sql("ROLLBACK"))
        if not (committed or (sent and self._has_receipt(session, receipt))):
            raise Interrupted(
                f"The connection to the ledger {self._server.url} broke, so this step was not recorded. Run it again."
            )

    def _has_receipt(self, session: _Session, receipt: str) -> bool:
        def look(connection: sa.Connection) -> bool:
            # Once this is granted, our transaction has ended, either way.
            self._call_lock(connection, "pg_advisory_xact_lock", _WRITING)
            return connection.scalar(sa.select(_receipts.c.id).where(_receipts.c.id == receipt)) is not None

        return self._execute(session, look)

    def _tables_exist(self, session: _Session) -> bool:
        if not self._has_tables and self._execute(session, lambda connection: connection.scalar(_HAS_TABLES)):
            stored_format = self._execute(session, lambda connection: connection.scalar(migrations.FORMAT_QUERY))
            migrations.require_usable(stored_format, self._server.url, self.migrating)
            self._has_tables = True
        return self._has_tables

    def _create_tables(self, session: _Session) -> None:
        while not self._tables_exist(session):
            with self._transaction(session) as connection:
                if not connection.scalar(_HAS_TABLES):  # Another host may have been first.
                    self._server.require_unicode(connection)
                    metadata.create_all(connection)
                    _postgres_metadata.create_all(connection)
                    facts = {"format": str(migrations.oldest_usable_format()), "id": secrets.token_hex(16)}
                    connection.execute(about.insert(), [{"key": key, "value": value} for key, value in facts.items()])


def _lock_key(connection: sa.Connection, name: str) -> int:
    """Advisory locks belong to the database, which may hold other ledgers in other schemas."""
    named = f"gate-pipeline/{connection.info['schema']}/{name}"
    return int.from_bytes(hashlib.sha256(named.encode()).digest()[:8], signed=True)


def _compare_signatures(session: _Session, connection: sa.Connection) -> None:
    if keys := {name: _lock_key(connection, name) for name in session.held}:
        rows = connection.execute(_locks.select().where(_locks.c.key.in_(keys.values())))
        holders = {row.key: row.holder for row in rows}
        session.lost |= {name for name, key in keys.items() if holders.get(key) != session.held[name]}
