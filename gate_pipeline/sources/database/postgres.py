"""A query's rows from PostgreSQL, by ADBC."""

import math
import re
import time
from collections.abc import Generator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.extras import require_extra
from gate_pipeline.contract.database_query import QueryText
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.engines.adbc import AdbcSession, connect
from gate_pipeline.errors import GateError
from gate_pipeline.intake.arrays import byte_lengths, matches, not_null, take, to_ints
from gate_pipeline.intake.values.conversion import cast_or_none
from gate_pipeline.sources.database.query import Query
from gate_pipeline.sources.python_values import dense_union

# ADBC reads these exactly. It flattens an array of two dimensions, and gives money in cents, so the server
# writes every other type as text.
_EXACT = {"bool", "int2", "int4", "int8", "float4", "float8", "numeric", "text", "varchar", "bpchar", "bytea"}
_EXACT |= {"date", "timestamp", "timestamptz"}
_SESSION = {
    "client_encoding": "UTF8",
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
}
_CONNECT_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "60", "fallback_application_name": "gate"}
_INSTANTS = ("start", "end", "now")
# The errors in the middle of a result that say nothing of a row.
_ABOUT_QUERY = re.compile(r"ERROR: +(permission denied for .*|cannot execute .* read-only .*|division by zero)")
_ABOUT_SERVER = re.compile(r"ERROR: +(canceling statement due to .*|out of (shared )?memory|deadlock detected)")
_MAX_DIGITS = 38


def read_batches(query: Query) -> Generator[pa.RecordBatch]:
    """The result. Its first batch may be empty, and its batches may differ in their types."""
    with require_extra("postgres", f"A query on {query.connection}"):
        import adbc_driver_postgresql  # noqa: F401
        from adbc_driver_manager import Error
    failures = (Error, OSError, pa.ArrowException)
    limit = str(math.ceil(query.timeout_seconds * 1000))
    settings = _SESSION | {"TimeZone": query.timezone, "statement_timeout": limit}
    with ExitStack() as stack:
        try:
            session = AdbcSession(stack.enter_context(connect(query.connection.libpq_url(_CONNECT_DEFAULTS))))
            session.begin("REPEATABLE READ READ ONLY", settings)
        except failures as error:
            raise query.unavailable(_message(error)) from None
        started = time.monotonic()
        fields = None
        try:
            select = _bind(session, query)
            with session.statement(select) as statement:
                fields = list(pa.schema(statement.execute_schema()))
            yield pa.record_batch([_decode(pa.nulls(0, _sent_type(each)), each) for each in fields], _names(fields))
            for batch in session.stream(_exact_select(select, fields)):
                yield pa.record_batch(list(map(_decode, batch.columns, fields)), _names(fields))
        except failures as error:
            if time.monotonic() - started >= query.timeout_seconds:
                raise query.timed_out() from None
            raise _translate(error, query, session, has_run=fields is not None) from None


def _bind(session: AdbcSession, query: Query) -> str:
    """The query, reading each parameter from a setting of the transaction.

    ADBC streams only a statement without parameters, and holds any other's whole result in memory. So the values
    are bound to `set_config`, and cast to the types that the server would give the parameters.
    """
    text = QueryText(query.text)
    names = text.parameters
    if not names:
        return text.render(str)
    session.configure({f"gate.p{index}": str(query.value_of(name)) for index, name in enumerate(names)})
    # Left to the server, `$start - interval '1 day'` would make an interval of $start.
    typed = text.render(
        lambda index: f"CAST(${index + 1} AS timestamptz)" if names[index] in _INSTANTS else f"${index + 1}"
    )
    with session.statement(typed) as statement:
        statement.prepare()
        types = list(map(_type_name, pa.schema(statement.get_parameter_schema())))
    return text.render(lambda index: f"CAST(current_setting('gate.p{index}') AS {quoted(types[index])})")


def _names(fields: list[pa.Field]) -> list[str]:
    return [field.name for field in fields]


