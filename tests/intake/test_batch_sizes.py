"""Parquet and Arrow files that hold a value once and repeat it many times."""

import numpy as np
import pyarrow as pa
import pytest

from gate_pipeline.intake import decoded_size
from gate_pipeline.intake.formats import record_batches
from tests.support.intake import arrow, parquet, read

ROWS = 200
LONG = "x" * 1000
PLAIN = pa.array([LONG] * ROWS)
DICTIONARY = PLAIN.dictionary_encode()
RUNS = pa.RunEndEncodedArray.from_arrays([ROWS], [LONG])
TEXTS = {"type": "list", "items": "string"}
LAYOUTS = {
    "plain": (PLAIN, "string", LONG),
    "dictionary": (DICTIONARY, "string", LONG),
    "runs": (RUNS, "string", LONG),
    "view": (PLAIN.cast(pa.string_view()), "string", LONG),
    "list": (pa.ListArray.from_arrays(np.arange(ROWS + 1), DICTIONARY), TEXTS, [LONG]),
    "fixed list": (pa.FixedSizeListArray.from_arrays(PLAIN, 1), TEXTS, [LONG]),
    "list view": (pa.ListViewArray.from_arrays([0] * ROWS, [1] * ROWS, PLAIN[:1]), TEXTS, [LONG]),
    "struct": (
        pa.StructArray.from_arrays([DICTIONARY], ["a"]),
        {"type": "struct", "fields": [{"name": "a", "type": "string"}]},
        {"a": LONG},
    ),
    "map": (
        pa.MapArray.from_arrays(np.arange(ROWS + 1), ["k"] * ROWS, PLAIN),
        {"type": "map", "keys": "string", "values": "string"},
        [("k", LONG)],
    ),
}
CASES = [(arrow, name) for name in LAYOUTS] + [(parquet, name) for name in LAYOUTS if name not in ("runs", "list view")]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(record_batches, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(record_batches, "MAX_BATCH_BYTES", 50_000)


@pytest.mark.parametrize(("write", "layout"), CASES)
def test_batches_are_bounded_and_every_repeat_counts_as_unpacked(write, layout):
    sent, shape, value = LAYOUTS[layout]
    content = write({"s": sent})
    result = read(content, {"s": shape})
    assert (result.clean_rows, result.lines) == ([(value,)] * ROWS, list(range(1, ROWS + 1)))
    assert max(len(batch.rows) for batch in result.batches) <= 50
    assert "unpacked_bytes" in read(content, {"s": shape}, limits={"unpacked_bytes": 100_000}).broken


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}])
def test_parquet_is_never_decoded_into_a_large_batch(options, monkeypatch):
    measure, sizes = decoded_size.total_bytes, []
    monkeypatch.setattr(
        decoded_size, "total_bytes", lambda columns: sizes.append(sum(c.nbytes for c in columns)) or measure(columns)
    )
    content = parquet({"s": ["short"] * 100 + [LONG] * ROWS}, row_group_size=100, **options)
    assert len(read(content, {"s": "string"}).clean_rows) == 100 + ROWS
    assert max(sizes) <= 50_000


def test_one_long_value_does_not_make_the_batches_small():
    values = [LONG * 5, *["a"] * 999]
    [batch] = read(parquet({"s": values}), {"s": "string"}).batches
    assert batch.rows["s"].to_pylist() == values


def test_a_row_that_cannot_be_cut_names_its_limit():
    items = pa.RunEndEncodedArray.from_arrays([10**9], [LONG])
    content = arrow({"s": pa.ListArray.from_arrays([0, 1, 10**9], items)})
    [flaw] = read(content, {"s": TEXTS}, limits={"unpacked_bytes": 10**13}).findings.broken
    assert flaw.line == 2
    assert "field_bytes" in flaw.message


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_slice_is_measured_by_its_own_rows(layout):
    batch = pa.record_batch({"s": LAYOUTS[layout][0]}).slice(7, 3)
    assert decoded_size.row_bytes(batch.columns) == pytest.approx([1000] * 3, abs=8)
    assert decoded_size.total_bytes(batch.columns) == pytest.approx(3000, abs=24)


def test_shared_values_are_measured_as_written_out():
    # Each value and each list also counts one byte for itself.
    shared = pa.DictionaryArray.from_arrays(pa.array([0, None, 0, 1]), ["x" * 100, "y"])
    assert decoded_size.total_bytes([shared]) == 201 + 4
    assert decoded_size.total_bytes([pa.ListArray.from_arrays([0, 1, 4], shared)[1:]]) == 101 + 4
    assert decoded_size.total_bytes([pa.RunEndEncodedArray.from_arrays([3, 5], ["abc", "d"])[2:]]) == 5 + 3
    assert decoded_size.total_bytes([pa.array(["a" * 20, None, "bc"], pa.string_view())[1:]]) == 2 + 2
