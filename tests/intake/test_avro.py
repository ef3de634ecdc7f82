"""Avro container files, and the encoding that messages share with them."""

import io
import json
import random
import zlib
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake.formats import avro
from gate_pipeline.intake.formats.avro_schema import parse_schema
from tests.support.avro import container, encoded, record_of
from tests.support.intake import read

PEOPLE = {"id": "integer", "name": "string"}
SCHEMA = record_of(id="long", name="string")
ROWS = [(n, f"name {n}") for n in range(40)]
RECORDS = [dict(zip(PEOPLE, row, strict=True)) for row in ROWS]
SYNC = bytes(range(16))


def by_hand(schema, count, block, codec="null"):
    metadata = {"avro.schema": json.dumps(schema).encode(), "avro.codec": codec.encode()}
    header = b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, metadata) + SYNC
    return header + encoded("long", count) + encoded("bytes", block) + SYNC


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
def test_small_blocks_of_any_codec_are_joined_into_batches(codec, monkeypatch):
    monkeypatch.setattr(avro, "BATCH_ROWS", 25)
    result = read(container(SCHEMA, RECORDS, codec=codec, sync_interval=50), PEOPLE)
    assert (result.clean_rows, result.lines, len(result.batches)) == (ROWS, list(range(1, 41)), 2)
    assert result.findings.detected == {"format": "avro", "codec": codec}


def test_snappy_as_polars_writes_it_and_its_checksum():
    sink = io.BytesIO()
    pl.DataFrame(RECORDS).write_avro(sink, "snappy", name="Row")
    content = bytearray(sink.getvalue())
    assert read(bytes(content), PEOPLE).clean_rows == ROWS
    content[-17] ^= 1
    assert "corrupt" in read(bytes(content), PEOPLE).broken


def test_zstandard():
    block = pa.compress(b"".join(encoded(SCHEMA, record) for record in RECORDS), "zstd", asbytes=True)
    assert read(by_hand(SCHEMA, 40, block, "zstandard"), PEOPLE).clean_rows == ROWS


def test_a_file_without_records_keeps_its_columns():
    result = read(container(SCHEMA, []), {"id": "integer", "age": "integer"})
    assert (result.clean_rows, result.findings.absent, result.findings.extra) == ([], ["age"], ["name"])


