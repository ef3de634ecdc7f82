import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal as D

import pytest
import xlsxwriter

from gate_pipeline.intake.exported_rows import from_xlsx_cell
from tests.support.intake import read, unzipped, xlsx, zipped

PEOPLE = {"id": "integer", "name": "string"}


def written(fill):
    """A workbook from a second writer, which shares its strings and stores formulas' results as Excel does."""
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list(PEOPLE))
        fill(sheet)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("cell", "number_format", "shape", "value"),
    [
        (123456789, "000\\-00\\-0000", "string", "123-45-6789"),
        (1234567, "00000", "string", "1234567"),
        (True, "General", "string", "TRUE"),
        ("12,50", "General", "decimal(9,2)", D("12.50")),
        (1.1 * 3, "0.00", "decimal(9,2)", D("3.30")),
        (1.234, "General", "number", 1.234),
        (10000000000000.01, "0.00", "decimal(20,2)", D("10000000000000.01")),
        (0.1 + 0.7, "General", "decimal(38,18)", D("0.8")),
        (0.25, "0%", "number", 0.25),
        (20261001, "General", "date", date(2026, 10, 1)),
        (date(2026, 2, 1), "mm/dd/yyyy", {"type": "date", "format": "%Y-%d-%m"}, date(2026, 2, 1)),
        (datetime(2026, 10, 1, 10, 0, 1), "d/m/yy h:mm", "timestamp_local", datetime(2026, 10, 1, 10, 0, 1)),
        (time(9, 5), "h:mm", "time", "09:05:00"),
        (timedelta(hours=9, minutes=5), "[h]:mm", "time", "09:05:00"),
        (-timedelta(hours=1, minutes=30), "[h]:mm", {"type": "string", "coerce": True}, "-01:30:00"),
    ],
)
def test_a_cell_reads_as_what_it_means(cell, number_format, shape, value):
    assert read(xlsx([["v"], [cell]], {"A2": number_format}), {"v": shape}).clean_rows == [(value,)]


@pytest.mark.parametrize(
    ("cell", "number_format", "shape", "reason"),
    [
        ("#N/A", "General", "string", "spreadsheet error"),
        (4111111111111110, "0", "string", "15 digits"),
        (4111111111111110, "0", "integer", "15 digits"),
        (date(2026, 3, 1), "d-mmm", "string", "coerce: true"),
        (1.5, "0.00", "string", "coerce: true"),
        (123456789012345.6, "0", "integer", "round: true"),
        (98765432109876.55, "0.00", "decimal(20,2)", "15 digits"),
        (1.005, "0.00", "decimal(9,2)", "round: true"),
    ],
)
def test_a_cell_that_may_have_been_changed_fails(cell, number_format, shape, reason):
    assert reason in read(xlsx([["v"], [cell]], {"A2": number_format}), {"v": shape}).mistyped[0][3]


def test_titles_and_blank_rows_are_skipped_and_lines_are_the_sheets():
    result = read(xlsx([["People"], [], [None, "Name", "ID"], [None, "Ann", 1], [" "], [None, "Bo", 2, "x"]]), PEOPLE)
    assert (result.clean_rows, result.lines) == ([(1, "Ann"), (2, "Bo")], [4, 6])
    assert result.findings.extra == ["(unnamed column 4)"]


def test_the_sheet_is_the_one_with_the_declared_columns():
    result = read(xlsx([["Read me"]], People=[list(PEOPLE), [1, "Ann"]]), PEOPLE)
    assert (result.clean_rows, result.findings.detected["sheet"]) == ([(1, "Ann")], "People")


def test_two_sheets_with_the_columns_need_source_sheet():
    content = xlsx([list(PEOPLE), [1, "Ann"]], October=[list(PEOPLE), [2, "Bo"]])
    assert "source.sheet" in read(content, PEOPLE).broken
    assert read(content, PEOPLE, sheet="october").clean_rows == [(2, "Bo")]
    assert "Did you mean 'October'" in read(content, PEOPLE, sheet="Oktober").broken


def test_a_formula_reads_as_its_stored_result_but_not_as_a_writers_placeholder():
    def fill(sheet):
        sheet.write_formula("A2", "=1+1", None, 2)
        sheet.write_formula("A3", "=1+2")

    result = read(written(fill), PEOPLE)
    assert result.rows[0] == (2, None)
    assert [flaw.line for flaw in result.findings.broken] == [3]


def test_escaped_characters_are_restored():
    text = "a\r\nb _x000D_ x005F_"
    assert read(written(lambda sheet: sheet.write_row(1, 0, [1, text])), PEOPLE).clean_rows == [(1, text)]


