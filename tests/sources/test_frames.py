"""Frames land as exactly the rows, index and values that they show."""

import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.batches import Findings
from gate_pipeline.intake.table import TableReader
from gate_pipeline.sources import frames

SECRET = "a secret, too long to lie inside a view"
EAST = timezone(timedelta(hours=5))
BAD = "refused"
STRUCT = {"type": "struct", "fields": [{"name": "a", "type": "integer"}, {"name": "d", "type": "date"}]}
MAP = {"type": "map", "keys": "integer", "values": "string"}


def contract(shape="string"):
    column = {"name": "v", **({"type": shape} if isinstance(shape, str) else shape)}
    return Contract.model_validate({"name": "t", "owner": {"team": "t"}, "timezone": "Europe/Oslo", "schema": [column]})


@pytest.fixture
def land(tmp_path):
    return lambda frame: frames.write_frame(contract(), frame, tmp_path).path.read_bytes()


def table(landed):
    rows = pa.ipc.open_stream(landed).read_all()
    rows.validate(full=True)
    return rows


def judged(landed, shape):
    """The values of `v` as the reader types them."""
    sent = table(landed)["v"].chunk(0)
    (batch,) = TableReader(contract(shape), Findings()).batches_by_name({"v": sent}, {}, np.arange(len(sent)))
    refused = batch.mistyped["v"].is_valid().to_pylist() if batch.mistyped else [False] * len(sent)
    return [BAD if bad else value for bad, value in zip(refused, batch.rows["v"].to_pylist(), strict=True)]


def objects(*values):
    return pd.DataFrame({"v": pd.Series(list(values), dtype=object)})


def relation(expression):
    return duckdb.connect().sql(f"SELECT {expression} AS v")


@pytest.mark.parametrize(
    ("shape", "pairs"),
    [
        (
            "timestamp_local",
            [
                (date(2026, 1, 1), datetime(2026, 1, 1)),
                (datetime(2026, 1, 2, 13, 30), datetime(2026, 1, 2, 13, 30)),
                (np.datetime64("2026-01-02T13:30"), datetime(2026, 1, 2, 13, 30)),
                (pd.Timestamp("2026-01-01 00:00:00.000000001"), BAD),
                (5, BAD),
                (pd.NaT, None),
            ],
        ),
        (
            "timestamp",
            [
                (datetime(2026, 1, 1, 12), datetime(2026, 1, 1, 11, tzinfo=UTC)),
                (datetime(2026, 1, 1, 12, tzinfo=EAST), datetime(2026, 1, 1, 7, tzinfo=UTC)),
                (pd.Timestamp("2026-01-01 12:00-03:30"), datetime(2026, 1, 1, 15, 30, tzinfo=UTC)),
            ],
        ),
        ("date", [(datetime(2026, 1, 1, tzinfo=EAST), date(2026, 1, 1)), (datetime(2026, 1, 1, 1), BAD)]),
        ("time", [(time(12), "12:00:00"), (time(12, tzinfo=EAST), BAD), (time(1, tzinfo=ZoneInfo("Asia/Tokyo")), BAD)]),
        (
            "integer",
            [(2**60 + 1, 2**60 + 1), (2.0, 2), (True, BAD), ("3", BAD), (np.uint64(2**63), BAD), (pd.NA, None)],
        ),
        ("decimal(38,1)", [(10**25, 10**25), (Decimal("0.50"), 0.5), (Decimal("Inf"), BAD), (Decimal("NaN"), None)]),
        ("number", [(Decimal("1E+40"), 1e40), (Decimal("1E-50"), 1e-50), (np.float32(0.5), 0.5), (np.nan, None)]),
        ("binary", [(b"abcd", b"abcd"), ("YQ==", b"a"), (timedelta(1), BAD)]),
        ("uuid", [(UUID(int=1), str(UUID(int=1))), (None, None)]),
        (
            {"type": "string", "coerce": True},
            [(Decimal("1.5"), "1.5"), (Decimal("1.25"), "1.25"), (np.datetime64(2**30, "D"), BAD)],
        ),
        (
            "object",
            [
                ({"a": 1}, '{"a":1}'),
                ({"b": [1, "x", None, {"c": 0.5}], "a": None}, '{"b":[1,"x",null,{"c":0.5}],"a":null}'),
                ({}, "{}"),
                ({"key": 1, "value": 2}, '{"key":1,"value":2}'),
                ({"gap": timedelta(1)}, BAD),
                ({"gap": [pa.MonthDayNano([1, 2, 3])]}, BAD),
                ({1: 1, "1": 2}, BAD),
                (None, None),
            ],
        ),
        (MAP, [({"1": "a"}, [(1, "a")]), ({2: "b"}, [(2, "b")]), ([{"key": 3, "value": "c"}], [(3, "c")]), ({}, [])]),
        (
            STRUCT,
            [
                ({"A": 1}, {"a": 1, "d": None}),
                ({"d": date(2026, 1, 1), "z": 1}, {"a": None, "d": date(2026, 1, 1)}),
                ({}, {"a": None, "d": None}),
                ({"a": 1, "A": 2}, BAD),
                ({"a": 2.0**60}, BAD),
                (None, None),
            ],
        ),
        (
            "object",
            [
                ({"key": 1, "value": 2}, '{"key":1,"value":2}'),
                ({"key": "a", "value": 2}, '{"key":"a","value":2}'),
                (None, None),
            ],
        ),
        (
            {"type": "list", "items": "integer"},
            [
                (np.array([1, 2]), [1, 2]),
                ({10, 9}, [9, 10]),
                ((2**60 + 1, 1.0), [2**60 + 1, 1]),
                (["x"], BAD),
                ([], []),
            ],
        ),
    ],
)
def test_a_python_value_is_judged_the_same_alone_and_among_others(land, shape, pairs):
    for chosen in (pairs, pairs[::-1], *([pair] for pair in pairs)):
        sent, expected = zip(*chosen, strict=True)
        assert judged(land(objects(*sent)), shape) == list(expected)


