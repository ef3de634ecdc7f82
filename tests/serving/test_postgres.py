"""What is special to a PostgreSQL target. test_target.py has what it shares with the others."""

import json
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from traceback import format_exception

import pytest

from gate_pipeline import operations
from gate_pipeline.builder import merge
from gate_pipeline.errors import GateError, Interrupted, TargetBehind
from gate_pipeline.files.fencing import fenced
from gate_pipeline.files.listing import files_below
from gate_pipeline.operations.monitoring import targets
from gate_pipeline.serving.postgres import session, table
from gate_pipeline.serving.postgres.session import Session
from gate_pipeline.store.active_contract import activate
from tests.serving.test_target import SHRINKS, release_only, run, site  # noqa: F401  # A fixture.
from tests.support import changes
from tests.support.contract_edits import VERSION_2, approved
from tests.support.contracts import overwrite, with_columns
from tests.support.feeds import UNPARTITIONED_EVENTS, events
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments
from tests.support.proxy import REQUEST
from tests.support.services import HOST, PASSWORD, PgBouncer
from tests.support.sites import SIGNED
from tests.support.targets import PostgresDriver, delta_rows

# ruff: noqa: F811
pytestmark = pytest.mark.services


@pytest.fixture
def bi(site, request, monkeypatch):
    return PostgresDriver(site, request, monkeypatch)


@pytest.fixture
def served(site, bi):
    """A first release, of the row a."""
    site.contract(PAYMENTS, bi.serve_to())
    site.run(payments("a"))


def before_commit(monkeypatch, action):
    original = Session.commit

    def commit(self):
        action(self)
        original(self)

    monkeypatch.setattr(Session, "commit", commit)


def impatient(bi, statement):
    """Read, and fail rather than wait for a lock."""
    with bi.connect(options="-c lock_timeout=1") as reader:
        return reader.execute(statement.replace("TABLE_", bi.name())).fetchall()


def test_readers_wait_for_no_release_nor_it_for_them(site, bi, served, monkeypatch):
    both = f"SELECT id, (SELECT release FROM {bi.name('_gate_releases')}) FROM TABLE_"
    meanwhile = []
    before_commit(monkeypatch, lambda _: meanwhile.append(impatient(bi, both)))
    with bi.connect() as slow:
        slow.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert slow.execute(f"SELECT id FROM {bi.name()}").fetchall() == [("a",)]
        site.run(payments("b"))
        assert slow.execute(f"SELECT id FROM {bi.name()}").fetchall() == [("a",)]
    assert (meanwhile, impatient(bi, both)) == ([[("a", 1)]], [("b", 2)])


def test_a_new_column_waits_for_a_long_reader_but_does_not_lock_readers_out_of_the_load(site, bi, served, monkeypatch):
    monkeypatch.setattr(table, "ANSWER_SECONDS", 0.3)
    site.contract(with_columns("{name: n, type: integer}"), bi.serve_to())
    with bi.connect() as slow:
        slow.execute(f"SELECT * FROM {bi.name()}")
        with pytest.raises(TargetBehind, match="a long transaction is using it"):
            site.run("id,amount,n\nb,1,2\n", DAY2)
    original, meanwhile = Session.append, []

    def append(*given):
        original(*given)
        meanwhile.extend(impatient(bi, "SELECT id, n FROM TABLE_"))

    monkeypatch.setattr(Session, "append", append)
    site.ok("run", "payments")
    assert (meanwhile, bi.ids()) == ([("a", None)], ["a", "b"])


