"""Release groups: all members move in one decision, by whichever route, or none does.

The longer histories are marked `proof`, to keep `make test` quick.
"""

import polars as pl
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.operations.monitoring.incidents import open_incidents
from gate_pipeline.steps import audit
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, failed
from tests.support.receivers import webhook
from tests.support.shop import LINES, ORDERS, open_shop, outcomes

SIGNED = {"owner": "ana", "reason": "wrong"}
BOTH = {"orders": "published", "lines": "published"}


@pytest.fixture
def shop(project):
    return open_shop(project)


def alerted(gate):
    return {
        (incident.team, incident.topic.name)
        for status in operations.status(gate)
        for incident in open_incidents(gate.store, gate.contract(status.dataset), status)
    }


def test_rules_that_point_both_ways_pass_together_and_replay_the_same(project, shop):
    shop.deliver("ab")
    ran = project.cli("run", "--group", "shop", "--format", "json")
    assert (ran.code, {each["dataset"]: each["outcome"] for each in ran.objects}) == (0, BOTH)
    shop.publish("bc")
    assert shop.served() == ("bc", "bc")
    for report in ran.objects:
        assert operations.replay(shop.gate, report["dataset"], report["attempt"]).same
    version = shop.versions["lines"]["delta_version"]
    assert sorted(pl.read_delta(project.store / "serving/lines", version=version)["order_id"]) == ["b", "c"]
    assert operations.query(shop.gate, "FROM orders JOIN lines ON id = order_id").num_rows == 2
    assert shop.run(through="lines") == {"orders": "unchanged", "lines": "unchanged"}


def test_a_refused_member_holds_the_other_and_only_its_owner_is_alerted(project, shop):
    shop.orders("abc")
    shop.lines("ab", quantity=0)
    report = shop.gate.run("orders", DAY)
    assert "lines is refused (quantity.minimum)" in report.reason
    # That c has no lines follows from the broken file, so it is not held against the orders.
    assert report.rule("has_lines").status == "skipped"
    assert operations.show(shop.gate, "orders", DAY).rules == report.rules
    assert operations.replay(shop.gate, "orders", report.attempt).same
    assert (shop.served(), alerted(shop.gate)) == (("", ""), {("warehouse", "refused")})
    status = project.cli("status").out
    assert f"HELD     {DAY}  lines is refused" in status
    assert f"HOLDS    orders {DAY}  lines is refused" in status
    assert pending_runs(shop.gate.store, shop.gate.contract("orders"), 0, 2**40) == []
    shop.lines("ab")
    assert shop.run(through="lines") == {"orders": "blocked", "lines": "blocked"}
    assert alerted(shop.gate) == {("checkout", "refused")}
    shop.lines("abc")
    assert (shop.run(through="lines"), shop.served(), alerted(shop.gate)) == (BOTH, ("abc", "abc"), set())


def test_a_run_of_one_member_sends_the_alerts_of_the_other(project, shop, monkeypatch):
    shop.orders("a")
    with webhook() as hook:
        monkeypatch.setenv("GATE_ALERTS_DEFAULT", hook.url)
        project.cli("run", "orders")
        shop.lines("a")
        project.cli("run", "orders")
    assert hook.titles == [
        f"lines {DAY} HOLDS its release group",
        f"RECOVERED: lines {DAY} no longer holds its release group",
    ]
    assert "orders waits, because lines is missing." in hook.messages[0]


def test_a_draft_that_holds_its_group_is_not_told_to_deliver(project, shop, monkeypatch):
    project.contract(LINES, "status: draft", name="lines")
    shop.deliver("a")
    with webhook() as hook:
        monkeypatch.setenv("GATE_ALERTS_DEFAULT", hook.url)
        project.cli("run", "orders")
    [message] = hook.messages
    assert "orders waits, because lines is a draft." in message
    assert "Next: set its status to active, then  gate run lines" in message


def test_no_route_publishes_one_member_alone(project):
    shop = open_shop(project, lambda text: text.partition("    rules:")[0])
    file, gate = shop.orders("a"), shop.gate
    assert project.cli("run", "orders", "--partition", DAY, "--contracts", "contracts/orders.yaml").code == 1
    generation = gate.build(gate.land("orders", DAY))
    reports = [
        gate.audit(generation),
        gate.publish(generation),
        *gate.publish_together([generation], sync_later=True),
        gate.run("orders", DAY, file),
        operations.backfill(gate, "orders", DAY, DAY, atomic=True)[0],
    ]
    assert [outcomes(report) for report in reports] == [{"orders": "blocked", "lines": "missing"}] * 5
    # A process that has only this contract still knows the group from the ledger.
    alone = project.write("alone/orders.yaml", (project.root / "contracts/orders.yaml").read_text())
    assert project.cli("run", "orders", "--partition", DAY, "--contracts", alone).code == 1
    assert (project.events("released", "orders"), alerted(gate)) == ([], {("warehouse", "holding")})
    shop.lines("a")
    assert outcomes(gate.publish(gate.build(gate.land("lines", DAY)))) == BOTH


