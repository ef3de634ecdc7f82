"""Avro files, compared with what fastavro reads.

An input is a schema, a line feed, a count of records and their bytes. One that starts as a file does is taken whole.
"""

import io
import json
from contextlib import suppress
from decimal import Decimal

import fastavro

from tests.fuzz import tables
from tests.fuzz.mutations import mutate_tree
from tests.support.avro import container, encoded, record_of
from tests.support.intake import contract_of

CONTRACTS = [contract_of(tables.TEXT), *tables.TYPED]
SYNC = bytes(range(16))
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
UUID = {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}
ENUM = {"type": "enum", "name": "Size", "namespace": "shop", "symbols": ["S", "L"]}
POINT = record_of(x=["null", "int"]) | {"name": "Point"}
DAY = {"type": "int", "logicalType": "date"}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
CLOCK = {"type": "int", "logicalType": "time-millis"}
TABLES = [
    (record_of(a="string", b=ENUM, c=["null", "long", "string", "shop.Size"]), ["é", "L", 7]),
    (record_of(a="long", b="double", c=DECIMAL), [-300, 1.5, Decimal("12.34")]),
    (record_of(a="long", b="float", c=["null", DECIMAL]), [10**12, 45000, None]),
    (record_of(a=DAY, b=INSTANT, c=CLOCK), [19000, 10**15, 1000]),
    (record_of(a="boolean", b=UUID, c="bytes"), [True, SYNC, b"\0\1"]),
    (
        record_of(a={"type": "array", "items": POINT}, b={"type": "map", "values": "double"}, c="Point"),
        [[{"x": 1}, {"x": None}], {"k": 1.5}, {"x": 2}],
    ),
]
SCHEMAS = [schema for schema, _ in TABLES]
VALUES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string", "Row", "Point", "", "\ud800", "A"]
VALUES += ["record", "array", "map", "enum", "fixed", "decimal", "uuid", "date", "time-micros", "timestamp-nanos"]
VALUES += [None, True, -1, 0, 1.5, 39, 77, 2**31 - 1, 10**30, [], {}, ["null"], ["null", "null"], record_of()]
VALUES += [DECIMAL, UUID, ENUM, POINT, DAY, INSTANT, CLOCK, {"type": "array", "items": ["null", "int", "string"]}]


def seeds():
    for choice, (schema, values) in enumerate(TABLES):
        record = dict(zip("abc", values, strict=True))
        yield bytes([choice]) + json.dumps(schema).encode() + b"\n\x04" + 2 * encoded(schema, record)
    for codec in ("null", "deflate"):
        yield b"\0" + container(record_of(a="string"), [{"a": "x"}], codec=codec)


def mutate(data, chance, mutate_bytes):
    schema, _, body = data[1:].partition(b"\n")
    choice = chance.random()
    if choice < 0.1:
        return bytes([chance.randrange(len(CONTRACTS))]) + data[1:]
    with suppress(ValueError, RecursionError):
        tree = json.loads(schema)
        if choice < 0.5:
            mutate_tree(tree, chance, VALUES, chance.choice(SCHEMAS))
        else:
            body = mutate_bytes(body)
        return data[:1] + json.dumps(tree).encode() + b"\n" + body
    return mutate_bytes(data)


def check(data):
    content = data[1:]
    if not content.startswith(b"Obj"):
        schema, _, body = content.partition(b"\n")
        header = b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, {"avro.schema": schema}) + SYNC
        content = header + body[:1] + encoded("bytes", body[1:]) + SYNC
    contract, results = tables.read_input(data[:1] + content, CONTRACTS)
    for result in results:
        try:
            records = list(fastavro.reader(io.BytesIO(content)))
        except Exception:  # It is stricter about schemas, and cannot hold a date that fails its column here.
            continue
        tables.assert_records(result, contract, records)
    return bool(results)
