"""`GateResource`, and the assets that it declares."""

import dagster as dg
import polars as pl
import pytest

from gate_pipeline import UsageError
from gate_pipeline.orchestration import GateResource, gated_asset
from tests.support.own_project import OWN, Untouchable, failure
from tests.support.project import DAY, PAYMENTS, payments

PLACED = "dagster: {key_prefix: [lake, shop], group: commerce, tags: {tier: gold, pii: 'no'}}"
BARE = "owner: {team: t}\nschema: [{name: id, type: string}]"
ROW = {"id": "a", "amount": "5.00"}


@pytest.fixture
def gate(project):
    return GateResource(contracts=project.root / "contracts", store=project.store)


def specs(definitions):
    return {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}


def test_a_function_delivers_and_the_next_asset_takes_what_was_served(project, gate):
    project.contract(OWN)
    rows, read = [ROW], []

    @gate.asset("payments", key_prefix=["lake"])
    def fetch(context, shop: dg.ResourceParam[list]):
        """Card payments."""
        yield from shop

    @dg.asset
    def revenue(payments: pl.DataFrame) -> None:
        read.append(payments["id"].to_list())

    job = dg.define_asset_job("all", gate.selection("payments") | dg.AssetSelection.assets(revenue))
    own = dg.Definitions([fetch, revenue], jobs=[job], resources={"shop": rows, "io_manager": Untouchable()})
    definitions = dg.Definitions.merge(gate.build_definitions(), own)
    assert (fetch.key.path, fetch.get_asset_spec().description) == (["lake", "payments"], "Card payments.")
    job = definitions.resolve_job_def("all")
    assert job.execute_in_process(partition_key=DAY).success
    rows.append(ROW)
    assert "id.unique" in failure(job.execute_in_process(partition_key=DAY, raise_on_error=False))
    assert (read, project.served()) == ([["a"]], ["a"])


def test_options_go_before_the_contract_and_links_follow_them(project, gate):
    project.contract(OWN, PLACED)
    project.contract("name: totals", BARE, "source: {sql: SELECT id FROM payments}", PLACED, name="totals")
    gate.asset("payments", key_prefix="mine", group_name="own", tags={"tier": "iron"}, deps=["shop"])(lambda: None)
    found = specs(gate.build_definitions())
    for suffix in ("", "_raw", "_candidate"):
        mine, theirs = found[f"mine/payments{suffix}"], found[f"lake/shop/totals{suffix}"]
        assert (mine.group_name, mine.tags["tier"], mine.tags["pii"]) == ("own", "iron", "no")
        assert (theirs.group_name, theirs.tags["tier"]) == ("commerce", "gold")
    assert [dep.asset_key.path for dep in found["mine/payments_raw"].deps] == [["shop"]]
    assert [dep.asset_key.path for dep in found["lake/shop/totals_raw"].deps] == [["mine", "payments"]]


def test_the_older_decorator_takes_a_group_and_keeps_its_keys(project):
    options = {"group_name": "own", "key_prefix": "lake", "non_argument_deps": {"shop"}}
    found = specs(gated_asset(project.contract(OWN), **options)(lambda: None))
    assert [found[key].group_name for key in ("lake/payments_raw", "payments_candidate", "payments")] == ["own"] * 3
    assert [dep.asset_key.path for dep in found["lake/payments_raw"].deps] == [["shop"]]
    assert [dep.asset_key.path for dep in found["payments_candidate"].deps] == [["lake", "payments_raw"]]


def test_a_dataset_that_takes_itself_is_told_what_to_do(project, gate):
    project.contract(OWN)
    yesterday = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
    gate.asset("payments", ins={"before": dg.AssetIn("payments", partition_mapping=yesterday)})(lambda before: [ROW])
    with pytest.raises(UsageError, match="payments cannot depend on itself"):
        gate.build_definitions()


def test_the_advice_on_a_refused_function_is_to_run_it_again(project, gate):
    project.contract(OWN)
    gate.asset("payments")(lambda: [ROW, ROW])
    job = gate.build_definitions().resolve_job_def("payments_gate")
    said = " ".join(failure(job.execute_in_process(partition_key=DAY, raise_on_error=False)).split())
    assert f"correct the data, then launch the job payments_gate for {DAY}, which calls its function again" in said


def test_many_functions_share_one_set_of_jobs_and_sensors(project, gate):
    for name in ("a", "b"):
        project.contract(OWN.replace("name: payments", f"name: {name}"), name=name)
        gate.asset(name)(lambda: None)
    definitions = gate.build_definitions()
    assert sorted(job.name for job in definitions.jobs if not job.name.startswith("gate_")) == ["a_gate", "b_gate"]
    assert sorted(sensor.name for sensor in definitions.sensors) == ["gate_deliveries", "gate_watch"]


