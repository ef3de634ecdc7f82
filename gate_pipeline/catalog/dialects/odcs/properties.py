"""ODCS properties as columns: their types, options and keys."""

import re
from decimal import Decimal

from gate_pipeline.catalog.dialects.draft import Draft
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.quality import add_quality
from gate_pipeline.catalog.dialects.odcs.relationships import add_relationships
from gate_pipeline.catalog.dialects.odcs.settings import DESCRIPTIVE, apply_settings, custom_properties, setting
from gate_pipeline.catalog.dialects.patterns import date_format
from gate_pipeline.catalog.dialects.personal import is_marked_personal
from gate_pipeline.catalog.dialects.sql_types import required_shape, shape_of, untyped
from gate_pipeline.catalog.dialects.value_ref import ValueRef
from gate_pipeline.contract.quoting import sql_value
from gate_pipeline.contract.types import NUMERIC, TEMPORAL

_BOUNDS = "minimum maximum exclusiveMinimum exclusiveMaximum format"
#: By logical type: the native type, the native types that a physical type may narrow it to, and its options.
_LOGICAL = {
    "string": ("string", "string uuid binary fixed", "minLength maxLength pattern format"),
    "integer": ("integer", "decimal", f"{_BOUNDS} multipleOf"),
    "number": ("number", "integer decimal", f"{_BOUNDS} multipleOf"),
    "boolean": ("boolean", "", ""),
    # Before 3.1, every kind of time was a date.
    "date": ("date", "timestamp timestamp_local time", _BOUNDS),
    "timestamp": ("timestamp", "timestamp_local", f"{_BOUNDS} timezone defaultTimezone"),
    "time": ("time", "", f"{_BOUNDS} timezone defaultTimezone"),
    "object": ("object", "struct map", "required minProperties maxProperties"),
    "array": ("list", "list", "minItems maxItems uniqueItems"),
    "map": ("map", "map", ""),
    "vector": ("list", "", "dimensions elementType normalized distanceMetric embeddingModel embeddingModelVersion"),
}
_LENGTHS = {"minLength": "min_length", "maxLength": "max_length", "minItems": "min_length", "maxItems": "max_length"}
_WIDTHS = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64, 128)]


