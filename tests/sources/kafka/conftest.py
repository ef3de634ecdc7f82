import time
from datetime import UTC, datetime

import pytest

from gate_pipeline.intake.formats.message_files import MessageFile
from tests.support.kafka import topic_contract
from tests.support.pending import pending_runs
from tests.support.project import Project
from tests.support.source_feeds import CANARY


class TopicProject(Project):
    def __init__(self, root, broker):
        super().__init__(root)
        self.now = datetime.now(UTC)
        self.broker, self.topic = broker, broker.new_topic()
        self.source("")

    def source(self, keys, **rest):
        self.contract(topic_contract(self.topic, keys, **rest))

    def produce(self, *values, **fields):
        return self.broker.produce(self.topic, *values, **fields)

    def ok(self, line="run payments", code=0):
        """What the command printed, on one line."""
        ran = self.cli(*line.split())
        assert ran.code == code, ran
        assert CANARY not in ran.out + ran.err
        return " ".join((ran.out + ran.err).split())

    def waive_gap(self):
        self.ok(f"waive payments --rule source.gap --owner me --reason known --expires {self.now.year + 1}-01-01")
        self.ok("run payments --quarantined")

    def sensed(self):
        return [run.why for run in pending_runs(self.gate.store, self.gate.contract("payments"), 0, time.time())]

    def lag(self):
        return self.cli("status", "--format", "json").objects[0]["lag"]

    def batch(self, index=-1):
        landed = self.events("landed")[index]
        with (self.gate.store.raw("payments") / landed.files[0].sha256).open("rb") as stream:
            file = MessageFile(stream)
            return file.summary, [row for rows in file.batches() for row in rows.to_pylist()]


@pytest.fixture
def site(tmp_path, monkeypatch, broker):
    monkeypatch.chdir(tmp_path)
    return TopicProject(tmp_path, broker)


@pytest.fixture
def impatient(monkeypatch):
    """Outages end the run after two seconds."""
    monkeypatch.setenv("GATE_RETRY_SECONDS", "2")
