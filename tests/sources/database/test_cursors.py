"""A query with a cursor, in mode merge."""

from datetime import UTC, datetime

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from gate_pipeline.sources.database.changes import POLL_SECONDS
from tests.support.databases import query_contract
from tests.support.deployment import Daemon, deployment  # noqa: F401
from tests.support.project import DAY
from tests.support.sites import SIGNATURE, SIGNED


class Shop:
    def __init__(self, project, database, column=None):
        self.project, self.database = project, database
        database.execute(f"CREATE TABLE t (id INTEGER, amount INTEGER, at {column or database.instant})")
        self.contract()

    def contract(self, *more, test="at >= $cursor", delivery="", severity="block", type_="timestamp", **cursor):
        amount = f"{{name: amount, type: integer, minimum: 0, severity: {severity}}}"
        query_contract(
            self.project,
            f"SELECT * FROM t WHERE {test}",
            f"[{{name: id, type: integer}}, {amount}, {{name: at, type: {type_}}}]",
            f"delivery: {{mode: merge, key: [id], sequence: at{delivery}}}",
            *more,
            cursor={"column": "at", "start": DAY, "lookback_seconds": 600} | cursor,
        )

    def put(self, id, clock, amount=1, day=DAY):
        self.database.execute(f"DELETE FROM t WHERE id = {id}")
        self.database.execute(f"INSERT INTO t VALUES ({id}, {amount}, '{day} {clock}')")

    def run(self, **options):
        """The number, outcome and rows of each delivery that ran."""
        reports = operations.backfill(self.project.gate, "shop", **options)
        return [(int(each.delivery[-2:]), each.outcome, each.rows.landed) for each in reports if each.delivery]

    @property
    def served(self):
        return self.project.served(dataset="shop")


@pytest.fixture(params=[pytest.param("pg", marks=pytest.mark.services)])
def shop(project, request):
    return Shop(project, request.getfixturevalue(request.param))


def test_only_changes_are_read_and_a_late_commit_within_the_lookback_is_found(project, database):
    shop = Shop(project, database)
    shop.put(0, "23:00:00", day="2024-02-28")
    shop.put(1, "09:00:00")
    shop.put(2, "10:00:00.5")
    assert (shop.run(), shop.run()) == ([(1, "published", 2)], [])
    shop.put(3, "09:50:00")
    assert (shop.run(), shop.run()) == ([(2, "published", 2)], [])
    shop.put(1, "11:00:00", amount=7)
    assert (shop.run(), shop.run()) == ([(3, "published", 3)], [])
    assert project.served("id, amount", "shop") == [(1, 7), (2, 1), (3, 1)]


def test_sqlite_compares_a_cursor_as_a_time_however_it_is_written(project, sqlite):
    shop = Shop(project, sqlite)
    shop.put(1, "10:00:00")
    shop.run()
    shop.put(2, "06:00:00-05:00")
    shop.put(3, "12:00:00+09:00")  # Before the cursor.
    shop.put(4, "10:30:00", day="03/01/2024")
    assert shop.run() == [(2, "blocked", 3)]
    shop.put(4, "10:30:00Z")
    assert (shop.run(), shop.served) == ([(2, "published", 3)], [1, 2, 4])


@pytest.mark.parametrize(
    ("database", "type_", "start"),
    [
        ("sqlite", "integer", 1),
        *(pytest.param(name, "date", DAY, marks=pytest.mark.services) for name in ("pg", "maria")),
    ],
    indirect=["database"],
)
def test_a_cursor_that_the_database_compares_as_text_is_an_error(project, database, type_, start):
    shop = Shop(project, database, "TEXT")
    shop.contract(type_=type_, start=start, lookback_seconds=0)
    database.execute(f"INSERT INTO t VALUES (1, 1, '{start}')")
    with pytest.raises(UsageError, match="gives its cursor 'at' as text"):
        shop.run()


@pytest.mark.services
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_a_time_without_a_zone_goes_back_as_it_came(project, database, request, zone):
    shop = Shop(project, database, "TIMESTAMP" if request.node.callspec.params["database"] == "pg" else "DATETIME")
    shop.contract(f"timezone: {zone}", test="at > $cursor", lookback_seconds=0)
    shop.put(1, "00:00:01")
    assert (shop.run(), shop.run()) == ([(1, "published", 1)], [])
    shop.put(2, "00:00:02")
    assert shop.run() == [(2, "published", 1)]


