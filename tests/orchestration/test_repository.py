"""A run builds only its own dataset's definitions, and gets the job that the UI shows."""

import importlib
import sys

import pytest

from gate_pipeline.orchestration import assembly
from tests.support.project import DAY, PAYMENTS, payments

CUSTOMERS = "name: customers\nowner: {team: crm}\nschema: [{name: id, type: string}]"


@pytest.fixture
def load(project, monkeypatch):
    def loaded():
        monkeypatch.delitem(sys.modules, "gate_pipeline.definitions", raising=False)
        return importlib.import_module("gate_pipeline.definitions")

    project.contract(PAYMENTS, "rules: [{id: known, references: {columns: [id], dataset: customers, to: [id]}}]")
    project.contract(CUSTOMERS, name="customers")
    project.contract(CUSTOMERS.replace("customers", "leads"), name="leads")
    return loaded


def test_a_job_needs_only_its_dataset_and_those_it_reads(project, load, monkeypatch):
    whole = load().defs.resolve_job_def("payments_gate")
    built, specs_of = [], assembly.specs_of
    monkeypatch.setattr(assembly, "specs_of", lambda each, *rest: built.append(each.name) or specs_of(each, *rest))
    job = load().repository.get_job("payments_gate")
    assert built == ["customers", "payments"]
    assert job.get_job_snapshot_id() == whole.get_job_snapshot_id()
    project.gate.run("customers", data=project.write("customers.csv", "id\na\n"))
    project.deliver(payments("a"))
    assert job.execute_in_process(partition_key=DAY).success
    assert project.served() == ["a"]


def test_everything_else_is_as_in_the_whole(project, load):
    project.write("contracts/leads.yaml", "name: leads\nownr: nobody")
    module = load()
    assert module.repository.get_job("leads_gate").name == "leads_gate"
    whole = module.defs.get_repository_def()
    for repository in (module.repository, load().repository):
        assert repository.job_names == whole.job_names
        assert {each.name for each in repository.sensor_defs} == {each.name for each in whole.sensor_defs}
        assert repository.asset_graph.get_all_asset_keys() == whole.asset_graph.get_all_asset_keys()
        assert repository.name == whole.name
