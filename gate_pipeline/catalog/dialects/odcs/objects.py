"""An ODCS contract's schema objects, each as one dataset, with the contract-wide keys applied to each."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import partial

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.draft import Draft, by_dataset
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.properties import PropertyReader
from gate_pipeline.catalog.dialects.odcs.quality import add_quality
from gate_pipeline.catalog.dialects.odcs.relationships import add_relationships, dataset_of, has_name
from gate_pipeline.catalog.dialects.odcs.settings import DESCRIPTIVE, apply_settings, setting
from gate_pipeline.catalog.dialects.value_ref import ValueRef
from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.types import TEMPORAL
from gate_pipeline.contract.yaml_document import Document

_PUBLISHED = ("active", "production", "deprecated")
_UNPUBLISHED = ("draft", "proposed", "retired")
_SECONDS: dict[str, Decimal | int] = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), Decimal("0.001")),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("mo", "month", "months"), 31 * 86400),
    **dict.fromkeys(("y", "yr", "year", "years"), 365 * 86400),
}


def datasets(root: Node) -> Translations:
    if not re.fullmatch(r"v3\.[0-2](\.\d+)?", root["apiVersion"].text()):
        root["apiVersion"].refuse(f"This is ODCS {root['apiVersion'].value}. The gate reads v3.0.0 to v3.2.")
    objects = root["schema"].entries()
    if not objects:
        root["schema"].refuse("This contract has no object under 'schema', so there is no table to gate. Add one.")
    return by_dataset((dataset_of(table), table, partial(_translate, root, table)) for table in objects)


def _translate(root: Node, node: Node) -> Document:
    root.check_keys(
        "apiVersion kind schema status",
        "id name version tenant tags servers dataProduct description domain context support price team roles "
        "slaDefaultElement slaProperties authoritativeDefinitions customProperties contractCreatedTs",
    )
    node.check_keys(
        "name properties quality relationships deprecated",
        f"{DESCRIPTIVE} logicalType physicalType physicalName dataGranularityDescription context",
    )
    draft = Draft(dataset_of(node), node)
    data = draft.data
    data.copy_text("version", root["version"])
    _add_status(draft, root, node)
    purpose = root["description"]["purpose"] if root["description"].is_map else root["description"]
    data.copy_text("description", node["description"] or purpose)
    if not node["properties"].entries():
        node.refuse(f"The object '{node['name'].value}' has no 'properties'. List its columns.")
    properties = PropertyReader(draft, root, node)
    properties.read(zone_given=bool(setting(root, "timezone") or setting(node, "timezone")))
    add_relationships(draft, root, node, node, None)
    add_quality(draft, node, node, None)
    for entry in root["slaProperties"].entries():
        _add_service_level(draft, root, node, entry)
    _add_prose_rules(draft, root, node)
    apply_settings(data, root)
    apply_settings(data, node)
    return draft.finish(_team(root))


def _add_status(draft: Draft, root: Node, table: Node) -> None:
    """Set the status. ODCS allows any word, and one that the gate does not know may mean that it is not in use."""
    node = root["status"]
    if not node or node.text().lower() in _PUBLISHED:
        return
    if node.text().lower() not in _UNPUBLISHED:
        if setting(root, "status") or setting(table, "status"):
            return
        why = (
            f"the gate does not know the status '{node.value}', so it publishes nothing. "
            "To publish, write active, or set the custom property gate.status to active"
        )
        draft.add_rule("status", node, {"prose": why})
    draft.data.put("status", "draft", node)


def _team(root: Node) -> str | None:
    team = root["team"]
    if team.is_map and team["name"]:
        return team["name"].text()
    listing = team["members"] if team.is_map else team
    members = [member for member in listing.entries() if not member["dateOut"]]
    members.sort(key=lambda member: "owner" not in str(member["role"].value).lower())
    name = (members[0]["username"] or members[0]["name"]) if members else root["domain"]
    return name.text() if name else None


def _add_service_level(draft: Draft, root: Node, table: Node, node: Node) -> None:
    descriptive = DESCRIPTIVE.replace("businessName", "")
    node.check_keys("property", f"value valueExt unit element driver scheduler schedule {descriptive}")
    name = node["property"].text()
    element = node["element"] or root["slaDefaultElement"]
    targets = [part.strip().rpartition(".") for part in element.text().split(",")] if element else []
    others = [other for other in root["schema"].entries() if other.where != table.where]
    if targets and all(any(has_name(other, owner or last) for other in others) for owner, _, last in targets):
        return  # It is another dataset's promise.
    if name.lower() in ("latency", "ly", "freshness") and "freshness" not in draft.data and len(targets) < 2:
        owner, _, last = targets[0] if targets else ("", "", table["name"].text())
        column = _time_column(draft, last) if not owner or has_name(table, owner) else None
        if column or (not owner and has_name(table, last)):
            seconds = _latency_seconds(node)
            if seconds is None:
                why = f"{node.one_line()} (give a number as 'value', and a 'unit' such as s, min, h or d)"
                draft.add_rule(f"sla_{name}", node, {"unsupported": why})
                return
            draft.data["freshness"] = Block(node, {"sla_hours": float(seconds / 3600)})
            if column:
                draft.data["freshness"]["measured_by"] = _max_sql(column)
            return
    details = [node[key].one_line() for key in ("value", "unit") if node[key]]
    details += [f"({key}: {node[key].one_line()})" for key in ("valueExt", "driver", "schedule") if node[key]]
    about = f" for {element.value}" if element else ""
    rule = draft.add_rule(f"sla_{name}", node, {"prose": f"{name} {' '.join(details)}{about}"})
    rule.copy_text("description", node["description"])


def _latency_seconds(node: Node) -> Decimal | None:
    """A latency written as a value and a unit, as `36h`, or as ISO 8601's `P1DT12H`. None if it is none of these."""
    text = " ".join(node[key].one_line().lower() for key in ("value", "unit") if node[key])
    if iso := re.fullmatch(r"p(?=.*\d)(?:(\d+)w)?(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?)?", text):
        parts = zip(iso.groups("0"), ("w", "d", "h", "min", "s"), strict=True)
        return sum((Decimal(count) * _SECONDS[unit] for count, unit in parts), Decimal(0))
    plain = re.fullmatch(r"(.*?) ?([a-z]+)", text)
    if plain and is_number(plain[1]) and plain[2] in _SECONDS:
        return Decimal(plain[1]) * _SECONDS[plain[2]]
    return None