class PropertyReader:
    def __init__(self, draft: Draft, root: Node, table: Node) -> None:
        self.draft, self.root, self.table = draft, root, table
        #: The `defaultTimezone`, given or not, of each timestamp that may arrive with no offset.
        self._zones: list[Node] = []

    def read(self, zone_given: bool) -> None:
        draft = self.draft
        nodes = self.table["properties"].entries()
        draft.columns.extend(map(self._member, nodes))
        key = [column for column, node in zip(draft.columns, nodes, strict=True) if node["primaryKey"].flag()]
        for column, node in zip(draft.columns, nodes, strict=True):
            if column in key:
                column.put("required", True, node["primaryKey"])
            if node["unique"].flag() or key == [column]:
                column.put("unique", True, node["unique"] or node["primaryKey"])
            add_relationships(draft, self.root, self.table, node, column)
            self._constrain(ValueRef.of(draft, column), node)
        if len(key) > 1:
            draft.add_rule("primary_key", self.table["properties"], {"unique": [column["name"] for column in key]})
        self._choose_zone(zone_given)

    def _choose_zone(self, zone_given: bool) -> None:
        stated = next(filter(None, self._zones), None)
        if stated is None:
            return
        for node in self._zones:
            if (node or not zone_given) and _zone(node) != _zone(stated):
                node.refuse(
                    f"Times with no offset are in {_zone(node)} here, but in {_zone(stated)} on line {stated.line}. "
                    "A dataset has one zone: give each timestamp the same 'defaultTimezone'."
                )
        if _zone(stated) != "UTC" or zone_given:
            self.draft.data.put("timezone", _zone(stated), stated)

    def _member(self, node: Node) -> Block:
        shape = self._shape(node)
        shape.put("name", node["name"].text(), node["name"])
        if (physical := node["physicalName"]) and physical.text().lower() != shape["name"].lower():
            shape.put("aliases", [physical.text()], physical)
        return shape

    def _shape(self, node: Node) -> Block:
        node.check_keys(
            "name logicalType logicalTypeOptions physicalType physicalName required unique primaryKey enum "
            "classification relationships quality properties items map deprecated",
            f"{DESCRIPTIVE} primaryKeyPosition partitioned partitionKeyPosition semanticType encryptedName examples "
            "transformSourceObjects transformLogic transformDescription criticalDataElement",
        )
        shape = _base_shape(node)
        options = node["logicalTypeOptions"]
        shape.line = node.line
        if node["properties"].entries():
            if shape["type"] not in ("object", "struct"):
                node["properties"].refuse("Only an object has 'properties'. For an array, put them under 'items'.")
            shape.update(type="struct", fields=[self._member(child) for child in node["properties"].entries()])
        if node["items"]:
            shape["items"] = self._shape(node["items"])
        elif shape["type"] == "list" and "items" not in shape:
            element = str(options["elementType"].value)
            vector = Block(node, {"type": "integer" if element in ("int8", "uint8", "binary") else "number"})
            shape["items"] = vector if options["dimensions"] else untyped(node)
        if node["map"]:
            node["map"].check_keys("key value")
            shape.update(keys=self._shape(node["map"]["key"]), values=self._shape(node["map"]["value"]))
        if options["timezone"].flag() and shape["type"] == "time":
            options["timezone"].refuse("The gate stores no time of day with an offset. Use a timestamp or a string.")
        if shape["type"] == "timestamp" and not (options["timezone"].flag(True) or options["defaultTimezone"]):
            shape["type"] = "timestamp_local"
        return shape

    def _constrain(self, ref: ValueRef, node: Node) -> None:
        shape = ref.shape
        shape.copy_text("description", node["description"])
        shape.copy_text("classification", node["classification"])
        is_open = shape.get("classification", "public").lower() in ("public", "internal")
        if is_open and _is_personal(node) and not setting(node, "classification"):
            shape["classification"] = "personal"
        if node["required"].flag():
            shape.put("required", True, node["required"])
        if node["enum"]:
            values = [entry["value"] if entry.is_map else entry for entry in node["enum"].entries()]
            for entry in node["enum"].entries():
                if entry.is_map:
                    entry.check_keys("", f"value label {DESCRIPTIVE}")
            shape.put("enum", [entry.text() for entry in values if entry], node["enum"])
        for key, option in node["logicalTypeOptions"].items():
            _apply_option(ref, key, option, node["logicalTypeOptions"])
        if node["deprecated"].flag() and ref.is_column:
            shape.put("deprecated", True, node["deprecated"])
        elif node["deprecated"].flag():
            self.draft.add_rule(f"{ref.title}_deprecated", node["deprecated"], {"prose": f"{ref.title} is deprecated"})
        add_quality(self.draft, self.table, node, ref)
        children = list(zip(map(ref.field, shape.get("fields", ())), node["properties"].entries(), strict=False))
        for step, child in (("items", node["items"]), ("keys", node["map"]["key"]), ("values", node["map"]["value"])):
            if child:
                children.append((ref.inside(step, shape[step]), child))
        for inner, child in children:
            for key in ("unique", "primaryKey", "relationships"):
                is_set = child[key].entries() if key == "relationships" else child[key].flag()
                if is_set:
                    why = f"{inner.title} has {key}: {child[key].one_line()} (a nested value cannot be a key)"
                    self.draft.add_rule(f"{inner.title}_{key}", child[key], {"unsupported": why})
            self._constrain(inner, child)
        apply_settings(shape, node, replacing=["type"])
        if ref.kind == "timestamp" and "%z" not in str(shape.get("format")).lower():
            self._zones.append(node["logicalTypeOptions"]["defaultTimezone"])


def _zone(node: Node) -> str:
    return "UTC" if node.value in (None, "Etc/UTC") else node.text()


def _is_personal(node: Node) -> bool:
    return is_marked_personal(custom_properties(node), (tag.one_line() for tag in node["tags"].as_list()))


def _physical_type(node: Node) -> Node:
    """The `physicalType`, with the sizes that some tools keep in the custom properties `precision` and `scale`."""
    physical = node["physicalType"]
    sizes = {
        name.lower(): value.count()
        for name, value in custom_properties(node)
        if name.lower() in ("precision", "scale") and re.fullmatch(r"[0-9]+", value.one_line())
    }
    if not sizes or str(physical.value).lower() not in ("decimal", "numeric", "dec", "number"):
        return physical
    return Node(node.document, physical.where, f"decimal({sizes.get('precision', 38)},{sizes.get('scale', 0)})")


