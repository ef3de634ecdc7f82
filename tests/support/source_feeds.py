"""The far side of each kind of source, as tests/sources/test_source.py drives it."""

import shutil
from abc import ABC, abstractmethod
from contextlib import contextmanager

from gate_pipeline.store import raw
from tests.support.project import DAY, PAYMENTS, payments

#: The password of every connection that has one. It may appear nowhere.
CANARY = "canary-p4ssw0rd"


class Feed(ABC):
    """A subclass writes its contract, with the columns of PAYMENTS, and sets its connection with `monkeypatch`."""

    dataset = "payments"
    #: None for a dataset without partitions.
    partition = DAY
    #: What an error about an outage must name. None if the source has no server.
    server = None
    #: Whether the sensor sees that the source has changed.
    is_sensed = True

    def __init__(self, site, request):
        self.site, self.request = site, request
        self.monkeypatch = request.getfixturevalue("monkeypatch")

    @abstractmethod
    def offer(self, *ids):
        """Make the source hold these ids, which include all that it was offered before."""

    @abstractmethod
    def gone(self):
        """A block in which the source has vanished, or its server is down."""

    def outages(self):
        """Blocks in which fetching must fail, such as `gone` and a wrong password."""
        return [self.gone] if self.server else []

    @contextmanager
    def while_fetching(self, action):
        """Call `action` once, after the gate has begun to fetch and before it has landed anything."""
        real, pending = raw.store_raw, [action]

        def store_raw(*arguments):
            while pending:
                pending.pop()()
            return real(*arguments)

        with self.monkeypatch.context() as patch:
            patch.setattr(raw, "store_raw", store_raw)
            yield
        assert not pending


class DropFeed(Feed):
    def __init__(self, site, request):
        super().__init__(site, request)
        site.contract()

    def offer(self, *ids):
        self.site.deliver(payments(*ids))

    @contextmanager
    def gone(self):
        shutil.rmtree(self.site.incoming)
        yield


class DerivedFeed(DropFeed):
    dataset = "copied"

    def __init__(self, site, request):
        super().__init__(site, request)
        query = 'source: {sql: "SELECT id, amount FROM payments"}'
        lines = [line.replace("payments", "copied") for line in PAYMENTS.splitlines() if "source:" not in line]
        site.contract("\n".join(lines), query, name="copied")

    def offer(self, *ids):
        self.site.run(payments(*ids))

    @contextmanager
    def while_fetching(self, action):
        def publish_input():
            with self.monkeypatch.context() as patch:
                patch.setattr(raw, "store_raw", real)
                action()

        real = raw.store_raw
        with super().while_fetching(publish_input):
            yield