def test_a_missing_member_with_a_deadline_is_the_only_one_that_is_late(project):
    shop = open_shop(
        project, lambda text: text.replace("01}", "01, end: 2024-03-01}"), "freshness: {available_by: '06:00'}"
    )
    shop.orders("a")
    project.now = project.now.replace(month=3, day=2, hour=5)
    assert (shop.run(), alerted(shop.gate)) == ({"orders": "blocked", "lines": "missing"}, set())
    project.wait(hours=2)
    assert alerted(shop.gate) == {("warehouse", "late")}


def test_a_member_with_nothing_new_is_judged_again_only_by_its_rules_on_the_others(project):
    shop = open_shop(project, lambda text: text.replace("minimum: 1}", "minimum: 1, severity: waivable}"))
    shop.orders("ab")
    shop.lines("ab", quantity=0)
    shop.run()
    operations.waive(shop.gate, "lines", DAY, rule="quantity.minimum", expires="2024-06-02", **SIGNED)
    assert shop.run() == BOTH
    project.wait(days=3)
    shop.orders("ab", total=6)
    report = shop.gate.run("lines", DAY)
    assert outcomes(report) == {"orders": "published", "lines": "unchanged"}
    assert (report.rule("order_id.references").status, report.rule("quantity.minimum").status) == ("passed", "skipped")
    assert operations.replay(shop.gate, "lines", report.attempt).same
    [status] = operations.status(shop.gate, "lines")
    assert [(waiver.state, waiver.served) for waiver in status.waivers] == [("expired", True)]
    shop.orders("a")
    report = shop.gate.run("orders", DAY)
    assert "the served rows of lines would fail order_id.references" in report.reason
    assert (shop.served(), alerted(shop.gate)) == (("ab", "ab"), {("warehouse", "refused")})
    shop.orders("ab", total=7)
    assert (shop.run(), alerted(shop.gate)) == ({"orders": "published", "lines": "unchanged"}, set())


def test_a_members_failing_rows_are_exported_after_another_members_release(project):
    shop = open_shop(project, lambda text: text.replace("minimum: 1}", "minimum: 1, severity: warn}"))
    shop.orders("ab")
    shop.lines("ab", quantity=0)
    assert shop.run() == BOTH
    shop.orders("ab", total=6)
    assert shop.run() == {"orders": "published", "lines": "unchanged"}
    assert operations.failing_rows(shop.gate, "lines", DAY).read_all()["order_id"].to_pylist() == ["a", "b"]


def test_evidence_counts_only_beside_the_very_candidates_that_it_saw(shop):
    shop.deliver("ab")
    shop.gate.land("lines", DAY)
    generation = shop.gate.build(shop.gate.land("orders", DAY))
    assert outcomes(shop.gate.audit(generation)) == {"orders": "passed", "lines": "passed"}
    shop.lines("a")
    shop.gate.land("lines", DAY)
    assert failed(shop.gate.publish(generation)) == ["has_lines"]


def test_a_release_during_the_audit_is_noticed(shop, monkeypatch):
    shop.publish("ab")
    attempt, waiting = (
        audit.run_attempt,
        [lambda: operations.rollback(shop.gate, "lines", DAY, withdraw=True, **SIGNED)],
    )

    def interrupted(*arguments):
        evidence = attempt(*arguments)
        while waiting:
            waiting.pop()()
        return evidence

    monkeypatch.setattr(audit, "run_attempt", interrupted)
    shop.orders("ab", total=6)
    assert (shop.run(), shop.served()) == ({"orders": "rolled_back", "lines": "rolled_back"}, ("", ""))


def test_the_members_releases_are_one_transaction(project, shop, monkeypatch):
    append = Ledger.append

    def failing(ledger, dataset, event):
        if (dataset, event.kind) == ("lines", "released"):
            raise OSError("the disk is full")
        return append(ledger, dataset, event)

    monkeypatch.setattr(Ledger, "append", failing)
    shop.deliver("a")
    assert project.cli("run", "orders").code == 3
    assert project.events("released", "orders") == project.events("decided", "orders") == []


