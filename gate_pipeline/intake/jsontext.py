"""Checking JSON values and taking them apart, as arrays of their text.

A value stays text until its column's type is known, so no digit is lost and no type is guessed.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Limits
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Bytes, Ints, Mask

BLANKS = " \t\r\n"
_SPACE = r"[ \t\r\n]*"
# Escaped surrogates are left to the parser, which can tell a pair from half of one.
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})*"'
_SCALAR = rf"(?:{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)"
_VALUE = rf"(?:{_SCALAR}|\[{_SPACE}(?:{_SCALAR}{_SPACE}(?:,{_SPACE}{_SCALAR}{_SPACE})*)?\])"
_MEMBER = rf"{_STRING}{_SPACE}:{_SPACE}{_VALUE}{_SPACE}"
_FLAT_OBJECT = rf"\{{{_SPACE}(?:{_MEMBER}(?:,{_SPACE}{_MEMBER})*)?\}}"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Fault:
    """Why a text is not acceptable JSON (the end of a sentence), and how many lines into the text."""

    reason: str
    lines_in: int = 0
    #: Whether the text fails to parse at all.
    malformed: bool = False


def find_faults(texts: pa.Array, limits: Limits, *, records: bool = False) -> dict[int, Fault]:
    """The faults of trimmed texts, by position. The caller looks for repeats in the keys of `records`."""
    simple = f"{_VALUE}|{_FLAT_OBJECT}" if records else _VALUE
    needs_parser = ~arrays.matches(texts, simple) if limits.nesting > 1 else np.ones(len(texts), np.bool_)
    checked = zip(np.flatnonzero(needs_parser).tolist(), arrays.filter_by(texts, needs_parser).to_pylist(), strict=True)
    return {index: problem for index, text in checked if (problem := find_fault(text, limits))}


class _RepeatedKey(Exception):
    pass


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise _RepeatedKey
    return members


_CHECKER = json.JSONDecoder(object_pairs_hook=_refuse_repeated_keys, parse_int=str, parse_float=str, parse_constant=str)


def find_fault(text: str, limits: Limits) -> Fault | None:
    too_deep = "is nested deeper than source.limits.nesting allows"
    if text.count("[") + text.count("{") > limits.nesting:
        data = np.frombuffer(text.encode(), np.uint8)
        if depths(data[punctuation(data)]).max(initial=0) > limits.nesting:
            return Fault(too_deep)
    try:
        value = _CHECKER.decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        return Fault(f"is not valid JSON ({error.msg.removesuffix(' at').lower()})", error.lineno - 1, True)
    except _RepeatedKey:
        return Fault("has the same key twice in one object")
    except UnicodeEncodeError:
        return Fault("has half of a surrogate pair, which is no character")
    except RecursionError:
        return Fault(too_deep)
    return None


def punctuation(data: Bytes) -> Ints:
    """The positions of the brackets, commas and colons outside strings."""
    quotes = data == ord('"')
    slashes = np.flatnonzero(data[:-1] == ord("\\"))
    if len(slashes):
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) > 1, slashes, 0))
        quotes[slashes[(slashes - run_starts) % 2 == 0] + 1] = False
    folded = data | 0x20  # Square brackets become curly.
    marks = (folded == ord("{")) | (folded == ord("}")) | (data == ord(",")) | (data == ord(":"))
    return np.flatnonzero(marks & _outside_strings(quotes))


def _outside_strings(quotes: Mask) -> Mask:
    """A mask of the bytes after an even number of quotes: a running xor, 64 bits at a time."""
    packed = np.packbits(quotes, bitorder="little")
    words = np.concatenate([packed, np.zeros(-len(packed) % 8, np.uint8)]).view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    words[1:] ^= np.bitwise_xor.accumulate(words[:-1] >> np.uint64(63)) * np.uint64(2**64 - 1)
    return np.unpackbits((~words).view(np.uint8), count=len(quotes), bitorder="little").view(np.bool_)


def depths(marks: Bytes) -> Ints:
    """How many brackets are open after each mark."""
    folded = marks | 0x20
    return np.cumsum((folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8), dtype=np.int64)


@dataclass(frozen=True)
class Children:
    """The members of JSON objects, or the items of JSON arrays, in order."""

    #: How many children each parent has.
    counts: Ints
    #: The JSON text of each child.
    values: pa.Array
    #: Each child's key as a dictionary array; None for the children of arrays.
    keys: pa.Array | None


def children(parents: pa.Array, *, objects: bool) -> Children:
    """Split valid JSON texts that are all objects, or all arrays."""
    data, bounds = arrays.text_buffers(parents)
    positions = punctuation(data)
    marks = data[positions]
    folded = marks | 0x20
    if np.count_nonzero(folded == ord("{")) > len(parents):
        top_level = depths(marks) + (folded == ord("}")) == 1
        positions, marks, folded = positions[top_level], marks[top_level], folded[top_level]
    if not objects:
        before = np.flatnonzero(folded != ord("}"))
        values = _text_between(data, positions[before], positions[before + 1])
        filled = arrays.byte_lengths(values) > 0
        counts = np.diff(np.searchsorted(positions[before][filled], bounds))
        return Children(counts, arrays.filter_by(values, filled), None)
    colons = np.flatnonzero(marks == ord(":"))
    colon_positions = positions[colons]
    quoted_keys = _text_between(data, positions[colons - 1], colon_positions).dictionary_encode()
    keys = unquoted(quoted_keys.dictionary).dictionary_encode().take(quoted_keys.indices)
    values = _text_between(data, colon_positions, positions[colons + 1])
    return Children(np.diff(np.searchsorted(colon_positions, bounds)), values, keys)


def _text_between(data: Bytes, after: Ints, ends: Ints) -> pa.Array:
    # Most writers put one space after a mark, or none; skipping it here spares a second copy.
    starts = after + 1 + (data[after + 1] == ord(" "))
    text = arrays.substrings(data, starts, ends)
    padded = (data[starts] <= ord(" ")).any() or (data[ends - 1] <= ord(" ")).any()
    return pc.ascii_trim(text, BLANKS) if padded else text


def unquoted(texts: pa.Array) -> pa.Array:
    """The values of JSON strings, with quotes removed and escapes decoded."""
    plain = pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string())
    if not (arrays.text_buffers(plain)[0] == ord("\\")).any():
        return plain
    escaped = arrays.to_mask(pc.match_substring(plain, "\\"))
    decoded = arrays.from_strings(json.loads(f"[{','.join(arrays.filter_by(texts, escaped).to_pylist())}]"))
    parts = [(np.flatnonzero(~escaped), arrays.filter_by(plain, ~escaped)), (np.flatnonzero(escaped), decoded)]
    return arrays.scatter(len(texts), pa.string(), parts)


def compact(texts: pa.Array) -> pa.Array:
    """Valid JSON without the spaces between its tokens."""
    return pc.replace_substring_regex(texts, r'("(?:[^"\\]|\\.)*")|[ \t\r\n]+', r"\1")