@pytest.mark.services
@pytest.mark.parametrize(
    ("column", "type_", "values"),
    [("INTEGER", "integer", ["1", "9", "10"]), ("DATE", "date", [DAY, "2024-03-09", "2024-03-10"])],
)
def test_a_cursor_may_be_an_integer_or_a_date(project, database, column, type_, values):
    database.execute(f"CREATE TABLE t (id INTEGER, at {column})")
    schema = f"[{{name: id, type: integer}}, {{name: at, type: {type_}}}]"
    merge = "delivery: {mode: merge, key: [id], sequence: at}"
    cursor = {"column": "at", "start": values[0]}
    query_contract(project, "SELECT * FROM t WHERE at > $cursor", schema, merge, cursor=cursor)
    for id in (1, 2):
        database.execute(f"INSERT INTO t VALUES ({id}, '{values[id]}')")
        assert [report.rows.landed for report in operations.backfill(project.gate, "shop")] == [1]


@pytest.mark.services
def test_no_change_is_skipped_in_the_hour_that_a_local_clock_repeats(project, pg):
    shop, day = Shop(project, pg, "TIMESTAMP"), "2024-11-03"
    shop.contract("timezone: America/New_York", type_="timestamp_local")
    project.now = datetime(2024, 11, 3, 5, 56, tzinfo=UTC)  # 01:56 there, for the first time.
    shop.put(1, "00:30:00", day=day)
    shop.put(2, "01:55:00", day=day)
    shop.run()
    project.wait(minutes=10)
    shop.put(3, "01:05:00", day=day)
    shop.run()
    assert shop.served == [1, 2, 3]


def test_a_row_from_the_future_hides_no_change(shop):
    shop.put(1, "10:00:00", day="2999-01-01")
    shop.put(2, "10:00:00")
    assert (shop.run(), shop.run()) == ([(1, "published", 2)], [])
    shop.put(3, "11:00:00")
    shop.run()
    assert shop.served == [1, 2, 3]


def test_a_refused_delivery_is_fetched_again_until_the_database_is_corrected(shop):
    shop.put(1, "08:00:00")
    shop.run()
    shop.put(2, "09:00:00")
    shop.put(3, "10:00:00", amount=-1)
    assert (shop.run(), shop.run()) == ([(2, "blocked", 3)], [])
    shop.put(4, "11:00:00")
    assert shop.run() == [(2, "blocked", 4)]
    shop.put(3, "12:00:00")
    assert (shop.run(quarantined=True), shop.served) == ([(2, "published", 4)], [1, 2, 3, 4])


def test_deleting_the_only_row_of_a_refused_delivery_frees_the_feed(shop):
    shop.contract(test="at > $cursor", lookback_seconds=0)
    shop.put(1, "08:00:00")
    shop.run()
    shop.put(2, "10:00:00", amount=-1)
    assert shop.run() == [(2, "blocked", 1)]
    shop.database.execute("DELETE FROM t WHERE id = 2")
    assert (shop.run(), shop.run()) == ([(2, "published", 0)], [])
    shop.put(3, "09:00:00")
    assert (shop.run(), shop.served) == ([(3, "published", 1)], [1, 3])


@pytest.mark.services
def test_changes_land_in_a_store_in_s3(shared, pg):
    shop = Shop(shared, pg)
    for id in (1, 2):
        shop.put(id, f"1{id}:00:00")
        assert (shop.run(), shop.run()) == ([(id, "published", id)], [])
    assert (shop.served, shared.problems()) == ([1, 2], [])


