"""Names and text as dbt's YAML must spell them."""

import re

from gate_pipeline.catalog.dialects.output import Data
from gate_pipeline.contract import sql
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.quoting import quoted

#: Other warehouses read these as functions, though DuckDB lets them name a column.
_NILADIC = re.compile(r"(session_)?user|current_\w+|localtime(stamp)?")


def needs_quotes(name: str) -> bool:
    # Quotes make a name case-sensitive in some warehouses, so a plain one gets none.
    return not re.fullmatch(r"[a-z_][a-z0-9_]*", name) or name in sql.keywords() or bool(_NILADIC.fullmatch(name))


def sql_name(name: str) -> str:
    return quoted(name) if needs_quotes(name) else name


def without_jinja(text: str) -> str:
    """Text that dbt renders as `text`."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


def described(description: str | None) -> Data:
    return {"description": without_jinja(description)} if description else {}


def column_entry(column: Column, data_type: str) -> Data:
    """The keys that a column has in a model and in a source alike."""
    entry: Data = {"name": without_jinja(column.name), "data_type": without_jinja(data_type)}
    if needs_quotes(column.name):
        entry["quote"] = True
    return entry | described(column.description)
