"""Each table of a dbt properties file as one dataset."""

import re
from decimal import Decimal
from functools import partial

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.dbt.data_tests import Tests, relation_name
from gate_pipeline.catalog.dialects.draft import Draft, by_name, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.sql_types import required_shape, untyped
from gate_pipeline.contract.yaml_document import Document

_SHARED = "name description meta config tags tests data_tests"
_TABLE = (
    f"{_SHARED} columns constraints contract docs access group deprecation_date latest_version versions time_spine "
    "identifier quoting external freshness loaded_at_field loaded_at_query relation semantic_model agg_time_dimension "
    "metrics derived_semantics primary_entity"
)
_SOURCE = (
    "name description meta config tags tables database schema loader quoting overrides freshness loaded_at_field "
    "loaded_at_query"
)
#: `config` is open to any adapter's keys, so one of these indented under it would go unnoticed.
_NEVER_CONFIG = ("tests", "data_tests", "constraints", "columns", "data_type")
_PERIODS = {"minute": "1", "hour": "60", "day": "1440"}


def datasets(document: Document) -> Translations:
    root = Node(document, (), document.data)
    tables = [(each, [each]) for kind in ("models", "seeds", "snapshots") for each in root[kind].entries()]
    tables += [(each, [each, source]) for source in root["sources"].entries() for each in source["tables"].entries()]
    if not tables:
        root.refuse("This file lists no dbt model, seed, snapshot or source table. Add one, or move the file.")
    named = {each["name"].text(): _name(each) for each, _ in tables}
    return by_name((_name(each), each, partial(_translate, root, scopes, named)) for each, scopes in tables)


def _configured(node: Node, key: str) -> Node:
    """dbt has moved most keys under `config`, and reads both places."""
    return node["config"][key] if key in dict(node["config"].items()) else node[key]


def _only(node: Node, constraints: str, optional: str) -> None:
    node.only(constraints, optional)
    for key, each in node["config"].items():
        if key in _NEVER_CONFIG:
            each.refuse(f"'{key}' has no effect under 'config'. Move it out, beside 'name'.")


def _meta(node: Node, key: str) -> Node:
    return node["config"]["meta"][key] or node["meta"][key]


def _name(table: Node) -> str:
    renamed = _meta(table, "gate")["name"]
    return renamed.text() if renamed else slug(table["name"].text())


def _translate(root: Node, scopes: list[Node], named: dict[str, str]) -> Document:
    """`scopes` are the table, and then the source that it is in."""
    root.only(
        "",
        "version models sources seeds snapshots exposures groups macros analyses metrics semantic_models "
        "saved_queries unit_tests functions anchors",
    )
    node = scopes[0]
    for scope, keys in zip(scopes, (_TABLE, _SOURCE), strict=False):
        _only(scope, "", keys)
    if node["versions"]:
        node["versions"].refuse("A dataset has one schema, but this model has 'versions'. Give each its own entry.")
    if not node["columns"].entries():
        node.refuse(f"'{node['name'].value}' has no 'columns', so nothing of it could be served. List them.")
    draft = Draft(_name(node), node)
    draft.data.copy_text("description", node["description"])
    if _configured(node, "contract")["enforced"].flag():
        draft.data.put("extra_columns", "block", _configured(node, "contract"))
    draft.columns.extend(_column(each, node) for each in node["columns"].entries())
    tests = Tests(draft, named)
    for column, each in zip(draft.columns, node["columns"].entries(), strict=True):
        tests.read(each, column)
        column.overlay(_meta(each, "gate"), replacing=["type"])
    tests.read(node, None)
    _freshness(draft, scopes)
    _exposures(draft, root, node)
    if date := node["deprecation_date"]:
        draft.rule("deprecation_date", date, {"prose": f"this dataset is retired on {date.text()}"})
    for unit in root["unit_tests"].entries():
        if unit["model"].value == node["name"].value:
            name = unit["name"].text()
            draft.rule(name, unit, {"prose": f"the unit test {name}, which tests the model's SQL and not its rows"})
    for scope in reversed(scopes):
        draft.data.overlay(_meta(scope, "gate"))
    owners = (each for scope in scopes for each in (_meta(scope, "owner"), _configured(scope, "group")))
    return draft.finish(next(filter(None, map(_person, owners)), None))


