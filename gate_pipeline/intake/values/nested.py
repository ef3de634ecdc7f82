"""Structs, lists and maps from their converted parts. One bad part fails the whole value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.values.conversion import Converted, refuse_where


def as_struct(fields: Sequence[Converted], valid: Mask, shape: Shape) -> Converted:
    type_ = arrow_type(shape)
    values = pa.StructArray.from_arrays([field.values for field in fields], type=type_, mask=arrays.from_numpy(~valid))
    named = zip(type_.names, fields, strict=True)
    return _with_part_failures(values, [(f"field '{name}'", field.reasons) for name, field in named])


def as_list(items: Converted, counts: Ints, valid: Mask, shape: Shape) -> Converted:
    mask = arrays.from_numpy(~valid)
    values = pa.ListArray.from_arrays(arrays.list_offsets(counts), items.values, arrow_type(shape), mask=mask)
    return _with_part_failures(values, [("an item", _first_reasons(items, counts))])


def as_map(keys: Converted, items: Converted, counts: Ints, valid: Mask, shape: Shape) -> Converted:
    parents = np.repeat(np.arange(len(counts)), counts)
    keyed = arrays.not_null(keys.values)
    codes = arrays.to_ints(pc.rank(keys.values, tiebreaker="dense"))
    order = np.lexsort((codes, parents))
    same_key = (np.diff(codes[order]) == 0) & (np.diff(parents[order]) == 0)
    unkeyed = np.bincount(parents[~keyed], minlength=len(counts))
    repeated = np.bincount(parents[order][1:][same_key], minlength=len(counts))
    values = pa.MapArray.from_arrays(
        arrays.list_offsets(counts - unkeyed),
        arrays.filter_by(keys.values, keyed),
        arrays.filter_by(items.values, keyed),
        arrow_type(shape),
        mask=arrays.from_numpy(~valid),
    )
    causes = [("a key", _first_reasons(keys, counts)), ("a value", _first_reasons(items, counts))]
    maps = _with_part_failures(values, causes)
    maps = maps.map(lambda good: refuse_where(good, unkeyed > 0, "has a null key"))
    return maps.map(lambda good: refuse_where(good, repeated > 0, "has the same key twice"))


def _first_reasons(children: Converted, counts: Ints) -> pa.Array | None:
    """The reason of each parent's first failed child."""
    if children.reasons is None:
        return None
    failed = np.flatnonzero(children.failed)
    parents, first = np.unique(np.searchsorted(np.cumsum(counts), failed, "right"), return_index=True)
    return arrays.scatter(len(counts), pa.string(), [(parents, arrays.take(children.reasons, failed[first]))])


def _with_part_failures(values: pa.Array, causes: Sequence[tuple[str, pa.Array | None]]) -> Converted:
    messages = [
        pc.binary_join_element_wise(f"has {part} that", reasons, " ") for part, reasons in causes if reasons is not None
    ]
    if not messages:
        return Converted(values)
    reasons = pc.coalesce(*messages)
    return Converted(arrays.null_where(values, arrays.not_null(reasons)), reasons)
