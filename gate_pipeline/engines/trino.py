"""Trino as a second opinion on a candidate's files, through a Hive table that lasts for one query."""

import re
import secrets
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from gate_pipeline import settings
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import EngineError, out_of_time
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.engines.transpile import transpiled

SETTING = settings.TRINO.name
_FORM = "https://user:password@host:port/catalog/schema, where the catalog is a Hive one"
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


def server() -> Server:
    """No error quotes the setting, since it may hold a password."""
    if not (text := settings.TRINO.read().strip()):
        raise EngineError(f"{SETTING} is not set. Set it to {_FORM}", transient=True)
    try:
        url = urlsplit(text)
        catalog, schema = url.path.strip("/").split("/")
        if (
            url.scheme not in ("http", "https")
            or not url.hostname
            or url.query
            or not re.fullmatch(r"[\w/-]+", url.path)
        ):
            raise ValueError
        port = url.port or {"http": 8080, "https": 443}[url.scheme]
    except ValueError:
        raise EngineError(f"{SETTING} must be like {_FORM}. Percent-encode the password", transient=True) from None
    if url.password and url.scheme == "http":
        raise EngineError(f"{SETTING} has a password, which is sent only over https", transient=True)
    user, password = unquote(url.username or "gate"), url.password and unquote(url.password)
    return Server(url.scheme, url.hostname, port, user, password, catalog, schema)


def run(contract: Contract, candidate: Candidate, select: str) -> tuple[pa.Table, str]:
    """The query's result, and Trino's version."""
    where, table = server(), f"gate_{secrets.token_hex(8)}"
    text = transpiled(select, "trino", _rows(contract, candidate, table), contract.dataset)
    with closing(_connected(where, contract)) as connection:
        try:
            [(version,)] = _execute(connection, "SELECT version()")[0]
            if candidate.slice.files:
                _execute(connection, _declared(candidate, table))
                # To Trino, a folder that it cannot see may be an empty table.
                [(seen,)] = _execute(connection, f"SELECT count(*) FROM {table}")[0]
                if seen != (rows := candidate.manifest.rows.accepted):
                    raise EngineError(f"it sees {seen:,} of {rows:,} rows in {candidate.folder}", transient=True)
            return _result(connection, text), str(version)
        except EngineError:
            raise
        except Exception as error:
            raise _explained(error, where, contract.timeout_seconds) from None
        finally:
            with suppress(Exception):  # An external table's files stay.
                _execute(connection, f"DROP TABLE IF EXISTS {table}")


def _connected(where: Server, contract: Contract) -> Any:
    try:
        import trino
    except ImportError:
        raise EngineError(
            "its client is missing. Install it: pip install 'gate-pipeline[trino]'", transient=True
        ) from None
    return trino.dbapi.connect(
        host=where.host,
        port=where.port,
        http_scheme=where.scheme,
        user=where.user,
        auth=trino.auth.BasicAuthentication(where.user, where.password) if where.password else None,
        catalog=where.catalog,
        schema=where.schema,
        source="gate-pipeline",
        timezone=contract.timezone,
        session_properties={
            "query_max_run_time": f"{max(1, round(contract.timeout_seconds * 1000))}ms",
            f"{where.catalog}.timestamp_precision": "MICROSECONDS",
            # By name, a column whose name Hive cannot spell would silently read as null.
            f"{where.catalog}.parquet_use_column_names": "false",
        },
    )


def _execute(connection: Any, statement: str) -> tuple[list[Any], list[str]]:
    """The rows, and the type of each column."""
    cursor = connection.cursor()
    return cursor.execute(statement).fetchall(), [each[1] for each in cursor.description or ()]


def _result(connection: Any, select: str) -> pa.Table:
    types = {f"c{at}": kind for at, kind in enumerate(_execute(connection, f"SELECT * FROM ({select}) LIMIT 0")[1])}
    # An instant is sent as its local time, which in the hour that autumn repeats could be either of two.
    values = (f"at_timezone({name}, 'UTC')" if "with time zone" in kind else name for name, kind in types.items())
    rows, _ = _execute(connection, f"SELECT {', '.join(values)} FROM ({select}) AS result({', '.join(types)})")
    return pa.table({name: [row[at] for row in rows] for at, name in enumerate(types)})


def _type(stored: str) -> str:
    """A nested column is never read. It only keeps the place of those after it."""
    return _TYPES.get(stored, stored) if _SIMPLE.fullmatch(stored) else "VARCHAR"


def _declared(candidate: Candidate, table: str) -> str:
    columns = ", ".join(f"c{at} {_type(kind)}" for at, (_, kind) in enumerate(candidate.manifest.layout))
    folder = candidate.folder / "data"
    location = f"file://{folder}" if isinstance(folder, Path) else str(folder)
    return f"CREATE TABLE {table} ({columns}) WITH (format = 'PARQUET', external_location = {sql_value(location)})"


def _rows(contract: Contract, candidate: Candidate, table: str) -> str:
    at = {name: f"c{index}" for index, (name, _) in enumerate(candidate.manifest.layout) if candidate.slice.files}
    columns = []
    for name, kind in relations.flat_layout(contract):
        value = at.get(name, f"CAST(NULL AS {_type(kind)})")
        if kind == "TIMESTAMPTZ":  # Hive has no type for an instant.
            value = f"at_timezone(with_timezone({value}, 'UTC'), {sql_value(contract.timezone)})"
        columns.append(f"{value} AS {quoted(name)}")
    return f"SELECT {', '.join(columns)} {f'FROM {table}' if at else 'WHERE FALSE'}"


def _explained(error: Exception, where: Server, seconds: float) -> EngineError:
    name = getattr(error, "error_name", None)
    if name == "EXCEEDED_TIME_LIMIT":
        return out_of_time(seconds)
    if name is None:
        status = re.match(r"error (\d{3})", str(error))
        cause = f"answered with HTTP {status[1]}" if status else "does not answer"
        cause = "has a certificate that is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else cause
        return EngineError(f"{where} {cause}. See that it is up and that {SETTING} is right", transient=True)
    message = re.sub(r"^line \d+:\d+: ", "", " ".join(str(getattr(error, "message", "")).split()))[:500]
    about_data = not re.search(r"NOT_FOUND|MISMATCH|DENIED|SYNTAX|PROPERTY|METASTORE", name)
    lasting = re.search(r"COLUMN|FUNCTION|CAST|MISMATCH|SYNTAX|DIVISION|NUMERIC", name)
    return EngineError(f"Trino Error: {message}", quotes_data=about_data, transient=not lasting)
