"""Where a table starts and ends, and which of its rows are not data."""

from itertools import combinations, permutations

import pyarrow as pa
import pytest

from tests.support.intake import arrow, read, xlsx

PEOPLE = {"id": "integer", "name": "string"}
TEXTS = {"id": "string", "town": "string", "who": "string"}
SALES = {"shop": "string", "amount": "decimal(12,2)"}
SHOPS = "shop,amount\nQuay,12.25\nHill,7.00\nPark,31.10\n"


def csv(rows):
    return "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows)


def flaw_lines(result):
    return [[flaw.line for flaw in flaws] for flaws in (result.findings.broken, result.findings.suspicious)]


@pytest.mark.parametrize(
    ("text", "columns", "broken", "suspicious"),
    [
        ("4,WHO,Lee\n5,UN,Kim\n", TEXTS, [1], []),
        ("a,UN,Kim\nb,WHO,Lee\n", TEXTS, [2], []),
        ("id,city,person\na,b,c\n", TEXTS, [], []),
        ("id,2024,2025\na,1,2\n", {"id": "string"}, [], []),
        ("id,town\na,b\nid,town,who\nc,d,e\n", TEXTS, [1], []),
        ("1,Ann\nid,name,a,b\n2,Bo,,\n", PEOPLE, [], [1]),
        ("Who,Phone,Country\na,b,c\n", TEXTS, [], []),
        ("P1,WHO,Lee\nP2,UN,Kim\n", TEXTS, [1], []),
        ("ID,Name,2024,10\na,b,1,2\n", {"id": "string"}, [], []),
        ("8,ID,Doe\n9,NY,Roe\n", {"id": "string"}, [1], []),
        ("a,Oslo,\nb,Rome,\nid,town,who\nc,Bern,\n", TEXTS, [], [1, 2]),
        ("Staff,,\nExported,today,\n,,\nid,town,who\nc,Bern,Lee\n", TEXTS, [], []),
        ("Staff\nExported,today\nid,name\n1,Ann\n", PEOPLE, [], []),
    ],
)
def test_the_header_needs_evidence_and_rows_above_it_are_reported(text, columns, broken, suspicious):
    assert flaw_lines(read(text, columns)) == [broken, suspicious]


@pytest.mark.parametrize("write", [csv, xlsx])
class TestSettings:
    def test_header_names_the_line(self, write):
        content = write([[7, "Al"], ["id", "name"], [1, "Ann"]])
        result = read(content, PEOPLE, header=2)
        assert (result.clean_rows, result.findings.detected["title_rows"]) == ([(1, "Ann")], "1")
        assert "source.header says" in read(content, PEOPLE, header=3).broken

    def test_no_header(self, write):
        result = read(write([[1, "Ann"], [2, "Bo"]]), PEOPLE, header=False)
        assert (result.clean_rows, result.lines) == ([(1, "Ann"), (2, "Bo")], [1, 2])
        assert "source.header is false" in read(write([["name", "id"], ["Ann", 1]]), PEOPLE, header=False).broken

    def test_positions_pick_from_a_file_with_no_header(self, write):
        columns = {"id": {"type": "integer", "position": 3}, "name": {"type": "string", "position": 1}}
        assert read(write([["Ann", "x", 1]]), columns, header=False).clean_rows == [(1, "Ann")]

    def test_a_position_finds_a_blank_or_repeated_name_but_not_a_moved_column(self, write):
        columns = PEOPLE | {"other": {"type": "string", "position": 3}}
        for third in (None, "name"):
            assert read(write([["id", "name", third], [1, "a", "b"]]), columns).clean_rows == [(1, "a", "b")]
        assert "have moved" in read(write([["id", None, "name"], [1, "b", "a"]]), columns).broken

    def test_the_footer_is_counted(self, write):
        rows = [["shop", "amount"], ["Quay", 5], ["Hill", 9], [], ["Razem", 14], ["The end"], []]
        result = read(write(rows), SALES, footer=2)
        assert (len(result.clean_rows), result.findings.detected["footer_rows"]) == (2, "2")

    def test_a_missing_footer_is_noticed(self, write):
        content = write([["shop", "amount"], ["Quay", 5], ["Hill", 9]])
        assert flaw_lines(read(content, SALES, footer=1)) == [[], [3]]
        assert "only 2 rows" in read(content, SALES, footer=3).broken

    @pytest.mark.parametrize(
        ("last", "suspicious"),
        [(["Cy", 2, 7.25], [4]), (["All", 6, 13.49], []), (["Total", 6, 6.75], []), (["Rows", 2], []), (["End"], [])],
    )
    def test_a_footer_that_could_be_a_row_is_reported(self, write, last, suspicious):
        content = write([["name", "qty", "price"], ["Ann", 1, 9.99], ["Bo", 5, 3.5], last])
        columns = {"name": "string", "qty": "integer", "price": "number"}
        assert flaw_lines(read(content, columns, footer=1)) == [[], suspicious]

    def test_a_footer_of_text_that_could_be_a_row_is_reported(self, write):
        content = write([["id", "town", "who"], ["a", "Oslo", "Ann"], ["b", "Bern", "Cy"]])
        assert flaw_lines(read(content, TEXTS, footer=1)) == [[], [3]]


