import gzip
import io
import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gate_pipeline import GateError, check, load_contract
from gate_pipeline.producer.infer import describe
from tests.support.project import failed, payments

SAMPLE = Path(__file__).parents[2] / "data/incoming/payments"


def inferred(project, content, *options, name="orders.csv"):
    ran = project.cli("infer", project.write(name, content), *options)
    assert ran.code == 0, ran.err
    return load_contract(project.write("inferred.yaml", ran.out))


def types(contract):
    return {column.name: column.type for column in contract.columns}


def orders(seed, rows=300):
    chance = random.Random(seed)
    start = datetime(2024, 3, 1) + timedelta(days=seed)
    return pd.DataFrame(
        {
            "order_id": [f"ORD-{seed * 600 + row}" for row in range(rows)],
            "zip": [f"{chance.randrange(99999):05}" for _ in range(rows)],
            "quantity": [chance.choice([1, 2, 3, 40, None]) for _ in range(rows)],
            "amount": [round(chance.lognormvariate(3, 1), 2) for _ in range(rows)],
            "weight": [round(chance.uniform(0, 9), 6) for _ in range(rows)],
            "status": chance.choices(["paid", "open", "void"], [60, 39, 1], k=rows),
            "gift": [chance.random() < 0.3 for _ in range(rows)],
            "placed_at": [start + timedelta(seconds=chance.randrange(86400)) for _ in range(rows)],
            "contact": [f"buyer{chance.randrange(5)}@example.com" for _ in range(rows)],
        }
    )


def written(frame, method, **options):
    sink = io.BytesIO()
    getattr(frame, method)(sink, **options)
    return sink.getvalue()


WRITERS = {
    "orders.csv": lambda frame: frame.to_csv().encode(),
    "orders.txt": lambda frame: f"Orders\nRun;today\n\n{frame.to_csv(sep=';', decimal=',', index=False)}".encode(
        "utf-16"
    ),
    "orders.jsonl.gz": lambda frame: gzip.compress(
        frame.to_json(orient="records", lines=True, date_format="iso").encode()
    ),
    "orders.json": lambda frame: '{"ok": true, "data": %s}'.replace(
        "%s", frame.to_json(orient="records", date_format="iso")
    ),
    "orders.parquet": lambda frame: frame.to_parquet(),
    "orders.arrow": lambda frame: written(frame, "to_feather"),
    "orders.xlsx": lambda frame: written(frame, "to_excel", index=False, startrow=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_types_and_the_next_day_passes(project, name):
    contract = inferred(project, WRITERS[name](orders(1)), name=name)
    assert types(contract) == {
        "order_id": "string",
        "zip": "string",
        "quantity": "integer",
        "amount": "decimal(18,2)",
        "weight": "number",
        "status": "string",
        "gift": "boolean",
        "placed_at": "timestamp_local",
        "contact": "string",
    }
    assert [column.name for column in contract.columns if not column.required] == ["quantity"]
    assert [column.name for column in contract.columns if column.unique] == ["order_id"]
    assert [column.name for column in contract.columns if column.classified] == ["zip", "contact"]
    assert "buyer" not in contract.origin.text
    assert check(project.write(name, WRITERS[name](orders(20))), contract).ok


def test_a_day_of_the_sample_admits_a_good_day_and_refuses_a_repeated_key(project):
    contract = inferred(project, (SAMPLE / "2026-10-01/payments.csv").read_bytes(), name="payments.csv")
    good = (SAMPLE / "2026-10-02/payments.csv").read_text()
    assert failed(check(project.write("good.csv", good), contract)) == []
    again = check(project.write("bad.csv", good + good.splitlines()[1] + "\n"), contract)
    assert (again.outcome, failed(again)) == ("blocked", ["payment_id.unique"])


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", ["12", "007"], "string"),
        ("a", ["12E4", "13E5"], "string"),
        ("a", ["+4712345678"], "string"),
        ("a", ["99999999999999999999", "1"], "string"),
        ("a", ["192.168.100.200"], "string"),
        ("a", ["4111111111111111"], "string"),
        ("a", ["1,234", "2,345"], "string"),
        ("a", ["1,234", "2,345.5"], "number"),
        ("a", ["NO", "NO"], "string"),
        ("a", ["yes", "NO"], "boolean"),
        ("a", ["0", "1"], "integer"),
        ("a", ["1.0", "2.0"], "number"),
        ("a", ["1.50", "2.00"], "decimal(18,2)"),
        ("a", ["1", "NA"], "integer"),
        ("a", ["01/02/2026", "03/04/2026"], "string"),
        ("a", ["01/02/2026", "13/04/2026"], "date"),
        ("a", ["1/2/2026 9:05 PM", "4/13/2026 10:00 AM"], "timestamp_local"),
        ("a", ["2026-01-01 00:00:00"], "timestamp_local"),
        ("a", ["2026-01-01T00:00:00Z"], "timestamp"),
        ("a", ["09:30", "22:00:01"], "time"),
        ("a", ["20261001"], "integer"),
        ("order_date", ["20261001"], "date"),
        ("version", ["1.10", "1.2"], "string"),
        ("price", ["5", "7"], "decimal(18,2)"),
        ("price", ["1.005"], "decimal(18,3)"),
        ("price", ["8.3945900000000009"], "number"),
        ("price_cents", ["500"], "integer"),
    ],
)
def test_a_type_is_chosen_only_when_it_changes_no_value(project, name, values, expected):
    path = project.write("a.csv", f"n,{name}\n" + "".join(f'1,"{value}"\n' for value in values))
    assert types(describe([path]))[name] == expected