def test_merged_cells_are_warned_about():
    result = read(written(lambda sheet: sheet.merge_range("B2:B3", "Ann")), PEOPLE)
    assert [flaw.line for flaw in result.findings.suspicious] == [2]


def test_parts_are_found_by_their_relationships():
    parts = unzipped(xlsx([["day"], [date(2026, 2, 1)]]))
    moved = {
        name.replace("styles.", "looks."): data.replace(b"styles.xml", b"looks.xml") for name, data in parts.items()
    }
    assert read(zipped(moved), {"day": "date"}).clean_rows == [(date(2026, 2, 1),)]


def test_a_tables_totals_row_is_left_out_and_counted():
    columns = [{"header": "id", "total_function": "count"}, {"header": "name"}]
    table = {"data": [[4, "Ann"], [9, "Bo"]], "columns": columns, "total_row": True}
    content = written(lambda sheet: sheet.add_table("A1:B4", table))
    for settings, counted in (({}, "totals_rows"), ({"footer": 1}, "footer_rows")):
        result = read(content, PEOPLE, **settings)
        assert (result.clean_rows, result.findings.detected[counted]) == ([(4, "Ann"), (9, "Bo")], "1")


def test_a_header_of_two_rows_is_refused_until_its_line_is_given():
    def fill(sheet):
        sheet.merge_range("A1:A2", "id")
        sheet.write_column("B2", ["first", "Ann"])
        sheet.write("A3", 1)

    assert "takes rows 1 and 2" in read(written(fill), PEOPLE).broken
    assert read(written(fill), {"id": "integer", "first": "string"}, header=2).clean_rows == [(1, "Ann")]


def test_day_numbers_follow_the_workbooks_date_system():
    parts = unzipped(xlsx([["day"], [44000]]))
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b"<workbookPr", b'<workbookPr date1904="1"', 1)
    assert read(zipped(parts), {"day": {"type": "date", "format": "excel"}}).clean_rows == [
        (date(1904, 1, 1) + timedelta(44000),)
    ]


def test_a_hidden_sheet_does_not_win_over_a_visible_one():
    parts = unzipped(xlsx([["id", "name", "age"], [1, "Old", 3]], New=[list(PEOPLE), [1, "Ann"]]))
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b'state="visible"', b'state="hidden"', 1)
    assert "source.sheet" in read(zipped(parts), PEOPLE | {"age": "integer"}).broken


def edited(part, old, new):
    parts = unzipped(written(lambda sheet: [sheet.write_row(n, 0, [n, f"name {n}"]) for n in (1, 2)]))
    assert old in parts[part]
    return zipped(parts | {part: parts[part].replace(old, new, 1)})


SHEET = "xl/worksheets/sheet1.xml"
SHEET_ENTRY = b'<sheet name="Sheet1" sheetId="1" r:id="rId1"/>'


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        (SHEET, b'<row r="3"', b'<row r="1"'),
        (SHEET, b'<row r="3"', b'<row r="2"'),
        (SHEET, b'<row r="3"', b'<row r="0"'),
        (SHEET, b'<row r="3"', b'<row r="1e30"'),
        (SHEET, b'<c r="B2"', b'<c r="A2"'),
        (SHEET, b'<c r="A2"', b'<c s="-1" r="A2"'),
        (SHEET, b"<v>3</v>", b"<v>-2</v>"),
        (SHEET, b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="B3:A1"/></mergeCells>'),
        ("xl/workbook.xml", SHEET_ENTRY, 2 * SHEET_ENTRY),
    ],
)
def test_a_value_with_no_place_of_its_own_is_neither_dropped_nor_taken_for_another(part, old, new):
    assert "corrupt" in read(edited(part, old, new), PEOPLE).broken


def test_rows_out_of_order_are_read_unless_they_belong_above_the_header():
    assert read(edited(SHEET, b'<row r="2"', b'<row r="9"'), PEOPLE).lines == [9, 3]
    assert "above the header" in read(edited(SHEET, b'<row r="1"', b'<row r="9"'), PEOPLE).broken


def test_a_fault_in_how_cells_look_neither_refuses_the_file_nor_is_printed(capsys):
    content = edited("xl/styles.xml", b'name="Normal" xfId="0"', b'name="Normal" xfId="7"')
    assert read(content, PEOPLE).clean_rows == [(1, "name 1"), (2, "name 2")]
    assert capsys.readouterr().out == ""


def test_the_code_of_half_a_surrogate_pair_stays_text():
    assert from_xlsx_cell("_xD800_ _x0041_") == "_xD800_ A"