@pytest.mark.proof
def test_a_rollback_takes_the_group_back_to_what_it_served_together(project, shop):
    shop.publish("a")
    shop.lines("a", quantity=2)
    shop.run()
    shop.publish("b")
    result = operations.rollback(shop.gate, "orders", DAY, **SIGNED)
    assert (result.ok, result.dependents, list(result.siblings)) == (True, (), ["lines"])
    assert (shop.served(), project.served("quantity", "lines")) == (("a", "a"), [2])
    assert operations.rollback(shop.gate, "lines", DAY, **SIGNED).repeated
    assert operations.replay(shop.gate, "orders", result.report.attempt).same
    assert shop.run() == {"orders": "unchanged", "lines": "unchanged"}
    # The lines only went along, so a correction brings them back. The orders that were wrong never return.
    shop.run(correction=True)
    shop.orders("b", total=6)
    assert shop.run()["orders"] == "blocked"
    assert (shop.run(through="lines", correction=True), shop.served()) == (BOTH, ("b", "b"))
    assert all(each.ok for each in operations.verify(shop.gate))


def test_a_rollback_that_one_member_fails_moves_nothing(project, shop):
    shop.publish("a")
    shop.orders("b")
    shop.lines("b", quantity=2)
    project.contract(LINES.replace("minimum: 1", "minimum: 2"), name="lines")
    operations.approve(shop.gate, "lines", **SIGNED)
    shop.run()
    ran = project.cli("rollback", "orders", "--partition", DAY, "--owner", "ana", "--reason", "wrong")
    assert (ran.code, "✗ quantity.minimum" in ran.out, shop.served()) == (1, True, ("b", "b"))
    assert alerted(shop.gate) == set()


@pytest.mark.proof
def test_a_withdrawal_empties_every_member_until_each_has_delivered_again(shop):
    shop.publish("a")
    shop.publish("z", DAY2)
    operations.rollback(shop.gate, "orders", DAY, withdraw=True, **SIGNED)
    assert shop.served() == ("z", "z")
    shop.orders("a", total=6)
    assert (shop.run(), shop.served()) == ({"orders": "blocked", "lines": "rolled_back"}, ("z", "z"))
    shop.lines("a", quantity=2)
    assert (shop.run(), shop.served()) == (BOTH, ("az", "az"))


@pytest.mark.proof
def test_snapshots_move_and_go_back_together(project):
    shop = open_shop(project, lambda text: text.replace("01}", "01, serve: latest}"))
    shop.publish("a")
    shop.publish("b", DAY2)
    assert shop.served() == ("b", "b")
    assert operations.rollback(shop.gate, "lines", DAY2, **SIGNED).ok
    assert shop.served() == ("a", "a")


@pytest.mark.proof
def test_a_backfill_decides_each_partition_or_with_atomic_all(project, shop):
    shop.deliver("a")
    shop.orders("b", DAY2)
    shop.deliver("c", DAY3)
    reports = operations.run_group(shop.gate, "shop", atomic=True)
    assert ({report.outcome for report in reports}, shop.served()) == ({"blocked", "missing"}, ("", ""))
    assert project.cli("run", "lines", "--quarantined").code == 1
    assert shop.served() == ("ac", "ac")
    shop.lines("b", DAY2)
    assert [report.outcome for report in operations.backfill(shop.gate, "orders")] == ["published"] * 2


@pytest.mark.proof
def test_a_rebuild_moves_with_the_group(project, shop):
    shop.publish("a")
    shop.publish("b", DAY2)
    project.contract(ORDERS.replace("type: integer", "type: double"), "version: 2.0.0", name="orders")
    shop.lines("a", quantity=2)
    assert "orders is refused (contract.approved)" in shop.gate.run("lines", DAY).reason
    operations.approve(shop.gate, "orders", **SIGNED)
    assert shop.run(through="lines") == BOTH
    assert (project.served("typeof(total)", "orders"), shop.versions["orders"]["release"]) == (["DOUBLE"] * 2, 3)


