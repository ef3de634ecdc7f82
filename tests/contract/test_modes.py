"""What every delivery mode must do. A new mode gets a contract in CONTRACTS."""

from dataclasses import dataclass

import pytest

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import MODES, mode_of
from gate_pipeline.contract.partitions import partition_option, partitioning_of
from gate_pipeline.contract.units import delivery_of, delivery_unit, unit_label

DAILY = {"grain": "daily", "start": "2024-03-01"}
DAYS = ["2024-03-01", "2024-03-02", "2024-03-03"]
DELIVERIES = [delivery_unit(name) for name in ("2024-03-01", "eu", "a|b/c.csv")]
#: The keys of a contract, and some units that it takes.
CONTRACTS = [
    ({}, [""]),
    ({"partition": DAILY}, DAYS),
    ({"partition": DAILY | {"serve": "latest"}}, DAYS),
    ({"partition": {"by": {"region": ["eu", "us"]}}}, ["eu", "us"]),
    ({"delivery": {"mode": "append"}}, DELIVERIES),
    ({"delivery": {"mode": "append"}, "partition": DAILY}, DELIVERIES),
    ({"delivery": {"mode": "append"}, "partition": {"by": {"region": ["eu", "us"]}}}, DELIVERIES),
    ({"delivery": {"mode": "merge", "key": ["id"], "sequence": "lsn"}}, DELIVERIES),
]


@dataclass(frozen=True)
class Served:
    unit: str


def contract_with(keys):
    schema = [{"name": name, "type": "integer"} for name in ("id", "lsn")]
    return Contract.model_validate({"name": "feed", "owner": {"team": "web"}, "schema": schema, **keys})


def test_every_mode_is_tried():
    assert {mode_of(contract_with(keys)).name for keys, _ in CONTRACTS} == set(MODES)


@pytest.mark.parametrize(("keys", "units"), CONTRACTS)
class TestEveryMode:
    def test_it_takes_partitions_or_deliveries_but_never_both(self, keys, units):
        mode = mode_of(contract_with(keys))
        assert all(map(mode.takes, units))
        assert not any(map(mode.takes, ["", "eu", *DAYS] if mode.by_delivery else DELIVERIES))

    def test_a_unit_takes_the_place_of_its_own_earlier_release(self, keys, units):
        contract = contract_with(keys)
        mode, served = mode_of(contract), list(map(Served, units))
        assert mode.staying(served, []) == served
        for unit in units:
            others = [each for each in served if each.unit != unit]
            assert mode.staying(served, [unit]) == (others if mode.combines_units else [])

    def test_readers_get_a_unit_itself_unless_it_is_merged(self, keys, units):
        mode = mode_of(contract_with(keys))
        assert [mode.served_as(unit) for unit in units] == ([""] * len(units) if mode.name == "merge" else units)

    def test_a_delivery_is_never_taken_for_a_partition(self, keys, units):
        contract = contract_with(keys)
        assert [partitioning_of(contract).find(unit) for unit in DELIVERIES] == [None] * len(DELIVERIES)
        assert mode_of(contract).staying(map(Served, ["", "eu", *DAYS]), DELIVERIES) == list(
            map(Served, ["", "eu", *DAYS])
        )

    def test_only_replace_can_be_left_and_only_for_append(self, keys, units):
        mode = mode_of(contract_with(keys))
        for earlier in (mode_of(contract_with(other)) for other, _ in CONTRACTS):
            allowed = earlier.name == mode.name or (earlier.name, mode.name) == ("replace", "append")
            assert mode.may_follow(earlier) == allowed


def test_a_name_is_shown_quoted_and_without_personal_data():
    assert (delivery_of(delivery_unit("a b.csv")), delivery_of("2024-03-01")) == ("a b.csv", None)
    assert partition_option(delivery_unit("a b.csv")) == " --delivery 'a b.csv'"
    labels = {unit_label(delivery_unit(f"in/{who}@example.com.csv")) for who in ("ann", "bob")}
    assert len(labels) == 2
    assert not any("example" in label for label in labels)
