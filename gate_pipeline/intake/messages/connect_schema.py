"""The schema that Kafka Connect's JSON converter writes beside a payload. It says which numbers are times."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from gate_pipeline.contract.columns import Member, Shape
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.source import Source
from gate_pipeline.intake import arrays
from gate_pipeline.intake.survey import columnless_contract
from gate_pipeline.intake.table import RawColumn
from gate_pipeline.intake.values import logical_types
from gate_pipeline.intake.values.arrow_text import flatten_items, struct_fields
from gate_pipeline.intake.values.cells import Cells, Kind, from_cells
from gate_pipeline.intake.values.conversion import Style

_KINDS = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    "boolean": "boolean",
    "bytes": "binary",
}


class Parameters(BaseModel):
    model_config = ConfigDict(defer_build=True)

    scale: int = 0


class ConnectType(BaseModel):
    model_config = ConfigDict(defer_build=True)

    type: str
    #: The logical type.
    name: str | None = None
    parameters: Parameters | None = None
    #: Its name within a struct.
    field: str = ""
    fields: "list[ConnectType]" = []
    items: "ConnectType | None" = None
    keys: "ConnectType | None" = None
    values: "ConnectType | None" = None

    @property
    def has_logical_type(self) -> bool:
        children = (*self.fields, self.items, self.keys, self.values)
        return self.name in logical_types.NAMES or any(child.has_logical_type for child in children if child)


def decode_logical_types(cells: Cells, schema: ConnectType) -> RawColumn:
    """The times and decimals that JSON values stand for. A value that does not fit its schema stays as it was sent."""
    # With `decimal.format=NUMERIC`, decimals are plain numbers.
    is_plain = schema.name in logical_types.DECIMALS and not np.any(cells.kinds == Kind.STRING)
    if is_plain or not schema.has_logical_type:
        return cells
    stored = from_cells(cells, _stored_shape(schema), Style(_plain_contract()))
    failed = stored.failed
    decoded = _with_logical_types(arrays.filter_by(stored.values, ~failed), schema)
    parts = [(np.flatnonzero(~failed), decoded), (np.flatnonzero(failed), arrays.filter_by(cells.text, failed))]
    return logical_types.union_of(len(cells), parts)


@cache
def _plain_contract() -> Contract:
    """One without null values, since NULL is also base64."""
    return columnless_contract(Source())


def _stored_shape(schema: ConnectType) -> Member:
    """The type in which the values are written."""
    name = schema.field
    if schema.items:
        return Member.model_construct(name=name, type="list", items=_stored_shape(schema.items))
    if schema.fields:
        return Member.model_construct(name=name, type="struct", fields=tuple(map(_stored_shape, schema.fields)))
    if schema.values:
        return Member.model_construct(
            name=name, type="map", keys=Shape(type="string"), values=_stored_shape(schema.values)
        )
    return Member.model_construct(name=name, type=_KINDS.get(schema.type, "string"))


def _with_logical_types(stored: pa.Array, schema: ConnectType) -> pa.Array:
    absent = pc.is_null(stored)
    if schema.items:
        items, counts = flatten_items(stored)
        items = _with_logical_types(items, schema.items)
        return pa.ListArray.from_arrays(arrays.list_offsets(counts), items, mask=absent)
    if schema.fields:
        fields = map(_with_logical_types, struct_fields(stored), schema.fields)
        stored = pa.StructArray.from_arrays(list(fields), stored.type.names, mask=absent)
    elif schema.values:
        entries, counts = flatten_items(stored)
        keys, values = struct_fields(entries)
        values = _with_logical_types(values, schema.values)
        return pa.MapArray.from_arrays(arrays.list_offsets(counts), keys, values, mask=absent)
    return logical_types.with_logical_type(stored, schema.name, (schema.parameters or Parameters()).scale)
