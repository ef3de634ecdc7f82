"""A query in mode replace: its parameters, its failures, and when it runs."""

import gc
import sys
import time
import traceback

import pytest

from gate_pipeline import ContractError, GateError, load_contract, operations
from gate_pipeline.operations.monitoring.lateness import timeliness
from gate_pipeline.sources.database import dbapi, result_file
from gate_pipeline.store import raw
from tests.support.databases import VARIABLE, query_contract
from tests.support.deployment import Daemon, deployment  # noqa: F401
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3
from tests.support.sites import SIGNATURE, SIGNED
from tests.support.source_feeds import CANARY

services = pytest.mark.services
ID = "[{name: id, type: integer}]"
BY_DAY = "SELECT id FROM t WHERE at >= $start AND at < $end"
DAILY = f"partition: {{grain: daily, start: {DAY}}}"


def fill(database, *times):
    database.execute(f"CREATE TABLE t (id INTEGER, at {database.instant})")
    for id, at in enumerate(times, 1):
        database.execute(f"INSERT INTO t VALUES ({id}, '{at}')")


def served(project):
    return project.served(dataset="shop")


def sensed(project, now=None):
    runs = pending_runs(project.gate.store, project.gate.contract("shop"), 30, now or time.time())
    return [run.partition if run.kind != "settling" else "settling" for run in runs]


def error_of(project, code):
    ran = project.cli("run", "shop")
    assert (ran.code, project.events("landed", "shop")) == (code, []), ran
    assert CANARY not in ran.out + ran.err
    assert "connection shop" in ran.err
    return ran.err


def test_a_day_is_that_of_the_contracts_zone(project, database):
    fill(database, "2024-02-29 22:59:59", "2024-02-29 23:00:00", "2024-03-01 22:59:59.999999", "2024-03-01 23:00:00")
    query_contract(project, f"{BY_DAY}; -- $nothing", ID, DAILY, "timezone: Europe/Berlin")
    project.gate.run("shop", DAY)
    assert served(project) == [2, 3]


def test_the_partition_and_its_value_are_parameters(project, database):
    database.execute("CREATE TABLE t (id INTEGER, day DATE, region TEXT)")
    database.execute(f"INSERT INTO t VALUES (1, '{DAY}', 'eu'), (2, '{DAY}', 'us'), (3, '{DAY2}', 'eu')")
    query = "SELECT id FROM t WHERE day >= $start AND day < $END AND region = $region AND $partition LIKE '%|eu'"
    query_contract(project, query, ID, f"partition: {{grain: daily, start: {DAY}, by: {{region: [eu, us]}}}}")
    project.gate.run("shop", f"{DAY}|eu")
    assert served(project) == [1]


@services
def test_postgres_gives_a_parameter_the_type_that_its_place_needs(project, pg):
    query = f"SELECT 1 AS id WHERE DATE '{DAY}' = $partition AND $end - interval '1 day' = $start AND $x$ $y $x$ > ''"
    query_contract(project, query, ID, DAILY)
    project.gate.run("shop", DAY)
    assert served(project) == [1]


@services
def test_postgres_runs_it_in_a_read_only_snapshot(project, pg):
    pg.execute("CREATE SEQUENCE s")
    query_contract(project, "SELECT nextval('s') AS id")
    assert "read-only" in error_of(project, 2)
    query_contract(project, "SELECT 1 AS id WHERE current_setting('transaction_isolation') = 'repeatable read'")
    project.gate.run("shop")
    assert served(project) == [1]


@services
def test_mariadb_runs_it_read_only(project, maria):
    maria.execute("CREATE SEQUENCE s")
    query_contract(project, "SELECT NEXTVAL(s) AS id")
    assert "READ ONLY" in error_of(project, 2)


@services
def test_a_mariadb_password_may_have_any_letters(project, maria):
    maria.execute(f"CREATE USER {maria.name} IDENTIFIED BY 'pä€ß'")
    maria.execute(f"GRANT SELECT ON {maria.name}.* TO {maria.name}")
    query_contract(project, "SELECT 1 AS id")
    with maria.reached_by(maria.url.replace(f"reader:{CANARY}", f"{maria.name}:pä€ß")):
        assert project.gate.run("shop").outcome == "published"


def test_sqlite_runs_it_read_only(project, sqlite):
    fill(sqlite, DAY)
    query_contract(project, "WITH x AS (SELECT 1) DELETE FROM t RETURNING id")
    assert "readonly" in error_of(project, 2)
    assert sqlite.execute("SELECT id FROM t") == [(1,)]


def test_a_database_that_is_not_known_by_name_is_read_and_never_committed(project, sqlite, monkeypatch):
    monkeypatch.setattr(dbapi, "_DATABASES", {})
    fill(sqlite, DAY, DAY2)
    query_contract(project, "SELECT id FROM t WHERE at = $partition", ID, DAILY)
    project.gate.run("shop", DAY2)
    assert served(project) == [2]


