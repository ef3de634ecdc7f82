"""An ODCS contract's schema objects, each as one dataset, with what the contract says of them all."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import partial

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.draft import Draft, by_name
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.properties import Properties
from gate_pipeline.catalog.dialects.odcs.quality import add_quality
from gate_pipeline.catalog.dialects.odcs.relationships import add_relationships, dataset_of, is_called
from gate_pipeline.catalog.dialects.odcs.settings import DESCRIPTIVE, apply_settings, setting
from gate_pipeline.catalog.dialects.places import Place
from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.types import TEMPORAL
from gate_pipeline.contract.yaml_document import Document

_STATUSES = {"active": "active", "deprecated": "active", "draft": "draft", "proposed": "draft", "retired": "draft"}
_SECONDS = {
    unit: str(seconds)
    for seconds, units in {
        1: "s sec second seconds",
        60: "min minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
        365 * 86400: "y yr year years",
    }.items()
    for unit in units.split()
}


def datasets(document: Document) -> Translations:
    root = Node(document, (), document.data)
    if not re.fullmatch(r"v3\.[0-2](\.\d+)?", root["apiVersion"].text()):
        root["apiVersion"].refuse(f"This is ODCS {root['apiVersion'].value}. The gate reads v3.0.0 to v3.2.")
    objects = root["schema"].entries()
    if not objects:
        root["schema"].refuse("This contract has no object under 'schema', so there is no table to gate. Add one.")
    return by_name((dataset_of(each), each, partial(_translate, root, each)) for each in objects)


def _translate(root: Node, node: Node) -> Document:
    root.only(
        "apiVersion kind schema status",
        "id name version tenant tags servers dataProduct description domain context support price team roles "
        "slaDefaultElement slaProperties authoritativeDefinitions customProperties contractCreatedTs",
    )
    node.only(
        "name properties quality relationships deprecated",
        f"{DESCRIPTIVE} logicalType physicalType physicalName dataGranularityDescription context",
    )
    draft = Draft(dataset_of(node), node)
    data = draft.data
    data.copy_text("version", root["version"])
    if root["status"].choice(_STATUSES, "active") == "draft":
        data.put("status", "draft", root["status"])
    described = root["description"]
    data.copy_text("description", node["description"] or (described["purpose"] if _is_map(described) else described))
    if not node["properties"].entries():
        node.refuse(f"The object '{node['name'].value}' has no 'properties'. List its columns.")
    properties = Properties(draft, root, node)
    properties.read(zone_given=bool(setting(root, "timezone") or setting(node, "timezone")))
    add_relationships(draft, root, node, node, None)
    add_quality(draft, node, node, None)
    for entry in root["slaProperties"].entries():
        _service_level(draft, root, node, entry)
    _promises(draft, root, node)
    apply_settings(data, root)
    apply_settings(data, node)
    return draft.finish(_team(root))


def _is_map(node: Node) -> bool:
    return isinstance(node.value, dict)


def _team(root: Node) -> str | None:
    team = root["team"]
    if _is_map(team) and team["name"]:
        return team["name"].text()
    members = [each for each in (team["members"] if _is_map(team) else team).entries() if not each["dateOut"]]
    members.sort(key=lambda member: "owner" not in str(member["role"].value).lower())
    named = members[0]["username"] or members[0]["name"] if members else root["domain"]
    return named.text() if named else None


def _service_level(draft: Draft, root: Node, table: Node, node: Node) -> None:
    node.only(
        "property", "value valueExt unit element driver scheduler schedule " + DESCRIPTIVE.replace("businessName", "")
    )
    name, element = node["property"].text(), node["element"] or root["slaDefaultElement"]
    targets = [each.strip().rpartition(".") for each in element.text().split(",")] if element else []
    others = [each for each in root["schema"].entries() if each.where != table.where]
    if targets and all(any(is_called(other, owner or last) for other in others) for owner, _, last in targets):
        return  # It is another dataset's promise.
    if name.lower() in ("latency", "ly", "freshness") and "freshness" not in draft.data and len(targets) < 2:
        owner, _, last = targets[0] if targets else ("", "", table["name"].text())
        column = _time_column(draft, last) if not owner or is_called(table, owner) else None
        if column or (not owner and is_called(table, last)):
            hours = Decimal(node["value"].number()) * int(node["unit"].choice(_SECONDS)) / 3600
            draft.data["freshness"] = Block(node, {"sla_hours": float(hours)})
            if column:
                draft.data["freshness"]["measured_by"] = _newest(column)
            return
    given = [node[key].words() for key in ("value", "unit") if node[key]]
    given += [f"({key}: {node[key].words()})" for key in ("valueExt", "driver", "schedule") if node[key]]
    about = f" for {element.value}" if element else ""
    rule = draft.rule(f"sla_{name}", node, {"prose": f"{name} {' '.join(given)}{about}"})
    rule.copy_text("description", node["description"])


def _newest(column: str) -> str:
    with suppress(sql.SqlError):  # A keyword needs quotes.
        if column.isidentifier() and sql.expression(f"max({column})").names == {column.lower()}:
            return f"max({column})"
    return f"max({quoted(column)})"


def _time_column(draft: Draft, name: str) -> str | None:
    for column in draft.columns:
        if name in (column["name"], *(column.get("aliases") or ())) and Place.of(draft, column).kind in TEMPORAL:
            return str(column["name"])
    return None


def _promises(draft: Draft, root: Node, table: Node) -> None:
    """What the contract asks of people, which no audit can test."""
    if _is_map(root["description"]) and (limits := root["description"]["limitations"]) and limits.text().strip():
        draft.rule("limitations", limits, {"prose": limits.text()})
    if roles := root["roles"].entries():
        names = ", ".join(each["role"].text() for each in roles)
        draft.rule("roles", root["roles"], {"prose": f"access is granted through the roles {names}"})
    for context in filter(_is_map, (root["context"], table["context"])):
        for each in context["constraints"].entries():
            draft.rule(each["id"].value or "constraint", each, {"prose": each["constraint"].text()})
    if table["deprecated"].flag() or str(root["status"].value).lower() == "deprecated":
        draft.rule("deprecated", table["deprecated"] or root["status"], {"prose": "this dataset is deprecated"})
