"""A contract as ODCS. Each key that finds a standard place is taken out, and all that is left travels as `gate`."""

import re
from typing import Any

from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.quality import add_quality
from gate_pipeline.catalog.dialects.odcs.settings import ENGINE, PROPERTY
from gate_pipeline.catalog.dialects.patterns import anchored
from gate_pipeline.catalog.dialects.writing import Number, as_number, as_yaml
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC, TEMPORAL
from gate_pipeline.contract.yaml_document import parse_document

Data = dict[str, Any]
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
    _move(rest, "description", table)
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
    _carry({key: value for key, value in rest.items() if value != {} or key not in ("owner", "volume")}, table)
    return document


def _move(rest: Data, key: str, target: Data, as_key: str | None = None) -> None:
    if key in rest:
        target[as_key or key] = rest.pop(key)


def _carry(rest: Data, element: Data) -> Data:
    if rest:
        element["customProperties"] = [{"property": PROPERTY, "value": rest}]
    return element


def _property(rest: Data, contract: Contract) -> Data:
    native = rest.pop("type")
    kind = native.partition("(")[0]
    found: Data = {}
    _move(rest, "name", found)
    found["logicalType"] = _LOGICAL.get(kind, kind)
    if kind not in ("struct", "list", "map"):
        found["physicalType"] = _PHYSICAL.get(kind, "json" if kind == "object" else native)
    for key in ("description", "classification", "required", "deprecated"):
        _move(rest, key, found)
    if rest.get("unique") is True:
        _move(rest, "unique", found)
    if options := _options(rest, kind, contract):
        found["logicalTypeOptions"] = options
    if "enum" in rest and (values := _enum(rest["enum"], kind)):
        found["enum"] = [{"value": value} for value in values]
        del rest["enum"]
    if re.fullmatch(r"[a-z](?:[a-z0-9-]|_(?!_|\.))*\.[A-Za-z_][\w-]*", rest.get("references", ""), re.ASCII):
        found["relationships"] = [{"to": rest.pop("references")}]
    if "fields" in rest:
        found["properties"] = [_property(each, contract) for each in rest.pop("fields")]
    if "items" in rest:
        found["items"] = _property(rest.pop("items"), contract)
    if "keys" in rest:
        found["map"] = {"key": _property(rest.pop("keys"), contract), "value": _property(rest.pop("values"), contract)}
    return _carry(rest, found)


def _enum(texts: list[str], kind: str) -> list[Any]:
    """Its values as ODCS types them, or none if it would refuse them as repeated."""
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
        _move(rest, "min_length", options, "minLength" if kind == "string" else "minItems")
        _move(rest, "max_length", options, "maxLength" if kind == "string" else "maxItems")
    if kind in ("string", "uuid") and "pattern" in rest:
        options["pattern"] = anchored(rest.pop("pattern"))
    if len(set(keys := rest.get("required_keys", ()))) == len(keys):
        _move(rest, "required_keys", options, "required")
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
    by = re.fullmatch(r"max\(([A-Za-z_]\w*)\)", freshness.get("measured_by", ""))
    column = next((each for each in contract.columns if by and each.name == by[1] and each.kind in TEMPORAL), None)
    if not hours or ("measured_by" in freshness and not column):
        return None
    del freshness["sla_hours"]
    freshness.pop("measured_by", None)
    if not freshness:
        del rest["freshness"]
    element = {"element": f"{contract.name}.{column.name}"} if column else {}
    return {"property": "latency", "value": hours, "unit": "h", **element}


def _quality(rest: Data, contract: Contract) -> Data:
    found = {"id": rest.pop("id")}
    if "prose" in rest and rest["prose"].strip():
        found |= {"type": "text", "description": rest.pop("prose")}
    else:
        _move(rest, "description", found)
        # Another tool would not know a tolerance, and would be stricter than the contract.
        left = dict(rest)
        standard = None if "tolerance" in rest else _standard(left)
        if standard is None or not _reads_back(found | standard, rest, left, contract):
            return {**found, "type": "custom", "engine": ENGINE, "implementation": rest}
        found, rest = found | standard, left
    if rest.get("severity") == "warn":
        found["severity"] = "warning"
        del rest["severity"]
    return _carry(rest, found)


def _reads_back(entry: Data, rule: Data, left: Data, contract: Contract) -> bool:
    """Whether loading the standard form gives the very same rule, so that converting changes no verdict."""
    written = parse_document(as_yaml({"name": contract.name, "quality": [entry]}), "")
    table = Node(written, (), written.data)
    draft = Draft(contract.name, table)
    draft.columns.extend(Block(table, {"name": each.name}) for each in contract.columns)
    add_quality(draft, table, table, None)
    [read] = draft.data["rules"]
    return {key: value for key, value in read.items() if key not in ("id", "description")} | left == rule


def _standard(rest: Data) -> Data | None:
    """The rule as one that any ODCS tool can run, if it has such a form."""
    if "unique" in rest and "where" not in rest:
        return {"metric": "duplicateValues", "arguments": {"properties": rest.pop("unique")}, "mustBe": 0}
    texts = [rest[key] for key in ("assert", "where", "violations", "metric") if key in rest]
    # Comments, parameters, placeholders and the gate's own tables would mean something else there.
    if not texts or any(re.search(r"--|[$;{]|\b(landed|control)\b|\bbatch\s*\.", text, re.I) for text in texts):
        return None
    if any(re.search(r"\bbatch\b", _on_object(text), re.I) for text in texts):
        return None
    operator: tuple[str, Number | int] = ("mustBe", 0)
    if "assert" in rest:
        narrowed = f"({rest['where']}) AND " if "where" in rest else ""
        query = f"SELECT count(*) FROM batch WHERE {narrowed}({rest['assert']}) IS NOT TRUE"
    elif "violations" in rest:
        query = f"SELECT count(*) FROM ({rest['violations']}) AS violations"
    elif "metric" in rest:
        bounds = [key for key in _OPERATORS if key in rest]
        if len(bounds) > 1 or not (bound := as_number(rest[bounds[0]])):
            return None
        query, operator = rest["metric"], (_OPERATORS[bounds[0]], bound)
    else:
        return None
    for key in ("assert", "where", "violations", "metric", *_OPERATORS):
        rest.pop(key, None)
    return {"type": "sql", "query": _on_object(query), operator[0]: operator[1]}


def _on_object(query: str) -> str:
    return re.sub(r"\b((?i:from|join)\s+)batch\b", r"\1{object}", query)
