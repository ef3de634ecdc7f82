"""A contract as the JSON Schema of one row. Exported keys are popped from `rest`; what remains is reported."""

import json
from decimal import Decimal

from gate_pipeline.catalog.dialects.output import Data, leftovers, move_key
from gate_pipeline.catalog.dialects.patterns import anchored
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC

_TYPES = {
    **{kind: kind for kind in ("integer", "number", "boolean", "object")},
    **dict.fromkeys(("struct", "map"), "object"),
    "decimal": "number",
    "list": "array",
}
_FORMATS = {"date": "date", "timestamp": "date-time", "uuid": "uuid"}
_LENGTHS = {"string": "Length", "list": "Items", "map": "Properties"}


def to_json_schema(contract: Contract) -> tuple[str, list[str]]:
    rest = contract.document()
    lost: list[str] = []
    schema: Data = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": rest.pop("name")}
    move_key(rest, "description", schema)
    schema |= {"type": "object", **_members(rest.pop("schema"), "", lost)}
    if rest.pop("extra_columns", None) == "block":
        schema["additionalProperties"] = False
    lost += [f"the rule {rule['id']}" for rule in rest.pop("rules", ())]
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n", lost + leftovers(rest)


def _members(members: list[Data], path: str, lost: list[str]) -> Data:
    required = [member["name"] for member in members if member.get("required")]
    names = [member.pop("name") for member in members]
    shapes = {name: _shape(member, f"{path}{name}.", lost) for name, member in zip(names, members, strict=True)}
    return {"properties": shapes, **({"required": required} if required else {})}


def _exact_number(text: str) -> int | float | None:
    number = Decimal(text)
    if number == number.to_integral_value():
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else None


def _shape(rest: Data, path: str, lost: list[str]) -> Data:
    native = rest.pop("type")
    required = rest.pop("required", False)
    kind = native.partition("(")[0]
    json_type = _TYPES.get(kind, "string")
    schema: Data = {"type": json_type if required else [json_type, "null"]}
    if kind in _FORMATS and "format" not in rest:
        schema["format"] = _FORMATS[kind]
    elif kind in ("decimal", "fixed", "binary", "time", "timestamp_local", *_FORMATS):
        lost.append(f"{path}type: {native} becomes any {json_type}")
    keywords = {"description": "description", "deprecated": "deprecated", "required_keys": "required"}
    if kind in _LENGTHS:
        keywords |= {f"{side}_length": f"{side}{_LENGTHS[kind]}" for side in ("min", "max")}
    schema |= {name: rest.pop(key) for key, name in keywords.items() if key in rest}
    if "pattern" in rest:
        schema["pattern"] = anchored(rest.pop("pattern"))
    for key in ("minimum", "maximum"):
        if kind in NUMERIC and key in rest and (bound := _exact_number(rest[key])) is not None:
            schema[key] = bound
            del rest[key]
    values = rest.get("enum", [])
    if kind in NUMERIC:
        values = [_exact_number(text) for text in values]
    elif kind == "boolean":
        values = [text.lower() == "true" for text in values]
    if values and None not in values:
        schema["enum"] = values if required else [*values, None]
        del rest["enum"]
    if "fields" in rest:
        schema |= _members(rest.pop("fields"), path, lost)
    if "items" in rest:
        schema["items"] = _shape(rest.pop("items"), f"{path}items.", lost)
    if "values" in rest:
        schema["additionalProperties"] = _shape(rest.pop("values"), f"{path}values.", lost)
        if rest["keys"]["type"] == "string":
            schema["propertyNames"] = _shape(rest.pop("keys") | {"required": True}, f"{path}keys.", lost)
    lost += leftovers(rest, path)
    return schema