def _person(node: Node) -> str | None:
    if isinstance(node.value, dict):
        node = node["team"] or node["name"] or node["email"]
    return ", ".join(node.texts()) or None


def _column(node: Node, table: Node) -> Block:
    _only(node, "data_type", f"{_SHARED} constraints quote policy_tags granularity dimension entity")
    name = node["name"].text()
    stated = _meta(node, "gate")["type"] or node["data_type"] or table["config"]["column_types"][name]
    column = required_shape(stated) if stated else untyped(node)
    if str(node["data_type"].value).lower() == "number":
        column["type"] = "decimal(38,0)"  # Snowflake's, whose ids a double would round.
    column.line = node.line
    column.put("name", name, node["name"])
    column.copy_text("description", node["description"])
    if _is_personal(node) and not _meta(node, "gate")["classification"]:
        column["classification"] = "personal"
    return column


def _is_personal(column: Node) -> bool:
    """dbt has no key for it, and a mark that is missed puts values in alerts. So any mark but a denial counts."""
    marks = (_meta(column, key) for key in ("pii", "contains_pii"))
    tags = (tag.lower() for each in (column, column["config"]) for tag in each["tags"].texts())
    return (
        any(mark and mark.words().lower() not in ("false", "no", "off", "none", "0", "") for mark in marks)
        or "pii" in tags
        or bool(_configured(column, "policy_tags").listed())
    )


def _inherited(scopes: list[Node], key: str) -> Node:
    """A table's own value wins even when it is null, which turns the source's off."""
    for scope in scopes:
        if key in dict(scope.items()) | dict(scope["config"].items()):
            return _configured(scope, key)
    return scopes[0][key]


def _freshness(draft: Draft, scopes: list[Node]) -> None:
    node = _inherited(scopes, "freshness")
    if not node:
        return
    given = [each for scope in scopes if (each := _configured(scope, "freshness"))]
    for each in given:
        each.only("", "warn_after error_after filter build_after")
    error, warn, narrowed = (_inherited(given, key) for key in ("error_after", "warn_after", "filter"))
    limit, field = error if error["count"] else warn, _inherited(scopes, "loaded_at_field")
    if not limit["count"]:
        return
    if _inherited(scopes, "loaded_at_query") or "{{" in f"{field.value} {narrowed.value}" or (narrowed and not field):
        why = f"freshness {node.words()} (it needs a 'loaded_at_field', and no Jinja or 'loaded_at_query')"
        draft.rule("freshness", node, {"unsupported": why})
        return
    limit.only("count period")
    hours = Decimal(limit["count"].number()) * int(limit["period"].choice(_PERIODS)) / 60
    freshness = draft.data["freshness"] = Block(limit, {"sla_hours": float(hours)})
    if limit is warn:
        freshness["severity"] = "warn"
    elif warn["count"]:
        draft.rule("freshness_warn_after", warn, {"prose": f"an earlier warning after {warn.words()}"}, "warn")
    if field:
        only = f" FILTER (WHERE {narrowed.text()})" if narrowed else ""
        freshness.put("measured_by", f"max(CAST({field.text()} AS TIMESTAMPTZ)){only}", field)


def _exposures(draft: Draft, root: Node, table: Node) -> None:
    for node in root["exposures"].entries():
        used = [each for each in node["depends_on"].texts() if re.search(r"\b(ref|source)\(", each)]
        if table["name"].value in map(relation_name, used):
            consumer = Block(node, {"name": node["name"].text()})
            if team := _person(node["owner"]):
                consumer["team"] = team
            draft.data.setdefault("consumers", []).append(consumer)
