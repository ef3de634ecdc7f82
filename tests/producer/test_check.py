import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gate_pipeline import check
from gate_pipeline.errors import UsageError
from tests.support.project import DAY
from tests.support.rule_cases import DAILY, HEAD, failures, lines

DATA = {"id": ["a", "b", "c"], "n": [1, -1, 2]}
SCHEMA = "extra_columns: block\nschema: [{name: id, type: string}, {name: n, type: integer, minimum: 0}]"


@pytest.mark.parametrize(
    "frame",
    [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame, lambda data: pd.DataFrame(data, index=[7, 3, 4])],
)
def test_a_frame_is_checked_like_a_file(project, frame):
    report = check(frame(DATA), project.contract(HEAD, SCHEMA))
    assert (failures(report), lines(report, "n.minimum")) == ({"n.minimum": 1}, [2])
    assert report.rule("schema.extra_columns").status == "passed"
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [("absent.csv", "no file absent.csv"), (DATA, "not a dict"), (pd.DataFrame({"n": [1, object()]}), "Column 'n'")],
)
def test_what_is_not_data_is_bad_usage(project, data, message):
    with pytest.raises(UsageError, match=message):
        check(data, project.contract(HEAD, SCHEMA))


def test_no_files_is_missing(project):
    assert check([], project.contract(HEAD, SCHEMA)).outcome == "missing"


def test_each_skip_says_what_is_needed(project):
    path = project.contract(
        DAILY.replace("grain", "column: day, grain"),
        """
        schema: [{name: day, type: date}, {name: who, type: string, references: people.id}]
        volume: {max_deviation: 5%}
        rules:
          - {id: own, violations: FROM payments}
          - {id: dated, assert: day >= $start, severity: quarantine}
        """,
    )
    content, store = f"day,who\n{DAY},a\n", {"who.references", "volume.deviation", "volume.shrink", "own"}
    store.add("contract.approved")
    report = project.check(content)
    skips = {rule.id: rule.message for rule in report.rules if rule.status == "skipped"}
    assert report.outcome == "passed"
    assert {name for name, why in skips.items() if "gate run" in why} == store
    assert {name for name, why in skips.items() if "--partition" in why} == {"partition.window", "dated"}

    at_source = check(project.deliver(content), path)
    assert (at_source.partition, {rule.id for rule in at_source.rules if rule.status == "skipped"}) == (DAY, store)
