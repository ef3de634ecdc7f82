"""What only the file as a whole shows."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.intake import read

COLUMNS = {"id": "integer", "name": "string"}
INDEXED = pd.DataFrame({"name": ["a", "b", "c"]}, index=pd.RangeIndex(10, 40, 10, name="id"))


def parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def test_a_pandas_index_stored_only_as_a_range_is_a_column():
    assert read(INDEXED.to_parquet(), COLUMNS).clean_rows == [(10, "a"), (20, "b"), (30, "c")]


def test_a_range_index_that_no_longer_fits_the_rows_is_refused():
    assert "no longer fits" in read(parquet(pa.Table.from_pandas(INDEXED).slice(1)), COLUMNS).broken


@pytest.mark.parametrize("order", [1, -1])
def test_both_decimal_marks_are_noticed_however_far_apart(order):
    values = ["1.234", *["7"] * 140_000, "2,5"][::order]
    assert "source.decimal" in read("id\tn\n" + "".join(f"1\t{each}\n" for each in values), {"n": "number"}).broken
