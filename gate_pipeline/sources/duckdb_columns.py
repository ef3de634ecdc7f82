"""SQL for the columns whose values DuckDB would change, without a word, on their way to Arrow."""

import re
from collections.abc import Sequence

from gate_pipeline.contract.quoting import quoted
from gate_pipeline.errors import UsageError
from gate_pipeline.sources.column_errors import column_error

_SAFE_TYPES = {
    "TIME WITH TIME ZONE": "VARCHAR",  # Loses its offset.
    "INTERVAL": "VARCHAR",  # Overflows, and Parquet cannot hold it.
    "BIT": "VARCHAR",  # This and the next arrive as DuckDB's internal bytes.
    "BIGNUM": "VARCHAR",
    "UHUGEINT": "DECIMAL(38,0)",  # Wraps around to negative numbers.
}
# Quoted names and an enum's labels are passed over. A field's name is followed by a space, and a type never is.
_TYPE_NAME = re.compile(r""""[^"]*"|'[^']*'|\b(?:TIME WITH TIME ZONE|[A-Z_]+)(?=[\[,)]|$)""")
_OUT_OF_RANGE = "gate: out of range in column "


def exact_select_list(names: Sequence[str], types: Sequence[str], whole: str) -> str | None:
    """A select list that exports every value as DuckDB shows it; None if the columns already do."""
    references = [f"#{position}" for position in range(1, len(names) + 1)]
    for name, type_ in zip(names, types, strict=True):
        if "VARIANT" in _TYPE_NAME.findall(type_):
            raise column_error(name, whole, "holds a VARIANT, which cannot be stored. Cast it to JSON or its own type")
    expressions = list(map(_exact_expression, references, types))
    if expressions == references:
        return None
    return ", ".join(f"{expression} AS {quoted(name)}" for expression, name in zip(expressions, names, strict=True))


def out_of_range_error(error: Exception, names: Sequence[str], whole: str) -> UsageError | None:
    """The error to raise if it was `exact_select_list` that stopped the query."""
    found = re.search(rf"(?:^|Error: ){_OUT_OF_RANGE}#(\d+)", str(error))
    if not found or not 1 <= int(found[1]) <= len(names):
        return None
    return column_error(names[int(found[1]) - 1], whole, "has a value too large to be stored. Cast it to VARCHAR")


def _exact_expression(reference: str, type_: str) -> str:
    stop = f"error('{_OUT_OF_RANGE}{reference}')"
    if type_ == "TIMESTAMP_NS":  # Infinity would arrive as a moment in 2262.
        return f"CASE WHEN isinf({reference}) THEN {stop} ELSE {reference} END"
    safe = _TYPE_NAME.sub(lambda name: _SAFE_TYPES.get(name[0], name[0]), type_)
    if safe == type_:
        return reference
    cast = f"CAST({reference} AS {safe})"
    if "UHUGEINT" not in _TYPE_NAME.findall(type_):
        return cast
    return f"CASE WHEN {reference} IS NOT NULL AND TRY({cast}) IS NULL THEN {stop} ELSE {cast} END"
