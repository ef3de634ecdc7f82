"""What every source that fetches must do. A new source adds a feed to `FEEDS`."""

import logging
import os
import time

import pytest

from gate_pipeline.sources.registry import source_of
from tests.support import databases, processes
from tests.support.kafka import TopicFeed
from tests.support.pending import pending_runs
from tests.support.remote_feeds import AzureFeed, GcsFeed, HttpsFeed, SftpFeed
from tests.support.sites import Site
from tests.support.source_feeds import CANARY, DerivedFeed, DropFeed

FEEDS = [
    DropFeed,
    DerivedFeed,
    TopicFeed,
    SftpFeed,
    HttpsFeed,
    AzureFeed,
    GcsFeed,
    databases.PostgresFeed,
    databases.PostgresCursorFeed,
    databases.MariaCursorFeed,
    databases.SQLiteFeed,
]


def on(feeds):
    """Run a test for these feeds. Those with a server are marked `services`."""
    cases = [pytest.param(feed, marks=[pytest.mark.services] if feed.server else []) for feed in feeds]
    return pytest.mark.parametrize("feed", cases, indirect=True)


@pytest.fixture
def feed(request, tmp_path, monkeypatch, caplog, capfd):
    """A feed and its site. Afterwards, nothing that was stored, logged or printed may hold the password."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATE_RETRY_SECONDS", "1")
    caplog.set_level(logging.INFO)
    feed = request.param(Site(tmp_path, tmp_path / "incoming"), request)
    yield feed
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert CANARY not in " ".join([*logged, *capfd.readouterr()])
    stored = (path for path in feed.site.store.rglob("*") if path.is_file())
    assert [path for path in stored if CANARY.encode() in path.read_bytes()] == []


def cli(feed, *arguments, code=0):
    ran = feed.site.cli(*arguments)
    assert CANARY not in ran.out + ran.err
    assert code is None or ran.code == code, ran
    return ran


def selection(feed):
    return [feed.dataset, *(["--partition", feed.partition] if feed.partition else [])]


def run(feed, code=0):
    return cli(feed, "run", *selection(feed), code=code)


def served(feed):
    return feed.site.served(dataset=feed.dataset)


def landings(feed):
    return feed.site.events("landed", feed.dataset)


def sensed(feed):
    """The sensor's reasons to run, once everything has settled."""
    gate = feed.site.gate
    return [each.cause for each in pending_runs(gate.store, gate.contract(feed.dataset), 0, time.time() + 3600)]


@on(FEEDS)
def test_an_empty_source_serves_nothing_and_can_say_why(feed):
    assert run(feed, code=None).code in (0, 1)
    assert served(feed) == []
    assert source_of(feed.site.gate.store, feed.site.gate.contract(feed.dataset)).why_empty()


@on(FEEDS)
def test_what_is_new_lands_once_and_then_nothing_is_new(feed):
    causes = set()
    for number, ids in enumerate((["a"], ["a", "b"]), 1):
        feed.offer(*ids)
        if feed.is_sensed:
            [cause] = sensed(feed)
            assert cause not in causes
            causes.add(cause)
        assert len(landings(feed)) == number - 1

        assert "PUBLISHED" in run(feed).out
        assert served(feed) == ids
        assert sensed(feed) == []
        assert "PUBLISHED" not in run(feed).out
        assert len(landings(feed)) == number
    assert feed.site.problems() == []


@on(FEEDS)
def test_a_change_while_fetching_is_served_whole_or_by_the_next_run(feed):
    feed.offer("a")
    with feed.while_fetching(lambda: feed.offer("a", "b", "c")):
        ran = run(feed, code=None)
    assert served(feed) in ([["a"], ["a", "b", "c"]] if ran.code == 0 else [[]])
    run(feed)
    assert served(feed) == ["a", "b", "c"]


@on([feed for feed in FEEDS if feed.server])
def test_an_outage_is_an_error_that_names_the_server_and_lands_nothing(feed):
    feed.offer("a")
    run(feed)
    feed.offer("a", "b")
    for outage in feed.outages():
        with outage():
            message = run(feed, code=3).err
            assert feed.server in message
            assert "run again" in " ".join(message.split())
            cli(feed, "status", code=None)
        assert (len(landings(feed)), served(feed)) == (1, ["a"])
    run(feed)
    assert served(feed) == ["a", "b"]


@on(FEEDS)
def test_a_release_replays_with_the_source_gone(feed):
    feed.offer("a", "b")
    run(feed)
    [audited] = feed.site.events("audited", feed.dataset)
    with feed.gone():
        cli(feed, "replay", feed.dataset, "--attempt", audited.attempt)
        assert feed.site.problems() == []


@pytest.mark.proof
@on(FEEDS)
def test_a_run_that_is_killed_midway_skips_and_doubles_nothing(feed):
    ids = ["id0"]
    feed.offer(*ids)
    run(feed)
    line = " ".join(["run", *selection(feed)])
    for nth in (1, 5, 9, 14, 30):
        ids.append(f"id{len(ids)}")
        feed.offer(*ids)
        job = (processes.killed_at_write, feed.site.root, line, None, nth)
        assert processes.finished(processes.with_environment, dict(os.environ), *job) == processes.KILLED
        assert served(feed) in (ids[:-1], ids)
        run(feed)
        assert served(feed) == ids
    assert feed.site.problems() == []
