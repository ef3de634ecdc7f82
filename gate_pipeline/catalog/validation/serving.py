"""Validation of `audiences` and `serve_to`. What can be known without the rows is refused here; the rest is a rule."""

import re
from collections import Counter
from collections.abc import Iterator

from gate_pipeline.catalog.validation.statements import condition_problems
from gate_pipeline.contract import locations
from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.targets import RELEASES_TABLE, TargetSettings
from gate_pipeline.contract.types import TEMPORAL
from gate_pipeline.contract.yaml_document import Problems, at
from gate_pipeline.errors import did_you_mean

#: PostgreSQL cuts a longer name short without an error.
_NAME_BYTES = 63
#: What a row may take in a page, less its header and the gate's own columns.
_ROW_BYTES = 8160 - 160 - 32
#: The most that a value takes there. Any other kind takes 24, since a longer value is stored elsewhere.
_VALUE_BYTES = dict.fromkeys(("integer", "number", "boolean", "time", *TEMPORAL), 8) | {"uuid": 16}
_SYSTEM_COLUMNS = frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"})
_ICEBERG_NAMES = {"items": "element", "keys": "key", "values": "value"}


def audience_problems(contract: Contract) -> Problems:
    declared = {column.name: column for column in contract.columns}
    tables = set()
    for name, audience in contract.audiences.items():
        where: KeyPath = ("audiences", name)
        if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or len(name) > 60:
            yield where, f"'{name}' becomes part of a table's name: use lower-case letters, digits, _ and -."
        elif table_name(contract, name) in tables:
            yield where, f"Two audiences would be served as {table_name(contract, name)}. Rename one."
        tables.add(table_name(contract, name))
        if len(set(audience.columns)) < len(audience.columns):
            yield (*where, "columns"), "A column is listed twice."
        for column in audience.columns:
            if column not in declared:
                yield (*where, "columns"), f"There is no column '{column}'.{did_you_mean(column, declared)}"
            elif declared[column].classified and column not in (*audience.masks, *audience.allow):
                yield (*where, "columns"), f"'{column}' is classified. Give it a mask, or list it under 'allow'."
        for key, listed in (("masks", audience.masks), ("allow", audience.allow)):
            for column in listed:
                if column not in audience.columns:
                    yield (*where, key), f"'{column}' is not among its columns.{did_you_mean(column, audience.columns)}"
        for column in sorted(set(audience.allow) & set(audience.masks)):
            yield (*where, "allow"), f"'{column}' is both masked and allowed as it is. Keep one."
        if audience.rows:
            too_much = "'rows' may read only the row's own columns."
            yield from at((*where, "rows"), condition_problems(contract, audience.rows, too_much, allow_batch=True))


def target_problems(contract: Contract) -> Problems:
    labels = set()
    for index, target in enumerate(contract.serve_to):
        where = ("serve_to", index)
        if bool(target.connection) == bool(target.catalog):
            yield where, "A target has either 'connection', for PostgreSQL, or 'catalog', for Iceberg."
            continue
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", target.server):
            # The text is not repeated: it may be a URL with a password in it.
            key = "catalog" if target.catalog else "connection"
            yield (*where, key), f"'{key}' is a name like bi, never a URL. The environment says where that is."
            continue
        if target.label.lower() in labels:
            yield where, f"{target.label} is listed twice."
        labels.add(target.label.lower())
        yield from at((*where, "table"), _table_problems(contract, target))
        if target.audience is not None and target.audience not in contract.audiences:
            hint = did_you_mean(target.audience, contract.audiences)
            yield (*where, "audience"), f"There is no audience '{target.audience}'.{hint}"
        elif target.kind == "postgres":
            yield from at(where, _postgres_column_problems(contract, target))
        else:
            yield from at(where, _iceberg_column_problems(contract, target))


def table_name_problem(target: TargetSettings, name: str) -> str | None:
    """What is wrong with the name of a target's table, once its variables are read."""
    parts = name.split(".")
    is_postgres = target.kind == "postgres"
    if len(parts) < 2 or not all(parts) or (is_postgres and len(parts) > 2):
        return f"Write 'table' as {'schema' if is_postgres else 'namespace'}.table, like analytics.orders."
    if not name.isprintable():
        return "'table' cannot hold a control character."
    if not is_postgres and re.search(r"[/\\?#%:]", name):
        return "An Iceberg table's name becomes a part of its files' URLs, so it cannot hold / \\ ? # % or :."
    if is_postgres and any(len(part.encode()) > _NAME_BYTES for part in parts):
        return f"PostgreSQL cuts a name at {_NAME_BYTES} bytes. Choose a shorter one."
    if is_postgres and parts[1] == RELEASES_TABLE:
        return f"The gate keeps its own records in {RELEASES_TABLE}. Choose another name."
    return None


def _table_problems(contract: Contract, target: TargetSettings) -> Iterator[str]:
    for name in locations.secret_variables(contract, target.table):
        yield f"{name} holds a secret, and messages show the names of tables. Use another variable."
    # One variable may hold the whole name.
    expanded = locations.expand(contract, target.table, lambda _: "x" if "." in target.table else "x.x")
    if problem := table_name_problem(target, expanded):
        yield problem


def _iceberg_column_problems(contract: Contract, target: TargetSettings) -> Iterator[str]:
    audience = contract.audiences.get(target.audience or "")
    served = [column for column in contract.columns if audience is None or column.name in audience.columns]
    paths = Counter(path.lower() for column in served for path in _iceberg_paths(column.name, column))
    for path in (path for path, count in paths.items() if count > 1):
        cause = "Iceberg's readers ignore case, and join nested names with dots"
        yield f"{cause}, so they would see two fields '{path}'. Rename one of them."


def _iceberg_paths(path: str, shape: Shape) -> Iterator[str]:
    yield path
    for name, child in shape.children():
        yield from _iceberg_paths(f"{path}.{name if shape.kind == 'struct' else _ICEBERG_NAMES[name]}", child)


def _postgres_column_problems(contract: Contract, target: TargetSettings) -> Iterator[str]:
    audience = contract.audiences.get(target.audience or "")
    kinds = {column.name: column.kind for column in contract.columns if not audience or column.name in audience.columns}
    kinds |= dict.fromkeys(audience.masks if audience else (), "string")
    fix = "Rename the column, and list this name under its aliases."
    if (size := sum(_VALUE_BYTES.get(kind, 24) for kind in kinds.values())) > _ROW_BYTES:
        yield (
            f"A row of these {len(kinds):,} columns could take {size:,} bytes, and PostgreSQL has room for "
            f"{_ROW_BYTES:,}. Give the target an audience with fewer columns."
        )
    for name in kinds:
        if len(name.encode()) > _NAME_BYTES:
            yield f"PostgreSQL would cut the name '{name}' at {_NAME_BYTES} bytes. {fix}"
        elif name in _SYSTEM_COLUMNS:
            yield f"PostgreSQL has a column '{name}' of its own in every table. {fix}"
