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

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake import arrays, json_columns
from gate_pipeline.intake.arrays import Bytes, Ints, Mask
from gate_pipeline.intake.json_punctuation import depths, outermost, punctuation

BLANKS = " \t\r\n"
_SPACE = r"[ \t\r\n]*"
# Escaped surrogates are left to the parser, which can tell a pair from half of one.
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})*"'
_SCALAR = rf"(?:{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _array_of(item: str) -> str:
    return rf"\[{_SPACE}(?:{item}{_SPACE}(?:,{_SPACE}{item}{_SPACE})*)?\]"


def _object_of(value: str) -> str:
    member = rf"{_STRING}{_SPACE}:{_SPACE}{value}{_SPACE}"
    return rf"\{{{_SPACE}(?:{member}(?:,{_SPACE}{member})*)?\}}"


_VALUE = f"(?:{_SCALAR}|{_array_of(_SCALAR)})"
_FLAT_OBJECT = _object_of(_VALUE)
_NESTED_OBJECT = _object_of(f"(?:{_VALUE}|{_FLAT_OBJECT}|{_array_of(_FLAT_OBJECT)})")
_NESTED_DEPTH = 4
# Below this many, the parser is quicker than compiling the pattern of a nested object.
_MANY = 1000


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
    if records and limits.nesting >= _NESTED_DEPTH and np.count_nonzero(needs_parser) >= _MANY:
        others = arrays.filter_by(texts, needs_parser)
        nested = arrays.matches(others, _NESTED_OBJECT)
        if _have_distinct_keys(arrays.filter_by(others, nested), limits.columns):
            needs_parser[needs_parser.copy()] = ~nested
    checked = zip(np.flatnonzero(needs_parser).tolist(), arrays.filter_by(texts, needs_parser).to_pylist(), strict=True)
    return {index: problem for index, text in checked if (problem := find_fault(text, limits))}


def _have_distinct_keys(values: pa.Array, max_keys: int) -> bool:
    """Whether it is sure that no object in these valid values, at any depth, has a key twice."""
    first_bytes = json_columns.Spans.of(values).first_bytes
    lists = arrays.filter_by(values, first_bytes == ord("["))
    if len(lists) and not _have_distinct_keys(children(lists, objects=False).values, max_keys):
        return False
    objects = arrays.filter_by(values, first_bytes == ord("{"))
    columns = json_columns.columns(objects, max_keys) if len(objects) else {}
    return columns is not None and all(
        _have_distinct_keys(arrays.substrings(column.data, column.starts, column.ends), max_keys)
        for column in columns.values()
        if (column.first_bytes | 0x20 == ord("{")).any()
    )


class RepeatedKey(ValueError):
    """An object gives a key twice. Python's parser would keep the last."""


def refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise RepeatedKey
    return members


_CHECKER = json.JSONDecoder(object_pairs_hook=refuse_repeated_keys, parse_int=str, parse_float=str, parse_constant=str)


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
    except RepeatedKey:
        return Fault("has the same key twice in one object")
    except UnicodeEncodeError:
        return Fault("has half of a surrogate pair, which is no character")
    except RecursionError:
        return Fault(too_deep)
    return None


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
    positions, marks = outermost(data, len(parents))
    if not objects:
        before = np.flatnonzero(marks | 0x20 != ord("}"))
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
    return unescaped(pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string()), np.ones(len(texts), np.bool_))


def unescaped(texts: pa.Array, strings: Mask) -> pa.Array:
    """The texts, with the escapes decoded in those that lay between the quotes of a JSON string."""
    data, bounds = arrays.text_buffers(texts)
    escaped = np.zeros(len(texts), np.bool_)
    escaped[np.searchsorted(bounds, np.flatnonzero(data == ord("\\")), "right") - 1] = True
    escaped &= strings
    if not escaped.any():
        return texts
    joined = '","'.join(arrays.filter_by(texts, escaped).to_pylist())
    return pc.replace_with_mask(texts, arrays.from_numpy(escaped), arrays.from_strings(json.loads(f'["{joined}"]')))


def compact(texts: pa.Array) -> pa.Array:
    """Valid JSON without the spaces between its tokens."""
    return pc.replace_substring_regex(texts, r'("(?:[^"\\]|\\.)*")|[ \t\r\n]+', r"\1")
