"""JSON and JSON Lines, compared with what Python's json module reads."""

import json
import re
from decimal import Decimal

from tests.fuzz import tables
from tests.fuzz.mutations import VALUES, mutate_text
from tests.support.intake import contract_of

SOURCES = [{}, {"format": "json"}, {"format": "jsonl"}, {"records": "page.rows"}, {"limits": {"nesting": 2}}]
CONTRACTS = [*(contract_of(tables.TEXT, **source) for source in SOURCES), *tables.TYPED]
WORDS = [*VALUES, *'{}[],:"\\ \n\r' * 3, "{}", "[]", '""', '"a":1,', '"A"', '\\"', "\\\\", "\\u0061", "\\u0000"]
WORDS += ["\\ud83d", "\\ud83d\\ude00", "false", "-Infinity", '{"x":[1]}', '"data":[],', '"next":1,', "[" * 70]
FILES = [
    '{"n": 2, "data": [{"a": "x\\n\\"", "b": 1.50}, {"b": null, "c": [true]}], "next": null}',
    '[{"a":"é","b":{"k":"]"}},\r\n {"b":2,"a":"\\u00e9"}]',
    '{"a": "1", "b": "2"}\n{"a": "3", "c": {}}\n',
    '{"page": {"rows": [{"a": "1"}]}, "more": [1]}',
    '{\n "a": 1\n}{\n "a": [2]\n}',
    '[{"a":1,"b":2.5e1,"c":"3.10"},{"a":-4,"b":NaN,"c":6}]',
    '[{"a":1700000000000,"b":45000,"c":1.5}]',
    '[{"a":"2024-03-01","b":"2024-03-01T10:00:00Z","c":"10:00"}]',
    f'[{{"a":true,"b":"{"0f" * 16}","c":"AAE="}}]',
    '[{"a":[{"x":1},null],"b":{"k":1,"l":null},"c":{"m":[{}]}},{"a":"[]","b":{}}]',
]


def seeds():
    yield from (bytes([choice]) + text.encode() for choice, text in enumerate(FILES))
    yield from (bytes([tables.SMALL_BLOCKS + choice]) + FILES[choice].encode() for choice in range(3))


def mutate(data, chance, mutate_bytes):
    return mutate_text(data, chance, mutate_bytes, WORDS)


def check(data):
    contract, results = tables.read_input(data, CONTRACTS)
    for result in results:
        detected = result.findings.detected
        if detected["format"] in ("json", "jsonl"):
            values = parse_all(data[1:].decode(detected["encoding"]))
            if "records" in detected:
                values = [find(values[0], detected["records"])]
            records = values[0] if values and isinstance(values[0], list) else values
            tables.assert_records(result, contract, records)
    return bool(results)


def parse_all(text):
    # Decimal takes no exponent of more than 18 digits.
    decoder = json.JSONDecoder(parse_int=Decimal, parse_float=lambda text: Decimal(re.sub(r"(?i)e.{18,}", "", text)))
    values = []
    while text := text.lstrip(" \t\r\n\ufeff\x1a"):
        value, end = decoder.raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def find(parent, path):
    """The value at keys joined by dots. A key may hold dots too."""
    if path in parent:
        return parent[path]
    key = next(key for key in parent if path.startswith(f"{key}.") and isinstance(parent[key], dict))
    return find(parent[key], path[len(key) + 1 :])