def test_the_order_of_day_and_month_is_written_down(project):
    contract = inferred(project, "n,day\n1,30/01/2026\n2,31/01/2026\n")
    assert contract.column("day").format == "%d/%m/%Y"
    assert check(project.write("next.csv", "n,day\n1,01/02/2026\n"), contract).ok


def test_money_that_had_to_stay_text_is_pointed_out(project):
    contract = inferred(project, "n,amount\n1,1.50\n2,tbd\n")
    assert contract.column("amount").type == "string"
    assert "not every value is a number" in contract.origin.text


def test_a_null_word_is_not_adopted_where_text_holds_it(project):
    assert inferred(project, "country,n\nUS,NA\nGB,1\n").source.null_values == ("NA",)
    namibia = inferred(project, "country,n\nUS,NA\nNA,1\n")
    assert (namibia.source.null_values, namibia.column("n").type) == ((), "string")


def test_the_last_row_counts_as_much_as_the_first(project):
    rows = "".join(f"{row},{row},1\n" for row in range(140_000))
    contract = inferred(project, f"id,a,b\n{rows}0,007,\n")
    assert (contract.column("id").unique, contract.column("a").type, contract.column("b").required) == (
        False,
        "string",
        False,
    )


def test_nested_values_are_described_but_keys_that_are_data_are_not(project):
    records = [
        {"id": 1, "tags": ["a"], "box": {"w": 1.5}, "seen": {"ann@example.com": 1}, "mixed": 1},
        {"id": 2, "tags": [], "box": {"w": 2, "h": 3}, "seen": {}, "mixed": "x"},
    ]
    contract = inferred(project, json.dumps(records), name="things.json")
    assert list(types(contract).values()) == ["integer", "list", "struct", "object", "string"]
    assert [(f.name, f.type, f.required) for f in contract.column("box").fields] == [
        ("w", "number", True),
        ("h", "integer", False),
    ]
    assert "ann@" not in contract.origin.text


def test_stored_types_stand(project):
    columns = {
        "a": pa.array([Decimal("1.5")], pa.decimal128(9, 3)),
        "b": [date(2024, 3, 1)],
        "c": [b"\xff"],
        "d": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "e": pa.array([1], pa.timestamp("ns", "UTC")),
        "f": pa.array([None], pa.int32()),
        "g": pa.array([2**64 - 1], pa.uint64()),
        "h": ["12"],
    }
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    found = types(inferred(project, sink.getvalue(), name="a.parquet"))
    assert list(found.values()) == [
        "decimal(9,3)",
        "date",
        "binary",
        "map",
        "timestamp",
        "integer",
        "decimal(20,0)",
        "string",
    ]


def test_decimals_of_several_scales_keep_their_digits_beside_nulls(project):
    # As a query gives PostgreSQL's `numeric` without a scale.
    long, short = Decimal("0.14285714285714285714"), Decimal("12.5")
    members = [pa.array([None], pa.string()), pa.array([long]), pa.array([short])]
    ratio = pa.UnionArray.from_dense(pa.array([0, 1, 2], pa.int8()), pa.array([0, 0, 0], pa.int32()), members)
    table, content = pa.table({"id": [1, 2, 3], "ratio": ratio}), io.BytesIO()
    with pa.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table)
    assert types(inferred(project, content.getvalue(), name="orders.arrow"))["ratio"] == "decimal(38,20)"


def test_any_text_survives_as_a_name_or_a_category(project):
    values = ["it's", "a: #b", "NO", "null", "x\ny\u2028é", " pad ", "1.10"]
    frame = pd.DataFrame({"a: {b} #status": values * 2, "012": 1})
    contract = inferred(project, frame.to_csv(index=False))
    assert [column.name for column in contract.columns] == list(frame.columns)
    assert set(contract.columns[0].enum) == set(values)


def test_people_are_never_listed(project):
    rows = "Ann Lee,ann,Bo,52000,red\nRaj Patel,raj,Cy,61000,blue\n" * 60
    path = project.write("staff.csv", "who,username,approved_by,salary,shade\n" + rows)
    for text in (project.cli("infer", path).out, json.dumps(describe([path]).document())):
        assert "blue" in text
        assert not [value for value in ("Ann", "raj", "Cy", "61000") if value in text]


