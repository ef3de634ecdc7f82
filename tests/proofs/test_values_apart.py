"""A dataset with `partition.by` behaves as one dataset for each value would, under seeded sequences of operations."""

import random
from collections import Counter

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from tests.support.project import failed
from tests.support.regions import orders
from tests.support.stores import problems

pytestmark = pytest.mark.proof

REGIONS = ("eu", "shop")
# Working days, which are each other's baseline.
DAYS = ("2024-05-27", "2024-05-28", "2024-05-29", "2024-05-30")
TIME = {
    "all": "grain: daily, start: 2024-05-27",
    "latest": "grain: daily, start: 2024-05-27, serve: latest",
    "none": "",
}
RULES = """
    volume: {max_deviation: 60%, baseline: 2}
    freshness: {sla_hours: 30}
    retention: {superseded_days: 0, quarantine_days: 0}
    rules: [{id: mix, distribution: {column: amount, max_shift: 50%, baseline: 2}}]
"""


class Twins:
    """The dataset `orders`, and for each region a dataset of that name which reads the same files."""

    def __init__(self, project, time):
        self.project, self.gate, self.timed = project, project.gate, bool(time)
        folder = "{partition}/" if time else ""
        by = ", ".join(filter(None, (time, f"by: {{region: [{', '.join(REGIONS)}]}}")))
        project.contract(orders(f"{{{by}}}", f"../in/{{region}}/{folder}*.csv"), RULES, name="orders")
        for region in REGIONS:
            text = orders(f"{{{time}}}", f"../in/{region}/{folder}*.csv", region).replace("partition: {}", "")
            project.contract(text, RULES, name=region)
        self.seen = Counter()

    def key(self, day, region):
        return f"{day}|{region}" if self.timed else region

    def both(self, day, region, act):
        """Do the same to the region's partition and to its twin's, and require the same answer."""
        answers = []
        for dataset, key in (("orders", self.key(day, region)), (region, day if self.timed else None)):
            try:
                answers.append(act(dataset, key))
            except GateError as error:
                answers.append(type(error).__name__)
        assert answers[0] == answers[1]
        self.seen[answers[0] if isinstance(answers[0], str) else answers[0][0]] += 1

    def run(self, dataset, key):
        report = self.gate.run(dataset, key)
        judged = [(rule.id, rule.status, rule.value) for rule in report.rules if rule.id.startswith(("volume", "mix"))]
        return report.outcome, failed(report), judged, report.serving and report.serving.rows

    def step(self, rng, number):
        day, region = rng.choice(DAYS), rng.choice(REGIONS)
        signed = {"owner": "me", "reason": f"step {number}"}
        action = rng.choices(["deliver", "rerun", "range", "rollback", "waive", "gc"], [10, 1, 1, 5, 3, 1])[0]
        if action == "deliver":
            amount, count = rng.choice([0, 1, 1, 2, 2, 3]), rng.choice([2, 3, 3, 3, 9])
            content = "id,amount\n" + "".join(f"{number}-{row},{amount}\n" for row in range(count))
            self.project.write(f"in/{region}/{day if self.timed else ''}/a.csv", content)
        if action in ("deliver", "rerun"):
            self.both(day, region, self.run)
        elif action == "range" and self.timed:
            together = operations.backfill(self.gate, "orders", day, DAYS[-1])
            apart = {r: operations.backfill(self.gate, r, day, DAYS[-1]) for r in REGIONS}
            expected = {self.key(each.partition, r): each.outcome for r in REGIONS for each in apart[r]}
            assert {each.partition: each.outcome for each in together} == expected
        elif action == "rollback":
            served = [pointer.partition for pointer in self.gate.store.ledger.served(region)]
            options = {"withdraw": rng.random() < 0.3, **signed}
            self.both(
                rng.choice(served or [day]),
                region,
                lambda *target: f"rollback {operations.rollback(self.gate, *target, **options).ok}",
            )
        elif action == "waive":
            options = {"rule": "volume.deviation", "expires": "2999-01-01", **signed}
            for refusal in operations.status(self.gate, region)[0].blocked:
                self.both(
                    refusal.partition, region, lambda *at: f"waived {len(operations.waive(self.gate, *at, **options))}"
                )
                self.both(refusal.partition, region, self.run)
        elif action == "gc":
            operations.gc(self.gate)
        self.project.wait(hours=rng.choice([0, 2, 9]))

    def compare(self):
        rows = sorted((*row, region) for region in REGIONS for row in self.project.served("id, amount", region))
        assert self.project.served("id, amount, region", "orders") == rows
        statuses = {status.dataset: status for status in operations.status(self.gate)}
        for facts in (lambda s: s.blocked, lambda s: s.rollbacks, lambda s: s.waivers, lambda s: s.timeliness.breaches):
            apart = sorted(self.key(each.partition, region) for region in REGIONS for each in facts(statuses[region]))
            assert sorted(each.partition for each in facts(statuses["orders"])) == apart


@pytest.mark.parametrize("kind", TIME)
def test_each_value_behaves_as_a_dataset_of_its_own(project, kind):
    twins, rng = Twins(project, TIME[kind]), random.Random(1)
    for region in REGIONS:  # So that all three come under the gate at one moment.
        twins.both(DAYS[0], region, twins.run)
    for number in range(32):
        twins.step(rng, number)
        twins.compare()
    assert problems(project) == []
    assert {"published", "blocked", "rollback True"} <= twins.seen.keys()
