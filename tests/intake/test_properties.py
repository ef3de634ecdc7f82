"""Random tables come back as they were written, and a value's fate is its own."""

import base64
import csv
import io
import json
import random
from datetime import UTC, date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate_pipeline.intake import charsets
from gate_pipeline.intake.formats import delimited
from gate_pipeline.intake.values.conversion import Style
from gate_pipeline.intake.values.text import from_text, parse_text
from tests.support.avro import container, framed, record_of
from tests.support.intake import arrow, contract_of, parquet, read, xlsx
from tests.support.messages import message_file

seeded = settings(derandomize=True, max_examples=20)

TEXT = st.text("ab1 ,;|\t\"'\\\n\r{}[]:éß€😀", min_size=1, max_size=8)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
MOMENTS = st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30))
POINT = {"type": "struct", "fields": [{"name": "x", "type": "integer"}, {"name": "y", "type": "string"}]}
TYPES = [
    ("string", TEXT),
    ("integer", INTEGERS),
    ("number", st.floats(allow_nan=False, allow_infinity=False)),
    ("decimal(38,4)", st.integers(1 - 10**38, 10**38 - 1).map(lambda digits: Decimal(f"{digits}e-4"))),
    ("boolean", st.booleans()),
    ("date", st.dates()),
    ("timestamp", MOMENTS.map(lambda moment: moment.replace(tzinfo=UTC))),
    ("timestamp_local", MOMENTS),
    ("time", st.times().map(time.isoformat)),
    ("uuid", st.uuids().map(str)),
    ("binary", st.binary(min_size=1, max_size=5)),
    (
        {"type": "list", "items": POINT},
        st.lists(st.none() | st.fixed_dictionaries({"x": INTEGERS, "y": TEXT}), max_size=3),
    ),
    ({"type": "map", "keys": "string", "values": "integer"}, st.dictionaries(TEXT, INTEGERS, max_size=3)),
]
# What a spreadsheet's cells can hold exactly.
CELL_TYPES = [
    ("string", st.text('ab1 ,"\né😀', min_size=1, max_size=8)),
    ("integer", st.integers(-(10**14), 10**14)),
    ("decimal(12,2)", st.integers(-(10**11), 10**11).map(lambda digits: Decimal(f"{digits}e-2"))),
    ("boolean", st.booleans()),
    ("date", st.dates(date(1900, 3, 1))),
    ("timestamp_local", st.datetimes(datetime(1900, 3, 1)).map(lambda moment: moment.replace(microsecond=0))),
]


@st.composite
def tables(draw, types=TYPES):
    chosen = draw(st.lists(st.sampled_from(types), min_size=1, max_size=5))
    rows = draw(st.lists(st.tuples(*(st.none() | values for _, values in chosen)), min_size=1, max_size=6))
    columns = {"id": "integer"} | {f"c{index}": shape for index, (shape, _) in enumerate(chosen)}
    return columns, [(index, *row) for index, row in enumerate(rows)]


def stored(rows):
    return [tuple(list(value.items()) if isinstance(value, dict) else value for value in row) for row in rows]


def as_text(value, mark="."):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, float | Decimal):
        return str(value).replace(".", mark)
    return "" if value is None else str(value)


@seeded
@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    st.sampled_from(".,"),
    st.sampled_from([[], [["A title"], []]]),
)
def test_csv_in_any_dialect(table, delimiter, line_end, quoting, encoding, mark, titles):
    columns, rows = table
    content = ""
    for row in [*titles, [name.upper() for name in columns], *rows]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow([as_text(value, mark) for value in row])
        content += line.getvalue().removesuffix("\r\n") + line_end
    result = read(content.encode(encoding), columns, decimal=mark)
    assert (result.rows, result.mistyped, result.broken) == (stored(rows), [], "")


@seeded
@given(tables(), st.sampled_from(["lines", "array", "reply", "sequence"]), st.sampled_from([None, 2]), st.booleans())
def test_json_in_any_arrangement(table, arrangement, indent, ascii_only):
    columns, rows = table
    records = [dict(zip(columns, row, strict=True)) for row in rows]

    def dumped(value, indent=indent):
        return json.dumps(value, default=as_text, ensure_ascii=ascii_only, indent=indent)

    content = {
        "lines": "\r\n".join(dumped(record, None) for record in records),
        "sequence": "".join(map(dumped, records)),
        "array": dumped(records),
        "reply": dumped({"count": len(records), "page": {"things": records}, "ok": [True]}),
    }[arrangement]
    assert read(content, columns).clean_rows == stored(rows)


@seeded
@given(tables(), st.sampled_from([parquet, arrow, lambda columns: arrow(columns, stream=True)]))
def test_parquet_and_arrow(table, write):
    columns, rows = table
    records = [dict(zip(columns, row, strict=True)) for row in stored(rows)]
    content = write(pa.Table.from_pylist(records, contract_of(columns).arrow_schema))
    assert read(content, columns).clean_rows == stored(rows)


AVRO_TYPES = {
    "string": "string",
    "integer": "long",
    "number": "double",
    "decimal(38,4)": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 4},
    "boolean": "boolean",
    "date": {"type": "int", "logicalType": "date"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
    "timestamp_local": {"type": "long", "logicalType": "local-timestamp-micros"},
    "time": "string",
    "uuid": {"type": "string", "logicalType": "uuid"},
    "binary": "bytes",
    "map": {"type": "map", "values": "long"},
}