def _max_sql(column: str) -> str:
    with suppress(sql.SqlError):  # A keyword needs quotes.
        if column.isidentifier() and sql.expression(f"max({column})").names == {column.lower()}:
            return f"max({column})"
    return f"max({quoted(column)})"


def _time_column(draft: Draft, name: str) -> str | None:
    for column in draft.columns:
        if name in (column["name"], *(column.get("aliases") or ())) and ValueRef.of(draft, column).kind in TEMPORAL:
            return str(column["name"])
    return None


def _add_prose_rules(draft: Draft, root: Node, table: Node) -> None:
    """Add prose rules for what the contract asks of people, which no audit can test."""
    if root["description"].is_map and (limits := root["description"]["limitations"]) and limits.text().strip():
        draft.add_rule("limitations", limits, {"prose": limits.text()})
    if roles := root["roles"].entries():
        names = ", ".join(entry["role"].text() for entry in roles)
        draft.add_rule("roles", root["roles"], {"prose": f"access is granted through the roles {names}"})
    for context in (root["context"], table["context"]):
        for entry in context["constraints"].entries() if context.is_map else ():
            draft.add_rule(entry["id"].value or "constraint", entry, {"prose": entry["constraint"].text()})
    if table["deprecated"].flag() or str(root["status"].value).lower() == "deprecated":
        draft.add_rule("deprecated", table["deprecated"] or root["status"], {"prose": "this dataset is deprecated"})