def test_describe_states_what_is_there_and_nothing_else(project):
    path = project.write("a.csv", "id,status,day\nA1,open,30/01/2026\nA2,paid,\n")
    assert describe([path]).document()["schema"] == [
        {"name": "id", "type": "string", "required": True},
        {"name": "status", "type": "string", "required": True, "enum": ["open", "paid"]},
        {"name": "day", "type": "date"},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("P1,ann@example.com,1.50\nP2,raj@example.com,2.50\n", "No header"),
        ("a,b\n1,2\n3\n4,5\n", "orders.csv:3: This row has 1 field"),
        ('{"a": [{"x": 1}], "b": [{"y": 1}]}', "(or set --records)"),
        ("[]", "no columns"),
        ("item,amount\na,1.25\nb,7.10\nc,4.00\nRazem,12.35\n", "--footer"),
        ("item,amount\na,1\nb,2\nTotal,3\n", "would fail file.readable"),
    ],
)
def test_a_sample_that_cannot_pass_gives_no_contract(project, content, message):
    ran = project.cli("infer", project.write("orders.csv", content))
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err
    assert ran.err.count("This row") <= 1


def test_an_existing_contract_is_never_overwritten(project):
    sample = project.write("Orders 2024-03-01.csv", "a,b\n")
    assert project.cli("infer", sample, "-o", "contracts/orders.yaml").code == 0
    assert project.gate.contract("orders").volume.min_rows == 0
    assert project.cli("infer", sample, "-o", "contracts/orders.yaml").code == 2


def test_from_pandas_dtypes(project, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(str(orders(1).rename(columns={"gift": "is gift"}).dtypes)))
    contract = load_contract(project.write("a.yaml", project.cli("infer", "-", "--name", "orders").out))
    assert {"is gift": "boolean", "amount": "decimal(18,2)", "placed_at": "timestamp_local"}.items() <= types(
        contract
    ).items()


def test_from_spark_print_schema(project):
    printed = """root
 |-- id: long (nullable = false)
 |-- lines: array (nullable = true)
 |    |-- element: struct (containsNull = true)
 |    |    |-- price: decimal(9,2) (nullable = true)
 |-- labels: map (nullable = true)
 |    |-- key: string
 |    |-- value: integer (valueContainsNull = true)
 |-- email: string (nullable = true)
"""
    key, lines, labels, email = inferred(project, printed, name="schema.txt").columns
    assert (key.required, lines.required, email.classified) == (True, False, True)
    assert (lines.items.fields[0].type, labels.values.type) == ("decimal(9,2)", "integer")


def test_from_a_served_dataset(project):
    project.contract()
    project.run(payments("a", "b"))
    contract = load_contract(project.write("a.yaml", project.cli("infer", "payments").out))
    assert (types(contract), contract.owner.team) == ({"id": "string", "amount": "decimal(12,2)"}, "payments-eng")
    assert "no dataset of that name" in project.cli("infer", "refunds").err


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Day,Shop,\n1 Mar 2026,Quay,\n2 Mar 2026,Hill,CR\n", ["Day", "Shop", "column_3"]),
        ("Sales\n,2024,2025\nEast,5,7\nWest,6,9\n", ["column_1", "2024", "2025"]),
        ("From,2026-01-01\nshop,n,n\nQuay,5,7\n", ["shop", "n", "column_3"]),
        ("Sales,Sales,Cost\nshop,eur,eur2\nA,1,2\nB,3,5\n", ["shop", "eur", "eur2"]),
        ("name,in|out,n\na,b,1\nc,d,2\n", ["name", "in|out", "n"]),
        ("Exported,today\nName,City,Land\nAnn,Oslo,NO\nBo,Rome,IT\n", ["Name", "City", "Land"]),
        ("Ann,12\nBo,13\n", None),
        ("P1,red\nP2,blue\n", None),
        ("Ann,1984\nBo,1990\n", None),
        ("Ann,red\nBo,red\n", None),
    ],
)
def test_the_header_is_found_only_on_evidence(project, content, columns):
    path = project.write("a.csv", content)
    if columns:
        assert list(types(describe([path]))) == columns
    else:
        with pytest.raises(GateError, match="--header"):
            describe([path])


@pytest.mark.parametrize(
    ("content", "line", "columns"),
    [
        ("Name,City\nBo,Rome\nCy,Bern\n", 1, ["Name", "City"]),
        ("Ann,Oslo\nBo,Rome\nCy,Bern\n", False, ["column_1", "column_2"]),
        ("Place,Sales,Cost\nshop,eur,usd\nA,1,2\nB,3,5\n", 2, ["shop", "eur", "usd"]),
    ],
)
def test_a_header_that_the_rows_do_not_show_is_asked_for(project, content, line, columns):
    ran = project.cli("infer", project.write("a.csv", content))
    assert (ran.code, ran.out) == (2, "")
    assert "--header" in ran.err
    assert list(types(inferred(project, content, "--header", str(line).lower()))) == columns


def test_header_and_footer_are_written_down(project):
    contract = inferred(project, "Quay,+1.50\nHill,-2.25\nEnd\n", "--header", "false", "--footer", "1")
    assert (contract.source.header, contract.source.footer) == (False, 1)
    assert [(column.position, column.type) for column in contract.columns] == [(1, "string"), (2, "decimal(18,2)")]