def _base_shape(node: Node) -> Block:
    physical, options = _physical_type(node), node["logicalTypeOptions"]
    if node["logicalType"] or node["properties"] or node["items"]:
        implied = "object" if node["properties"] else "array"
        kind, narrower, known = _LOGICAL[node["logicalType"].one_of(_LOGICAL, implied)]
        options.check_keys(known)
        shape = shape_of(physical.text(), physical) if physical else None
        if shape is None or shape["type"].partition("(")[0] not in narrower.split():
            shape = Block(node, {"type": kind})
        elif kind == "integer" and not shape["type"].endswith(",0)"):
            shape["type"] = kind
    elif options:
        options.refuse("'logicalTypeOptions' needs a 'logicalType'. Add one.")
    elif setting(node, "type"):
        shape = Block(node)
    else:
        shape = required_shape(physical) if physical else untyped(node)
    if chosen := setting(node, "type"):
        shape.put("type", chosen.text(), chosen)
    return shape


def _apply_option(ref: ValueRef, key: str, node: Node, options: Node) -> None:
    shape, value = ref.shape, ref.sql
    if key in ("minimum", "maximum"):
        shape.put(key, node.text(), node)
    elif key in _LENGTHS:
        native = _LENGTHS[key]
        if ref.kind in ("uuid", "fixed"):
            length = "octet_length" if ref.kind == "fixed" else "length"
            ref.require(native, node, f"{length}({value}) {'>=' if key == 'minLength' else '<='} {node.count()}")
        else:  # A varchar(n) has a limit of its own.
            shape.put(native, str(min(node.count(), int(shape.get(native, node.count())))), node)
    elif key.startswith("exclusive"):
        side = key.removeprefix("exclusive").lower()
        # In 3.0 it is a flag on the bound beside it.
        flagged = node.text().lower() in ("true", "false")
        if not flagged or node.flag():
            bound = ref.literal(options[side] if flagged else node)
            ref.require(f"exclusive_{side}", node, f"{value} {'>' if side == 'minimum' else '<'} {bound}")
    elif key == "pattern":
        ref.require_pattern(node)
    elif key == "format":
        _apply_format(ref, node)
    elif key == "multipleOf":
        _require_multiple(ref, node)
    elif key == "uniqueItems" and node.flag():
        # list_unique leaves nulls out, of which there may be one.
        distinct = f"list_unique({value}) + least(len({value}) - list_count({value}), 1)"
        ref.require("unique_items", node, f"{distinct} = len({value})")
    elif key == "required":
        _require_keys(ref, node)
    elif key.endswith("Properties"):
        counts = {"object": f"len(json_keys({value}))", "map": f"cardinality({value})"}
        present = " + ".join(f"({ref.field(field).sql} IS NOT NULL)::INT" for field in shape.get("fields", ()))
        condition = f"{counts.get(ref.kind, present)} {'>=' if key.startswith('min') else '<='} {node.count()}"
        ref.require(f"{key[:3]}_properties", node, condition)
    elif key == "dimensions":
        shape.put("min_length", str(node.count()), node)
        shape.put("max_length", str(node.count()), node)
    elif key == "normalized" and node.flag():
        ref.draft.add_rule(f"{ref.title}_normalized", node, {"prose": f"{ref.title} has unit length"})


def _require_keys(ref: ValueRef, node: Node) -> None:
    if ref.kind != "struct":
        ref.shape.put("required_keys", node.texts(), node)
        return
    fields = {field["name"]: field for field in ref.shape["fields"]}
    for name in node.as_list():
        if name.text() not in fields:
            name.refuse(f"'{name.value}' is required, but is not among this object's 'properties'. Add it there.")
        fields[name.value].put("required", True, name)


def _require_multiple(ref: ValueRef, node: Node) -> None:
    step = Decimal(node.number())
    if step <= 0:
        node.refuse("'multipleOf' must be above 0.")
    # As doubles, 0.07 is no multiple of 0.01. A double's shortest text is the number that was sent.
    exact = f"TRY_CAST(CAST({ref.sql} AS VARCHAR) AS DECIMAL(38,18))" if ref.kind == "number" else ref.sql
    ref.require("multiple_of", node, f"{exact} % {sql_value(step)} = 0")


def _apply_format(ref: ValueRef, node: Node) -> None:
    if ref.kind in {*TEMPORAL, "time"}:
        if strptime := date_format(node):
            ref.shape.put("format", strptime, node)
    elif ref.kind in NUMERIC:
        if (width := node.one_of([*_WIDTHS, "f32", "f64"])) in _WIDTHS and width not in ("i64", "i128"):
            bits = min(int(width[1:]), 64)
            low, high = (0, 2**bits - 1) if width[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
            ref.require("format", node, f"{ref.sql} BETWEEN {low} AND {high}")
    else:
        ref.require_format(node)
