"""What a function returns or yields becomes one delivery."""

from dataclasses import dataclass
from decimal import Decimal

import polars as pl
import pytest
from pydantic import BaseModel

from gate_pipeline import MissingDelivery, UsageError
from gate_pipeline.sources.results import data_of
from tests.support.own_project import OWN
from tests.support.project import DAY, failed, payments

A, B = {"id": "a", "amount": Decimal("0.10")}, {"amount": "2.00", "id": "b"}


@dataclass
class Plain:
    id: str
    amount: object


class Typed(BaseModel):
    id: str
    amount: Decimal


def reused():
    record = {}
    for each in (A, B):
        record.update(each)
        yield record


def run(project, result, *extra):
    project.contract(OWN, *extra)
    (project.root / "spare").mkdir(exist_ok=True)
    data = data_of(project.gate.contract("payments"), result, project.root / "spare")
    return project.gate.run("payments", DAY, data)


RESULTS = {
    "records": lambda: [A, B],
    "pages of records": lambda: iter([[A], [], [B]]),
    "one dict reused": reused,
    "objects": lambda: [Plain(**A), Typed(**B)],
    "frames": lambda: (pl.DataFrame([row]) for row in (A, B)),
    "a lazy frame": lambda: pl.LazyFrame({"id": ["a", "b"], "amount": ["0.10", "2"]}),
    "csv pages": lambda: [payments("a", amount="0.10").encode(), payments("b", amount="2").encode()],
    "one page": lambda: b'[{"id": "a", "amount": 0.10}, {"id": "b", "amount": 2}]',
}


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_the_same_rows_are_served_and_are_unchanged_the_second_time(project, result):
    assert run(project, result()).outcome == "published"
    assert project.served("id, amount") == [("a", Decimal("0.10")), ("b", Decimal("2.00"))]
    assert run(project, result()).outcome == "unchanged"


def test_json_pages_may_wrap_their_rows_and_the_last_may_be_empty(project):
    pages = [b'{"data": [{"id": "a", "amount": 1}], "next": 2}', b'{"data": [], "next": null}']
    assert run(project, pages, "source: {records: data}").outcome == "published"
    assert project.served() == ["a"]


def test_records_are_judged_and_not_mended(project):
    assert failed(run(project, [{"id": "a"}, B])) == ["amount.required"]
    assert failed(run(project, [A, {"id": "b", "amount": Decimal("1.005")}])) == ["amount.type"]


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (None, UsageError, "returned nothing"),
        ([], MissingDelivery, "return an empty frame"),
        (A, UsageError, "one dict"),
        ([A, b"x"], UsageError, "both records and pages of bytes"),
        ([("a", 1)], UsageError, "class tuple"),
        (7, UsageError, "class int"),
        ([{}], UsageError, "no keys"),
        ([{"id": object()}], UsageError, "Column 'id' of the records"),
    ],
)
def test_what_is_no_delivery_is_named(project, result, error, message):
    with pytest.raises(error, match=message):
        run(project, result)


def test_a_list_that_a_generator_refills_is_landed_as_it_was_each_time(project):
    def records():
        record = {"id": "a", "items": [{}]}
        for number in range(3):
            record["items"][0]["n"] = number
            yield record

    project.contract(OWN)
    frame = data_of(project.gate.contract("payments"), records(), project.root)
    assert frame["items"].to_pylist(maps_as_pydicts="strict") == [[{"n": 0}], [{"n": 1}], [{"n": 2}]]