@services
def test_the_same_rows_in_another_order_are_unchanged_and_stay_rolled_back(project, pg):
    def run(*ids):
        pg.execute("DELETE FROM t")
        pg.execute(f"INSERT INTO t (id) VALUES {', '.join(f'({id})' for id in ids)}")
        return project.gate.run("shop").outcome

    fill(pg)
    query_contract(project, "SELECT id FROM t", ID, "retention: {superseded_days: 1, quarantine_days: 1}")
    assert [run(1, 2), run(2, 1), run(1, 2, 2), run(2, 1, 2)] == ["published", "unchanged"] * 2
    operations.rollback(project.gate, "shop", **SIGNED)
    run(2, 2, 1)
    project.wait(days=9)
    operations.gc(project.gate)
    assert raw.missing_digests(project.gate.store, "shop", project.events("landed", "shop")[-1])
    assert run(2, 2, 1) == "missing"
    assert (served(project), len(project.events("landed", "shop"))) == ([1, 2], 2)


@services
def test_rows_land_in_a_store_in_s3_once(shared, pg):
    fill(pg, DAY, DAY)
    query_contract(shared, "SELECT id FROM t ORDER BY id")
    assert shared.gate.run("shop").outcome == "published"
    assert shared.gate.run("shop").outcome == "unchanged"
    assert (served(shared), shared.problems()) == ([1, 2], [])


@services
def test_queries_in_a_release_group_are_released_together_or_not_at_all(project, pg):
    def run():
        ran = project.cli("run", "--group", "sales", "--partition", DAY)
        return ran.code, served(project), project.served(dataset="lines")

    fill(pg, DAY)
    pg.execute("CREATE TABLE lines AS SELECT * FROM t")
    own = query_contract(project, BY_DAY, ID, DAILY, "release_group: sales").read_text()
    rule = 'rules: [{id: known, violations: "SELECT id FROM batch WHERE id NOT IN (SELECT id FROM shop)"}]'
    project.contract(own.replace("name: shop", "name: lines").replace("FROM t", "FROM lines"), rule, name="lines")
    assert run() == (0, [1], [1])
    pg.execute(f"INSERT INTO t VALUES (2, '{DAY}'); INSERT INTO lines VALUES (3, '{DAY}')")
    assert run() == (1, [1], [1])
    pg.execute("UPDATE lines SET id = 2 WHERE id = 3")
    with pg.down():
        assert run() == (3, [1], [1])
        ran = project.cli("run", "--group", "sales", "--from", DAY, "--to", DAY3)
        assert (ran.code, ran.err.count("connection shop")) == (3, 1), ran
    assert run() == (0, [1, 2], [1, 2])


@services
def test_a_waiver_is_weighed_before_the_query_runs_again(project, pg):
    fill(pg, DAY)
    query_contract(project, "SELECT id FROM t", "[{name: id, type: integer, minimum: 2, severity: waivable}]")
    assert project.gate.run("shop").outcome == "blocked"
    operations.waive(project.gate, "shop", rule="id.minimum", expires="2024-07-01", **SIGNED)
    pg.execute("INSERT INTO t (id) VALUES (5)")
    assert (project.gate.run("shop").outcome, served(project)) == ("published", [1])
    assert project.gate.run("shop").outcome == "blocked"


@services
def test_another_query_needs_approval(project, pg):
    query_contract(project, "SELECT 1 AS id")
    project.gate.run("shop")
    query_contract(project, "SELECT 2 AS id")
    assert (project.gate.run("shop").outcome, served(project)) == ("blocked", [1])
    project.cli("approve", "shop", *SIGNATURE)
    assert (project.gate.run("shop").outcome, served(project)) == ("published", [2])


def test_a_wrong_name_is_shown_and_a_value_in_an_error_is_not(project, database, request):
    query_contract(project, "SELECT nope FROM (SELECT 1 AS id) AS t")
    assert "nope" in error_of(project, 2)
    database.execute("CREATE TABLE t (secret TEXT)")
    database.execute("INSERT INTO t VALUES ('hush')")
    leaky = {
        "sqlite": "json_extract('{}', secret)",
        "pg": "CAST(secret AS int)",
        "maria": "UpdateXML('<a/>', CONCAT('~', secret), '')",
    }
    query_contract(project, f"SELECT {leaky[request.node.callspec.params['database']]} AS id FROM t")
    message = error_of(project, 2)
    assert ("withheld" in message, "hush" in message) == (True, False)


def test_a_query_that_takes_too_long_is_stopped(project, database):
    thousand = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)"
    query = f"{thousand} SELECT sum(a.i + b.i + c.i + d.i) AS id FROM n a, n b, n c, n d"
    query_contract(project, query, ID, "timeout_seconds: 0.2")
    assert "timeout_seconds" in error_of(project, 3)


