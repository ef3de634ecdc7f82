"""Promise 7 with writers, clean-up and readers all at once. PROOF_RELEASES sets the length; `-s` shows the figures."""

import os
import random
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest

from gate_pipeline import Gate, operations
from gate_pipeline.operations.retention import READERS_GRACE
from tests.support.observers import CONTRACT, READERS, TABLES, delivery, events, rows_of, shown
from tests.support.processes import CONTEXT, PATIENCE, started, succeed

pytestmark = pytest.mark.proof

RELEASES = int(os.environ.get("PROOF_RELEASES", "40"))
WRITERS = 4
DAYS = [f"2024-03-{day:02}" for day in range(1, 9)]
#: Clean-up's clock runs ahead by all the rest of its hour.
GRACE = timedelta(seconds=10)
LIMIT = PATIENCE + 5 * RELEASES


def _gate(root, ahead=timedelta()):
    return Gate(root / "contracts", root / "data/store", clock=lambda: datetime.now(UTC) + ahead)


def _publish(gate, root, day, token, bad=False):
    (file := root / f"{token}.csv").write_text(delivery(token, bad))
    report = gate.run("payments", day, file)
    return {"day": day, "token": token, "bad": bad, "outcome": report.outcome, "generation": report.generation}


def _rounds(stop, pause):
    """Until told to stop, and at most for the test's limit."""
    for _ in range(int(LIMIT / pause)):
        if stop.wait(pause):
            return
        yield
    raise TimeoutError


def _write(root, writer, released, collected):
    """Deliver to days that the other writers use too, until there are enough releases and clean-up has had work."""
    gate, chance, runs, deadline = _gate(root), random.Random(writer), [], time.monotonic() + LIMIT
    for turn in range(RELEASES + 1000):
        if (released.value >= RELEASES and collected.is_set()) or time.monotonic() > deadline:
            break
        runs.append(_publish(gate, root, chance.choice(DAYS), f"w{writer}t{turn}", bad=turn % 10 == 3))
        with released.get_lock():
            released.value += runs[-1]["outcome"] == "published"
    return runs


def _collect(root, stop, collected):
    gate, removed, passes = _gate(root, READERS_GRACE - GRACE), Counter(), 0
    for _ in _rounds(stop, 3):
        removed.update(each.kind for each in operations.gc(gate))
        passes += 1
        if removed["replaced copy"] and removed["generation"]:
            collected.set()
    return passes, removed


def _read(store, read, stop):
    """The number of reads, and each table's contents whenever they changed. A failed read ends the job."""
    seen, reads = {table: [] for table in TABLES}, 0
    for table, _ in zip(cycle(TABLES), _rounds(stop, 0.25), strict=False):
        rows = read(store, table)
        reads += 1
        if [rows] != seen[table][-1:]:
            seen[table].append(rows)
    return reads, seen


def _states(releases, runs):
    """What each release serves, by the ledger."""
    tokens, states = {run["generation"]: run["token"] for run in runs}, [{}]
    for release in releases:
        states.append(states[-1] | {each["partition"]: tokens[each["generation"]] for each in release["pointers"]})
    return states[1:]


def test_promise_7_readers_see_whole_releases_among_four_writers_and_gc(project):
    project.contract(CONTRACT)
    root, store = project.root, project.store
    runs = [_publish(_gate(root), root, DAYS[0], "first")]
    released, stop, collected = CONTEXT.Value("i", 1), CONTEXT.Event(), CONTEXT.Event()
    with ExitStack() as stack:
        readers = [stack.enter_context(started(_read, store, read, stop)) for read in READERS]
        collector = stack.enter_context(started(_collect, root, stop, collected))
        writers = [stack.enter_context(started(_write, root, n, released, collected)) for n in range(WRITERS)]
        written = [writer.result(LIMIT + PATIENCE) for writer in writers]
        stop.set()
        (passes, removed), readings = collector.result(), [reader.result() for reader in readers]
    runs += [run for each in written for run in each]
    assert all(written)
    assert removed["replaced copy"] and removed["generation"]

    # No release is lost, repeated, or of a refused delivery, and none puts an earlier landing over a later one.
    releases = events(store, "released")
    pointers = [pointer for release in releases for pointer in release["pointers"]]
    assert len(releases) >= RELEASES
    assert [release["release"] for release in releases] == list(range(1, len(releases) + 1))
    assert Counter(p["generation"] for p in pointers) == Counter(
        run["generation"] for run in runs if run["outcome"] == "published"
    )
    for run in runs:
        assert run["outcome"] in ("superseded", "blocked" if run["bad"] else "published"), run
    landing_of = {built["generation"]: built["landing"] for built in events(store, "built")}
    for day in DAYS:
        landings = [pointer["landing"] for pointer in pointers if pointer["partition"] == day]
        assert landings == sorted(set(landings))
        good = [landing_of[run["generation"]] for run in runs if run["day"] == day and not run["bad"]]
        assert landings[-1:] == sorted(good)[-1:]

    # Each read is, row for row, the whole table of one release; and no reader goes back to an earlier one.
    states, distinct = _states(releases, runs), set()
    for table in TABLES:
        numbers = {rows_of(state, table): number for number, state in enumerate(states)}
        for _, seen in readings:
            assert [rows for rows in seen[table] if rows not in numbers] == []
            order = [numbers[rows] for rows in seen[table]]
            assert len(order) > 1
            assert order == sorted(order)
            distinct.update(order)
    shown(store, states[-1])
    succeed(root, "verify")
    reads = {read.__name__: count for read, (count, _) in zip(READERS, readings, strict=True)}
    print(f"\n{len(releases)} releases from {len(runs)} runs {dict(Counter(run['outcome'] for run in runs))}")
    print(f"reads {reads} saw {len(distinct)} releases; {passes} passes of gc removed {dict(removed)}")
