"""Small files that stand for a great many empty cells, or that hold long runs of blanks."""

import pytest

from gate_pipeline.intake import control_file
from gate_pipeline.intake.formats import avro, delimited
from gate_pipeline.intake.formats import xlsx as sheets
from tests.support.avro import container, record_of
from tests.support.intake import read, xlsx

ROWS = [(n,) for n in range(10, 50)]


def assert_cut_into_batches(content):
    result = read(content, {"id": "integer"})
    assert (result.rows, result.broken) == (ROWS, "")
    assert max(len(batch.rows) for batch in result.batches) <= 11


def test_short_rows_below_a_header_that_ends_in_many_delimiters(monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_PADDING", 100)
    assert_cut_into_batches("id,name" + "," * 10 + "\n" + "".join(f"{n},x\n" for (n,) in ROWS))


def test_a_sheet_in_which_each_row_has_a_column_of_its_own(monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CELLS", 100)
    assert_cut_into_batches(xlsx([["id"], *([n, *[None] * n, "x"] for (n,) in ROWS)]))


def test_avro_nulls_that_stand_for_a_wide_record(monkeypatch):
    monkeypatch.setattr(avro, "MAX_CELLS", 25)
    wide = record_of(**dict.fromkeys("abcdefgh", "long")) | {"name": "Wide"}
    assert_cut_into_batches(container(record_of(id="long", more=["null", wide]), [{"id": n} for (n,) in ROWS]))


def test_a_control_file_in_which_each_record_has_a_name_of_its_own(tmp_path):
    (tmp_path / "control").write_text("".join(f'{{"v{n}": 1}}\n' for n in range(5000)))
    with pytest.raises(control_file.ControlError, match="too many different names"):
        control_file.read_control(tmp_path / "control")


def test_json_with_a_long_run_of_blanks():
    """A search for line ends that started again at each blank would take minutes."""
    assert read('{"id":' + " " * 250_000 + "1}", {"id": "integer"}).clean_rows == [(1,)]