def test_grants_indexes_and_views_survive_and_a_view_on_a_retyped_column_is_named(site, bi, served):
    bi.sql("GRANT SELECT (id, amount) ON TABLE_ TO PUBLIC; CREATE INDEX by_amount ON TABLE_ (amount)")
    bi.sql(f"CREATE VIEW {bi.name('ids')} AS SELECT id FROM TABLE_")
    bi.sql(f"CREATE VIEW {bi.name('sums')} AS SELECT sum(amount) FROM TABLE_")
    site.contract(with_columns("{name: n, type: integer}"), bi.serve_to())
    site.run(payments("b"), DAY2)
    approved(site, PAYMENTS.replace("(12,2)", "(14,3)"), VERSION_2, bi.serve_to())
    with pytest.raises(TargetBehind, match=r"view .*sums depends on column \"amount\".*Drop that"):
        site.run(payments("c"), DAY3)
    assert bi.ids() == ["a", "b"]
    bi.sql(f"DROP VIEW {bi.name('sums')}")
    site.ok("run", "payments")
    assert sorted(bi.sql(f"SELECT * FROM {bi.name('ids')}")) == [("a",), ("b",), ("c",)]
    with bi.connect() as connection:
        kept = "SELECT has_column_privilege('public', %s, 'amount', 'SELECT'), to_regclass(%s) IS NOT NULL"
        assert connection.execute(kept, [bi.name(), bi.name("by_amount")]).fetchall() == [(True, True)]


