"""The field-map form: a top-level `contract` whose `fields` are keyed by name."""

import re

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.draft import SEVERITIES, Draft, by_dataset, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.patterns import date_format
from gate_pipeline.catalog.dialects.sql_types import required_shape
from gate_pipeline.catalog.dialects.value_ref import ValueRef
from gate_pipeline.contract.types import TEMPORAL
from gate_pipeline.contract.yaml_document import Document

_RENAMED = {"min": "minimum", "max": "maximum", "min_length": "min_length", "max_length": "max_length"}


def datasets(root: Node) -> Translations:
    name = slug(root["contract"]["name"].text())
    return by_dataset([(name, root["contract"]["name"], lambda: _translate(name, root))])


def _translate(name: str, root: Node) -> Document:
    root.check_keys("contract")
    node = root["contract"]
    node.check_keys("name fields row_count gate", "version description stage produces invariants")
    draft = Draft(name, node["name"])
    data = draft.data
    data.copy_text("version", node["version"])
    data.copy_text("description", node["description"])
    if names := [name.strip() for text in node["produces"].texts() for name in text.split(",") if name.strip()]:
        data.put("consumers", [{"name": name} for name in names], node["produces"])
    if not node["fields"].items():
        node["fields"].refuse("'fields' is missing or empty. Give each column by name, like  id: {type: string}.")
    for column, field in node["fields"].items():
        _add_field(draft, column, field)
    for invariant in node["invariants"].entries():
        _add_invariant(draft, invariant)
    node["row_count"].check_keys("", "min max")
    for key, bound in node["row_count"].items():
        if bound:
            data.ensure_block("volume", bound).put(f"{key}_rows", bound.text(), bound)
    data.overlay(node["gate"])
    return draft.finish(node["stage"].text() if node["stage"] else None)


def _add_field(draft: Draft, name: str, node: Node) -> None:
    constraints = "type nullable unique pattern enum format required_keys min_length max_length gate"
    node.check_keys(constraints, "min max description")
    shape = required_shape(node["type"])
    column = Block(node, {"name": name, **shape})
    column.lines = shape.lines
    ref = ValueRef.of(draft, column)
    draft.columns.append(column)
    column.copy_text("description", node["description"])
    if not node["nullable"].flag():
        column.put("required", True, node["nullable"])
    if node["unique"].flag():
        column.put("unique", True, node["unique"])
    for key, native in _RENAMED.items():
        column.copy_text(native, node[key])
    for key in ("enum", "required_keys"):
        if node[key]:
            column.put(key, [entry.text() for entry in node[key].as_list() if entry], node[key])
    # The form does not say where a pattern matches: its own anchors do, and with none it is the whole value.
    if (pattern := node["pattern"]) and re.search(r"^\^|\$$", pattern.text()):
        ref.require_pattern(pattern)
    else:
        column.copy_text("pattern", pattern)
    if (format_node := node["format"]) and ref.kind not in {*TEMPORAL, "time"}:
        ref.require_format(format_node)
    elif format_node and (strptime := date_format(format_node)):
        column.put("format", strptime, format_node)
    column.overlay(node["gate"])


def _add_invariant(draft: Draft, node: Node) -> None:
    if isinstance(node.value, str):
        draft.add_rule(node.value, node, {"prose": node.value})
        return
    node.check_keys("name assert where severity", "description")
    name, severity = node["name"].text(), node["severity"].choice(SEVERITIES, "block")
    if node["assert"]:
        rule = draft.add_rule(name, node, {"assert": node["assert"].text()}, severity)
        rule.copy_text("where", node["where"])
        rule.copy_text("description", node["description"])
    else:
        words = [name, *(node[key].text().strip() for key in ("where", "description") if node[key])]
        draft.add_rule(name, node, {"prose": ": ".join(words)}, severity)
