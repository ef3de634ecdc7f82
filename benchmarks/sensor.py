"""An idle tick of the delivery sensor, over a source whose partitions have all been published."""

import hashlib
import shutil
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.timing import Command, expect, measure, print_table
from gate_pipeline import Gate
from gate_pipeline.files.stamps import stamp_of
from gate_pipeline.ledger.database import events, pointers
from gate_pipeline.ledger.ledger import chain_hash, index_columns, pointer_row
from gate_pipeline.records.events import Activated, Event, Landed, RawFile, Released

_FIRST = datetime(2012, 1, 1, tzinfo=UTC)
_CONTRACT = """
name: readings
owner: {team: bench}
source: {path: "../incoming/{year}/{month}/{day}/{hour}/*.csv"}
partition: {grain: hourly, start: 2012-01-01}
schema: [{name: id, type: integer}]
"""
_TICK = """
import time, dagster
from gate_pipeline.definitions import defs
repository = defs.get_repository_def()
context = dagster.build_sensor_context(dagster.DagsterInstance.ephemeral(), repository_def=repository)
began, used = time.perf_counter(), time.process_time()
tick = repository.get_sensor_def("gate_deliveries").evaluate_tick(context)
print(time.perf_counter() - began, time.process_time() - used, len(tick.run_requests), tick.skip_message, sep="|")
"""


def _hour(number: int) -> datetime:
    return _FIRST + timedelta(hours=number)


def _file(folder: Path, number: int) -> Path:
    return folder / f"incoming/{_hour(number):%Y/%m/%d/%H}/readings.csv"


def _write_project(folder: Path, count: int) -> None:
    """Publish the first hour, and give each other hour's file a copy of its events. The sensor reads nothing else."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "contracts").mkdir(parents=True)
    (folder / "contracts/readings.yaml").write_text(_CONTRACT)
    for number in range(count):
        file = _file(folder, number)
        file.parent.mkdir(parents=True)
        file.write_text(f"id\n{number}\n")
    time.sleep(2)  # A file that was written just now gets no stamp.
    gate = Gate(folder / "contracts", folder / "store")
    expect(gate.run("readings", f"{_FIRST:%Y-%m-%d-%H:%M}").outcome, "published")
    ledger = gate.store.ledger
    first = [entry.event for entry in ledger.history("readings") if not isinstance(entry.event, Activated)]
    position, link = ledger.head("readings")
    with ledger.transaction() as connection:
        for start in range(1, count, 1000):
            rows, moves = [], []
            for number in range(start, min(start + 1000, count)):
                for event in _copies(first, _file(folder, number), number):
                    position, body = position + 1, event.body()
                    link = chain_hash(link, "readings", position, event.kind, body)
                    row = {"dataset": "readings", "number": position, "body": body, "hash": link}
                    rows.append(row | index_columns(event))
                    if isinstance(event, Released):
                        moves += [pointer_row("readings", pointer) for pointer in event.pointers]
            connection.execute(events.insert(), rows)
            connection.execute(pointers.insert(), moves)
    (folder / "ready").touch()


def _copies(first: list[Event], file: Path, number: int) -> Iterator[Event]:
    own = {"partition": f"{_hour(number):%Y-%m-%d-%H:%M}", "generation": f"{number:016x}", "attempt": f"{number:016x}"}
    for event in first:
        update: dict[str, object] = {name: value for name, value in own.items() if hasattr(event, name)}
        if isinstance(event, Landed):
            content = file.read_bytes()
            sha256 = hashlib.sha256(content).hexdigest()
            update["files"] = (RawFile(name=file.name, sha256=sha256, bytes=len(content), stamp=stamp_of(file.stat())),)
        if isinstance(event, Released):
            update["release"] = number + 1
            update["pointers"] = (event.pointers[0].model_copy(update=own | update),)
        yield event.model_copy(update=update)


def _tick(folder: Path, runs: int) -> tuple[float, float]:
    """The seconds and CPU seconds of one tick in a new process, which must search everything and ask for `runs`."""
    outputs: list[str] = []
    settings = {"GATE_CONTRACTS": str(folder / "contracts"), "GATE_STORE": str(folder / "store")}
    measure(Command([sys.executable, "-c", _TICK], outputs.append, environment=settings | {"GATE_SETTLE_SECONDS": "1"}))
    seconds, cpu, requests, skipped = outputs[0].strip().split("|")
    expect((int(requests), skipped), (runs, "None" if runs else "Nothing is new."))
    return float(seconds), float(cpu)


def idle_tick(work: Path, count: int, rounds: int) -> None:
    folder = work / f"sensor-{count}"
    if not (folder / "ready").exists():
        _write_project(folder, count)
    late = _file(folder, count // 2).with_name("late.csv")
    late.unlink(missing_ok=True)
    idle = [median(costs) for costs in zip(*(_tick(folder, 0) for _ in range(rounds)), strict=True)]
    late.write_text("id\n-1\n")
    time.sleep(1)  # Until it has settled.
    ticks = {"nothing is new": idle, "one old partition has a new file": _tick(folder, 1)}
    late.unlink()
    rows = [[name, f"{seconds:.1f} s", f"{cpu:.1f} s"] for name, (seconds, cpu) in ticks.items()]
    print_table([f"A sensor tick over {count:,} partitions on disk", "time", "CPU"], rows)