def with_trigger(bi, body, event="INSERT", dataset="payments"):
    function = bi.name("meddle")
    bi.sql(f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$")
    trigger = f"CREATE OR REPLACE TRIGGER meddle BEFORE {event} ON TABLE_ FOR EACH ROW EXECUTE FUNCTION {function}()"
    bi.sql(trigger, dataset)


def test_rows_that_do_not_read_back_are_never_committed_and_no_value_is_shown(site, bi, served):
    release_only(site, DAY2, "secret-b", "secret-c")
    for body, message in {
        "NEW.amount := NEW.amount + 0.01; RETURN NEW": "did not read back",
        "RETURN CASE WHEN NEW.id LIKE '%b' THEN NEW END": "did not read back",
        "RAISE EXCEPTION 'no %', NEW.id": "withheld",
        "NEW.amount := CAST(NEW.id AS numeric); RETURN NEW": "withheld",
    }.items():
        with_trigger(bi, body)
        said = site.ok("run", "payments", code=3).err
        assert (message in said, "secret" in said, bi.ids()) == (True, False, ["a"]), said


def test_promise_3_the_changed_rows_of_a_merge_are_read_back_too(site, bi):
    site.contract(changes.ACCOUNTS, bi.serve_to("accounts"), name="accounts")
    run(site, "accounts", "1.csv", changes.changes("u,1,1,ann,1"))
    with_trigger(bi, "NEW.credit := 0; RETURN NEW", dataset="accounts")
    with pytest.raises(TargetBehind, match="did not read back"):
        run(site, "accounts", "2.csv", changes.changes("u,2,2,bob,1"))
    assert bi.ids("accounts") == [1]


def test_withdrawn_rows_that_a_trigger_or_a_policy_keeps_leave_it_behind(site, bi, served):
    site.run(payments("b"), DAY2)
    with_trigger(bi, "RETURN NULL", "DELETE")
    with pytest.raises(TargetBehind, match="did not read back"):
        operations.rollback(site.gate, "payments", DAY, withdraw=True, **SIGNED)
    bi.sql("DROP TRIGGER meddle ON TABLE_; CREATE POLICY hide ON TABLE_ USING (id <> 'a')")
    bi.sql("ALTER TABLE TABLE_ ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    with as_plain_user(bi):
        assert "row-level security" in site.ok("run", "payments", code=3).err
        bi.sql("ALTER TABLE TABLE_ NO FORCE ROW LEVEL SECURITY")
        site.ok("run", "payments")
    assert bi.ids() == ["b"]


@contextmanager
def as_plain_user(bi):
    """The gate owns its tables, but is no superuser, whom no policy would bind."""
    role = f"plain_{bi.schema[-8:]}"
    bi.sql(f"CREATE ROLE {role}; GRANT ALL ON SCHEMA {bi.name().partition('.')[0]} TO {role}")
    bi.sql(f"ALTER TABLE TABLE_ OWNER TO {role}; ALTER TABLE {bi.name('_gate_releases')} OWNER TO {role}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATE_CONNECTION_BI", f"{bi.server.url()}?options=-crole%3D{role}")
        yield


def test_a_column_that_someone_added_loses_their_values_when_the_contract_gains_it(site, bi, served):
    bi.sql("ALTER TABLE TABLE_ ADD n bigint; UPDATE TABLE_ SET n = 7")
    site.contract(with_columns("{name: n, type: integer}"), bi.serve_to())
    site.run("id,amount,n\nb,1,2\n", DAY2)
    assert {row["id"]: row["n"] for row in bi.rows("payments")} == {"a": None, "b": 2}


def test_readers_do_not_wait_for_the_load_that_removes_a_column(site, bi, monkeypatch):
    site.contract(with_columns("{name: n, type: integer}"), bi.serve_to())
    site.run("id,amount,n\na,1,2\n")
    bi.sql(f"CREATE VIEW {bi.name('ns')} AS SELECT n FROM TABLE_")
    original, meanwhile = Session.append, []

    def append(*given):
        original(*given)
        meanwhile.extend(impatient(bi, "SELECT id, n FROM TABLE_"))

    monkeypatch.setattr(Session, "append", append)
    approved(site, PAYMENTS, VERSION_2, bi.serve_to())
    with pytest.raises(TargetBehind, match=r"view .*ns depends on column n"):
        site.run(payments("b"), DAY2)
    assert meanwhile == []  # No load is wasted, however often the sensor tries.
    bi.sql(f"DROP VIEW {bi.name('ns')}")
    site.ok("run", "payments")
    assert (meanwhile, bi.ids(), site.problems()) == ([("a", 2)], ["a", "b"], [])


def test_a_writer_that_loses_its_lock_during_the_load_commits_nothing(site, bi, served):
    def lost():
        raise Interrupted("The lock is lost.")

    release_only(site, DAY2, "b")
    with fenced(lost), pytest.raises(Interrupted):
        bi.target().catch_up()
    assert bi.ids() == ["a"]


def test_a_load_that_is_cut_off_starts_again(site, bi, served):
    bi.line.once(b"cut-here", REQUEST)
    site.run(payments("cut-here"))
    assert (bi.line.lost, bi.ids()) == (1, ["cut-here"])


def test_writers_without_any_lock_apply_a_release_once(site, bi):
    site.contract(PAYMENTS, bi.serve_to())
    with ThreadPoolExecutor(3) as pool:
        for day, id in ((DAY, "a"), (DAY2, "b")):
            release_only(site, day, id)
            list(pool.map(lambda _: bi.target().catch_up(), range(3)))
    assert (bi.ids(), bi.target().compare().differences) == (["a", "b"], [])


def written(bi, dataset):
    """The ids of the rows that the table's last release wrote."""
    last = f"SELECT CAST(xmin AS text) FROM {bi.name('_gate_releases')}"
    return sorted(row[0] for row in bi.sql(f"SELECT id FROM TABLE_ WHERE CAST(xmin AS text) = ({last})", dataset))


def test_an_append_writes_only_its_rows_and_a_compaction_or_withdrawal_none(site, bi):
    site.contract(UNPARTITIONED_EVENTS, SHRINKS, bi.serve_to("events"), name="events")
    for name in "abc":
        run(site, "events", f"{name}.csv", events(f"{name}1"))
        assert written(bi, "events") == [f"{name}1"]
    assert operations.compact(site.gate, "events")[0].joined
    assert written(bi, "events") == []
    operations.rollback(site.gate, "events", delivery="a.csv", withdraw=True, **SIGNED)
    assert (written(bi, "events"), bi.ids("events")) == ([], ["b1", "c1"])


def test_a_merge_writes_only_the_changed_rows_unless_the_old_ones_are_gone(site, bi):
    site.contract(changes.ACCOUNTS, bi.serve_to("accounts"), name="accounts")
    run(site, "accounts", "1.csv", changes.changes(*(f"u,{id},{id},h{id},1" for id in range(1, 6))))
    run(site, "accounts", "2.csv", changes.changes("u,2,6,h2,2", "d,3,7", "u,6,8,h6,1"))
    assert (written(bi, "accounts"), bi.ids("accounts")) == ([2, 6], [1, 2, 4, 5, 6])
    bi.sql("DELETE FROM TABLE_ WHERE id IN (1, 4)", "accounts")
    run(site, "accounts", "3.csv", changes.changes("u,1,9,h1,3"))
    assert written(bi, "accounts") == [1, 2, 4, 5, 6]

    [replaced] = site.gate.store.ledger.served("accounts")
    with bi.down(), pytest.raises(TargetBehind):
        run(site, "accounts", "4.csv", changes.changes("d,5,10"))
    site.wait(days=1)
    operations.gc(site.gate)
    assert not (site.gate.store.generations("accounts") / replaced.generation).exists()
    assert (written(bi, "accounts"), site.problems()) == ([1, 2, 4, 6], [])


def test_a_merged_table_of_many_files_follows_a_random_feed_without_being_scanned(site, bi, monkeypatch):
    monkeypatch.setattr(merge, "_SEGMENT_ROWS", 0)  # A file for each delivery.
    audience = "audiences: {team: {columns: [credit]}}"
    site.contract(changes.ACCOUNTS, SHRINKS, audience, bi.serve_to("accounts", [None, "team"]), name="accounts")
    run(site, "accounts", "first.csv", changes.changes("u,99,0,stays,0"))
    scans, dice = [], random.Random(1)
    counted = "SELECT CAST(sum(seq_scan) AS bigint) FROM pg_stat_xact_user_tables WHERE relname LIKE 'Our accounts%'"
    before_commit(monkeypatch, lambda writer: scans.extend(writer.rows(counted)))
    for turn in range(1, 6):
        rows = (f"{dice.choice('uuud')},{id},{turn},h{id},{dice.randrange(2)}" for id in dice.sample(range(8), 5))
        run(site, "accounts", f"{turn}.csv", changes.changes(*rows))
        if turn == 4:
            operations.rollback(site.gate, "accounts", delivery="2.csv", withdraw=True, **SIGNED)
        for name in (None, "team"):
            assert sorted(bi.rows("accounts", name), key=str) == sorted(delta_rows(site, "accounts", name), key=str)
    assert scans == [(0,)] * 12


def test_the_tables_of_several_datasets_move_together_or_not_at_all(site, bi, served):
    site.contract(PAYMENTS.replace("payments", "refunds"), bi.serve_to("refunds"), name="refunds")
    bi.create_foreign("refunds")
    with pytest.raises(TargetBehind):
        site.run(payments("r"), dataset="refunds")
    release_only(site, DAY, "b")
    both = [bi.target("payments"), bi.target("refunds")]
    held, refused = (str(error) for _, error in both[0].catch_up_together(both))
    assert ("together with bi:" in held, "did not create it" in refused, bi.ids()) == (True, True, ["a"])
    bi.sql("DROP TABLE TABLE_", "refunds")
    assert (list(both[0].catch_up_together(both)), bi.ids(), bi.ids("refunds")) == ([], ["b"], ["r"])
    assert bi.sql(f"SELECT count(DISTINCT CAST(xmin AS text)) FROM {bi.name('_gate_releases')}") == [(1,)]


def test_a_repair_moves_no_member_of_a_group_alone(site, bi):
    members = ("payments", "refunds")
    for name in members:
        site.contract(PAYMENTS.replace("payments", name), "release_group: shop", bi.serve_to(name), name=name)

    def deliver(id, code):
        for name in members:
            site.deliver(payments(id), dataset=name)
        site.ok("run", "payments", "--partition", DAY, code=code)

    deliver("a", code=0)
    with_trigger(bi, "RETURN NULL")
    deliver("b", code=3)
    assert "It switches together with" in site.ok("repair", "refunds", code=1).out
    assert list(map(bi.ids, members)) == [["a"], ["a"]]
    bi.sql("DROP TRIGGER meddle ON TABLE_; ALTER TABLE TABLE_ ADD note text NOT NULL DEFAULT ''")
    bi.sql("ALTER TABLE TABLE_ ALTER note DROP DEFAULT")
    site.ok("repair", "refunds")
    assert list(map(bi.ids, members)) == [["b"], ["b"]]


def test_a_file_that_changed_since_its_audit_is_not_loaded(site, bi, served):
    release_only(site, DAY2, "b")
    store = site.gate.store
    second, first = (store.released("payments", pointer) for pointer in store.ledger.served("payments"))
    overwrite(second / "data/part-00000.parquet", (first / "data/part-00000.parquet").read_bytes())
    with pytest.raises(GateError, match="has changed since its audit"):
        bi.target().catch_up()
    assert bi.ids() == ["a"]


def test_verify_finds_every_kind_of_change_and_repair_undoes_it(site, bi):
    site.contract(with_columns("{name: x, type: number}", "{name: at, type: timestamp}"), bi.serve_to())
    site.run("id,amount,x,at\na,1,0,\nb,2,,\n")
    good = sorted(bi.rows("payments"), key=str)
    bi.sql("UPDATE TABLE_ SET id = id WHERE id = 'a'")  # Only its place changes.
    assert site.problems() == []
    for statement, found in {
        "UPDATE TABLE_ SET amount = 3 - amount": f"{DAY} has rows that differ",
        "UPDATE TABLE_ SET x = '-0' WHERE id = 'a'": "rows that differ",
        "UPDATE TABLE_ SET __gate_part = 0": "rows that differ",
        "UPDATE TABLE_ SET amount = 'NaN'": "cannot hold",
        "UPDATE TABLE_ SET at = 'infinity'": "differ|cannot hold",
        "INSERT INTO TABLE_ SELECT * FROM TABLE_": "2 rows more than release 1",
        "INSERT INTO TABLE_ (id) VALUES ('c')": "a partition that is not served has 1 row more",
        "TRUNCATE TABLE_": "2 rows fewer",
        "ALTER TABLE TABLE_ ADD note text": "a column note",
        "ALTER TABLE TABLE_ DROP x": "x is missing",
        "ALTER TABLE TABLE_ ALTER amount TYPE real": "amount is real",
        "DROP TABLE TABLE_": "it serves nothing",
    }.items():
        bi.sql(statement)
        assert re.search(found, " ".join(bi.target().compare().differences)), statement
        bi.target().repair()
        assert sorted(bi.rows("payments"), key=str) == good


def test_a_repair_that_is_cut_off_says_why_and_claims_nothing(site, bi, served, monkeypatch):
    bi.change_a_row("payments")
    monkeypatch.setattr(Session, "commit", lambda _: setattr(bi.line, "down", True))
    [result] = operations.repair(site.gate)
    assert (result.mended, bi.ids()) == ((), ["forged"])
    assert "The connection bi failed" in result.remaining[0].message


def test_a_table_that_was_swapped_for_a_copy_is_no_longer_the_gates(site, bi, served):
    bi.sql(f"ALTER TABLE TABLE_ RENAME TO old; CREATE TABLE TABLE_ AS TABLE {bi.name('old')}")
    with pytest.raises(TargetBehind, match="did not create it"):
        site.run(payments("b"))
    assert bi.ids() == ["a"]


def test_a_nul_character_fails_a_rule_unless_its_row_is_set_aside(site, bi):
    rows = "".join(json.dumps({"id": id, "amount": 1, "note": note}) + "\n" for id, note in (("a", "x\0y"), ("b", "")))
    site.contract(with_columns("{name: note, type: string}"), bi.serve_to())
    report = site.run(rows, name="p.jsonl")
    assert (report.outcome, failed(report), report.rule("note.no_nul").failed_rows) == ("blocked", ["note.no_nul"], 1)
    note = r"{name: note, type: string, pattern: '[^\x00]*', severity: quarantine}"
    site.contract(with_columns(note), "max_quarantined: 50%", bi.serve_to())
    assert (site.gate.run("payments", DAY).outcome, bi.ids()) == ("published", ["b"])


def test_one_that_was_served_before_the_target_came_is_found_by_an_audit(site, bi):
    site.contract()
    site.run(json.dumps({"id": "x\0y", "amount": 1}), name="p.jsonl")
    site.run(payments("b"), DAY2)
    approved(site, PAYMENTS, bi.serve_to())
    assert "Find the rows with gate audit" in site.ok("run", "payments", code=3).err
    assert sorted(map(failed, operations.audit_served(site.gate, "payments"))) == [[], ["id.no_nul"]]
    operations.rollback(site.gate, "payments", DAY, withdraw=True, **SIGNED)
    assert bi.ids() == ["b"]


def test_a_new_target_never_gets_an_audiences_rows_from_before_its_approval(site, bi):
    site.contract(PAYMENTS, "audiences: {team: {columns: [id]}}")
    site.run(payments("a", "hidden"))
    approved(site, PAYMENTS, "audiences: {team: {columns: [id], rows: id = 'a'}}", bi.serve_to(audiences=["team"]))
    activate(site.gate.store, site.gate.contract("payments"))
    bi.target().catch_up()
    assert bi.ids(audience="team") == []
    site.ok("run", "payments")
    assert bi.ids(audience="team") == ["a"]


def test_the_tables_name_may_come_from_the_environment(site, bi, monkeypatch):
    site.contract(PAYMENTS, "serve_to: [{connection: bi, table: '${BI_SCHEMA}.Our payments'}]")
    with pytest.raises(TargetBehind, match=r"\$\{BI_SCHEMA\}, which is not set"):
        site.run(payments("a"))
    monkeypatch.setenv("BI_SCHEMA", bi.schema)
    site.ok("run", "payments")
    assert bi.ids() == ["a"]


def test_it_works_through_a_pooler_in_transaction_mode(site, postgres, monkeypatch):
    for pooler in PgBouncer(postgres).serving():
        monkeypatch.setenv("GATE_CONNECTION_BI", pooler.url("transaction").replace("postgresql", "postgresql+psycopg"))
        site.contract(PAYMENTS, "serve_to: [{connection: bi, table: public.payments}]")
        site.run(payments("a"))
        site.run(payments("b"), DAY2)
        assert postgres.execute("SELECT id FROM payments ORDER BY id", pooler.database) == [("a",), ("b",)]


def test_a_server_that_hangs_holds_up_neither_status_nor_each_day_of_a_range(site, bi, served, monkeypatch):
    monkeypatch.setattr(targets, "ANSWER_SECONDS", 0.2)
    monkeypatch.setitem(session._OPTIONS, "connect_timeout", 2)
    with socket.create_server((HOST, 0)) as silent:
        url = bi.server.url(port=silent.getsockname()[1])
        monkeypatch.setenv("GATE_CONNECTION_BI", f"{url}?connect_timeout=0")
        for _ in range(3):
            assert "Its server does not answer" in site.cli("status").out
        monkeypatch.setenv("GATE_CONNECTION_BI", url)
        for day in (DAY2, DAY3):
            site.deliver(payments(day), day)
        site.ok("run", "payments", "--from", DAY, "--to", DAY3, code=3)
        silent.setblocking(False)
        tries = [silent.accept()[0] for _ in range(2)]
        with pytest.raises(BlockingIOError):
            silent.accept()
        for each in tries:
            each.close()
    assert site.served() == [DAY2, DAY3, "a"]


def test_a_password_appears_nowhere(site, bi, served, monkeypatch):
    place = f"{HOST}:{bi.server.port}"
    said = []
    for url in (
        f"postgresql://gate:canary%2F1@{place}/postgres",
        f"postgresql://gate:canary%zz@{place}/postgres",
        f"postgresql://gate:canary/@{place}/postgres",
        f"postgresql://gate@{place}/postgres?password=canary&unknown=1",
        f"mysql://gate:canary@{place}/postgres",
    ):
        monkeypatch.setenv("GATE_CONNECTION_BI", url)
        with pytest.raises(TargetBehind) as raised:
            site.gate.run("payments", DAY)
        with pytest.raises(GateError) as direct:
            bi.target().read_mark()
        said += [*format_exception(raised.value), *format_exception(direct.value)]
        said += [repr(operations.status(site.gate)), repr(operations.repair(site.gate))]
    site.cli("report", "--out", "page.html")
    page = (site.root / "page.html").read_text()
    assert "BEHIND" in page
    stored = [file.read_bytes().decode("latin-1") for file in files_below(site.store)]
    recorded = repr(bi.sql(f"TABLE {bi.name('_gate_releases')}"))
    assert [text for text in (*said, *stored, page, recorded) if "canary" in text or PASSWORD in text] == []
