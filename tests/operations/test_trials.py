import socket
from textwrap import dedent

import pytest

from gate_pipeline import Gate, load_contract, operations
from gate_pipeline.errors import UsageError
from tests.support import amendments, changes, feeds, shop
from tests.support.messages import message_file
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.sites import SIGNED

STRICTER = PAYMENTS.replace("minimum: 0.01", "minimum: 2")


def stored_bytes(project):
    """SQLite's readers note their place in the -shm file, which holds no data."""
    paths = (path for path in project.store.rglob("*") if not path.name.endswith("-shm"))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def tried(project, text, *span):
    """Try a contract, which must leave the store as it was."""
    contract = load_contract(project.write("proposed/contract.yaml", dedent(text)))
    before = stored_bytes(project)
    result = operations.trial(project.gate, contract, *span)
    assert stored_bytes(project) == before
    return result


def failures(result):
    return [
        (each.delivery or each.partition, {rule.id: rule.failed_rows for rule in each.rules if rule.effect != "warns"})
        for each in result.landings
    ]


@pytest.fixture
def history(project):
    project.contract()
    project.run(payments("1", "2", amount="1.50"), DAY)
    project.run(payments("01", "4"), DAY2)
    project.run(payments("5", amount="0"), DAY3)
    return project


def test_a_trial_counts_by_rule_and_partition_also_for_other_types_and_reading(history):
    result = tried(history, STRICTER)
    assert failures(result) == [(DAY, {"amount.minimum": 2}), (DAY2, {}), (DAY3, {"amount.minimum": 1})]
    assert [each.was_released for each in result.landings] == [True, True, False]
    assert [(each.id, each.landings, each.failed_rows) for each in result.rules] == [("amount.minimum", 2, 3)]
    # As integers, 01 repeats the first day's key, which only a rebuilt first day can show.
    as_numbers = PAYMENTS.replace("type: string", "type: integer, coerce: true")
    assert failures(tried(history, as_numbers, DAY2, DAY2)) == [(DAY2, {"id.unique": 1})]
    with_nulls = PAYMENTS.replace('/*"}', '/*", null_values: ["4"]}')
    assert failures(tried(history, with_nulls, DAY2, DAY2)) == [(DAY2, {"id.required": 1})]
    lenient = tried(history, STRICTER.replace("minimum: 2", "minimum: 2, severity: {minimum: quarantine}"), DAY, DAY)
    assert ("amount.minimum", "sets_aside", 2) in [(each.id, each.effect, each.failed_rows) for each in lenient.rules]


def test_what_cannot_be_tried_is_said(history):
    [landed] = history.events("landed")[-1].files
    (history.store / "restricted/payments/raw" / landed.sha256).unlink()
    result = tried(history, PAYMENTS.replace("2024-03-01", DAY2))
    assert [each.outcome for each in result.landings] == ["not_tried", "passed", "not_tried"]
    with pytest.raises(UsageError, match="cannot become"):
        tried(history, PAYMENTS.replace("daily", "monthly"))


@pytest.mark.parametrize(
    "arguments",
    [pytest.param(("--contracts", "proposed"), marks=pytest.mark.proof), ("--contract", "proposed/payments.yaml")],
)
def test_only_the_active_contract_marks_served_data_or_alerts(project, hook, arguments):
    project.contract()
    project.run(payments("1", amount="1.50"))
    project.write("proposed/payments.yaml", dedent(STRICTER))
    ran = project.cli("audit", "payments", *arguments)
    assert (ran.code, "amount.minimum" in ran.out) == (1, True)
    events = project.events()
    dry = project.cli("audit", "payments", *arguments, "--dry-run")
    assert (dry.code, dry.out.splitlines()[1]) == (1, "  ✗ amount.minimum  refuses 1 landing, 1 row")
    assert project.events() == events
    assert project.events("rechecked") == project.events("alerted") == []
    assert "FAILING" not in project.cli("status").out
    assert operations.show(project.gate, "payments", DAY).outcome == "published"

    project.contract(STRICTER)
    operations.approve(project.gate, "payments", **SIGNED)
    project.run(payments("2"), DAY2)
    project.cli("audit", "payments")
    assert project.events("alerted")
    project.write("proposed/payments.yaml", dedent(PAYMENTS))
    assert project.cli("audit", "payments", *arguments).code == 0
    assert "FAILING" in project.cli("status").out


@pytest.mark.proof
def test_appended_deliveries_are_tried_without_those_that_were_withdrawn(project):
    project.contract(feeds.EVENTS, name="events")
    for name, content in [("a", feeds.events("a1")), ("b", feeds.events("a1", "b2", amount=9))]:
        feeds.drop(project, f"{name}.csv", content)
        assert project.gate.run("events", delivery=f"{name}.csv").ok
        if name == "a":
            operations.rollback(project.gate, "events", delivery="a.csv", withdraw=True, **SIGNED)
    assert tried(project, feeds.EVENTS).ok
    result = tried(project, feeds.EVENTS.replace("minimum: 0", "maximum: 5"), DAY2, DAY2)
    assert failures(result) == [("b.csv", {"amount.maximum": 2})]


