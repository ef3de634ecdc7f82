"""Proof that a connection has one of the server's processes, a backend, to itself.

Advisory locks belong to a backend. A pooler in transaction mode lends one backend to many clients, who would all hold
its locks, and keeps it when a client dies. So each connection claims its backend by a setting of the session.
"""

import secrets

import sqlalchemy as sa

from gate_pipeline.errors import Unavailable
from gate_pipeline.settings import LedgerUrl

_CLAIM = "coalesce(current_setting('gate_pipeline.claim', true), '')"
IS_OWN_BACKEND = f"{_CLAIM} = :claim"
_CLAIM_IF_FREE = sa.text(f"SELECT set_config('gate_pipeline.claim', :claim, false) WHERE {_CLAIM} = ''")
_PROBE_CONNECTIONS = 4


def shared_backend_error(url: LedgerUrl) -> Unavailable:
    return Unavailable(
        f"The ledger {url} is behind a pooler that shares server connections, such as PgBouncer in transaction mode, "
        "where the gate's locks would not hold. Point GATE_LEDGER at PostgreSQL itself, or at a pool with "
        "pool_mode = session and the default server_reset_query."
    )


def is_pooled(connection: sa.Connection) -> bool:
    """Whether a pooler is in between: it announces a pid of its own making when a client connects."""
    if "pooled" not in connection.info:
        announced = connection.connection.driver_connection.info.backend_pid  # type: ignore[union-attr]
        connection.info["pooled"] = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar() != announced
    return bool(connection.info["pooled"])


def claim_backend(connection: sa.Connection, url: LedgerUrl) -> None:
    """Raise if another connection has claimed the backend, or if the next statement reaches another backend."""
    if "claim" not in connection.info:
        connection.info["claim"] = secrets.token_hex(8)
        connection.execute(_CLAIM_IF_FREE, {"claim": connection.info["claim"]})
    if not connection.scalar(sa.text(f"SELECT {IS_OWN_BACKEND}"), {"claim": connection.info["claim"]}):
        raise shared_backend_error(url)


def require_session_mode(engine: sa.Engine, url: LedgerUrl) -> None:
    """Raise if a claim outlives its connection, as a lock then would.

    An idle pool gives a lone client the same backend each time, so only a later connection can tell. They are
    made one after another, since a pool in session mode may have room for just one.
    """
    for _ in range(_PROBE_CONNECTIONS):
        with engine.connect() as connection:
            if not is_pooled(connection):
                return
            try:
                claim_backend(connection, url)
            finally:
                connection.invalidate()