@pytest.mark.proof
def test_a_rebuild_is_judged_by_the_siblings_in_every_partition_that_it_moves(project, shop):
    shop.publish("a")
    project.deliver("id,total\nb,5\nc,99\n", DAY2, "orders", "o.csv")
    shop.lines("bc", DAY2)
    shop.run(DAY2)
    retyped = ORDERS.replace("integer, required: true, minimum: 0", "double, maximum: 50, severity: quarantine")
    project.contract(retyped, "version: 2.0.0", "max_quarantined: 50%", name="orders")
    operations.approve(shop.gate, "orders", **SIGNED)
    for through in ("orders", "lines"):
        report = shop.gate.run(through, DAY)
        refused = {(each.dataset, each.partition): failed(each) for each in (report, *report.siblings) if not each.ok}
        assert refused == {("orders", DAY): [], ("lines", DAY2): ["order_id.references"]}
    assert (shop.served(), alerted(shop.gate)) == (("abc", "abc"), {("warehouse", "refused")})
    assert operations.replay(shop.gate, "lines", report.siblings[-1].attempt).same
    shop.lines("b", DAY2)
    assert (shop.run(DAY2), shop.served()) == (BOTH, ("ab", "ab"))
    assert [each.blocked for each in operations.status(shop.gate)] == [(), ()]


@pytest.mark.proof
def test_served_rows_that_fail_beside_new_ones_are_a_refusal_after_a_rollback_too(project):
    shop = open_shop(project, lambda text: text.replace("orders.id}", "orders.id, severity: waivable}"))
    shop.publish("ab")
    shop.publish("c")
    operations.rollback(shop.gate, "orders", DAY, **SIGNED)
    shop.orders("a")
    assert shop.run() == {"orders": "blocked", "lines": "blocked"}
    assert alerted(shop.gate) == {("warehouse", "refused")}
    assert failed(operations.show(shop.gate, "lines", DAY)) == ["order_id.references"]
    operations.waive(shop.gate, "lines", DAY, rule="order_id.references", expires="2024-06-02", **SIGNED)
    [pending] = pending_runs(shop.gate.store, shop.gate.contract("lines"), 0, 2**40)
    assert pending.why == "a waiver was granted"
    assert shop.run() == {"orders": "published", "lines": "unchanged"}
    assert alerted(shop.gate) == {("checkout", "warned")}  # Of the key that it dropped.


@pytest.mark.proof
@pytest.mark.parametrize("atomic", [False, True])
def test_the_last_members_split_releases_all(project, atomic):
    shop = open_shop(
        project,
        lambda text: text.replace("01}", "01, column: day}").replace(
            "schema:", "schema:\n      - {name: day, type: date}"
        ),
    )
    orders = project.write("o.csv", f"day,id,total\n{DAY},a,1\n{DAY2},b,1\n{DAY3},c,1\n")
    lines = project.write("l.csv", f"day,order_id,quantity\n{DAY},a,1\n{DAY2},b,1\n")
    first = operations.split(shop.gate, "orders", orders, atomic=atomic)
    assert ([report.outcome for report in first], shop.served()) == (["blocked", "missing"] * 3, ("", ""))
    last = operations.split(shop.gate, "lines", lines, atomic=atomic)
    assert ([report.outcome for report in last], shop.served()) == (["published"] * 4, ("ab", "ab"))


@pytest.mark.proof
def test_dropping_what_another_partition_refers_to_warns_and_a_rule_on_both_tables_blocks(project):
    def one_way(text):
        return text.partition("    rules:")[0]

    shop = open_shop(project, one_way)
    shop.publish("ab")
    shop.orders("c", DAY2)
    shop.lines("bc", DAY2)
    assert shop.run(DAY2) == BOTH
    shop.deliver("a")
    shop.gate.land("lines", DAY)
    report = shop.gate.audit(shop.gate.build(shop.gate.land("orders", DAY)))
    assert (report.outcome, failed(report)) == ("passed", ["references.dropped"])
    rule = "rules: [{id: no_orphans, violations: FROM lines ANTI JOIN orders ON id = order_id}]"
    project.contract(one_way(ORDERS), rule, "version: 2.0.0", name="orders")
    operations.approve(shop.gate, "orders", **SIGNED)
    assert (shop.run(), shop.served()) == ({"orders": "blocked", "lines": "blocked"}, ("abc", "abbc"))


@pytest.mark.proof
def test_joining_is_free_and_leaving_needs_approval(project):
    def apart(text):
        return text.partition("    rules:")[0].replace("    release_group: shop\n", "")

    shop = open_shop(project, apart)
    shop.deliver("a")
    assert [shop.gate.run(name, DAY).outcome for name in ("orders", "lines")] == ["published"] * 2
    open_shop(project, apart, "release_group: shop")
    assert (project.cli("run", "orders").code, shop.served()) == (0, ("a", "a"))
    project.contract(apart(LINES), "version: 2.0.0", name="lines")
    shop.orders("ab")
    assert shop.run() == {"orders": "blocked", "lines": "blocked"}
    approved = operations.approve(shop.gate, "lines", **SIGNED)
    assert ("breaking", "release_group") in [(change.kind, change.subject) for change in approved.changes]
    project.cli("run", "lines")
    assert list(shop.versions) == ["orders"]
    assert [run.why for run in pending_runs(shop.gate.store, shop.gate.contract("orders"), 0, 2**40)] == [
        "lines has left the group"
    ]
    assert shop.run() == {"orders": "published"}
    project.contract(apart(ORDERS), "version: 2.0.0", name="orders")
    operations.approve(shop.gate, "orders", **SIGNED)
    project.cli("run", "orders")
    assert list((project.store / "serving").glob("shop*")) == []