@services
def test_a_postgres_session_that_ends_midway_lands_nothing(project, pg):
    stop = "CASE WHEN id = 30000 THEN pg_terminate_backend(pg_backend_pid()) END"
    query_contract(project, f"SELECT id, repeat('x', 1000), {stop} FROM generate_series(1, 40000) AS id")
    assert "terminating connection" in error_of(project, 3)


@services
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_mariadb_session_that_ends_midway_lands_nothing(project, maria, monkeypatch):
    def kill_after_one(batches):
        yield next(batches)
        [(session,)] = maria.execute("SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT seq%'")
        maria.execute(f"KILL {session}")
        yield from batches

    real = result_file.write_result
    monkeypatch.setattr(result_file, "write_result", lambda batches, path: real(kill_after_one(batches), path))
    query_contract(project, "SELECT seq AS id, REPEAT('x', 1000) AS pad FROM seq_1_to_1000000")
    assert "run again" in error_of(project, 3)
    gc.collect()


@pytest.mark.parametrize(
    ("url", "missing", "advice"),
    [
        ("", None, VARIABLE),
        (f"postgresql://u:{CANARY}@127.0.0.1:1/d", "adbc_driver_postgresql", "gate-pipeline[postgres]"),
        (f"mariadb://u:{CANARY}@127.0.0.1:1/d", "pymysql", "gate-pipeline[mysql]"),
        (f"mssql+pymssql://u:{CANARY}@127.0.0.1:1/d", "pymssql", "the driver pymssql"),
        (f"nosuch://u:{CANARY}@127.0.0.1:1/d", None, "dialect for nosuch://"),
        (f"sqlite://u:{CANARY}@127.0.0.1:1/d", None, f"Correct {VARIABLE}"),
    ],
)
def test_what_is_missing_is_named(project, monkeypatch, url, missing, advice):
    monkeypatch.setenv(VARIABLE, url)
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    query_contract(project, "SELECT 1 AS id")
    assert advice in error_of(project, 2)


def test_an_outage_stops_a_backfill_at_the_first_partition(project, sqlite):
    query_contract(project, BY_DAY, ID, DAILY)
    with sqlite.down():
        ran = project.cli("run", "shop", "--from", DAY, "--to", DAY3)
    assert (ran.code, ran.err.count("connection shop"), ran.err.count("not tried")) == (3, 1, 2)


@services
def test_each_period_is_queried_once_it_has_ended_and_the_sensor_never_connects(project, pg):
    fill(pg, f"{DAY} 10:00:00", f"{DAY2} 10:00:00", f"{DAY3} 10:00:00")
    query_contract(project, BY_DAY, ID, DAILY, "freshness: {available_by: '06:00'}")
    project.now = project.now.replace(month=3, day=3)
    with pg.down():
        assert sensed(project) == [DAY, DAY2]
    assert len(timeliness(project.gate.store, project.gate.contract("shop")).breaches) == 2
    assert [report.outcome for report in operations.backfill(project.gate, "shop")] == ["published"] * 2
    assert timeliness(project.gate.store, project.gate.contract("shop")).breaches == ()

    project.gate.run("shop", DAY3)  # Before its end.
    assert (sensed(project), operations.backfill(project.gate, "shop")) == ([], [])
    project.wait(hours=12)
    assert (sensed(project, project.now.timestamp() + 29), sensed(project)) == (["settling"], [DAY3])
    assert project.gate.run("shop", DAY3).outcome == "unchanged"
    assert sensed(project) == []

    pg.execute(f"INSERT INTO t VALUES (4, '{DAY} 11:00:00')")
    assert [report.outcome for report in operations.backfill(project.gate, "shop", DAY, DAY2)] == [
        "published",
        "unchanged",
    ]


@pytest.mark.parametrize(
    ("query", "more", "expected"),
    [
        ("SELECT 1 AS id", [], [""]),
        ("SELECT 1 AS id", ["schedule: '@daily'"], []),
        ("SELECT 1 AS id", [DAILY], [DAY2]),
        (BY_DAY, [DAILY, "schedule: '0 18 * * *'"], [DAY]),
        (BY_DAY, [DAILY, "schedule: '0 5 * * *'", "freshness: {available_by: '06:00'}"], [DAY, DAY2]),
    ],
)
def test_the_sensor_leaves_to_the_schedule_what_is_the_schedules(project, query, more, expected):
    query_contract(project, query, ID, *more)
    project.now = project.now.replace(month=3, day=3)
    assert sensed(project) == expected


MERGE = "delivery: {mode: merge, key: [id], sequence: at}"
CHANGES = "SELECT * FROM t WHERE at >= $cursor"
CURSOR = {"column": "at", "start": DAY}