@pytest.mark.proof
def test_a_change_feed_is_tried_against_the_table_of_its_time(project):
    project.contract(changes.ACCOUNTS, name="accounts")
    for name, row in [("1", "u,1,10,ann,5"), ("2", "u,2,11,bob,5"), ("3", "u,1,12,ann,6"), ("4", "u,3,13,cy,5")]:
        assert changes.merge(project, f"{name}.csv", row).ok
    result = tried(project, changes.ACCOUNTS.replace("minimum: 0", "unique: true"))
    assert [each.outcome for each in result.landings] == ["passed", "blocked", "passed", "passed"]
    assert [each.id for each in result.rules if each.effect == "refuses"] == ["credit.unique"]
    assert "would also have held" in result.notes[0]


def test_a_change_feed_is_tried_through_a_replaced_delivery(project):
    project.contract(changes.ACCOUNTS, name="accounts")
    for name, row in [("a", "u,1,1,ann"), ("b", "u,2,2,bob"), ("a", "u,1,1,anne")]:
        assert changes.merge(project, f"{name}.csv", row).ok
    assert [each.outcome for each in tried(project, changes.ACCOUNTS).landings] == ["passed"] * 3


@pytest.mark.proof
def test_a_parent_and_the_clock_are_those_of_the_time(project):
    project.contract("name: shops\nowner: {team: t}\nschema: [{name: id, type: string}]", name="shops")
    project.contract()
    project.gate.run("shops", data=project.write("shops.csv", "id\n1\n"))
    project.run(payments("1", "2"))
    project.wait(days=1)
    project.gate.run("shops", data=project.write("shops.csv", "id\n2\n3\n"))
    project.run(payments("3"), DAY2)
    project.wait(days=100)
    text = PAYMENTS.replace("unique: true", "references: shops.id")
    text += "    rules: [{id: early, assert: \"$now < TIMESTAMPTZ '2024-06-02'\"}]"
    assert failures(tried(project, text)) == [(DAY, {"id.references": 1}), (DAY2, {"early": 1})]


@pytest.mark.proof
def test_a_derived_dataset_with_an_audience_is_tried_from_what_its_query_gave(history):
    text = """
        name: totals
        owner: {team: t}
        source: {sql: "SELECT count(*) AS n FROM payments WHERE partition_key = $partition"}
        partition: {grain: daily, start: 2024-03-01}
        audiences: {all: {columns: [n]}}
        schema: [{name: n, type: integer, minimum: 1}]
    """
    history.contract(text, name="totals")
    assert history.gate.run("totals", DAY).ok
    assert failures(tried(history, text.replace("minimum: 1", "minimum: 3"))) == [(DAY, {"n.minimum": 1})]


@pytest.mark.proof
def test_a_member_of_a_release_group_meets_the_rows_that_were_released_with_it(project):
    project.gate = Gate(project.root / "contracts", project.store)  # With the real clock, no two events share a time.
    group = shop.open_shop(project)
    group.publish("ab")
    group.publish("bc")
    for text in (shop.ORDERS, shop.LINES):
        assert failures(tried(project, text)) == [(DAY, {}), (DAY, {})]
    group.orders("d", DAY2)
    group.lines("d", DAY2, quantity=0)
    assert group.run(DAY2) == {"orders": "blocked", "lines": "blocked"}
    lenient = tried(project, shop.LINES.replace("minimum: 1", "minimum: 0"), DAY2, DAY2)
    assert failures(lenient) == [(DAY2, {"order_id.references": 1})]
    assert "release group" in lenient.notes[0]


@pytest.mark.proof
def test_a_trial_reaches_no_topic_target_or_alert(project, monkeypatch):
    text = """
        name: orders
        owner: {team: shop}
        source: {connection: events, topic: shop.orders}
        delivery: {mode: append}
        max_quarantined: 2
        schema: [{name: id, type: integer}]
    """
    project.contract(text, name="orders")
    assert project.cli("run", "orders", "--file", project.write("batch", message_file([{"id": 1}, b"{"]))).code == 0
    text = text.replace("shop.orders", "shop.orders, dead_letter: dead")
    text += "    serve_to: [{connection: bi, table: a.orders}]"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("GATE_CONNECTION_EVENTS", f"kafka://{address}")
        monkeypatch.setenv("GATE_CONNECTION_BI", f"postgresql://{address}/bi")
        monkeypatch.setenv("GATE_ALERTS_DEFAULT", f"json://{address}")
        assert failures(tried(project, text)) == [("batch", {"message.readable": 1})]
        assert not tried(project, text.replace("max_quarantined: 2", "max_quarantined: 0")).ok
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.proof
def test_split_and_amended_landings_are_tried_with_their_own_rows(project):
    text = amendments.ADDRESSES.replace("03-01}", "03-01, column: day}") + "      - {name: day, type: date}\n"
    project.contract(text)
    file = project.write("all.csv", f"id,postcode,country,day\na,1,FR,{DAY}\nb,2,XX,{DAY2}\nc,3,DE,{DAY2}\n")
    operations.split(project.gate, "payments", file)
    rows = amendments.export(project, "--from", DAY, name="rows.jsonl")
    amendments.amend(project, amendments.correct(rows, b={"country": "DE"}))
    result = tried(project, text.replace("[DE, FR], severity: quarantine", "[DE]"))
    assert failures(result) == [(DAY, {"country.enum": 1}), (DAY2, {"country.enum": 1}), (DAY2, {})]
    assert [each.rows.landed for each in result.landings] == [1, 2, 2]