@pytest.mark.parametrize("how", ["waive", "withdraw", "skip"])
def test_the_cursor_passes_a_refused_delivery_once_someone_says_so(shop, how):
    shop.contract(
        test="at > $cursor", lookback_seconds=0, severity="waivable", delivery=", on_refusal: skip" * (how == "skip")
    )
    shop.put(1, "08:00:00")
    shop.run()
    shop.put(2, "09:00:00", amount=-1)
    shop.run()
    shop.put(3, "10:00:00")
    gate, name = shop.project.gate, "changes-00000002"
    if how == "waive":
        operations.waive(gate, "shop", delivery=name, rule="amount.minimum", expires="2024-07-01", **SIGNED)
        assert gate.run("shop").outcome == "published"
    elif how == "withdraw":
        operations.rollback(gate, "shop", delivery=name, withdraw=True, **SIGNED)
    assert shop.run() == [(3, "published", 1)]
    assert shop.served == ([1, 2, 3] if how == "waive" else [1, 3])


def test_another_start_needs_approval_and_then_reads_again_from_there(shop):
    shop.put(0, "10:00:00", day="2024-02-01")
    shop.put(1, "10:00:00")
    shop.run()
    shop.contract(start="2024-01-01")
    shop.put(2, "11:00:00")
    assert shop.run() == [(2, "blocked", 2)]
    shop.project.cli("approve", "shop", *SIGNATURE)
    assert (shop.run(), shop.run(), shop.served) == ([(2, "published", 3)], [], [0, 1, 2])


def test_a_query_that_leaves_out_its_cursor_is_an_error(shop):
    shop.put(1, "10:00:00")
    path = shop.project.root / "contracts/shop.yaml"
    path.write_text(path.read_text().replace("*", "id, amount"))
    ran = shop.project.cli("run", "shop")
    assert (ran.code, "Select that column" in ran.err) == (2, True)


def test_in_dagster_the_sensor_queries_every_few_minutes_and_not_while_a_refusal_holds(shop, deployment, monkeypatch):  # noqa: F811
    daemon = Daemon(deployment, monkeypatch)
    shop.put(1, "10:00:00")
    assert (len(daemon.work()), shop.served) == (1, [1])
    assert sum(len(daemon.work(after=POLL_SECONDS / 3)) for _ in range(3)) == 1
    shop.put(2, "11:00:00", amount=-1)
    assert (len(daemon.work(after=POLL_SECONDS)), daemon.work(after=POLL_SECONDS)) == (1, [])
    shop.put(2, "12:00:00")
    assert deployment.run(None, "shop_gate").success  # As a schedule does.
    assert shop.served == [1, 2]


@pytest.mark.parametrize("declared_first", [False, True])
def test_rows_that_are_read_again_with_a_new_column_are_no_conflict(project, sqlite, declared_first):
    shop = Shop(project, sqlite)

    def declare():
        path = project.root / "contracts/shop.yaml"
        path.write_text(path.read_text().replace("schema: [", "schema: [{name: rate, type: number}, "))

    if declared_first:
        declare()
    shop.put(1, "10:00:00")
    shop.run()
    if not declared_first:
        declare()
    sqlite.execute("ALTER TABLE t ADD COLUMN rate REAL DEFAULT 0.5")
    sqlite.execute(f"INSERT INTO t VALUES (2, 1, '{DAY} 10:01:00', 0.75)")
    assert shop.run() == [(2, "published", 2)]
    assert project.served("id, rate", "shop") == [(1, None), (2, 0.75)]

    # The other columns are still compared, and so is the new one where both reads have it.
    sqlite.execute("UPDATE t SET amount = 9 WHERE id = 1")
    sqlite.execute("UPDATE t SET rate = 1 WHERE id = 2")
    [report] = operations.backfill(project.gate, "shop")
    assert [sample.note for sample in report.rule("merge.conflict").samples] == [
        "differs from query.arrow:1 of changes-00000001",
        "differs from query.arrow:2 of changes-00000002",
    ]


def test_a_read_that_lacks_a_column_hides_no_conflict_between_those_that_have_it(project, sqlite):
    shop = Shop(project, sqlite)
    shop.put(1, "10:00:00", amount=5)
    shop.run()
    sqlite.execute("ALTER TABLE t DROP COLUMN amount")
    assert shop.run() == [(2, "published", 1)]
    sqlite.execute("ALTER TABLE t ADD COLUMN amount INTEGER DEFAULT 6")
    [report] = operations.backfill(project.gate, "shop")
    [sample] = report.rule("merge.conflict").samples
    assert sample.note == "differs from query.arrow:1 of changes-00000001"
