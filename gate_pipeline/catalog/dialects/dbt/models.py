"""Each table of a dbt properties file as one dataset."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.dbt.catalog_file import catalog_types
from gate_pipeline.catalog.dialects.dbt.data_tests import DataTestReader, relation_name
from gate_pipeline.catalog.dialects.dbt.untyped import NeedsType
from gate_pipeline.catalog.dialects.draft import Draft, by_dataset, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.personal import is_marked_personal
from gate_pipeline.catalog.dialects.sql_types import required_shape, untyped
from gate_pipeline.contract import sql
from gate_pipeline.contract.yaml_document import Document

_SHARED = "name description meta config tags tests data_tests"
_TABLE = (
    f"{_SHARED} columns constraints contract docs access group deprecation_date latest_version versions time_spine "
    "identifier quoting external freshness loaded_at_field loaded_at_query relation semantic_model agg_time_dimension "
    "metrics derived_semantics primary_entity"
)
_ROOT = (
    "version models sources seeds snapshots exposures groups macros analyses metrics semantic_models "
    "saved_queries unit_tests functions anchors"
)
_SOURCE = (
    "name description meta config tags tables database schema loader quoting overrides freshness loaded_at_field "
    "loaded_at_query"
)
#: `config` is open to any adapter's keys, so one of these indented under it would go unnoticed.
_NEVER_CONFIG = ("tests", "data_tests", "constraints", "columns", "data_type")
_MINUTES = {"minute": 1, "hour": 60, "day": 1440}


def datasets(root: Node) -> Translations:
    tables = [[table] for kind in ("models", "seeds", "snapshots") for table in root[kind].entries()]
    tables += [[table, source] for source in root["sources"].entries() for table in source["tables"].entries()]
    if not tables:
        root.refuse("This file lists no dbt model, seed, snapshot or source table. Add one, or move the file.")
    names = {table["name"].text(): _name(table) for table, *_ in tables}
    return by_dataset((_name(scopes[0]), scopes[0], partial(_translate, root, scopes, names)) for scopes in tables)


def _config(node: Node, key: str) -> Node:
    """A key from under `config`, or else from beside it: dbt reads both places."""
    return node["config"][key] if key in dict(node["config"].items()) else node[key]


def _check_keys(node: Node, constraints: str, optional: str) -> None:
    node.check_keys(constraints, optional)
    for key, entry in node["config"].items():
        if key in _NEVER_CONFIG:
            entry.refuse(f"'{key}' has no effect under 'config'. Move it out, beside 'name'.")


def _meta(node: Node, key: str) -> Node:
    return node["config"]["meta"][key] or node["meta"][key]


def _name(table: Node) -> str:
    renamed = _meta(table, "gate")["name"]
    return renamed.text() if renamed else slug(table["name"].text())


def _translate(root: Node, scopes: list[Node], dataset_names: dict[str, str]) -> Document:
    """Translate one table. `scopes` holds the table, then its source if it has one."""
    root.check_keys("", _ROOT)
    node = scopes[0]
    for scope, keys in zip(scopes, (_TABLE, _SOURCE), strict=False):
        _check_keys(scope, "", keys)
    if node["versions"]:
        node["versions"].refuse("A dataset has one schema, but this model has 'versions'. Give each its own entry.")
    if not node["columns"].entries():
        node.refuse(f"'{node['name'].value}' has no 'columns', so nothing of it could be served. List them.")
    draft = Draft(_name(node), node)
    draft.data.copy_text("description", node["description"])
    if _config(node, "contract")["enforced"].flag():
        draft.data.put("extra_columns", "block", _config(node, "contract"))
    catalog = next(filter(None, (_meta(scope, "gate")["catalog"] for scope in scopes)), None)
    types = catalog_types(catalog, scopes) if catalog else {}
    draft.columns.extend(_column(entry, node, types) for entry in node["columns"].entries())
    tests = DataTestReader(draft, dataset_names)
    for column, entry in zip(draft.columns, node["columns"].entries(), strict=True):
        tests.read(entry, column)
        column.overlay(_meta(entry, "gate"), replacing=["type"])
    tests.read(node, None)
    _add_freshness(draft, scopes, tests)
    _add_exposures(draft, root, node)
    if date := node["deprecation_date"]:
        draft.add_rule("deprecation_date", date, {"prose": f"this dataset is retired on {date.text()}"})
    for unit in root["unit_tests"].entries():
        if unit["model"].value == node["name"].value:
            name = unit["name"].text()
            draft.add_rule(name, unit, {"prose": f"the unit test {name}, which tests the model's SQL and not its rows"})
    for scope in reversed(scopes):
        settings = _meta(scope, "gate")
        native = {key: entry.value for key, entry in settings.items() if key != "catalog"}
        draft.data.overlay(replace(settings, value=native))
    owners = (owner for scope in scopes for owner in (_meta(scope, "owner"), _config(scope, "group")))
    return draft.finish(next(filter(None, map(_owner_name, owners)), None))


def _owner_name(node: Node) -> str | None:
    if node.is_map:
        node = node["team"] or node["name"] or node["email"]
    return ", ".join(node.texts()) or None


def _column(node: Node, table: Node, catalog: dict[str, Node]) -> Block:
    _check_keys(node, "data_type", f"{_SHARED} constraints quote policy_tags granularity dimension entity")
    name = node["name"].text()
    stated = _meta(node, "gate")["type"] or node["data_type"] or table["config"]["column_types"][name]
    listed = None if stated else catalog.get(name.lower())
    stated = listed or stated
    column = required_shape(stated) if stated else untyped(node)
    if listed and str(listed.value).lower() == "number":
        column["type"] = "decimal(38,9)"  # Snowflake's catalog leaves the scale out.
    elif str(node["data_type"].value).lower() == "number":
        column["type"] = "decimal(38,0)"  # Snowflake's, whose ids a double would round.
    column.line = node.line
    column.put("name", name, node["name"])
    column.copy_text("description", node["description"])
    if _is_personal(node) and not _meta(node, "gate")["classification"]:
        column["classification"] = "personal"
    return column


def _is_personal(column: Node) -> bool:
    scopes = (column, column["config"])
    properties = [entry for scope in scopes for entry in scope["meta"].items()]
    tags = [tag for scope in scopes for tag in scope["tags"].texts()]
    return is_marked_personal(properties, tags) or bool(_config(column, "policy_tags").as_list())


def _inherited(scopes: list[Node], key: str) -> Node:
    """A key from the innermost scope that has it. A table's null counts, and turns its source's value off."""
    for scope in scopes:
        if key in dict(scope.items()) | dict(scope["config"].items()):
            return _config(scope, key)
    return scopes[0][key]


def _add_freshness(draft: Draft, scopes: list[Node], tests: DataTestReader) -> None:
    node = _inherited(scopes, "freshness")
    if not node:
        return
    blocks = [block for scope in scopes if (block := _config(scope, "freshness"))]
    for block in blocks:
        block.check_keys("", "warn_after error_after filter build_after")
    error, warn, row_filter = (_inherited(blocks, key) for key in ("error_after", "warn_after", "filter"))
    limit = error if error["count"] else warn
    field = _inherited(scopes, "loaded_at_field")
    if not limit["count"]:
        return
    has_jinja = "{{" in f"{field.value} {row_filter.value}"
    if _inherited(scopes, "loaded_at_query") or has_jinja or (row_filter and not field):
        why = f"freshness {node.one_line()} (it needs a 'loaded_at_field', and no Jinja or 'loaded_at_query')"
        draft.add_rule("freshness", node, {"unsupported": why})
        return
    limit.check_keys("count period")
    if field:
        _add_loaded_at_columns(draft, field)
    try:
        condition = tests.typed(row_filter.text(), "freshness", row_filter) if row_filter else None
    except NeedsType as error:
        draft.add_rule("freshness", node, {"unsupported": f"freshness {node.one_line()} ({error})"})
        return
    hours = Decimal(limit["count"].number()) * limit["period"].choice(_MINUTES) / 60
    freshness = draft.data["freshness"] = Block(limit, {"sla_hours": float(hours)})
    if limit is warn:
        freshness["severity"] = "warn"
    elif warn["count"]:
        draft.add_rule("freshness_warn_after", warn, {"prose": f"an earlier warning after {warn.one_line()}"}, "warn")
    if field:
        clause = f" FILTER (WHERE {condition})" if condition else ""
        freshness.put("measured_by", f"max(CAST({field.text()} AS TIMESTAMPTZ)){clause}", field)


def _add_loaded_at_columns(draft: Draft, field: Node) -> None:
    """Add the columns that `loaded_at_field` reads, since dbt does not need them to be listed."""
    with suppress(sql.SqlError):  # Loading explains it.
        for part in sql.walk(sql.expression(field.text()).node):
            if part.get("class") == "COLUMN_REF" and not draft.find_column(name := part["column_names"][0]):
                column = untyped(field)
                column.put("name", name, field)
                draft.columns.append(column)


def _add_exposures(draft: Draft, root: Node, table: Node) -> None:
    for node in root["exposures"].entries():
        dependencies = [text for text in node["depends_on"].texts() if re.search(r"\b(ref|source)\(", text)]
        if table["name"].value in map(relation_name, dependencies):
            consumer = Block(node, {"name": node["name"].text()})
            if team := _owner_name(node["owner"]):
                consumer["team"] = team
            draft.data.setdefault("consumers", []).append(consumer)
