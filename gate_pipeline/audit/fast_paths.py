"""Cheap proofs that a whole batch passes a rule. Where there is none, the rule's SQL decides."""

import re
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gate_pipeline.common.redaction import CARD, EMAIL, IBAN, PHONE
from gate_pipeline.contract import checks
from gate_pipeline.contract.columns import Column
from gate_pipeline.intake.arrays import Bytes, Mask, from_strings, matches, text_lengths, to_mask

PERSONAL = "|".join(f"(?:{pattern})" for pattern in (EMAIL, CARD, IBAN, PHONE))
#: As a number, no card number is below this.
LOWEST_CARD = 340_000_000_000_000
# One character, a class of them, or either repeated a set number of times.
_POSITION = re.compile(r"(\\[dw.+*?()|$-]|\[(?!\^)[\w .+/:-]+\]|[\w ,:;/@#=-])(?:\{([1-9]\d?)\})?", re.ASCII)
# numpy is quick to reduce long rows, and slow on short ones.
_FOLD = 64


def proves_pass(check: checks.Check, column: Column | None, rows: pa.RecordBatch) -> bool:
    """Whether every row surely passes a constraint on that column."""
    if not isinstance(check, checks.Constraint) or check.path or column is None:
        return False
    values = rows[column.name]
    if check.name == "required":
        return not values.null_count
    # Arrow compares decimals more slowly than DuckDB does.
    if column.kind in ("integer", "number") and check.name in ("minimum", "maximum"):
        return _within_bound(values, column.kind, check.name, check.value[0])
    if column.kind != "string":
        return False
    values = _distinct_if_known(values)
    if check.name == "enum":
        return bool(pc.is_in(values, from_strings(check.value)).true_count == len(values) - values.null_count)
    if check.name == "max_length":  # No text has more characters than bytes.
        return bool(text_lengths(values)[1].max(initial=0) <= int(check.value[0]))
    return check.name == "pattern" and all_match(values, check.value[0])


def _within_bound(values: pa.Array, kind: str, side: str, bound: str) -> bool:
    extreme = (pc.min if side == "minimum" else pc.max)(values).as_py()
    limit = float(bound) if kind == "number" else Decimal(bound)
    return extreme is None or bool(extreme >= limit if side == "minimum" else extreme <= limit)


def is_harmless(values: pa.Array) -> bool:
    """Whether surely no value looks personal."""
    values = _distinct_if_known(values)
    if pa.types.is_integer(values.type):
        return bool((pc.max(values).as_py() or 0) < LOWEST_CARD)
    if not pa.types.is_string(values.type):
        return False
    data, lengths = text_lengths(values)
    if not (data == ord("@")).any():
        longest = lengths.max(initial=0)
        if longest < 11 or (longest < 15 and data.min() > ord(".")) or _lacks_long_numbers(data, lengths):
            return True
    return len(pc.unique(values[:1000])) < 250 and not pc.match_substring_regex(pc.unique(values), PERSONAL).true_count


def looks_personal(text: pa.Array) -> Mask:
    """The values that the privacy rule would look at more closely."""
    return np.zeros(len(text), np.bool_) if is_harmless(text) else to_mask(pc.match_substring_regex(text, PERSONAL))


def _lacks_long_numbers(data: Bytes, lengths: NDArray[np.int32]) -> bool:
    """Whether no value has the ten digits of a phone or card number, or two capitals and a digit, as an IBAN starts."""
    digits = np.flatnonzero(data - np.uint8(ord("0")) < 10)
    if (np.diff(np.searchsorted(digits, np.cumsum(lengths)), prepend=0) >= 10).any():
        return False
    after_capital = digits[data[digits - 1] - np.uint8(ord("A")) < 26]
    return not (data[after_capital - 2] - np.uint8(ord("A")) < 26).any()


def _distinct_if_known(values: pa.Array) -> pa.Array:
    """A dictionary's entries. What is true of them all is true of every row."""
    return values.dictionary if isinstance(values, pa.DictionaryArray) else values


def all_match(text: pa.Array, pattern: str) -> bool:
    """Whether all values have the pattern's length and, at each position, a range of bytes that it allows."""
    allowed = _allowed_bytes(pattern)
    if allowed is None:
        return False
    data, lengths = text_lengths(text.drop_null() if text.null_count else text)
    if (lengths != len(allowed)).any():
        return False
    lowest = _reduce_by_position(data, len(allowed), np.minimum, 255)
    highest = _reduce_by_position(data, len(allowed), np.maximum, 0)
    return all(position[low : high + 1].all() for position, low, high in zip(allowed, lowest, highest, strict=True))


def _reduce_by_position(data: Bytes, width: int, reducer: np.ufunc, start: int) -> list[int]:
    whole = len(data) - len(data) % (width * _FOLD)
    folded = reducer.reduce(data[:whole].reshape(-1, width * _FOLD), initial=start)
    extremes: list[int] = reducer.reduce(np.concatenate([folded, data[whole:]]).reshape(-1, width)).tolist()
    return extremes


@lru_cache(maxsize=1024)
def _allowed_bytes(pattern: str) -> list[Mask] | None:
    """For each position of a pattern of fixed length, the bytes that it takes; None for any other pattern."""
    match = re.fullmatch(rf"\^?((?:{_POSITION.pattern})++)\$?", pattern, re.ASCII)
    if match is None:
        return None
    ascii_ = from_strings([chr(code) for code in range(128)])
    positions: list[Mask] = []
    for character, times in _POSITION.findall(match[1]):
        positions += [np.pad(matches(ascii_, character), (0, 128))] * int(times or 1)
    return positions
