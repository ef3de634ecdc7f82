"""A search of the source finds every partition that has something new, at little cost for those that have not."""

import os
import time

import pytest

from gate_pipeline.files import stamps
from gate_pipeline.files.s3 import objects
from gate_pipeline.operations.pending import search
from gate_pipeline.sources.registry import source_of
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, payments

DAILY = "{grain: daily, start: 2024-03-01}"
LAYOUTS = [
    ("{partition}/*", DAILY, ["2024-03-01/a.csv", "2024-03-02/sub/b.csv", "2024-03-03/c.part", "2023-01-01/a.csv"]),
    ("p_{year}{month}{day}.csv", DAILY, ["p_20240301.csv", "p_20240302.csv", "p_20241399.csv", "q_20240303.csv"]),
    ("*/{partition}/**/*.csv", DAILY, ["x/2024-03-01/a.csv", "y/2024-03-02/z/a.csv", "_tmp/2024-03-03/a.csv"]),
    ("*_{partition}*.csv", DAILY, ["a_2024-03-01.csv", "a_2024-03-02_2024-03-03.csv"]),
    ("_in/dt={partition}", DAILY, ["_in/dt=2024-03-01/a.csv", "_in/dt=2024-03-02/b/c.csv", "_in/dt=2999-01-01/a"]),
    ("{year}/{month}/*.csv", "{grain: monthly, start: 2024-03-01}", ["2024/03/a.csv", "2024/04/a.csv"]),
    (
        "{region}/{partition}.csv",
        "{grain: daily, start: 2024-03-01, by: {region: [eu, us]}}",
        ["eu/2024-03-01.csv", "us/2024-03-02.csv", "asia/2024-03-01.csv"],
    ),
]


@pytest.fixture(autouse=True)
def quick_stamps(monkeypatch):
    monkeypatch.setattr(stamps, "_QUIET_NS", -(10**9))


def leads(site, after=""):
    return list(source_of(site.gate.store, site.gate.contract("payments")).search(after))


def named(steps):
    return {step.found for step in steps if step.found}


@pytest.mark.parametrize(("path", "partition", "files"), LAYOUTS)
def test_a_search_finds_what_a_run_would_and_goes_on_from_any_step(site, path, partition, files):
    site.contract(f"""
        name: payments
        owner: {{team: t}}
        source: {{path: "../incoming/payments/{path}"}}
        partition: {partition}
        schema: [{{name: id, type: string}}, {{name: region, type: string}}]
    """)
    for name in files:
        site.deliver(f"id\n{name}\n", None, name=name)
    source = source_of(site.gate.store, site.gate.contract("payments"))
    new = set(filter(source.has_new, source.partitions()))
    steps = leads(site)
    assert len(new) >= 2 and new <= named(steps)
    for number, step in enumerate(steps, 1):
        assert named(steps[:number]) | named(leads(site, step.position)) == named(steps)
    assert leads(site, steps[-1].position) == []
    for key in named(steps):
        site.gate.land("payments", key)
    assert named(leads(site)) == set()


@pytest.mark.parametrize(
    ("path", "by", "name", "key"),
    [
        ("*{year}{month}{day}*.csv", "", "shop7720240302120000.csv", DAY2),
        ("**/{partition}/*", "", f"{DAY}/{DAY2}/{DAY3}/a.csv", DAY2),
        ("**/{partition}", "", f"{DAY}/{DAY2}/{DAY3}/a.csv", DAY2),
        ("*{partition}*/{partition}*", "", f"{DAY}_{DAY2}_{DAY3}/{DAY2}.csv", DAY2),
        ("{partition}/*{region}*", ", by: {region: [eu, US]}", f"{DAY}/bus_eu_bus.csv", f"{DAY}|eu"),
    ],
)
def test_a_placeholder_after_a_wildcard_is_found_wherever_it_fits(project, path, by, name, key):
    project.contract(f"""
        name: payments
        owner: {{team: t}}
        source: {{path: "../incoming/payments/{path}"}}
        partition: {{grain: daily, start: 2024-03-01{by}}}
        schema: [{{name: id, type: string}}, {{name: region, type: string}}]
    """)
    project.deliver("id\na\n", None, name=name)
    source = source_of(project.gate.store, project.gate.contract("payments"))
    found = named(leads(project))
    assert key in found and source.has_new(key)
    assert all(source.has_new(each) for each in found if not by)


def test_a_file_that_is_added_rewritten_or_renamed_is_found_among_those_that_landed(project):
    project.contract()
    files = {day: project.deliver(payments(day), day) for day in (DAY, DAY2, DAY3, "2024-03-04")}
    for day in files:
        project.gate.run("payments", day)
    time.sleep(0.02)  # Longer than a step of the clock that stamps files.
    project.deliver(payments("late"), DAY, name="late.csv")
    before = files[DAY2].stat()
    files[DAY2].write_text(payments(DAY3))
    os.utime(files[DAY2], ns=(before.st_atime_ns, before.st_mtime_ns))
    files[DAY3].rename(files[DAY3].with_suffix(".tsv"))
    pending = pending_runs(project.gate.store, project.gate.contract("payments"), 0, time.time() + 1)
    assert [run.partition for run in pending] == [DAY, DAY2, DAY3]


@pytest.mark.services
def test_an_idle_search_makes_one_request_for_a_page_of_objects(shared, s3_line, monkeypatch):
    monkeypatch.setattr(objects, "PAGE_KEYS", 10)
    shared.contract()
    for number in range(1, 26):
        shared.deliver(payments(number), f"2024-03-{number:02}")
        shared.gate.land("payments", f"2024-03-{number:02}")
    requests = []
    s3_line.lose = requests.append
    assert named(leads(shared)) == set()
    assert sum(sent.count(b" HTTP/1.1\r\n") for sent in requests) == 3


def test_a_folder_that_cannot_be_listed_hides_no_other_partition(project):
    project.contract()
    project.deliver(payments("a"), DAY2).parent.with_name(DAY).symlink_to("nowhere")
    steps = search(project.gate.store, project.gate.contract("payments"), 0, time.time() + 1)
    assert [step.found.partition for step in steps if step.found] == [DAY, DAY2]