@pytest.mark.parametrize(
    ("query", "more", "cursor", "message"),
    [
        ("DELETE FROM t", "", None, "one SELECT"),
        ("SELECT 1; SELECT 2", "", None, "one SELECT"),
        ("SELECT $strat", DAILY, None, "Did you mean 'start'"),
        ("SELECT $start", "", None, "needs partition.grain"),
        (CHANGES, "", None, "needs source.cursor"),
        ("SELECT 1", "partition: {by: {region: [eu]}}", None, "every region the same rows"),
        ("SELECT 1", "delivery: {mode: append}", None, "cannot append"),
        ("SELECT 1", MERGE, None, "needs source.cursor"),
        (CHANGES, "", CURSOR, "mode: merge"),
        ("SELECT '$cursor'", MERGE, CURSOR, "does not use"),
        (CHANGES, MERGE, CURSOR | {"column": "when"}, "when"),
        (CHANGES, MERGE, CURSOR | {"column": "name"}, "cannot be a cursor"),
        (CHANGES, MERGE, CURSOR | {"column": "born"}, "is classified"),
        (CHANGES, MERGE, CURSOR | {"start": "yesterday"}, "not a value of type timestamp"),
        (CHANGES, MERGE, {"column": "id", "start": 0, "lookback_seconds": 5}, "not a time"),
    ],
)
def test_what_cannot_work_does_not_load(project, query, more, cursor, message):
    schema = """[{name: id, type: integer}, {name: at, type: timestamp}, {name: name, type: string},
        {name: born, type: date, classification: pii}]"""
    with pytest.raises(ContractError, match=message):
        load_contract(query_contract(project, query, schema, more, cursor=cursor))


@services
def test_infer_drafts_a_contract_that_publishes(project, pg):
    query = """
        SELECT id, (id * 1.5)::numeric(12,2) AS price, id / 4.0 AS share, now() AS at, ARRAY[id] AS tags,
               jsonb_build_object('a', id) AS details, to_jsonb(id) AS scalar, gen_random_uuid() AS token
        FROM generate_series(1, 9) AS id
    """
    ran = project.cli("infer", "--connection", "shop", query, "--name", "shop", "-o", "contracts/shop.yaml")
    assert ran.code == 0, ran
    types = {column.name: column.type for column in project.gate.contract("shop").columns}
    expected = {"id": "integer", "price": "decimal(12,2)", "at": "timestamp", "tags": "list", "details": "struct"}
    assert types.items() >= (expected | {"token": "uuid"}).items()
    assert types["share"].startswith("decimal")
    assert not project.store.exists()
    assert project.gate.run("shop").outcome == "published"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--connection", "shop", "SELECT 1"], "--name"),
        (["--connection", "shop", "SELECT", "1", "--name", "a"], "in quotes"),
        (["--connection", "shop", "SELECT $start", "--name", "a"], "$start has no value"),
        (["--connection", "shop", "DROP TABLE t", "--name", "a"], "one SELECT"),
        (["--connection", f"sqlite://u:{CANARY}@h", "SELECT 1", "--name", "a"], "connection"),
    ],
)
def test_infer_says_what_it_needs(project, arguments, message):
    ran = project.cli("infer", *arguments)
    assert (ran.code, message in ran.err, CANARY in ran.err) == (2, True, False), ran


@services
def test_in_dagster_the_sensor_runs_each_day_once(project, pg, deployment, monkeypatch):  # noqa: F811
    fill(pg, f"{DAY} 10:00:00")
    query_contract(project, BY_DAY, ID, f"partition: {{grain: daily, start: {DAY}, end: {DAY}}}")
    daemon = Daemon(deployment, monkeypatch)
    with pg.down():
        assert (daemon.work(), daemon.work(after=10)) == ([("shop_gate", DAY)], [])
    assert (daemon.work(), daemon.work(after=7200)) == ([("shop_gate", DAY)], [])
    assert (served(project), deployment.materialized("shop")) == ([1], [DAY])


@services
def test_neither_a_traceback_nor_dagster_shows_what_an_error_hides(project, pg, deployment):  # noqa: F811
    pg.execute(f"CREATE TABLE t AS SELECT '{CANARY}' AS secret")
    query_contract(project, "SELECT CAST(secret AS int) AS id FROM t")
    # PostgreSQL quotes the value that it cannot cast, and libpq the password that it cannot decode.
    for url, shown in ((pg.url, "withheld"), (pg.url.replace(CANARY, f"{CANARY}%zz"), "percent-encoded")):
        with pg.reached_by(url):
            with pytest.raises(GateError) as raised:
                project.gate.run("shop")
            logs = deployment.instance.all_logs(deployment.run(None, "shop_gate").run_id)
        for text in ("".join(traceback.format_exception(raised.value)), repr(logs)):
            assert (shown in text, CANARY in text) == (True, False)
