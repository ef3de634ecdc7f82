"""What every `Source` that fetches must do. A new source adds a feed to `FEEDS`."""

import time

import pytest

from gate_pipeline import MissingDelivery
from gate_pipeline.sources.registry import source_of
from tests.support.project import DAY, DAY2, PAYMENTS, payments


class DropFeed:
    dataset = "payments"

    def __init__(self, site):
        self.site = site
        site.contract()

    def offer(self, *ids):
        self.site.deliver(payments(*ids))


class DerivedFeed(DropFeed):
    dataset = "copied"

    def __init__(self, site):
        super().__init__(site)
        query = 'source: {sql: "SELECT id, amount FROM payments"}'
        lines = [line.replace("payments", "copied") for line in PAYMENTS.splitlines() if "source:" not in line]
        site.contract("\n".join(lines), query, name="copied")

    def offer(self, *ids):
        self.site.run(payments(*ids))


FEEDS = [DropFeed, DerivedFeed]


@pytest.fixture(params=FEEDS)
def feed(request, site):
    return request.param(site)


def test_an_empty_source_offers_nothing_and_says_why(site, feed, tmp_path):
    source = source_of(site.gate.store, site.gate.contract(feed.dataset))
    assert (source.partitions(), source.poll(DAY, 0, time.time() + 9)) == ([], None)
    assert source.why_empty()
    with pytest.raises(MissingDelivery):
        source.fetch(DAY, tmp_path / "scratch")


def test_a_delivery_is_new_until_it_has_landed_and_again_when_it_changes(site, feed):
    source = source_of(site.gate.store, site.gate.contract(feed.dataset))
    causes = set()
    for number, ids in enumerate((["a"], ["a", "b"]), 1):
        feed.offer(*ids)
        assert (source.partitions(), source.has_new(DAY)) == ([DAY], True)
        causes.add(source.poll(DAY, 0, time.time() + 9).cause)
        assert len(site.events("landed", feed.dataset)) == number - 1

        assert site.gate.run(feed.dataset, DAY).outcome == "published"
        assert (source.has_new(DAY), source.poll(DAY, 0, time.time() + 9)) == (False, None)
        assert site.gate.land(feed.dataset, DAY).number == number
        assert site.served(dataset=feed.dataset) == ids
    assert len(causes) == 2
    assert site.gate.run(feed.dataset, DAY2).outcome == "missing"
