"""A contract as ODCS. Keys with a standard form are popped from `rest`; what remains is the `gate` property."""

import re
from typing import Any

from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.quality import add_quality
from gate_pipeline.catalog.dialects.odcs.settings import ENGINE, PROPERTY
from gate_pipeline.catalog.dialects.output import Data, as_number, as_yaml, move_key
from gate_pipeline.catalog.dialects.patterns import anchored
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC, TEMPORAL
from gate_pipeline.contract.yaml_document import parse_document

#: The logical type of each native one that ODCS calls something else.
_LOGICAL = {
    **dict.fromkeys(("uuid", "binary", "fixed"), "string"),
    "decimal": "number",
    "timestamp_local": "timestamp",
    "struct": "object",
    "list": "array",
}
_PHYSICAL = {"integer": "bigint", "number": "double", "timestamp": "timestamptz", "timestamp_local": "timestamp_ntz"}
_OPERATORS = {"equals": "mustBe", "minimum": "mustBeGreaterOrEqualTo", "maximum": "mustBeLessOrEqualTo"}


def to_odcs(contract: Contract) -> Data:
    rest = contract.document()
    name = rest.pop("name")
    table: Data = {"name": name, "logicalType": "object", "physicalType": "table"}
    if slug(name) != name:
        rest["name"] = name
    move_key(rest, "description", table)
    table["properties"] = [_property(column, contract) for column in rest.pop("schema")]
    if quality := [*_row_counts(rest), *(_quality(rule, contract) for rule in rest.pop("rules", ()))]:
        table["quality"] = quality
    document = {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": name,
        "name": name,
        "version": rest.pop("version", "0"),
        "status": rest.pop("status", "active"),
        "team": {"name": rest["owner"].pop("team")},
        "schema": [table],
    }
    if latency := _latency(rest, contract):
        document["slaProperties"] = [latency]
    settings = {key: value for key, value in rest.items() if value != {} or key not in ("owner", "volume")}
    _attach_settings(settings, table)
    return document


def _attach_settings(rest: Data, element: Data) -> Data:
    if rest:
        element["customProperties"] = [{"property": PROPERTY, "value": rest}]
    return element


def _property(rest: Data, contract: Contract) -> Data:
    native = rest.pop("type")
    kind = native.partition("(")[0]
    entry: Data = {}
    move_key(rest, "name", entry)
    entry["logicalType"] = _LOGICAL.get(kind, kind)
    if kind not in ("struct", "list", "map"):
        entry["physicalType"] = _PHYSICAL.get(kind, "json" if kind == "object" else native)
    for key in ("description", "classification", "required", "deprecated"):
        move_key(rest, key, entry)
    if rest.get("unique") is True:
        move_key(rest, "unique", entry)
    if options := _options(rest, kind, contract):
        entry["logicalTypeOptions"] = options
    if "enum" in rest and (values := _enum(rest["enum"], kind)):
        entry["enum"] = [{"value": value} for value in values]
        del rest["enum"]
    if re.fullmatch(r"[a-z](?:[a-z0-9-]|_(?!_|\.))*\.[A-Za-z_][\w-]*", rest.get("references", ""), re.ASCII):
        entry["relationships"] = [{"to": rest.pop("references")}]
    if "fields" in rest:
        entry["properties"] = [_property(field, contract) for field in rest.pop("fields")]
    if "items" in rest:
        entry["items"] = _property(rest.pop("items"), contract)
    if "keys" in rest:
        entry["map"] = {"key": _property(rest.pop("keys"), contract), "value": _property(rest.pop("values"), contract)}
    return _attach_settings(rest, entry)


def _enum(texts: list[str], kind: str) -> list[Any]:
    """An enum's values as ODCS types them, or none if ODCS would refuse them as repeated."""
    if kind in NUMERIC:
        numbers = [number for text in texts if (number := as_number(text))]
        return numbers if len(set(map(float, numbers))) == len(texts) else []
    values: list[Any] = [text.lower() == "true" if kind == "boolean" else text for text in texts]
    return values if len(set(values)) == len(values) else []


def _options(rest: Data, kind: str, contract: Contract) -> Data:
    options: Data = {}
    for key in ("minimum", "maximum"):
        if key in rest and (bound := as_number(rest[key]) if kind in NUMERIC else rest[key]):
            options[key] = bound
            del rest[key]
    if kind in ("string", "list"):
        move_key(rest, "min_length", options, "minLength" if kind == "string" else "minItems")
        move_key(rest, "max_length", options, "maxLength" if kind == "string" else "maxItems")
    if kind in ("string", "uuid") and "pattern" in rest:
        options["pattern"] = anchored(rest.pop("pattern"))
    keys = rest.get("required_keys", ())
    if len(set(keys)) == len(keys):
        move_key(rest, "required_keys", options, "required")
    if kind == "timestamp_local":
        options["timezone"] = False
    elif kind == "timestamp" and contract.timezone not in ("UTC", "Etc/UTC"):
        options["defaultTimezone"] = contract.timezone
    return options