def test_settings_come_from_variables_and_an_unset_one_is_an_error(project, monkeypatch):
    project.contract()
    project.deliver(payments("a"))
    monkeypatch.setenv("MY_CONTRACTS", str(project.root / "contracts"))
    settings = {"contracts": dg.EnvVar("MY_CONTRACTS"), "store": dg.EnvVar("MY_STORE")}
    with pytest.raises(UsageError, match="MY_STORE, which is not set"):
        GateResource(**settings).build_definitions()
    monkeypatch.setenv("MY_STORE", str(project.root / "elsewhere"))
    resource = GateResource(**settings)
    resource.build_definitions()

    @dg.asset
    def by_hand(gate: GateResource) -> None:
        assert gate.open().run("payments", DAY).outcome == "published"

    assert dg.materialize([by_hand], resources={"gate": resource}).success
    assert (project.root / "elsewhere/serving/payments").is_dir()


@pytest.mark.proof
def test_two_gates_keep_their_stores_apart(project):
    gates = []
    for name in ("left", "right"):
        path = project.write(f"{name}/c.yaml", f"name: {name}\n{BARE}")
        gates.append(GateResource(contracts=path, store=project.root / name / "store", prefix=name))
        gates[-1].open().run(name, data=pl.DataFrame({"id": [name]}))

    @dg.asset
    def both(left: pl.DataFrame, right: pl.DataFrame):
        return left["id"].to_list() + right["id"].to_list()

    merged = dg.Definitions.merge(*(gate.build_definitions() for gate in gates), dg.Definitions([both]))
    result = merged.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=[both.key])
    assert result.output_for_node("both") == ["left", "right"]


def test_a_declaration_that_would_be_lost_or_move_a_key_in_use_raises(project, gate):
    project.contract(OWN)
    gate.selection("payments")
    with pytest.raises(UsageError, match="already in use"):
        gate.dataset("payments", key_prefix="lake")
    with pytest.raises(UsageError, match="Did you mean 'payments'"):
        gate.dataset("payment")
    with pytest.raises(TypeError, match="the gate stores the rows"):
        gate.asset("payments", io_manager_key="warehouse")
    with pytest.raises(TypeError, match="Did you mean 'group_name'"):
        gate.asset("payments", groupname="x")
    gate.build_definitions()
    with pytest.raises(UsageError, match="after build_definitions"):
        gate.dataset("payments")


@pytest.mark.parametrize(
    ("broken", "ran"),
    [([PLACED, "nonsense: ["], False), (["dagster: {key_prefix: ["], True), (["dagstr: {}"], True)],
    ids=["the file says where", "the key itself is broken", "the key is misspelt"],
)
def test_a_broken_contract_keeps_its_place(project, gate, broken, ran):
    if ran:
        project.contract(PAYMENTS, PLACED)
        project.run(payments("a"))
    project.contract(PAYMENTS, *broken)

    @dg.asset(group_name="commerce")
    def revenue(payments: pl.DataFrame): ...

    job = dg.define_asset_job("all", gate.selection("payments") | dg.AssetSelection.assets(revenue))
    own = dg.Definitions([revenue], jobs=[job], schedules=[dg.build_schedule_from_partitioned_job(job)])
    definitions = dg.Definitions.merge(gate.build_definitions(), own)
    dg.Definitions.validate_loadable(definitions)
    shown = specs(definitions)["lake/shop/payments"]
    assert shown.description.startswith("Broken contract")
    assert shown.partitions_def == dg.DailyPartitionsDefinition(DAY)


def test_a_source_added_to_a_functions_contract_breaks_only_that_dataset(project, gate):
    project.contract()
    served = gate.asset("payments", key_prefix="lake")(lambda: None)
    dg.Definitions.validate_loadable(gate.build_definitions())
    assert served.key.path == ["lake", "payments"]
    assert "has a source of its own" in served.get_asset_spec().description


def test_a_function_that_breaks_off_or_gives_nothing_lands_nothing(project, gate):
    project.contract(OWN)
    pages = [payments("a").encode()]

    @gate.asset("payments")
    async def fetch():
        for page in pages:
            yield page
            raise ConnectionError("the second page")

    job = gate.build_definitions().resolve_job_def("payments_gate")
    assert "the second page" in failure(job.execute_in_process(partition_key=DAY, raise_on_error=False))
    pages.clear()
    assert "Nothing was delivered" in failure(job.execute_in_process(partition_key=DAY, raise_on_error=False))
    assert project.events("landed") == []
