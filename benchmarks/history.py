"""Many small deliveries: a range of days, one more day, and one Dagster run among many contracts."""

import json
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path

from benchmarks import workload
from benchmarks.measuring import Command, expect, gate, interleaved, once, table
from benchmarks.rivals import CONTRACT

_FIRST, _ROWS = date(2015, 1, 1), 1000
_DAILY = f'source: {{path: "../incoming/{{partition}}/*.csv"}}\npartition: {{grain: daily, start: {_FIRST}}}\n'
_DAGSTER_RUN = """
import sys, dagster
from gate_pipeline.definitions import defs
with dagster.instance_for_test() as instance:
    job = defs.resolve_job_def("payments_gate")
    print(job.execute_in_process(instance=instance, partition_key=sys.argv[1]).success)
"""


def _day(number: int) -> date:
    return _FIRST + timedelta(days=number)


def _project(folder: Path, days: int, contracts: int = 1) -> dict[str, str]:
    """Write it anew, and return the settings that name it."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "contracts").mkdir(parents=True)
    for name in ("payments", *(f"other{number}" for number in range(1, contracts))):
        (folder / f"contracts/{name}.yaml").write_text(
            CONTRACT.read_text().replace("name: payments", f"name: {name}") + _DAILY
        )
    with workload.connect() as connection:
        for day in range(days):
            rows = workload.select(_ROWS, first=day * _ROWS, day=day)
            workload.write_csv(connection, rows, folder / f"incoming/{_day(day)}/payments.csv")
    return {"GATE_CONTRACTS": str(folder / "contracts"), "GATE_STORE": str(folder / "store")}


def _running(settings: dict[str, str], first: int, days: int, outcome: str = "published") -> Command:
    def verify(out: str) -> None:
        expect([json.loads(line)["outcome"] for line in out.splitlines()], [outcome] * days)

    span = ("--from", _day(first), "--to", _day(first + days - 1))
    return Command(gate("run", "payments", *span, "--format", "json"), verify, environment=settings)


def _in_dagster(settings: dict[str, str]) -> Command:
    arguments = [sys.executable, "-c", _DAGSTER_RUN, _FIRST]
    return Command(arguments, lambda out: expect(out, "True\n"), Path(settings["GATE_STORE"]), settings)


def days(work: Path, count: int, rounds: int) -> None:
    settings = _project(work / "days", count + 1)
    whole, again = once(_running(settings, 0, count)), once(_running(settings, 0, count, "unchanged"))
    one_more = once(_running(settings, count, 1))
    status = once(Command(gate("status"), lambda out: expect("serving" in out, True), environment=settings))
    projects = {str(contracts): _project(work / f"among-{contracts}", 1, contracts) for contracts in (1, 200)}
    runs = interleaved({name: _in_dagster(each) for name, each in projects.items()}, rounds)
    table(
        [f"Days of {_ROWS:,} rows, with a table-wide key", "cost", "ratio"],
        [
            [f"gate run over {count:,} days", whole, ""],
            ["the same again, with nothing changed", again, ""],
            ["one more day", one_more, ""],
            ["gate status", status, ""],
            [
                "one day's Dagster run",
                runs["1"],
                f"{runs['1'].seconds * count / whole.seconds:.0f} × a day of the range",
            ],
            ["the same among 200 contracts", runs["200"], f"{runs['200'].seconds / runs['1'].seconds:.2f} × alone"],
        ],
    )