@pytest.mark.parametrize(
    ("make", "shape", "expected"),
    [
        (lambda: pd.DataFrame({"v": pd.arrays.SparseArray([1, 0])}), "integer", [1, 0]),
        (lambda: pd.DataFrame({"v": pd.PeriodIndex(["2026-01", None], freq="M")}), "string", ["2026-01", None]),
        (lambda: pd.DataFrame({"v": pd.Categorical([1, "x", None])}), "integer", [1, BAD, None]),
        (lambda: pd.DataFrame({"v": pd.Categorical([None])}), "integer", [None]),
        (lambda: pl.DataFrame({"v": pl.Series([UUID(int=0)], dtype=pl.Object)}), "uuid", [str(UUID(int=0))]),
        (lambda: pl.DataFrame({"v": pl.Series([2**100, 1], dtype=pl.Int128)}), "decimal(38,0)", [2**100, 1]),
        (lambda: relation("'12:00:00+05'::TIMETZ"), "time", [BAD]),
        (lambda: relation("{'BIT': ['12:00:00+05'::TIMETZ]}"), "object", ['{"BIT":["12:00:00+05"]}']),
        (lambda: relation("'101'::BIT"), "string", ["101"]),
        (lambda: relation("123::BIGNUM"), "decimal(3,0)", [123]),
        (lambda: relation("7::UHUGEINT"), "integer", [7]),
        (lambda: relation("union_value(n := 1)::UNION(s TEXT, n INT)"), "integer", [1]),
        (lambda: relation("{'d': 'infinity'::DATE}"), "object", [BAD]),
    ],
)
def test_a_type_that_arrow_lacks_lands_as_it_is_shown(land, make, shape, expected):
    assert judged(land(make()), shape) == expected


def test_a_named_index_is_a_column_whatever_its_spacing(land):
    frame = pd.DataFrame({"v": [1, 2, 3]}, index=pd.RangeIndex(10, 40, 10, name="id"))
    assert table(land(frame[1:])).to_pydict() == {"v": [2, 3], "id": [20, 30]}
    assert land(frame) == land(frame.iloc[[0, 1, 2]]) == land(frame.reset_index()[["v", "id"]])
    assert table(land(frame.rename_axis(None).set_index("v", append=True))).to_pydict() == {"v": [1, 2, 3]}
    assert table(land(frame.rename_axis("v"))).to_pydict() == {"v": [1, 2, 3]}


def holding_itself():
    items = [SECRET]
    items.append(items)
    return objects(items)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: objects(f"{SECRET}\udc80"), "Column 'v' .* surrogate"),
        (lambda: objects(SECRET, Fraction(1, 3)), "Column 'v' .* Fraction"),
        (lambda: objects(10**80), "Column 'v' .* 76 digits"),
        (lambda: objects({None: SECRET}), "Column 'v' .* as a key"),
        (holding_itself, "Column 'v' .* holds itself"),
        (lambda: pd.DataFrame({"v": [1j]}), "Column 'v' .* cannot be stored"),
        (lambda: pa.table(pd.DataFrame({"v": pd.period_range("2026", periods=1)})), "Column 'v' .* internal codes"),
        (lambda: pl.DataFrame({"v": pl.Series([[1]], dtype=pl.List(pl.Int128))}), "Column 'v' .* cannot be stored"),
        (lambda: relation(f"1 AS a, ['{2**128 - 1}'::UHUGEINT]"), "'v' .* large"),
        (lambda: relation("'infinity'::TIMESTAMP_NS"), "Column 'v' .* too large"),
        (lambda: relation("1::VARIANT"), "Column 'v' .* VARIANT"),
        (lambda: relation(f"'{SECRET}'::INT"), "failed to give its rows"),
        (lambda: pd.Series([SECRET]), "single column"),
        (lambda: pd.DataFrame(index=[1]), "no columns"),
    ],
)
def test_what_cannot_be_landed_is_named_and_not_quoted(land, make, message):
    with pytest.raises(UsageError, match=message) as raised:
        land(make())
    assert "secret" not in str(raised.value)