def _row_counts(rest: Data) -> list[Data]:
    volume = rest.get("volume", {})
    if "severity" in volume:
        return []  # Another tool would take them for errors.
    bounds = {"min_rows": _OPERATORS["minimum"], "max_rows": _OPERATORS["maximum"]}
    return [{"metric": "rowCount", operator: volume.pop(key)} for key, operator in bounds.items() if key in volume]


def _latency(rest: Data, contract: Contract) -> Data | None:
    freshness = rest.get("freshness", {})
    hours = as_number(repr(freshness.get("sla_hours")).removesuffix(".0"))
    match = re.fullmatch(r"max\(([A-Za-z_]\w*)\)", freshness.get("measured_by", ""))
    column = next((col for col in contract.columns if match and col.name == match[1] and col.kind in TEMPORAL), None)
    if not hours or ("measured_by" in freshness and not column):
        return None
    del freshness["sla_hours"]
    freshness.pop("measured_by", None)
    if not freshness:
        del rest["freshness"]
    element = {"element": f"{contract.name}.{column.name}"} if column else {}
    return {"property": "latency", "value": hours, "unit": "h", **element}


def _quality(rest: Data, contract: Contract) -> Data:
    entry = {"id": rest.pop("id")}
    if "prose" in rest and rest["prose"].strip():
        entry |= {"type": "text", "description": rest.pop("prose")}
    else:
        move_key(rest, "description", entry)
        # Another tool would not know a tolerance, and would be stricter than the contract.
        remaining = dict(rest)
        standard = None if "tolerance" in rest else _standard_rule(remaining)
        if standard is None or not _round_trips(entry | standard, rest, remaining, contract):
            return {**entry, "type": "custom", "engine": ENGINE, "implementation": rest}
        entry |= standard
        rest = remaining
    if rest.get("severity") == "warn":
        entry["severity"] = "warning"
        del rest["severity"]
    return _attach_settings(rest, entry)


def _round_trips(entry: Data, rule: Data, remaining: Data, contract: Contract) -> bool:
    """Whether loading the standard form gives the very same rule, so that converting changes no verdict."""
    written = parse_document(as_yaml({"name": contract.name, "quality": [entry]}), "")
    table = Node(written, (), written.data)
    draft = Draft(contract.name, table)
    draft.columns.extend(Block(table, {"name": column.name}) for column in contract.columns)
    add_quality(draft, table, table, None)
    [read] = draft.data["rules"]
    return {key: value for key, value in read.items() if key not in ("id", "description")} | remaining == rule


def _standard_rule(rest: Data) -> Data | None:
    """The rule as one that any ODCS tool can run, if it has such a form."""
    if "unique" in rest and "where" not in rest:
        return {"metric": "duplicateValues", "arguments": {"properties": rest.pop("unique")}, "mustBe": 0}
    texts = [rest[key] for key in ("assert", "where", "violations", "metric") if key in rest]
    # Comments, parameters, placeholders and the gate's own tables would mean something else there.
    if not texts or any(re.search(r"--|[$;{]|\b(landed|control)\b|\bbatch\s*\.", text, re.I) for text in texts):
        return None
    if any(re.search(r"\bbatch\b", _with_placeholder(text), re.I) for text in texts):
        return None
    comparison: Data = {"mustBe": 0}
    if "assert" in rest:
        row_filter = f"({rest['where']}) AND " if "where" in rest else ""
        query = f"SELECT count(*) FROM batch WHERE {row_filter}({rest['assert']}) IS NOT TRUE"
    elif "violations" in rest:
        query = f"SELECT count(*) FROM ({rest['violations']}) AS violations"
    elif "metric" in rest:
        bounds = [key for key in _OPERATORS if key in rest]
        if len(bounds) > 1 or not (bound := as_number(rest[bounds[0]])):
            return None
        query = rest["metric"]
        comparison = {_OPERATORS[bounds[0]]: bound}
    else:
        return None
    for key in ("assert", "where", "violations", "metric", *_OPERATORS):
        rest.pop(key, None)
    return {"type": "sql", "query": _with_placeholder(query), **comparison}


def _with_placeholder(query: str) -> str:
    return re.sub(r"\b((?i:from|join)\s+)batch\b", r"\1{object}", query)
