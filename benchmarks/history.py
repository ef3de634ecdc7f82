"""Many small deliveries: a range of days, one more day, and one Dagster run among many contracts."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks import workload
from benchmarks.measuring import Command, expect, gate, interleaved, once, table, typical
from benchmarks.rivals import CONTRACT

_FIRST, _ROWS = date(2015, 1, 1), 1000
_DAILY = f'source: {{path: "../incoming/{{partition}}/*.csv"}}\npartition: {{grain: daily, start: {_FIRST}}}\n'
# As Dagster's run worker does it: load the code location, and ask it for the one job.
_DAGSTER_RUN = """
import sys, dagster
from dagster._core.definitions.reconstruct import ReconstructableRepository
location = ReconstructableRepository.for_module("gate_pipeline.definitions", "repository")
with dagster.DagsterInstance.get() as instance:
    job = location.get_reconstructable_job("payments_gate")
    print(dagster.execute_job(job, instance, tags={"dagster/partition": sys.argv[1]}).success)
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


def _in_dagster(settings: dict[str, str], day: int) -> Command:
    home = Path(settings["GATE_STORE"]).with_name("dagster")
    home.mkdir(exist_ok=True)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    arguments = [sys.executable, "-c", _DAGSTER_RUN, _day(day)]
    return Command(arguments, lambda out: expect(out, "True\n"), environment=settings | {"DAGSTER_HOME": str(home)})


def _status(settings: dict[str, str]) -> Command:
    return Command(gate("status"), lambda out: expect("serving" in out, True), environment=settings)


def days(work: Path, count: int, rounds: int) -> None:
    settings = _project(work / "days", count)
    whole, again = once(_running(settings, 0, count)), once(_running(settings, 0, count, "unchanged"))
    projects = [_project(work / f"among-{contracts}", 1 + rounds, contracts) for contracts in (1, 200)]
    # The first day creates the store and Dagster's instance, and is not counted.
    turns = [[once(_in_dagster(each, day)) for each in projects] for day in range(1 + rounds)]
    load = "from gate_pipeline.definitions import defs; print(len(defs.get_repository_def().get_all_jobs()))"
    loading = [once(Command([sys.executable, "-c", load], int, environment=each)) for each in projects]
    alone, among = (typical(costs) for costs in zip(*turns[1:], strict=True))
    table(
        [f"Days of {_ROWS:,} rows, with a table-wide key", "cost", "ratio"],
        [
            [f"gate run over {count:,} days", whole, ""],
            ["the same again, with nothing changed", again, ""],
            [
                "one day's Dagster run",
                alone,
                f"{alone.seconds * count / whole.seconds:.0f} × a day of the range",
            ],
            ["the same among 200 contracts", among, f"{among.seconds / alone.seconds:.2f} × alone"],
            ["loading every definition of 200 contracts", loading[1], f"{loading[0].seconds:.1f} s for one"],
        ],
    )


def years(work: Path, count: int, rounds: int) -> None:
    """One more day, and `gate status`, as the served table grows."""
    projects = {served: _project(work / f"served-{served}", served + 2 * rounds) for served in (10, count)}
    contracts = [Path(settings["GATE_CONTRACTS"]) / "payments.yaml" for settings in projects.values()]
    keyed = contracts[0].read_text()
    for path, (served, settings) in zip(contracts, projects.items(), strict=True):
        path.write_text(keyed.replace("unique: true", "unique: partition"))
        once(_running(settings, 0, served))

    def one_more(after: int) -> list[float]:
        turns = range(after, after + rounds)
        costs = [[once(_running(each, served + at, 1)).seconds for served, each in projects.items()] for at in turns]
        return [median(seconds) for seconds in zip(*costs, strict=True)]

    found = {"one more day": one_more(0)}
    statuses = interleaved({str(served): _status(each) for served, each in projects.items()}, rounds)
    found["gate status"] = [cost.seconds for cost in statuses.values()]
    for path, settings in zip(contracts, projects.values(), strict=True):
        path.write_text(keyed)
        once(Command(gate("approve", "payments", "--owner", "bench", "--reason", "key"), len, environment=settings))
    found["one more day, with a table-wide key"] = one_more(rounds)
    looking = Command(gate("run", "payments"), lambda out: expect(out, ""))
    idle = {str(served): replace(looking, environment=each) for served, each in projects.items()}
    found["looking for new files, as the sensor does"] = [cost.seconds for cost in interleaved(idle, rounds).values()]
    rows = [[name, f"{few:.1f} s", f"{many:.1f} s", f"{many / few:.2f}"] for name, (few, many) in found.items()]
    table(["Days served", "10", f"{count:,}", "ratio"], rows)