@pytest.mark.proof
def test_verify_finds_and_repair_mends_the_groups_files(project, shop):
    shop.publish("a")
    files = [project.store / "serving" / name for name in ("shop.duckdb", "shop.json")]
    stale = [file.read_bytes() for file in files]
    shop.publish("b")
    for file, content in zip(files, stale, strict=True):
        file.write_bytes(content)
        [found] = operations.verify(shop.gate, "orders")
        assert [problem.message.split()[0] for problem in found.problems] == [file.name]
        assert "BEHIND" in project.cli("status", "lines").out
        assert operations.repair(shop.gate, "lines")[0].remaining == ()
    assert (shop.served(), shop.versions["orders"]["release"]) == (("b", "b"), 2)


@pytest.mark.proof
def test_a_pin_keeps_the_siblings_candidates_that_its_audit_read(project):
    shop = open_shop(project, lambda text: text, "retention: {superseded_days: 0}")
    shop.publish("a")
    attempt = operations.show(shop.gate, "orders", DAY).attempt
    operations.pin(shop.gate, "orders", **SIGNED)
    shop.publish("b")
    project.wait(days=2)
    operations.gc(shop.gate)
    assert operations.replay(shop.gate, "orders", attempt).same
    assert shop.served() == ("b", "b")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("daily", "monthly"), "orders differs in partition.grain"),
        (("schema:", "delivery: {mode: append}\n    schema:"), "needs mode replace"),
        (("minimum", "minimun"), "minimun"),
        (('{path: "../incoming/lines/{partition}/*"}', "{sql: FROM orders}"), "released out of step"),
    ],
)
def test_a_member_that_does_not_fit_stops_the_group_and_says_why(project, shop, edit, message):
    project.contract(LINES.replace(*edit), name="lines")
    shop.deliver("a")
    with pytest.raises(ContractError, match=message):
        shop.run()
    assert project.cli("lint").code == 2


def test_a_group_and_a_dataset_cannot_share_a_name(project, shop):
    shop.publish("a")
    project.contract("{name: shop, owner: {team: x}, schema: [{name: id, type: string}]}", name="shop")
    with pytest.raises(UsageError, match="both a dataset and a release group"):
        shop.gate.run("shop", data=project.write("shop.csv", "id\n1\n"))
    assert "Give the group another name" in project.cli("lint").out
    assert "Did you mean 'shop'" in project.cli("run", "--group", "shops").err


def test_lint_suggests_a_group_for_rules_that_wait_on_each_other(project, shop):
    assert "neither can go first" not in project.cli("lint").out
    open_shop(project, lambda text: text.replace("    release_group: shop\n", ""))
    assert project.cli("lint").out.count("neither can go first") == 2
    project.contract(ORDERS, name="orders")
    assert "No other contract names the group 'shop'" in project.cli("lint").out


@pytest.mark.services
def test_a_group_in_s3_and_postgresql_has_its_versions_and_no_view(shared):
    shop = open_shop(shared)
    shop.publish("a")
    shop.publish("b")
    assert operations.rollback(shop.gate, "lines", DAY, **SIGNED).ok
    assert (shared.served("id", "orders"), shared.served("order_id", "lines")) == (["a"], ["a"])
    assert shop.versions == {name: {"release": 3, "delta_version": 2} for name in ("lines", "orders")}
    assert (shared.problems(), (shared.store / "serving/shop.duckdb").exists()) == ([], False)


@pytest.mark.parametrize("withdrawn", [True, False])
def test_a_member_whose_files_retention_removed_is_missing(project, withdrawn):
    shop = open_shop(project, lambda text: text, "retention: {superseded_days: 1, quarantine_days: 1}")
    files = shop.orders("a", total=5 if withdrawn else -1), shop.lines("a")
    shop.run()
    if withdrawn:
        operations.rollback(project.gate, "orders", DAY, withdraw=True, **SIGNED)
    for file in files:
        file.unlink()
    project.wait(days=2)
    operations.gc(project.gate)
    shop.lines("ab")
    assert shop.run() == {"orders": "missing", "lines": "blocked"}