def test_a_footer_is_held_back_across_blocks():
    result = read("id,name\n" + f"1,{'a' * 2000}\n" * 3000 + 'End\n"of, it"', PEOPLE, footer=2)
    assert (len(result.clean_rows), result.lines[-1]) == (3000, 3001)


@pytest.mark.parametrize(
    ("text", "broken", "suspicious"),
    [
        (SHOPS + ",50.35\n", [5], []),
        (SHOPS + "Sum,50.35\nPrinted: today,\n", [5], [6]),
        (SHOPS + "Итого,50.35\n", [], [5]),
        (SHOPS + "Yhteensä,50.35\nDock,3.00\nMill,4.00\n", [], [5]),
        ("shop,amount\nAlle,50.35\nQuay,12.25\nHill,7.00\nPark,31.10\n", [], [2]),
        ("shop,amount\n" + "Quay,12.25\nHill,7.01\n" * 5 + "Razem,96.30\n", [12], []),
        (SHOPS + "\nProvisional,\n", [], [6]),
        (SHOPS + "Dock,\n", [], []),
        (SHOPS + "Total,50.00\n", [], [5]),
        ("shop,amount\nTotals:,50\nQuay,12.25\nHill,7.00\n", [], [2]),
        ("shop,amount\nQuay,12.25\nHill,$7.00\nPark,31.10\nTotal,50.35\n", [], [5]),
        ("shop,amount\nTotal,50.35\nQuay,12.25\nHill,7.00\nPark,31.10\nTotal,50.35\n", [2, 6], []),
        (SHOPS + "North Total,50.35\nDock,3.00\nSouth Total,3.00\nGrand Total,53.35\n", [5, 8], []),
        ("shop,amount\nA,10.25\nNord,10.25\nB,3.33\nC,5.17\nSüd,8.50\nAlle,18.75\n", [], [7]),
        ("shop,amount\nShell,2\nBP,3\nTotal,5\nEsso,9\n", [], [4]),
        ("shop,amount\na,1\nb,2\nc,3\nd,4\ne,5\n", [], []),
        ("shop,amount\na,10\nb,20\nc,30\n", [], []),
    ],
)
def test_sums_and_notes(text, broken, suspicious):
    assert flaw_lines(read(text, SALES)) == [broken, suspicious]


def test_a_sum_that_may_be_data_only_warns():
    assert flaw_lines(read(SHOPS + ",50.35\n", SALES, footer=0)) == [[], [5]]
    assert flaw_lines(read(SHOPS + "Total,9.99\n", SALES, footer=0)) == [[], []]
    settled = "day,amount\n" + "2026-01-01,12.25\n2026-01-02,7.01\n" * 5 + "2026-01-31,96.30\n"
    assert flaw_lines(read(settled, {"day": "date", "amount": "decimal(9,2)"})) == [[], [12]]


