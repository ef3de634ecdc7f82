import re
from pathlib import Path

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gate_pipeline import UsageError
from gate_pipeline.orchestration import gated_asset
from tests.project import DAY, PAYMENTS, payments

OWN = PAYMENTS.replace('    source: {path: "../incoming/payments/{partition}/*"}\n', "")


@pytest.mark.parametrize(
    "make", [pa.table, pd.DataFrame, pl.DataFrame, None], ids=["arrow", "pandas", "polars", "path"]
)
def test_the_gate_stands_between_a_users_asset_and_those_downstream(project, make):
    ids, read = ["a"], []

    @dg.asset
    def price():
        return "5.00"

    @gated_asset(project.contract(OWN))
    def fetch(context: dg.AssetExecutionContext, price):
        assert context.partition_key == DAY
        return make({"id": ids, "amount": [price] * len(ids)}) if make else project.write("f.csv", payments(*ids))

    @dg.asset(deps=["payments"])
    def downstream():
        read.append(pl.read_delta(project.store / "serving/payments")["id"].to_list())

    def run():
        assets = [price, downstream, *fetch.assets, *fetch.asset_checks]
        return dg.materialize_to_memory(assets, partition_key=DAY, raise_on_error=False).success

    assert run()
    ids[:] = ["b", "b"]
    assert not run()
    assert (read, project.served()) == ([["a"]], ["a"])


def test_a_contract_with_a_source_of_its_own_is_refused(project):
    with pytest.raises(UsageError, match="has a source of its own"):
        gated_asset(project.contract())


def test_the_manuals_examples_load_side_by_side(project):
    project.contract()
    project.write("own/orders.yaml", project.contract(OWN.replace("payments", "orders"), name="x").read_text())
    (project.root / "contracts/x.yaml").unlink()
    names = {}
    for example in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/dagster.md").read_text(), re.S
    ):
        exec(example, names)
    dg.Definitions.validate_loadable(names["defs"])
    assert names["defs"].resolve_job_def("orders_gate").execute_in_process(partition_key=DAY).success
    assert project.served(dataset="orders") == ["A-17"]
