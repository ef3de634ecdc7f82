"""The gate against a model that fits on a page, under seeded sequences of all that people do to it."""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.project import DAY, DAY2, Project
from tests.support.stores import SIGNED, delta_ids, kept, problems, raw_texts

CONTRACT = """
    name: payments
    owner: {team: payments-eng}
    source: {path: "../incoming/payments/{partition}/*"}
    partition: {grain: daily, start: 2024-03-01}
    retention: {superseded_days: 2, quarantine_days: 2}
    schema:
      - {name: id, type: string, required: true, unique: true}
      - {name: amount, type: integer, required: true, minimum: FLOOR}
      - {name: country, type: string, enum: [NO], severity: {enum: waivable}}
"""
RETENTION = timedelta(days=2)
days = st.sampled_from([DAY, DAY2])
seen = Counter()


@dataclass(eq=False)
class Delivery:
    """One row. The id `same` clashes across days, and the country XX needs a waiver."""

    serial: int
    id: str
    amount: int
    country: str
    generation: str | None = None
    waived_until: datetime | None = None
    #: When it was last run, waived or replaced.
    used: datetime | None = None
    barred: bool = False
    rejected: bool = False

    @property
    def text(self):
        return f"id,amount,country\n{self.id},{self.amount},{self.country}\n"


@dataclass
class Day:
    source: Delivery | None = None
    landed: list = field(default_factory=list)
    released: list = field(default_factory=list)
    served: Delivery | None = None


class GateAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.project = Project(Path(tempfile.mkdtemp()).resolve())
        self.gate, self.days, self.serial, self.pins = self.project.gate, {DAY: Day(), DAY2: Day()}, 0, {}
        # The lowest amount that the contract allows: on disk, in the ledger, and as approved.
        self.written, self.active, self.approved = None, None, set()
        self.edit(100)
        for day in self.days:
            self.deliver(day, "good", run=True)
        seen["stores"] += 1

    def teardown(self):
        assert problems(self.project) == []
        assert delta_ids(self.project) == self.project.served()
        for pinned in self.pins.values():
            assert pinned.generation in kept(self.project)
        shutil.rmtree(self.project.root)

    @property
    def awaits_approval(self):
        return self.active is not None and self.written not in {self.active, *self.approved}

    def activate(self):
        if not self.awaits_approval and self.active != self.written:
            self.active, self.approved = self.written, set()

    def passes(self, day, delivery):
        others = [each.served.id for key, each in self.days.items() if key != day and each.served]
        waived = delivery.waived_until and self.project.now < delivery.waived_until
        return delivery.amount >= self.active and delivery.id not in others and (delivery.country == "NO" or waived)

    def serve(self, day, delivery):
        state = self.days[day]
        if state.served:
            state.served.used = self.project.now
        state.served = delivery
        if delivery:
            state.released.append(delivery)

    @rule(
        day=days,
        kind=st.sampled_from(["good", "good", "small", "negative", "foreign", "foreign", "same"]),
        run=st.sampled_from([True, True, True, False]),
    )
    def deliver(self, day, kind, run):
        self.serial += 1
        amount = {"small": 100, "negative": -1000}.get(kind, 1000) + self.serial
        name = "same" if kind == "same" else f"p{self.serial}"
        self.days[day].source = delivery = Delivery(self.serial, name, amount, "XX" if kind == "foreign" else "NO")
        self.project.deliver(delivery.text, day)
        if run:
            self.run(day)

    @rule(day=days)
    def run(self, day):
        state, report = self.days[day], self.gate.run("payments", day)
        delivery = state.source
        if delivery not in state.landed:
            state.landed.append(delivery)
        self.activate()
        delivery.generation, delivery.used = report.generation, self.project.now
        if self.awaits_approval:
            expected = {"blocked"}
        elif state.served is delivery:
            # What is served is not judged again until the contract or a waiver changes.
            expected = {"unchanged"} if self.passes(day, delivery) else {"unchanged", "blocked"}
        elif delivery.barred:
            expected = {"rolled_back"}
        elif self.passes(day, delivery):
            expected = {"published"}
            self.serve(day, delivery)
        else:
            expected = {"blocked"}
        assert report.outcome in expected
        seen[report.outcome] += 1

    def foreign(self):
        return [(key, each) for key, day in self.days.items() for each in day.landed[-1:] if each.country == "XX"]

    @precondition(foreign)
    @rule(hours=st.sampled_from([2, 100]), run=st.booleans())
    def waive(self, hours, run):
        day, delivery = self.foreign()[0]
        until = self.project.now + timedelta(hours=hours, minutes=1)
        operations.waive(self.gate, "payments", day, rule="country.enum", expires=until, **SIGNED)
        delivery.waived_until = max(until, delivery.waived_until or until)
        seen["waivers"] += 1
        if run:
            self.run(day)

    @rule(hours=st.sampled_from([3, 70]))
    def let_time_pass(self, hours):
        self.project.wait(hours=hours)

    @rule(floor=st.sampled_from([0, 100, 500]), approve=st.booleans())
    def edit(self, floor, approve=False):
        self.written = floor
        self.project.contract(CONTRACT.replace("FLOOR", str(floor)))
        if approve and self.awaits_approval:
            self.approve()

    @precondition(lambda self: self.awaits_approval)
    @rule()
    def approve(self):
        assert operations.approve(self.gate, "payments", **SIGNED)
        self.approved.add(self.written)
        seen["approvals"] += 1

    @rule(day=days, withdraw=st.sampled_from([False, False, False, True]))
    def roll_back(self, day, withdraw):
        self.serial += 1
        state, asked = self.days[day], {"owner": "ops", "reason": f"number {self.serial}", "withdraw": withdraw}
        earlier = [e for e in state.released if state.served and e.serial < state.served.serial and not e.rejected]
        target = None if withdraw or not earlier else earlier[-1]
        if not state.served or not (withdraw or (target and target.text in raw_texts(self.project))):
            with pytest.raises(UsageError):
                operations.rollback(self.gate, "payments", day, **asked)
            return
        result = operations.rollback(self.gate, "payments", day, **asked)
        if target:
            self.activate()
            target.used = self.project.now
        assert result.ok == bool(withdraw or self.passes(day, target))
        seen["rollbacks" if result.ok else "refused rollbacks"] += 1
        if result.ok:
            state.served.rejected = True
            self.serve(day, target)
            for each in state.landed:
                each.barred = True

    @rule(day=days)
    def pin_or_unpin(self, day):
        if len(self.pins) == 2:
            operations.unpin(self.gate, self.pins.popitem()[0])
        elif served := self.days[day].served:
            self.pins[operations.pin(self.gate, "payments", day, **SIGNED).id] = served
            seen["pins"] += 1

    @rule(hours=st.sampled_from([0, 70]))
    def gc(self, hours):
        self.project.wait(hours=hours)
        before = kept(self.project)
        operations.gc(self.gate)
        generations, raw, now = kept(self.project), raw_texts(self.project), self.project.now
        for day in self.days.values():
            for each in day.landed:
                if each is day.served or each in self.pins.values():
                    assert each.generation in generations and each.text in raw
                elif now - each.used > RETENTION and not self.project.events("pinned") and not each.waived_until:
                    assert each.generation not in generations and each.text not in raw
        seen["generations removed"] += len(before - generations)

    @invariant()
    def readers_get_what_the_model_serves(self):
        rows = sorted((key, day.served.id, day.served.amount) for key, day in self.days.items() if day.served)
        assert self.project.served("partition_key, id, amount") == rows
        seen["steps"] += 1

    @invariant()
    def nothing_is_served_that_the_contract_of_its_release_refuses(self):
        ledger = self.gate.store.ledger
        for key, day in self.days.items():
            if day.served:
                pointer = ledger.pointer("payments", key)
                floor = ledger.released_contract("payments", pointer.release).column("amount").minimum
                assert day.served.amount >= int(floor)
                waivers = [each for each in self.project.events("waived") if each.id in pointer.waivers]
                assert day.served.country == "NO" or any(pointer.at < each.expires for each in waivers)


@pytest.mark.proof
def test_the_gate_agrees_with_a_simple_model():
    # Shrinking would take many minutes, and the steps of a failure are printed anyway.
    size = settings(max_examples=8, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(GateAndModel, settings=size)
    print(dict(seen))
    for happened in ("published", "blocked", "rolled_back", "waivers", "approvals", "rollbacks", "pins"):
        assert seen[happened], happened
    assert seen["generations removed"]