def _type_name(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"POSTGRESQL:type", b"").decode())


def _is_json(field: pa.Field) -> bool:
    """Whether the column is fetched as JSON, as arrays and records are too."""
    name = _type_name(field)
    return name in ("json", "jsonb") or name.startswith("_") or pa.types.is_nested(field.type)


def _sent_type(field: pa.Field) -> pa.DataType:
    return field.type if _type_name(field) in _EXACT else pa.string()


def _exact_select(select: str, fields: list[pa.Field]) -> str:
    def expression(column: str, field: pa.Field) -> str:
        if _type_name(field) in _EXACT:
            return column
        if _is_json(field):
            return f"CAST(to_json({column}) AS text)"
        # A cast to text is not always how the type is shown: it adds /32 to an address.
        return f"CASE WHEN {column} IS NOT NULL THEN concat({column}) END"

    columns = [f"c{index}" for index in range(len(fields))]
    return f"SELECT {', '.join(map(expression, columns, fields))} FROM (\n{select}\n) AS result({', '.join(columns)})"


def _decode(array: pa.Array, field: pa.Field) -> pa.Array:
    if _type_name(field) == "numeric":
        return _decimals(array.storage, int(field.metadata[b"POSTGRESQL:typmod"]))
    return pa.ExtensionArray.from_storage(pa.json_(), array) if _is_json(field) else array


def _decimals(text: pa.Array, typmod: int) -> pa.Array:
    """Numbers as decimals, each with its own scale. NaN, infinity and longer numbers than a decimal holds stay text."""
    precision, scale = divmod(typmod - 4, 1 << 16)
    if 0 <= scale <= precision <= _MAX_DIGITS:
        declared = cast_or_none(text, pa.decimal128(precision, scale))
        if declared is not None:
            return declared
    lengths = byte_lengths(text)
    point = to_ints(pc.find_substring(text, "."))
    fits = matches(text, rf"-?(?:\d{{1,{_MAX_DIGITS}}}|0\.\d{{1,{_MAX_DIGITS}}})")
    fits |= matches(text, rf"-?[\d.]{{3,{_MAX_DIGITS + 1}}}") & (point > 0)
    scales = np.where(fits, np.where(point > 0, lengths - point - 1, 0), -1)
    found = np.unique(scales[not_null(text)]).tolist()
    if len(found) <= 1:
        return _with_scale(text, found[0]) if found else pa.nulls(len(text))
    groups = [(np.flatnonzero(scales == each), each) for each in np.unique(scales).tolist()]
    return dense_union(len(text), [(where, _with_scale(take(text, where), each)) for where, each in groups])


def _with_scale(text: pa.Array, scale: int) -> pa.Array:
    return text if scale < 0 else text.cast(pa.decimal128(_MAX_DIGITS, scale))


def _message(error: Exception) -> str:
    """The server's or libpq's own words, without ADBC's prefixes, and without the statement."""
    text = re.split(r"\n(?:LINE \d+:|\s*Query was:|\tIs the server running)", str(error))[0]
    return re.sub(r"^(?:[A-Z_]+: |\[libpq\] |Failed to [a-z ]+: |Execution error \S+ )*(?:ERROR: )?\s*", "", text)


def _is_alive(session: AdbcSession) -> bool:
    from adbc_driver_manager import Error

    try:
        session.connection.rollback()
    except Error:
        return False
    return True


def _translate(error: Exception, query: Query, session: AdbcSession, has_run: bool) -> GateError:
    if not _is_alive(session):
        return query.unavailable(_message(error))
    start = max(0, str(error).find("ERROR:"))
    if about_server := _ABOUT_SERVER.match(str(error), start):
        return query.unavailable(about_server[1])
    if not has_run:
        return query.rejected(_message(error))
    if about_query := _ABOUT_QUERY.match(str(error), start):
        return query.rejected(about_query[1])
    return query.failed(getattr(error, "sqlstate", None))
