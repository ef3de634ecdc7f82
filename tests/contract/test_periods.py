from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.errors import UsageError

LATER = datetime(2025, 1, 1, tzinfo=UTC)


def calendar(grain, zone="Europe/Oslo", start="2024-01-01", freshness=None, **partition):
    document = {"name": "t", "owner": {"team": "a"}, "schema": [{"name": "n", "type": "int"}], "timezone": zone}
    document |= {"partition": {"grain": grain, "start": start, **partition}, "freshness": freshness}
    return Calendar(Contract.model_validate(document))


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/Santiago", "Asia/Kolkata"])
@pytest.mark.parametrize(("grain", "count"), [("hourly", 8784), ("daily", 366), ("weekly", 53), ("monthly", 12)])
def test_a_year_is_tiled_by_keys_that_sort_and_parse(zone, grain, count):
    dates = calendar(grain, zone)
    year = dates.between("2024-01", "2024-12", LATER + timedelta(days=9))
    assert len(year) == count
    assert all(a.end == b.start and a.key < b.key for a, b in pairwise(year))
    assert all(dates.parse(each.key) == each for each in year)


@pytest.mark.parametrize(
    ("zone", "months"), [("Europe/Oslo", ("03", "10")), ("America/Santiago", ("04", "09")), ("Asia/Kolkata", ("03",))]
)
def test_hourly_keys_are_those_of_dagster(zone, months):
    from dagster import HourlyPartitionsDefinition

    for month in months:
        ours = calendar("hourly", zone, f"2024-{month}-01").between(None, f"2024-{month}", LATER)
        theirs = HourlyPartitionsDefinition(start_date=ours[0].key, timezone=zone)
        assert [each.key for each in ours] == theirs.get_partition_keys(ours[-1].end)


@pytest.mark.parametrize(("key", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_a_day_follows_the_clocks(key, hours):
    day = calendar("daily").parse(key)
    assert day.end - day.start == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["2024-03-01-13:00", "2024-03-01T13", "2024-03-01 13:00:00", "2024-03-01T12:00+00:00"])
def test_an_hour_has_several_spellings(text):
    assert calendar("hourly").parse(text).key == "2024-03-01-13:00"


@pytest.mark.parametrize(
    ("grain", "text", "message"),
    [
        ("hourly", "2024-03-31-02:00", "skip 2024-03-31-02:00. The next hour is 2024-03-31-03:00"),
        ("hourly", "2024-03-01", "not an hourly partition. Write it like 2026-10-01-13:00"),
        ("daily", "2024-02-30", "not a daily partition"),
        ("daily", "2024-03", "not a daily partition"),
        ("daily", "../x", "not a daily partition"),
        ("daily", "2023-12-31", "they run from 2024-01-01 on"),
        ("daily", "2025-01-02", "has not begun"),
        ("weekly", "2024-01-10", "It lies in 2024-01-08"),
    ],
)
def test_a_wrong_key_says_what_is_right(grain, text, message):
    with pytest.raises(UsageError, match=message):
        calendar(grain).parse(text, LATER)


def test_a_range_keeps_within_the_contract_and_runs_forwards():
    dates = calendar("daily", end="2024-01-02")
    assert [each.key for each in dates.between("2023-01", "2024-06", LATER)] == ["2024-01-01", "2024-01-02"]
    with pytest.raises(UsageError, match="backwards"):
        dates.between("2024-01-02", "2024-01-01", LATER)


def test_a_delivery_is_due_only_on_its_days():
    dates = calendar("daily", freshness={"available_by": "9:00"}, days=["mon", "tue"], **{"except": ["2024-01-02"]})
    due = [dates.due(each) for each in dates.between(None, "2024-01-03", LATER)]
    assert due == [datetime(2024, 1, 2, 8, tzinfo=UTC), None, None]
