"""No one contract makes Dagster refuse the definitions of the others."""

import dagster as dg

from tests.support.deployment import Daemon, latest_checks
from tests.support.project import DAY, payments


def odd(name, *extra, owner="{team: t}"):
    return f"name: {name}\nowner: {owner}\nschema: [{{name: id, type: string}}]", *extra


def stand_ins(definitions):
    specs = definitions.resolve_all_asset_specs()
    return {spec.key.path[-1]: spec.description for spec in specs if spec.group_name == "broken_contracts"}


def test_names_that_jobs_have_too_and_addresses_that_dagster_refuses_are_usable(project, deployment):
    project.contract()
    for name in ("payments_gate", "gate_audit", "gate_backfill_op"):
        project.contract(*odd(name, owner="{team: Données & Co, email: zoé@example.com}"), name=name)
    dg.Definitions.validate_loadable(deployment.definitions)
    assert stand_ins(deployment.definitions) == {}


def test_what_dagster_cannot_take_is_shown_as_broken_and_stops_no_other(project, deployment, monkeypatch):
    project.contract()
    project.contract(*odd("input"), name="input")
    project.contract(*odd("never", 'schedule: "0 0 31 2 *"'), name="never")
    project.contract(*odd("payments_raw"), name="clash")
    project.contract("unclosed: [", name="Copy of payments (é)")
    shown = stand_ins(deployment.definitions)
    assert len(shown) == 4 and "reserved keyword" in shown["input"] and "0 0 31 2 *" in shown["never"]
    daemon = Daemon(deployment, monkeypatch)
    project.deliver(payments("a"))
    assert daemon.work() == [("payments_gate", DAY)] and project.served() == ["a"]
    daemon.tick("gate_watch")
    assert [latest_checks(deployment.instance, name)["contract_loads"].passed for name in shown] == [False] * 4
