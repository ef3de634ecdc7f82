"""The quality-block form: a `table_uri`, Iceberg fields, and blocks for freshness, volume and engines."""

import re
from decimal import Decimal
from typing import get_args

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.draft import SEVERITIES, Draft, by_dataset, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.sql_types import required_shape
from gate_pipeline.contract.model import ReconcileEngine, dataset_name
from gate_pipeline.contract.yaml_document import Document


def datasets(root: Node) -> Translations:
    table = re.split(r"[/.]", root["table_uri"].text().rstrip("/"))[-1]
    return by_dataset([(slug(table), root, lambda: _translate(table, root))])


def _translate(table: str, root: Node) -> Document:
    root.check_keys("table_uri schema freshness volume cross_engine_check gate", "apiVersion kind name description")
    draft = Draft(slug(table), root["table_uri"])
    draft.data.copy_text("description", root["description"] or root["name"])
    root["schema"].check_keys("fields")
    draft.columns.extend(map(_field, root["schema"]["fields"].entries()))
    if not draft.columns:
        root["schema"].refuse("'schema' has no 'fields'. List the columns, like  - {name: id, type: long}.")
    if node := root["freshness"]:
        node.check_keys("max_staleness_seconds severity")
        hours = float(node["max_staleness_seconds"].number()) / 3600
        severity = node["severity"].choice(SEVERITIES, "block")
        draft.data["freshness"] = Block(node, {"sla_hours": hours, "severity": severity})
    if node := root["volume"]:
        node.check_keys("max_deviation_fraction severity")
        volume = draft.data.ensure_block("volume", node)
        volume.put("max_deviation", _percentage(node["max_deviation_fraction"]), node["max_deviation_fraction"])
        if node["severity"]:
            # By constraint, or a low severity would also let an empty batch through.
            volume["severity"] = Block(node["severity"], {"deviation": node["severity"].choice(SEVERITIES)})
    if node := root["cross_engine_check"]:
        _add_cross_check(draft, table, node)
    draft.data.overlay(root["gate"])
    return draft.finish()


def _percentage(node: Node) -> str:
    digits = f"{Decimal(node.number()) * 100:f}"
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + "%"


def _field(node: Node) -> Block:
    node.check_keys("name type required gate", "id description doc")
    column = Block(node, {"name": node["name"].text(), **_shape(node["type"], node["required"])})
    column.copy_text("description", node["description"] or node["doc"])
    column.overlay(node["gate"])
    return column


def _shape(node: Node, required: Node) -> Block:
    if not node.is_map:
        # Iceberg's timestamp has no zone, at any depth.
        text = re.sub(r"\btimestamp\b(?! *:)", "timestamp_ntz", node.text(), flags=re.IGNORECASE)
        shape = required_shape(Node(node.document, node.where, text))
    else:
        kind = node["type"].one_of(("struct", "list", "map"))
        shape = Block(node, {"type": kind})
        if kind == "struct":
            node.check_keys("type fields")
            shape["fields"] = [_field(field) for field in node["fields"].entries()]
        elif kind == "list":
            node.check_keys("type element element-required", "element-id")
            shape["items"] = _shape(node["element"], node["element-required"])
        else:
            node.check_keys("type key value value-required", "key-id value-id")
            shape["keys"] = _shape(node["key"], node["key-required"])
            shape["values"] = _shape(node["value"], node["value-required"])
    if required.flag():
        shape["required"] = True
    return shape


def _add_cross_check(draft: Draft, table: str, node: Node) -> None:
    node.check_keys("query engines tolerance severity")
    query = node["query"].text()
    engines = [engine.lower() for engine in node["engines"].texts()]
    if unknown := [engine for engine in engines if engine not in get_args(ReconcileEngine)]:
        why = f"{' and '.join(engines)} agree on {query} (there is no engine {unknown[0]})"
        draft.add_rule("cross_engine_check", node, {"unsupported": why})
        return
    own_table = rf'\b(from|join)\s+(?:"?\w+"?\.)*"?{re.escape(table)}"?(?![\w.])'
    query = re.sub(own_table, rf'\1 "{dataset_name(slug(table))}"', query, flags=re.IGNORECASE)
    reconcile = {"query": query, "engines": engines} if node["engines"] else {"query": query}
    keys = {"reconcile": reconcile, "tolerance": _percentage(node["tolerance"]) if node["tolerance"] else None}
    draft.add_rule("cross_engine_check", node, keys, node["severity"].choice(SEVERITIES, "block"))
