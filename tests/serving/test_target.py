"""What every `Target` must do. A new target adds a row to `TARGETS`."""

import pytest

from gate_pipeline import GateError, operations
from gate_pipeline.files.listing import files_below
from gate_pipeline.serving.delta.target import DeltaTarget
from tests.support.project import DAY, DAY2, payments
from tests.support.sites import SIGNED


def damage_delta(site):
    site.put(next(file for file in files_below(site.store / "serving/payments") if "release-" in file.name))


#: Each target, with how a consumer reads its ids and how to damage it.
TARGETS = [(DeltaTarget, lambda site: site.served(), damage_delta)]
each_target = pytest.mark.parametrize(("kind", "read", "damage"), TARGETS, ids=[row[0].__name__ for row in TARGETS])


def release_only(site, day, *ids):
    site.deliver(payments(*ids), day)
    site.gate.publish_together([site.gate.build(site.gate.land("payments", day))], sync_later=True)


@each_target
def test_it_follows_the_ledger_from_any_release_and_does_nothing_twice(site, kind, read, damage):
    site.contract()
    target = kind(site.gate.store, "payments")
    release_only(site, DAY, "a")
    release_only(site, DAY2, "b")
    release_only(site, DAY, "c")
    assert (target.shows(3), read(site)) == (False, [])
    assert target.compare().differences

    for _ in range(2):
        target.catch_up()
        assert (target.shows(3), target.compare().differences, read(site)) == (True, [], ["b", "c"])
    operations.rollback(site.gate, "payments", DAY2, withdraw=True, **SIGNED)
    assert (target.shows(4), read(site)) == (True, ["c"])


@each_target
def test_it_finds_and_repairs_damage(site, kind, read, damage):
    site.contract()
    site.run(payments("a"))
    target = kind(site.gate.store, "payments")
    damage(site)
    assert target.compare().differences
    target.repair()
    assert (target.compare().differences, read(site)) == ([], ["a"])


@each_target
def test_it_refuses_a_ledger_that_is_behind_it(site, kind, read, damage, monkeypatch):
    site.contract()
    site.run(payments("a"))
    site.run(payments("b"), DAY2)
    target = kind(site.gate.store, "payments")
    monkeypatch.setattr(site.gate.store.ledger, "release", lambda dataset: 1)
    for step in (target.require_not_ahead, target.catch_up):
        with pytest.raises(GateError, match="serves release 2"):
            step()
    assert read(site) == ["a", "b"]
