"""Real servers behind a line that breaks."""

import random
import threading
import time
from collections import Counter
from itertools import count

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import Interrupted, Unavailable
from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.locations import parse_location
from gate_pipeline.files.s3 import uploads
from gate_pipeline.records.upkeep_events import Unpinned
from tests.support.project import DAY, DAY2, PAYMENTS, payments
from tests.support.proxy import PART, REPLY, REQUEST, UNNOTICED
from tests.support.sites import AUDIENCE, SIGNED

pytestmark = pytest.mark.services

STORY = {"activated": 1, "landed": 2, "built": 2, "released": 3, "rolledback": 1}


def first_of_each(what, methods):
    """Loses the first try of each request, and the next one again once a try has got through."""
    tries = Counter()

    def lose(sent):
        if sent.startswith(methods):
            tries[line := sent.partition(b"\r\n")[0]] += 1
            return what if tries[line] % 2 else None
        return None

    return lose


def told(site):
    site.contract(PAYMENTS, AUDIENCE)
    assert [site.run(payments(each)).outcome for each in "ab"] == ["published"] * 2
    operations.rollback(site.gate, "payments", DAY, **SIGNED)


def happened_once(site):
    kinds = Counter(event.kind for event in site.events())
    assert {kind: kinds[kind] for kind in STORY} == STORY
    assert site.served() == site.served(dataset="payments__team") == ["a"]
    assert (len(site.files("serving/payments/_delta_log")), site.problems()) == (3, [])


@pytest.mark.parametrize("what", [REPLY, REQUEST])
def test_every_write_to_s3_and_every_delta_commit_is_lost_once(shared, s3_line, what):
    s3_line.lose = first_of_each(what, (b"PUT ", b"POST ", b"DELETE "))
    told(shared)
    assert s3_line.lost > 25
    happened_once(shared)


def test_a_delta_commit_whose_every_reply_is_lost_is_found_and_not_made_again(shared, s3_line):
    s3_line.lose = lambda sent: REPLY if sent.startswith(b"PUT ") and b"/_delta_log/" in sent[:200] else None
    told(shared)
    assert s3_line.lost >= 6
    happened_once(shared)


def test_large_transfers_go_on_where_they_broke(s3, s3_line, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_PART_BYTES", 5 << 20)
    monkeypatch.setattr(uploads, "COPY_PART_BYTES", 5 << 20)
    (source := tmp_path / "large").write_bytes(random.Random(1).randbytes(6 << 20))
    s3_line.lose = first_of_each(REPLY, (b"PUT ", b"POST "))
    digest = durable.upload(source, parse_location(s3) / "first")
    assert durable.copy_exact(parse_location(s3) / "first", parse_location(s3) / "second", digest) and s3_line.lost == 8
    s3_line.cut()
    s3_line.lose = lambda sent: PART if sent.startswith(b"GET ") and s3_line.lost < 11 else None
    assert (file_digest(parse_location(s3) / "second"), s3_line.lost) == (digest, 11)


def test_the_reply_to_every_commit_of_the_ledger_is_lost(shared, ledger_line):
    ledger_line.lose = lambda sent: REPLY if b"COMMIT\0" in sent else None
    told(shared)
    assert ledger_line.lost > 10
    happened_once(shared)


@pytest.mark.parametrize("what", [REQUEST, UNNOTICED])
def test_a_commit_that_never_arrived_is_not_taken_for_done(shared, ledger_line, what):
    ledger = shared.gate.store.ledger
    ledger.append("d", Unpinned(at=shared.now, id="1"))
    ledger_line.once(b"COMMIT\0", what)
    with pytest.raises(Interrupted, match="was not recorded"):
        ledger.append("d", Unpinned(at=shared.now, id="2"))
    ledger.append("d", Unpinned(at=shared.now, id="3"))
    assert [event.id for event in shared.events(dataset="d")] == ["1", "3"]


@pytest.mark.parametrize("marker", [b"pg_advisory_lock", b"pg_advisory_unlock"])
def test_a_connection_that_the_server_thinks_alive_keeps_no_lock(shared, ledger_line, postgres, marker):
    ledger = shared.gate.store.ledger
    with ledger.lock("outer"):
        ledger_line.once(marker, UNNOTICED)
        with ledger.lock("inner"):
            pass
    with shared.another_gate().store.ledger.lock("outer"):
        assert (ledger_line.lost, postgres.execute("SELECT count(*) FROM pg_locks WHERE objsubid = 1")) == (1, [(1,)])


def test_runs_finish_wherever_the_ledgers_line_breaks(shared, ledger_line):
    shared.contract()
    shared.run(payments("first"))
    for number, place_in_run in enumerate(range(1, 400, 9), 2):
        sent, what = count(), (REQUEST, REPLY, UNNOTICED)[number % 3]
        ledger_line.lose = lambda _, sent=sent, at=place_in_run, what=what: what if next(sent) == at else None
        assert shared.run(payments(f"p{number}")).serving.release == number
        if next(sent) <= place_in_run:
            break
    ledger_line.lose = lambda _: None
    assert ledger_line.lost == number - 2 > 10
    assert (len(shared.events("landed")), shared.served(), shared.problems()) == (number, [f"p{number}"], [])


@pytest.mark.parametrize("line", ["s3_line", "ledger_line"])
def test_a_brief_outage_is_waited_out_and_a_long_one_once(shared, line, request, monkeypatch):
    line = request.getfixturevalue(line)
    shared.contract()
    shared.deliver(payments("a"))
    shared.deliver(payments("b"), DAY2)
    line.down = True
    threading.Timer(1.5, setattr, (line, "down", False)).start()
    assert shared.gate.run("payments", DAY).outcome == "published"
    monkeypatch.setenv("GATE_RETRY_SECONDS", "1")
    line.down, began = True, time.monotonic()
    for _ in range(20):
        with pytest.raises(Unavailable, match=r"for 1 s: .* is up .* run again") as failure:
            shared.gate.run("payments", DAY2)
    assert time.monotonic() - began < 10 and failure.value.exit_code == 3
    line.down = False
    assert (shared.gate.run("payments", DAY2).outcome, shared.served()) == ("published", ["a", "b"])


def test_repair_never_takes_an_outage_for_a_damaged_log(shared, s3_line):
    shared.contract()
    shared.run(payments("a"))
    s3_line.lose = lambda sent: REQUEST if b"object_store" in sent else None
    assert "S3 failed deltalake" in shared.ok("repair", code=3).err
    s3_line.lose = lambda _: None
    assert (shared.files("restricted/payments/replaced-logs"), shared.problems()) == ([], [])


def test_a_query_that_cannot_read_its_files_is_the_gates_fault(shared):
    shared.contract()
    shared.run(payments("a"))
    durable.remove(shared.store / f"serving/payments/partition_key={DAY}")
    assert "gate verify" in shared.ok("query", "SELECT id FROM payments", code=3).err