@pytest.mark.parametrize(
    ("kind", "bytes_or_value", "declared", "expected"),
    [
        (logical("long", "timestamp-millis"), 1500, "timestamp", datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC)),
        (logical("long", "timestamp-nanos"), 1001, "timestamp", "finer than a microsecond"),
        (logical("long", "timestamp-micros"), 2**63 - 1, "timestamp", "years 1 to 9999"),
        (logical("long", "timestamp-micros"), 0, "timestamp_local", "has an offset"),
        (logical("int", "time-millis"), 3_600_001, "time", "01:00:00.001000"),
        (logical("long", "time-micros"), -1, "time", "out of range"),
        (logical("int", "date"), 2**31 - 1, "date", "years 1 to 9999"),
        (logical("fixed", "uuid", name="U", size=16), bytes(15) + b"\1", "string", str(UUID(int=1))),
        (logical("bytes", "decimal", precision=4, scale=2), b"\xff", "decimal(4,2)", Decimal("-0.01")),
        (logical("bytes", "decimal", precision=4, scale=2), b"\x27\x10", "decimal(4,2)", "too large"),
        (logical("bytes", "decimal", precision=4, scale=2), b"\x27\x10", "decimal(5,2)", Decimal("100.00")),
        (logical("bytes", "decimal", precision=4, scale=3), b"\x01", "decimal(4,2)", "more than 2 decimal places"),
        (logical("bytes", "decimal", precision=60, scale=50), (3 * 10**50).to_bytes(32), "integer", 3),
        (logical("bytes", "decimal", precision=99), b"\x01" + bytes(32), "decimal(38,0)", "is binary"),
        (logical("bytes", "decimal", precision=4), b"", "decimal(4,0)", "is binary"),
        (logical("long", "fortnights"), 2, "integer", 2),
        ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B", "string", "B"),
        ("float", 0.5, "number", 0.5),
        (["null", "long", "string"], 7, "integer", 7),
        (["null", "long", "string"], "7", "integer", "is text"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_value_is_exact_or_fails_its_type(kind, bytes_or_value, declared, expected):
    stored = {key: item for key, item in kind.items() if key != "logicalType"} if isinstance(kind, dict) else kind
    result = read(by_hand(record_of(x=kind), 1, encoded(stored, bytes_or_value)), {"x": declared})
    assert result.broken == ""
    if result.mistyped:
        assert expected in result.mistyped[0][3]
    else:
        assert result.rows == [(expected,)]


def test_names_are_found_in_their_namespaces():
    money = {"type": "fixed", "name": "a.Money", "size": 1, "logicalType": "decimal", "precision": 2, "scale": 1}
    inner = {"type": "record", "name": "Inner", "namespace": "a", "fields": [{"name": "z", "type": "Money"}]}
    columns = {"x": "number", "y": "object", "w": "number"}
    result = read(by_hand(record_of(x=money, y=inner, w="a.Money"), 1, b"\1\2\3"), columns)
    assert result.clean_rows == [(0.1, '{"z":0.2}', 0.3)]


def doubling(levels):
    """A short schema with two to the `levels` fields."""
    schema = record_of(a="null") | {"name": "R0"}
    for level in range(1, levels):
        schema = record_of(a=schema, b=f"R{level - 1}") | {"name": f"R{level}"}
    return schema


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (by_hand(SCHEMA, 2, b"\2\0"), "cut short"),
        (by_hand(SCHEMA, 1, b"\2\0\2\0"), "cut short"),
        (by_hand(SCHEMA, 1, b"\2\0")[:-1] + b"x", "cut short"),
        (by_hand(SCHEMA, 1, b"\2\2\xff"), "record is corrupt"),
        (by_hand(record_of(id="null"), 2**60, b""), "cut short"),
        (by_hand(SCHEMA, 1, b"\2\0", "lz4"), "codec"),
        (by_hand("long", 1, b"\2"), "does not hold records"),
        (by_hand({"type": "record"}, 0, b""), "not a valid Avro schema"),
        (by_hand(record_of(id=["null", "Row"]), 0, b""), "recursive"),
        (by_hand(doubling(40), 0, b""), "source.limits.columns"),
        (by_hand(SCHEMA, 1, zlib.compress(bytes(10**6), wbits=-15), "deflate"), "source.limits.unpacked_bytes"),
        (container(SCHEMA, [{"id": 1, "name": "x" * 101}]), "source.limits.field_bytes"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_broken_file_says_why(content, cause):
    assert cause in read(content, PEOPLE, limits={"unpacked_bytes": 10**5, "field_bytes": 100}).broken


def decoded(schema, values):
    bounds = np.cumsum([0, *map(len, values)])
    data = np.frombuffer(b"".join(values), np.uint8)
    array, good = parse_schema(json.dumps(schema), Limits()).decode(data, bounds[:-1], bounds[1:])
    array.validate(full=True)
    return [value if ok else "bad" for value, ok in zip(array.to_pylist(maps_as_pydicts="lossy"), good, strict=True)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (["null", "long"], b"\2\2", b"\1\2"),
        ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, b"\2", b"\1"),
        ("boolean", b"\1", b"\7"),
        ("long", b"\xff" * 9 + b"\1", b"\xff" * 9 + b"\2"),
        ("int", encoded("long", 2**31 - 1), encoded("long", 2**31)),
        ("string", b"\2a", encoded("long", 2**62) + b"a"),
        ("string", b"\2a", b"\1a"),
        ({"type": "array", "items": "null"}, b"\0", encoded("long", 2**62) + b"\0"),
        ({"type": "array", "items": "long"}, b"\3\4\2\4\2\6\0", b"\4\2"),
    ],
)
def test_bytes_that_no_writer_gives_fail_only_their_own_value(schema, good, bad):
    expected = fastavro.schemaless_reader(io.BytesIO(good), schema)
    assert decoded(schema, [good, bad, good]) == [expected, "bad", expected]


@pytest.mark.filterwarnings("ignore:Encountered key")
def test_damaged_values_fail_or_read_as_fastavro_reads_them():
    point = record_of(x=["null", "int"], tags={"type": "array", "items": "string"}) | {"name": "Point"}
    schema = record_of(a="long", b=["string", "null", "boolean"], c={"type": "map", "values": point}, d="bytes")
    chance, values = random.Random(1), []
    for n in range(1500):
        points = {f"k{i}": {"x": chance.choice([None, -n]), "tags": ["é"] * i} for i in range(n % 3)}
        value = bytearray(encoded(schema, {"a": n**5, "b": chance.choice(["b", None, True]), "c": points, "d": b"d"}))
        if n % 2:
            value[chance.randrange(len(value))] = chance.choice([0, 1, 2, 4, 0x80, 0xFF])
        values.append(bytes(value))
    results = decoded(schema, values)
    assert "bad" not in results[::2] and 300 < results.count("bad") < 750
    for value, result in zip(values, results, strict=True):
        assert result == "bad" or result == fastavro.schemaless_reader(io.BytesIO(value), schema)


def test_infer_drafts_a_contract_that_the_file_passes(project):
    amount = logical("bytes", "decimal", precision=9, scale=2)
    schema = record_of(
        id="long", amount=amount, at=logical("long", "timestamp-millis"), note=["null", "long", "string"]
    )
    records = [{"id": n, "amount": Decimal("1.50"), "at": n, "note": [None, 1, "a"][n]} for n in range(3)]
    project.write("orders.avro", container(schema, records))
    ran = project.cli("infer", "orders.avro")
    assert ran.code == 0, ran.err
    assert "decimal(9,2)" in ran.out and "timestamp" in ran.out
    project.write("orders.yaml", ran.out)
    assert project.cli("check", "orders.avro", "--contract", "orders.yaml").code == 0