def test_an_undeclared_column_of_objects_lands_as_its_text(land):
    objects = [Fraction(1, 3), None]
    expected = land(pa.table({"v": ["a", "b"], "other": ["1/3", None]}))
    assert land(pl.DataFrame({"v": ["a", "b"], "other": pl.Series(objects, dtype=pl.Object)})) == expected
    assert land(pd.DataFrame({"v": ["a", "b"], "other": objects})) == expected


def test_the_same_rows_are_the_same_bytes_from_any_library_and_layout(land):
    rows = ["kept", None]
    wider = [SECRET, *rows]
    expected = land(pa.table({"v": rows}))
    for frame in (
        pl.DataFrame({"v": wider}).filter(pl.col("v").ne_missing(SECRET)),
        pl.DataFrame({"v": pl.Series(rows, dtype=pl.Enum([SECRET, "kept"]))}),
        pd.DataFrame({"v": pd.Categorical(wider)})[1:],
        objects("kept", np.nan),
        pa.table({"v": pa.array(wider).dictionary_encode()}, metadata={"note": SECRET})[1:],
        pa.table({"v": pc.run_end_encode(pa.array(wider))})[1:],
        relation("unnest(['kept', NULL])"),
    ):
        assert land(frame) == expected


def nulled(array):
    """The array with its first value null, but still in its buffers."""
    return pa.StructArray.from_arrays([array], ["v"], mask=pa.array([True, False])).flatten()[0]


@pytest.mark.parametrize(
    ("type_", "hidden", "kept"),
    [
        (pa.int64(), 77, 1),
        (pa.bool_(), True, False),
        (pa.decimal128(5, 0), 77, 1),
        (pa.string(), SECRET, "a"),
        (pa.binary_view(), SECRET, "a"),
        (pa.list_(pa.string_view()), [SECRET], ["a"]),
        (pa.list_view(pa.string()), [SECRET], ["a"]),
        (pa.list_(pa.string(), 1), [SECRET], ["a"]),
        (pa.map_(pa.string(), pa.string_view()), {SECRET: SECRET}, {"a": None}),
        (pa.struct({"l": pa.list_(pa.string()), "n": pa.int8()}), {"l": [SECRET], "n": 7}, {"l": []}),
    ],
    ids=lambda each: str(each) if isinstance(each, pa.DataType) else "",
)
def test_nothing_behind_a_null_or_beside_a_slice_is_stored(land, type_, hidden, kept):
    clean = pa.table({"v": pa.array([None, kept], type_)})
    assert table(land(clean)).to_pylist() == clean.to_pylist()
    assert land(pa.table({"v": nulled(pa.array([hidden, kept], type_))})) == land(clean)
    assert land(pa.table({"v": pa.array([hidden, None, kept, hidden], type_)[1:3]})) == land(clean)


def test_batches_are_bounded_and_do_not_follow_the_frames_chunks(land, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_ROWS", 16)
    monkeypatch.setattr(frames, "_BATCH_BYTES", 2000)
    chance = random.Random(1)
    texts = [chance.choice([None, "", "x" * 300]) for _ in range(50)]
    mixed = pa.UnionArray.from_sparse(
        pa.array([chance.randrange(2) for _ in texts], pa.int8()), [pa.array(range(50)), pa.array(texts)]
    )
    whole = pa.table({"text": texts, "flag": [None if text is None else bool(text) for text in texts], "mixed": mixed})
    landed = land(whole)
    assert table(landed).to_pylist() == whole.to_pylist()
    assert all(len(batch) <= 16 and batch.nbytes < 2700 for batch in pa.ipc.open_stream(landed))
    for size in (1, 7, 17):
        assert land(whole.to_reader(size)) == landed
    assert land(whole[:0]) == land(pa.Table.from_batches([], whole.schema))


def test_a_frame_of_mixed_values_is_audited_and_published(project):
    project.contract("name: payments\nowner: {team: t}\nschema: [{name: v, type: object, required_keys: [a]}]")
    assert project.gate.run("payments", data=objects({"a": 1}, {"b": 2}, 3)).outcome == "blocked"
    assert project.gate.run("payments", data=objects({"a": 1}, {"a": "x", "b": 2})).outcome == "published"
    assert project.served("v") == ['{"a":"x","b":2}', '{"a":1}']
