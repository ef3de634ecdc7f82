"""Reading a topic: each offset once, and no loss in silence."""

import logging
import time
from datetime import timedelta

import pytest
from confluent_kafka import KafkaError

from gate_pipeline.errors import Unavailable
from gate_pipeline.operations.pending import search
from gate_pipeline.sources.kafka import cluster
from tests.support.kafka import FETCH, OFFSET_COMMIT, MockBroker, payment
from tests.support.source_feeds import CANARY

pytestmark = pytest.mark.services


def payments(ids):
    return map(payment, ids)


def before_reading(monkeypatch, action):
    """Call `action` once, between the look at the topic and the first fetch."""
    real, pending = cluster.Cluster.read, [action]

    def read(*arguments):
        while pending:
            pending.pop()()
        return real(*arguments)

    monkeypatch.setattr(cluster.Cluster, "read", read)


def test_raw_holds_each_message_as_the_broker_gave_it(site):
    stamp = site.now.replace(microsecond=0)
    headers = [("a", b"\xff"), ("a", None)]
    site.produce(b'{"id": "a"} ', None, b"", key=b"\0k", headers=headers, timestamp=int(stamp.timestamp() * 1000))
    site.ok()
    _, messages = site.batch()
    same = {"topic": site.topic, "partition": 0, "timestamp": stamp, "key": b"\0k"}
    same["headers"] = [{"name": b"a", "value": b"\xff"}, {"name": b"a", "value": None}]
    assert messages == [same | {"offset": n, "value": value} for n, value in enumerate([b'{"id": "a"} ', None, b""])]


def test_a_header_that_the_client_cannot_decode_does_not_halt_the_topic(site):
    site.produce(*payments("a" * 200))  # Enough for Python to optimise the loop, which changes how the client fails.
    site.broker.produce_with_header_name(site.topic, b'{"id": "b"}', b"\xff")
    site.ok()
    assert site.served() == ["a"] * 200 + ["b"]
    assert site.batch()[1][-1]["headers"] == [{"name": b"gate.omitted", "value": b"headers"}]


def test_a_run_reads_what_was_there_when_it_began_in_batches_and_commits_it(site, monkeypatch):
    site.source("batch: {records: 2}")
    site.produce(*payments("abc"))
    site.produce(*payments("de"), partition=1)
    before_reading(monkeypatch, lambda: site.produce(*payments("fg")))
    site.ok()
    assert site.served("_partition, _offset") == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]
    assert [each.partition for each in site.events("landed")] == [f"delivery:batch-0000000{n}" for n in (1, 2, 3)]
    assert [site.broker.committed("gate-pipeline.payments", site.topic, each) for each in (0, 1)] == [3, 2]
    assert site.lag() == {
        **{"topic": site.topic, "offsets": 2, "by_partition": {"0": 2, "1": 0}},
        **{"gap": False, "unsent_batches": 0, "problem": None},
    }
    assert f"lag 2 offsets of {site.topic} not yet read" in site.ok("status")
    assert f'topic="{site.topic}"}} 2' in site.ok("report --format prometheus").partition("gate_topic_lag_offsets{")[2]


def test_a_batch_also_ends_by_its_size(site, monkeypatch):
    monkeypatch.setattr(cluster, "BATCH_BYTES", 1)
    monkeypatch.setattr(cluster, "_POLL_MESSAGES", 1)
    site.produce(*payments("ab"))
    site.ok()
    assert (site.served(), len(site.events("landed"))) == (["a", "b"], 2)


def test_the_ledger_alone_says_where_to_go_on(site, caplog):
    site.produce(payment("a"))
    with site.broker.refusing(OFFSET_COMMIT, KafkaError.GROUP_AUTHORIZATION_FAILED):
        site.ok()
    assert "offsets were not committed" in caplog.text
    site.produce(payment("b"))
    site.ok()
    assert site.served() == ["a", "b"]


def test_withdrawals_corrections_and_files_do_not_move_the_position(site):
    for id_ in "ab":
        site.produce(payment(id_))
        site.ok()
    site.ok("rollback payments --delivery batch-00000001 --withdraw --owner me --reason why")
    site.cli("run", "payments", "--delivery", "batch-00000001", "--correction")
    site.write("x.csv", "id,amount,_partition,_offset\nx,1,,\n")
    site.ok("run payments --delivery batch-00000003 --file x.csv")
    site.produce(payment("c"))
    assert "batch-00000004" in site.ok()
    assert site.served() == ["b", "c", "x"]