def avro_type(name, shape):
    kind = shape if isinstance(shape, str) else shape["type"]
    point = record_of(x="long", y="string") | {"name": name}
    return ["null", AVRO_TYPES.get(kind, {"type": "array", "items": [point, "null"]})]


@seeded
@given(tables(), st.sampled_from(["avro file", "avro messages", "json messages"]))
def test_avro_and_messages(table, form):
    columns, rows = table
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    schema = record_of(**{name: avro_type(name, shape) for name, shape in columns.items()})
    content = {
        "avro file": lambda: container(schema, records),
        "avro messages": lambda: message_file([framed(1, schema, record) for record in records], {1: schema}),
        "json messages": lambda: message_file([json.dumps(record, default=as_text) for record in records]),
    }[form]()
    assert read(content, columns).clean_rows == stored(rows)


@seeded
@given(tables(CELL_TYPES))
def test_xlsx(table):
    columns, rows = table
    assert read(xlsx([list(columns), *rows]), columns).clean_rows == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("format_", ["csv", "jsonl", "json"])
def test_where_blocks_end_changes_nothing(format_, encoding, monkeypatch):
    chance = random.Random(format_)
    rows = [(n, "".join(chance.choices(["a", "é ", '"', "\r\n", "\\", "]", ","], k=6))) for n in range(30)]
    records = [json.dumps({"n": n, "s": s}, ensure_ascii=False) for n, s in rows]
    sink = io.StringIO()
    csv.writer(sink).writerows([["n", "s"], *rows])
    text = {"csv": sink.getvalue(), "jsonl": "\r\n".join(records), "json": "[" + ",\r\n".join(records) + "]"}[format_]
    columns = {"n": "integer", "s": "string"}
    whole = read(text.encode(encoding), columns)
    monkeypatch.setattr(charsets, "BLOCK_BYTES", 37)
    monkeypatch.setattr(charsets, "HEAD_BYTES", 37)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 37)
    pieces = read(text.encode(encoding), columns)
    assert len(pieces.batches) > 10
    assert (pieces.rows, pieces.lines, pieces.findings) == (rows, whole.lines, whole.findings)


def test_rows_are_found_where_pythons_strict_parser_finds_them():
    chance, agreed = random.Random(1), 0
    for _ in range(150):
        body = "".join(f"x,{''.join(chance.choices(['a', chr(34), chr(34), 'x,', chr(10)], k=3))}\n" for _ in range(2))
        result = read(f"p,q\n{body}", {"p": "string", "q": "string"})
        try:
            rows = [row for row in csv.reader(io.StringIO(body), strict=True) if row]
        except csv.Error:
            rows = None
        if rows is None or any(len(row) != 2 for row in rows):
            assert result.broken or result.findings.suspicious, body
        else:
            assert (result.rows, result.broken) == ([tuple(cell or None for cell in row) for row in rows], ""), body
            agreed += 1
    assert agreed > 15


NUMBERS = ["0", "7", "-12", "1.5", "1.500", "1234.50", "1e3", "9007199254740993", "9223372036854775807", "1" * 39]
STAMPS = [
    "2026-03-29",
    "2026-03-29 02:30:00",
    "2026-10-01T10",
    "0001-01-01T00:00:00+01:00",
    "2026-10-01T10:00:00.123456Z",
]
SEEDS = {
    "integer": NUMBERS,
    "number": NUMBERS,
    "decimal(12,2)": NUMBERS,
    "decimal(38,10)": NUMBERS,
    "boolean": ["true", "FALSE", "1", "0"],
    "date": STAMPS,
    "timestamp": STAMPS,
    "timestamp_local": STAMPS,
    "time": ["10:00:00", "23:59:59"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
}


def mutated(text, chance):
    for _ in range(chance.randint(0, 2)):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice([*"0012359.,-+ex :Z/", ""]) + text[at + chance.randint(0, 1) :]
    return text or "0"


@pytest.mark.parametrize("shape", SEEDS)
def test_the_quick_cast_agrees_with_the_careful_reading(shape):
    """Alone, a value takes the fast cast if it can; `parse_text` never does."""
    chance = random.Random(shape)
    contract = contract_of({"v": shape}, timezone="Europe/Oslo")
    (column,) = contract.columns
    styles = [Style(contract), Style(contract, ","), Style(contract, point_may_group=True)]
    for style in styles if SEEDS[shape] is NUMBERS else styles[:1]:
        texts = pa.array(sorted({mutated(chance.choice(SEEDS[shape]), chance) for _ in range(60)}))
        together = parse_text(texts, column, style)
        assert 0 < together.failed.sum() < len(texts)
        for index, text in enumerate(texts):
            alone = from_text(texts[index : index + 1], column, style)
            assert (alone.values[0], alone.failed[0]) == (together.values[index], together.failed[index]), text


@pytest.mark.parametrize("rounding", [False, True])
def test_decimals_agree_with_pythons(rounding):
    chance, exact = random.Random(2), Context(prec=200, rounding=ROUND_HALF_UP)

    def digits():
        return "".join(chance.choices("00459", k=chance.randint(1, 7)))

    texts = [f"{chance.choice('+-')}{digits()}.{digits()}e{chance.randint(-9, 6)}" for _ in range(2000)]
    expected = []
    for number in map(Decimal, texts):
        rounded = exact.quantize(number, Decimal("0.01"))
        expected.append((rounded if abs(rounded) < 10**6 and (rounding or rounded == number) else None,))
    assert read("\n".join(["v", *texts, ""]), {"v": {"type": "decimal(8,2)", "round": rounding}}).rows == expected
