"""Reconcile queries on Trino, which reads a candidate's files through a temporary Hive table."""

import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from gate_pipeline import settings
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import sql_value
from gate_pipeline.engines import relations, servers
from gate_pipeline.engines.duckdb import EngineError, timeout_error
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.engines.transpiler import transpile
from gate_pipeline.files.locations import as_url

SETTING = settings.TRINO.name
_URL_FORM = "https://user:password@host:port/catalog/schema, where the catalog is a Hive one"
_TYPES = {"BLOB": "VARBINARY", "TIMESTAMP": "TIMESTAMP(6)", "TIMESTAMPTZ": "TIMESTAMP(6)"}
_SIMPLE = re.compile(r"BIGINT|DOUBLE|BOOLEAN|DATE|VARCHAR|BLOB|TIMESTAMP(TZ)?|DECIMAL\(\d+,\d+\)")


@dataclass(frozen=True)
class Server:
    scheme: str
    host: str
    port: int
    user: str
    password: str | None = field(repr=False)
    catalog: str
    schema: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"


def _configured_server() -> Server:
    """Parse the configured server. No error quotes the setting, since it may hold a password."""
    if not (text := settings.TRINO.read().strip()):
        raise EngineError(f"{SETTING} is not set. Set it to {_URL_FORM}", transient=True)
    try:
        url = urlsplit(text)
        catalog, schema = url.path.strip("/").split("/")
        plain_path = re.fullmatch(r"[\w/-]+", url.path) and not url.query
        if url.scheme not in ("http", "https") or not url.hostname or not plain_path:
            raise ValueError
        port = url.port or {"http": 8080, "https": 443}[url.scheme]
    except ValueError:
        raise EngineError(f"{SETTING} must be like {_URL_FORM}. Percent-encode the password", transient=True) from None
    if url.password and url.scheme == "http":
        raise EngineError(f"{SETTING} has a password, which is sent only over https", transient=True)
    password = url.password and unquote(url.password)
    return Server(url.scheme, url.hostname, port, unquote(url.username or "gate"), password, catalog, schema)


def run(contract: Contract, candidate: Candidate, select: str) -> tuple[pa.Table, str]:
    """The query's result, and Trino's version."""
    server = _configured_server()
    table = servers.new_table_name()
    text = transpile(select, "trino", _select_sql(contract, candidate, table), contract.dataset)
    with closing(_connect(server, contract)) as connection:
        try:
            [(version,)] = _execute(connection, "SELECT version()")[0]
            if candidate.slice.files:
                _execute(connection, _create_table_sql(candidate, table))
                # To Trino, a folder that it cannot see may be an empty table.
                [(seen,)] = _execute(connection, f"SELECT count(*) FROM {table}")[0]
                if seen != (rows := candidate.manifest.rows.accepted):
                    raise EngineError(f"it sees {seen:,} of {rows:,} rows in {candidate.folder}", transient=True)
            return _fetch_table(connection, text), str(version)
        except EngineError:
            raise
        except Exception as error:
            raise _engine_error(error, server, contract.timeout_seconds) from None
        finally:
            with suppress(Exception):  # An external table's files stay.
                _execute(connection, f"DROP TABLE IF EXISTS {table}")


def _connect(server: Server, contract: Contract) -> Any:
    with servers.require_client("trino"):
        import trino

    return trino.dbapi.connect(
        host=server.host,
        port=server.port,
        http_scheme=server.scheme,
        user=server.user,
        auth=trino.auth.BasicAuthentication(server.user, server.password) if server.password else None,
        catalog=server.catalog,
        schema=server.schema,
        source="gate-pipeline",
        timezone=contract.timezone,
        session_properties={
            "query_max_run_time": f"{max(1, round(contract.timeout_seconds * 1000))}ms",
            f"{server.catalog}.timestamp_precision": "MICROSECONDS",
            # By name, a column whose name Hive cannot spell would silently read as null.
            f"{server.catalog}.parquet_use_column_names": "false",
        },
    )


def _execute(connection: Any, statement: str) -> tuple[list[Any], list[str]]:
    """The rows, and the type of each column."""
    cursor = connection.cursor()
    return cursor.execute(statement).fetchall(), [column[1] for column in cursor.description or ()]


def _fetch_table(connection: Any, select: str) -> pa.Table:
    _, column_types = _execute(connection, f"SELECT * FROM ({select}) LIMIT 0")
    types = {f"c{i}": kind for i, kind in enumerate(column_types)}
    # An instant is sent as its local time, which in the hour that autumn repeats could be either of two.
    values = (f"at_timezone({name}, 'UTC')" if "with time zone" in kind else name for name, kind in types.items())
    rows, _ = _execute(connection, f"SELECT {', '.join(values)} FROM ({select}) AS result({', '.join(types)})")
    return servers.result_table(rows, len(types))


def _trino_type(stored: str) -> str:
    """The Trino type for a stored one. A nested column is never read, so VARCHAR only holds its position."""
    return _TYPES.get(stored, stored) if _SIMPLE.fullmatch(stored) else "VARCHAR"


def _create_table_sql(candidate: Candidate, table: str) -> str:
    columns = ", ".join(f"c{i} {_trino_type(kind)}" for i, (_, kind) in enumerate(candidate.manifest.layout))
    location = as_url(candidate.folder / "data")
    return f"CREATE TABLE {table} ({columns}) WITH (format = 'PARQUET', external_location = {sql_value(location)})"


def _select_sql(contract: Contract, candidate: Candidate, table: str) -> str:
    aliases = relations.positional_names(candidate.manifest.layout) if candidate.slice.files else {}
    columns = {}
    for name, kind in relations.flat_layout(contract):
        value = aliases.get(name, f"CAST(NULL AS {_trino_type(kind)})")
        if kind == "TIMESTAMPTZ":  # Hive has no type for an instant.
            value = f"at_timezone(with_timezone({value}, 'UTC'), {sql_value(contract.timezone)})"
        columns[name] = value
    return servers.batch_sql(columns, table if aliases else None)


def _engine_error(error: Exception, server: Server, seconds: float) -> EngineError:
    name = getattr(error, "error_name", None)
    if name == "EXCEEDED_TIME_LIMIT":
        return timeout_error(seconds)
    if name is None:
        status = re.match(r"error (\d{3})", str(error))
        cause = f"answered with HTTP {status[1]}" if status else "does not answer"
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            cause = "has a certificate that is not trusted"
        return EngineError(f"{server} {cause}. See that it is up and that {SETTING} is right", transient=True)
    message = re.sub(r"^line \d+:\d+: ", "", " ".join(str(getattr(error, "message", "")).split()))[:500]
    about_data = not re.search(r"NOT_FOUND|MISMATCH|DENIED|SYNTAX|PROPERTY|METASTORE", name)
    permanent = re.search(r"COLUMN|FUNCTION|CAST|MISMATCH|SYNTAX|DIVISION|NUMERIC", name)
    return EngineError(f"Trino Error: {message}", quotes_data=about_data, transient=not permanent)