def test_transaction_markers_are_no_gap_and_no_lag(site, monkeypatch):
    if isinstance(site.broker, MockBroker):  # It writes markers without a checksum.
        monkeypatch.setenv("GATE_CONNECTION_EVENTS", f"{site.broker.url}?check.crcs=false")
    site.source("batch: {records: 1}")
    for id_ in "ab":
        with site.broker.transaction():
            site.produce(payment(id_))
    while site.lag()["offsets"] < 4:  # A real broker writes the marker after it has answered.
        time.sleep(0.1)
    site.ok()
    assert site.served("id, _offset") == [("a", 0), ("b", 2)]
    assert site.lag()["offsets"] == 0
    site.broker.expire(site.topic, 4)
    site.produce(payment("c"))
    site.ok()
    assert site.served() == ["a", "b", "c"]


def test_a_wrong_checksum_lands_nothing(site):
    if not isinstance(site.broker, MockBroker):
        pytest.skip("Only the mock cluster writes markers without a checksum.")
    with site.broker.transaction():
        site.produce(payment("a"))
    assert "failed CRC32C check" in site.ok(code=3)
    assert site.events("landed") == []


def test_aborted_records_are_never_read_and_open_ones_only_once_committed(site):
    if isinstance(site.broker, MockBroker):
        pytest.skip("The mock cluster gives aborted records to every reader. Set KAFKA_TEST_URL.")
    site.produce(payment("a"))
    with site.broker.transaction(commit=False):
        site.produce(payment("aborted"))
    with site.broker.transaction():
        site.produce(payment("b"))
        site.ok()
        assert site.served() == ["a"]
    while not site.lag()["offsets"]:
        time.sleep(0.1)
    site.ok()
    assert site.served() == ["a", "b"]


def test_a_new_partition_is_read_from_its_start(site):
    site.produce(payment("a"))
    site.ok()
    site.broker.add_partition(site.topic, 3)
    site.produce(payment("b"), partition=2)
    site.ok()
    assert site.served("id, _partition") == [("a", 0), ("b", 2)]


@pytest.mark.parametrize(("left", "while_reading"), [("d", False), ("d", True), ("", False)])
def test_offsets_that_expired_unread_fail_source_gap_until_it_is_waived(site, monkeypatch, left, while_reading):
    site.produce(payment("a"))
    site.ok()
    site.produce(*payments("bc" + left))
    if while_reading:
        before_reading(monkeypatch, lambda: site.broker.expire(site.topic, 3))
    else:
        site.broker.expire(site.topic, 3)
        assert "GAP" in site.ok("status")
    assert f"source.gap (waivable, payments-eng) offsets 1 to 2 of {site.topic}[0] left the" in site.ok(code=1)
    assert site.served() == ["a"]
    site.waive_gap()
    site.produce(payment("e"))
    site.ok()
    assert site.served() == ["a", *left, "e"]


@pytest.mark.parametrize("while_reading", [False, True])
def test_a_topic_that_was_made_again_is_read_from_its_start_though_it_is_longer(site, monkeypatch, while_reading):
    def make_again():
        site.broker.delete_topic(site.topic)
        site.broker.new_topic(name=site.topic)
        site.produce(*payments("xyz"))

    site.produce(payment("a"))
    site.ok()
    site.produce(payment("lost"))
    before_reading(monkeypatch, make_again) if while_reading else make_again()
    assert f"{site.topic} was made again" in site.ok(code=1)
    site.waive_gap()
    assert site.served() == ["a", "x", "y", "z"]


def test_no_batch_of_a_mirror_is_served_until_someone_waives_the_gap(site):
    site.source("batch: {records: 1}")
    site.produce(*payments("ab"))
    site.ok()
    site.broker.delete_topic(site.topic)
    site.broker.new_topic(name=site.topic)
    for ids in ("ab", "c"):
        site.produce(*payments(ids))
        assert "copied ones come twice" in site.ok(code=1)
        assert site.served() == ["a", "b"]
    waiver = f"--rule source.gap --owner me --reason new --expires {site.now.year + 1}-01-01"
    site.ok(f"waive payments --delivery batch-00000005 {waiver}")
    site.ok("run payments --delivery batch-00000005")
    site.produce(payment("d"))
    site.cli("run", "payments")
    assert site.served() == ["a", "b", "c", "d"]


def test_a_refused_batch_is_kept_whole_and_outlives_the_broker(site):
    site.source("", rest="delivery: {mode: append}\n        volume: {max_rows: 1, severity: waivable}")
    site.produce(*payments("ab"))
    site.ok(code=1)
    site.broker.delete_topic(site.topic)
    site.ok(f"waive payments --rule volume.max_rows --owner me --reason ok --expires {site.now.year + 1}-01-01")
    site.ok("run payments --quarantined")
    assert site.served() == ["a", "b"]


