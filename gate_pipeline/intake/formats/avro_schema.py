"""An Avro schema, from its JSON to the types that read its values."""

import json
from collections.abc import Sequence
from typing import Any

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake.arrays import from_strings
from gate_pipeline.intake.formats import avro_values
from gate_pipeline.intake.formats.avro_values import AvroType

_PRIMITIVES: dict[str, AvroType] = {
    "null": avro_values.Null(),
    "boolean": avro_values.Boolean(),
    "int": avro_values.Integer(32),
    "long": avro_values.Integer(64),
    "float": avro_values.Float(4),
    "double": avro_values.Float(8),
    "bytes": avro_values.Binary(),
    "string": avro_values.String(),
}
_NAMED = ("record", "error", "enum", "fixed")
#: As many as an Arrow union has.
_MAX_BRANCHES = 127
#: A symbol is written out for each value, which takes one byte.
_MAX_SYMBOL_LENGTH = 256


class SchemaError(Exception):
    """A schema cannot be used. The message is the end of a sentence about it, and quotes nothing of it."""


def parse_schema(text: str | bytes, limits: Limits, references: Sequence[str] = ()) -> AvroType:
    """The type that a schema describes. `references` are the schemas that define the names which it uses."""
    parser = _Parser(limits)
    try:
        return [parser.parse(json.loads(each), "", 0) for each in (*references, text)][-1]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise SchemaError("is not a valid Avro schema") from None


class _Parser:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        #: By full name, a definition and the namespace around it.
        self._named: dict[str, tuple[Any, str]] = {}
        self._fields = 0

    def parse(self, schema: Any, namespace: str, depth: int) -> AvroType:
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return _PRIMITIVES[schema]
            definition, around = self._named.get(f"{namespace}.{schema}") or self._named[schema]
            return self.parse(definition, around, depth)
        if isinstance(schema, list):
            if not 0 < len(schema) <= _MAX_BRANCHES or any(isinstance(branch, list) for branch in schema):
                raise ValueError("The union is not valid.")
            self._count(len(schema) // 3)  # An optional value costs no more than its field.
            return avro_values.Union([self.parse(branch, namespace, depth) for branch in schema])
        stored = self._stored_type(schema, namespace, depth)
        if name := schema.get("logicalType") or schema.get("connect.name"):
            scale = schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0))
            return avro_values.Logical(stored, str(name), int(scale), int(schema.get("precision", 38)))
        return stored

    def _stored_type(self, schema: Any, namespace: str, depth: int) -> AvroType:
        kind = schema["type"]
        if kind in _NAMED:
            namespace = self._define(schema, namespace)
        if kind == "enum" and 0 < max(map(len, schema["symbols"])) <= _MAX_SYMBOL_LENGTH:
            return avro_values.Enum(from_strings(schema["symbols"]))
        if kind == "fixed" and 0 <= schema["size"] < 2**31:
            return avro_values.Fixed(int(schema["size"]))
        if kind not in ("record", "error", "array", "map"):
            return self.parse(kind, namespace, depth)
        if depth >= self._limits.nesting:
            raise SchemaError("is recursive, or nested deeper than source.limits.nesting allows")
        if kind == "array":
            return avro_values.List(self.parse(schema["items"], namespace, depth + 1))
        if kind == "map":
            return avro_values.Map(self.parse(schema["values"], namespace, depth + 1))
        self._count(len(schema["fields"]))
        fields = {field["name"]: self.parse(field["type"], namespace, depth + 1) for field in schema["fields"]}
        if len(from_strings(list(fields))) != len(schema["fields"]):
            raise SchemaError("has two fields of one name")
        return avro_values.Record(fields)

    def _define(self, schema: Any, around: str) -> str:
        """Note a named type, and return the namespace within it."""
        namespace, dot, name = schema["name"].rpartition(".")
        if not dot:
            namespace = schema.get("namespace", around) or ""
        self._named[f"{namespace}.{name}" if namespace else name] = (schema, around)
        return str(namespace)

    def _count(self, fields: int) -> None:
        # A name counts each time that it is used, since a short schema can use one very many times.
        self._fields += fields
        if self._fields > self._limits.columns:
            raise SchemaError("has more fields than source.limits.columns allows")
