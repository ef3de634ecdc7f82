"""Cheap proofs that a whole batch meets a constraint. Where there is none, its SQL decides."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.arrays import Bytes, Flags, contents, matches, strings

# One character, a class of them, or either repeated a set number of times.
_PLACE = re.compile(r"(\\[dw.+*?()|$-]|\[(?!\^)[\w .+/:-]+\]|[\w ,:;/@#=-])(?:\{([1-9]\d?)\})?", re.ASCII)
# numpy is quick to reduce long rows, and slow on short ones.
_FOLD = 64


def proven(check: checks.Check, contract: Contract, rows: pa.RecordBatch) -> bool:
    if not isinstance(check, checks.Constraint) or check.path:
        return False
    values, column = rows[check.column], contract.column(check.column)
    if check.name == "required":
        return not values.null_count
    if not column or column.kind != "string":
        return False
    if check.name == "enum":
        return bool(pc.is_in(values, strings(check.value)).true_count == len(values) - values.null_count)
    return check.name == "pattern" and _all_match(values, check.value[0])


def _all_match(text: pa.Array, pattern: str) -> bool:
    """Ids have one length. They match if, at each place, all from the lowest byte to the highest is allowed."""
    allowed = _allowed(pattern)
    if allowed is None:
        return False
    data, bounds = contents(text.drop_null() if text.null_count else text)
    if (np.diff(bounds) != len(allowed)).any():
        return False
    lowest, highest = (_extreme(data, len(allowed), *way) for way in ((np.minimum, 255), (np.maximum, 0)))
    return all(place[low : high + 1].all() for place, low, high in zip(allowed, lowest, highest, strict=True))


def _extreme(data: Bytes, width: int, pick: np.ufunc, start: int) -> list[int]:
    whole = len(data) - len(data) % (width * _FOLD)
    folded = pick.reduce(data[:whole].reshape(-1, width * _FOLD), initial=start)
    found: list[int] = pick.reduce(np.concatenate([folded, data[whole:]]).reshape(-1, width)).tolist()
    return found


@lru_cache(maxsize=1024)
def _allowed(pattern: str) -> list[Flags] | None:
    """For each place of a pattern of fixed length, the bytes that it takes; None for any other pattern."""
    whole = re.fullmatch(rf"\^?((?:{_PLACE.pattern})++)\$?", pattern, re.ASCII)
    if whole is None:
        return None
    ascii_, places = strings([chr(code) for code in range(128)]), list[Flags]()
    for one, times in _PLACE.findall(whole[1]):
        places += [np.pad(matches(ascii_, one), (0, 128))] * int(times or 1)
    return places