def test_another_topic_is_read_only_once_it_is_approved_and_the_old_one_keeps_its_place(site):
    first, second = site.topic, site.broker.new_topic()
    site.produce(payment("a"))
    site.ok()
    site.topic = second
    site.source("")
    site.produce(payment("x"))
    assert (site.lag()["topic"], site.sensed()) == (first, [])
    site.cli("run", "payments")
    assert len(site.events("landed")) == 1
    for topic in (second, first):
        site.topic = topic
        site.source("")
        site.ok("approve payments --owner me --reason moved")
        site.produce(payment(topic))
        site.ok()
    assert site.served() == sorted(["a", "x", first, second])


def test_a_refused_login_is_named_and_librdkafkas_log_holds_no_password(site, monkeypatch, caplog, capfd):
    options = f"security.protocol=SASL_PLAINTEXT&client.id={CANARY}&debug=all"
    address = site.broker.settings["bootstrap.servers"]
    monkeypatch.setenv("GATE_CONNECTION_EVENTS", f"kafka://me:{CANARY}@{address}?{options}")
    caplog.set_level(logging.DEBUG, "gate_pipeline.kafka")
    assert "The connection events failed" in site.ok(code=3)
    assert "client.id = ***" in caplog.text
    assert CANARY not in caplog.text
    assert capfd.readouterr() == ("", "")


def test_a_missing_topic_is_an_error_and_is_not_created(site):
    site.topic = "gate-test-absent"
    site.source("")
    for _ in range(2):
        assert "The connection events has no topic gate-test-absent. Create it" in site.ok(code=3)


def test_a_fetch_that_fails_midway_lands_nothing(site, monkeypatch, impatient):
    site.produce(*payments("ab"))
    with site.broker.refusing(FETCH, *[KafkaError.TOPIC_AUTHORIZATION_FAILED] * 20):
        assert "The connection events failed" in site.ok(code=3)
    outage = site.broker.down()
    before_reading(monkeypatch, outage.__enter__)
    assert "The connection events failed" in site.ok(code=3)
    outage.__exit__(None, None, None)
    assert site.events("landed") == []
    site.ok()
    assert site.served() == ["a", "b"]


@pytest.mark.parametrize("in_python", [False, True])
def test_batches_that_landed_before_a_fetch_failed_are_judged_in_that_run(site, monkeypatch, in_python):
    def read_once(self, *arguments):
        if site.events("landed"):
            raise self.connection.unavailable("it went away")
        return real(self, *arguments)

    real = cluster.Cluster.read
    site.source("batch: {records: 1}")
    site.produce(*payments("ab"))
    monkeypatch.setattr(cluster.Cluster, "read", read_once)
    if in_python:
        with pytest.raises(Unavailable, match="it went away"):
            site.gate.run("payments")
    else:
        printed = site.ok(code=3)
        assert "batch-00000001 PUBLISHED" in printed and "it went away" in printed
    assert site.served() == ["a"]
    assert "PUBLISHED" not in site.ok(code=3)


def test_in_an_outage_lag_is_unknown_and_the_sensor_still_finishes_what_has_landed(site, impatient):
    site.produce(payment("a"))
    site.gate.land("payments")
    site.wait(minutes=10)
    with site.broker.down():
        assert f"LAG unknown for {site.topic}. The connection events failed" in site.ok("status")
        metrics = site.ok("report --format prometheus")
        steps = list(search(site.gate.store, site.gate.contract("payments"), 0, time.time()))
    assert "gate_topic_lag_offsets" not in metrics
    assert f'gate_topic_up{{dataset="payments",producer="payments-eng",topic="{site.topic}"}} 0' in metrics
    assert "The connection events failed" in str(steps[0].error)
    assert steps[-1].found.kind == "unfinished"


def test_the_sensor_waits_for_batch_seconds_unless_a_full_batch_is_there(site):
    site.source("batch: {seconds: 600, records: 2}")
    assert site.sensed() == []
    site.produce(payment("a"))
    assert site.sensed() == ["new messages"]
    site.gate.run("payments")
    site.produce(payment("b"))
    assert site.sensed() == []
    site.wait(seconds=600)
    assert site.sensed() == ["new messages"]
    site.now -= timedelta(seconds=600)
    site.produce(payment("c"))
    assert site.sensed() == ["new messages"]
