"""Structs, lists and maps from their converted parts. One bad part fails the whole value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake.arrays import Flags, Ints, from_numpy, ints, only, present, scatter, take, without
from gate_pipeline.intake.values.typed import Typed, refused


def as_struct(fields: Sequence[Typed], valid: Flags, shape: Shape) -> Typed:
    type_ = arrow_type(shape)
    values = pa.StructArray.from_arrays([field.values for field in fields], type=type_, mask=from_numpy(~valid))
    named = zip(type_.names, fields, strict=True)
    return _blamed(values, [(f"field '{name}'", field.reasons) for name, field in named])


def as_list(items: Typed, counts: Ints, valid: Flags, shape: Shape) -> Typed:
    values = pa.ListArray.from_arrays(_offsets(counts), items.values, arrow_type(shape), mask=from_numpy(~valid))
    return _blamed(values, [("an item", _first_reasons(items, counts))])


def as_map(keys: Typed, items: Typed, counts: Ints, valid: Flags, shape: Shape) -> Typed:
    parents = np.repeat(np.arange(len(counts)), counts)
    keyed = present(keys.values)
    codes = ints(pc.rank(keys.values, tiebreaker="dense"))
    order = np.lexsort((codes, parents))
    again = (np.diff(codes[order]) == 0) & (np.diff(parents[order]) == 0)
    unkeyed, repeated = (
        np.bincount(rows, minlength=len(counts)) for rows in (parents[~keyed], parents[order][1:][again])
    )
    values = pa.MapArray.from_arrays(
        _offsets(counts - unkeyed),
        only(keys.values, keyed),
        only(items.values, keyed),
        arrow_type(shape),
        mask=from_numpy(~valid),
    )
    causes = [("a key", _first_reasons(keys, counts)), ("a value", _first_reasons(items, counts))]
    return (
        _blamed(values, causes)
        .map(lambda good: refused(good, unkeyed > 0, "has a null key"))
        .map(lambda good: refused(good, repeated > 0, "has the same key twice"))
    )


def _offsets(counts: Ints) -> pa.Array:
    return from_numpy(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))


def _first_reasons(children: Typed, counts: Ints) -> pa.Array | None:
    """For each parent, the reason of its first failed child."""
    if children.reasons is None:
        return None
    failed = np.flatnonzero(children.failed)
    parents, first = np.unique(np.searchsorted(np.cumsum(counts), failed, "right"), return_index=True)
    return scatter(len(counts), pa.string(), [(parents, take(children.reasons, failed[first]))])


def _blamed(values: pa.Array, causes: Sequence[tuple[str, pa.Array | None]]) -> Typed:
    worded = [
        pc.binary_join_element_wise(f"has {part} that", reasons, " ") for part, reasons in causes if reasons is not None
    ]
    if not worded:
        return Typed(values)
    reasons = pc.coalesce(*worded)
    return Typed(without(values, present(reasons)), reasons)