TYPES = SALES | {"qty": "integer", "price": "number", "day": "date", "note": "string"}
TEN_DATED = "shop,amount,day\n" + "Quay,12.25,2026-10-01\nHill,7.01,2026-10-01\n" * 5


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("shop,amount,note\nA,10.25,\nB,20.10,x\nC,11.17,\n,41.52,\n", True),
        (TEN_DATED + "All shops,96.30,2026-10-01\n", True),
        (TEN_DATED.replace("2026-10-01", "soon") + "All shops,96.30,soon\n", True),
        ("shop,qty,price,amount\nA,3,2.5,7.50\nB,4,3.1,12.40\nC,7,1.2,8.40\nИтого,14,2.02,28.30\n", True),
        ("1,2,3\nqty,amount,day\n4,5,6\n", True),
        ("qty,amount\n1,2\nqty,amount,shop,note\n4,5,a,b\n", True),
        (TEN_DATED + "Paid,96.30,2026-10-31\n", False),
        ("note,shop,amount\nch_1,A,10.25\nch_2,B,20.10\nch_3,C,11.17\npo_1,,41.52\nch_4,D,3.00\n", False),
        ("shop,note,qty\nA,x,5\nB,y,7\nC,z,9\nD,,21\nE,,4\n", False),
        ("shop,qty,amount\nShell,1,210\nBP,2,333\nTotal,3,120\nEsso,4,91\n", False),
        ("qty,note\n3,sum\n2,max\n1,min\n", False),
    ],
)
def test_declaring_or_reordering_columns_lifts_no_refusal(text, refused):
    names = [name for name in TYPES if name in text]
    verdicts = {}
    for size in range(2, len(names) + 1):
        for declared in combinations(names, size):
            orders = list(permutations(declared))[:: size - 1]
            outcomes = {bool(read(text, {name: TYPES[name] for name in order}).broken) for order in orders}
            assert len(outcomes) == 1
            verdicts[frozenset(declared)] = outcomes.pop()
    assert verdicts[frozenset(names)] == refused
    assert all(verdicts[more] for fewer in verdicts for more in verdicts if fewer < more and verdicts[fewer])


def test_a_column_from_a_folder_lifts_no_refusal():
    assert flaw_lines(read(SHOPS + ",50.35\n", SALES | {"day": "date"}, "day=2026-10-01/a.csv")) == [[5], []]


def test_a_sum_or_a_note_is_found_in_a_batch_of_its_own(monkeypatch):
    monkeypatch.setattr("gate_pipeline.intake.table.BATCH_ROWS", 10)
    assert flaw_lines(read(TEN_DATED + "All shops,96.30,2026-10-01\n", SALES)) == [[12], []]
    assert flaw_lines(read(TEN_DATED + "Printed: today,,\n", SALES)) == [[], [12]]


def test_a_payment_that_repeats_the_one_open_bill_is_not_refused():
    settled = "Quay,12.25\nQuay,-12.25\n" * 5
    assert not read(f"shop,amount\n{settled}Hill,70.01\nPark,70.01\n", SALES).broken


def test_a_sum_in_a_format_with_no_footer_warns():
    for label in ("All", "Total"):
        content = arrow({"shop": ["x", "y", "z", label], "amount": [11, 23, 47, 81]})
        assert flaw_lines(read(content, SALES)) == [[], [4]]


def test_one_json_line_is_a_record_not_a_reply():
    line = '{"id": 1, "parts": [{"id": 2}]}'
    assert read(line, PEOPLE, "a.ndjson").rows == [(1, None)]
    assert "source.records" in read(line, PEOPLE, "a.json").broken


@pytest.mark.parametrize(
    ("folders", "value"),
    [("x=1/Name=Zo%C3%AB%2F1", "Zoë/1"), ("name=__HIVE_DEFAULT_PARTITION__", None), ("id=9/name=a+b", "a+b")],
)
def test_folders_give_a_column_that_the_file_lacks(folders, value):
    result = read("id\n1\n", PEOPLE, f"{folders}/part.csv")
    assert (result.clean_rows, result.findings.absent) == ([(1, value)], [])


def test_folders_that_are_unclear_are_refused():
    assert "Two folders" in read("id\n1\n", PEOPLE, "name=a/name=b/part.csv").broken
    assert "UTF-8" in read("id\n1\n", PEOPLE, "name=%ff/part.csv").broken


@pytest.mark.parametrize("format_", ["arrow", "xlsx"])
def test_a_repeated_text_is_bounded_in_bytes(format_, monkeypatch):
    for module in ("table", "formats.xlsx"):
        monkeypatch.setattr(f"gate_pipeline.intake.{module}.BATCH_BYTES", 100_000)
    text = "x" * 10_000
    shared = pa.DictionaryArray.from_arrays([0] * 50, [text])
    content = arrow({"s": shared}) if format_ == "arrow" else xlsx([["s"], *[[text]] * 50])
    result = read(content, {"s": "string"})
    assert result.clean_rows == [(text,)] * 50
    assert max(len(batch.rows) for batch in result.batches) <= 10
    assert "unpacked_bytes" in read(content, {"s": "string"}, limits={"unpacked_bytes": 200_000}).broken
