"""Many small deliveries: a range of days, one more day, and one Dagster run among many contracts."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks import workload
from benchmarks.rivals import CONTRACT
from benchmarks.timing import Command, expect, gate, measure, measure_in_turns, print_table, typical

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


def _write_project(folder: Path, days: int, contracts: int = 1) -> dict[str, str]:
    """Write a fresh project, and return the settings that name it."""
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


def _run_command(settings: dict[str, str], first: int, days: int, outcome: str = "published") -> Command:
    def verify(out: str) -> None:
        expect([json.loads(line)["outcome"] for line in out.splitlines()], [outcome] * days)

    span = ("--from", _day(first), "--to", _day(first + days - 1))
    return Command(gate("run", "payments", *span, "--format", "json"), verify, environment=settings)


def _dagster_command(settings: dict[str, str], day: int) -> Command:
    home = Path(settings["GATE_STORE"]).with_name("dagster")
    home.mkdir(exist_ok=True)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    arguments = [sys.executable, "-c", _DAGSTER_RUN, _day(day)]
    return Command(arguments, lambda out: expect(out, "True\n"), environment=settings | {"DAGSTER_HOME": str(home)})


def _status_command(settings: dict[str, str]) -> Command:
    return Command(gate("status"), lambda out: expect("serving" in out, True), environment=settings)


def days(work: Path, count: int, rounds: int) -> None:
    settings = _write_project(work / "days", count)
    whole, again = measure(_run_command(settings, 0, count)), measure(_run_command(settings, 0, count, "unchanged"))
    projects = [_write_project(work / f"among-{contracts}", 1 + rounds, contracts) for contracts in (1, 200)]
    # The first day creates the store and Dagster's instance, and is not counted.
    turns = [[measure(_dagster_command(project, day)) for project in projects] for day in range(1 + rounds)]
    load = "from gate_pipeline.definitions import defs; print(len(defs.get_repository_def().get_all_jobs()))"
    loading = [measure(Command([sys.executable, "-c", load], int, environment=project)) for project in projects]
    alone, among = (typical(costs) for costs in zip(*turns[1:], strict=True))
    print_table(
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
    projects = {served: _write_project(work / f"served-{served}", served + 2 * rounds) for served in (10, count)}
    contracts = [Path(settings["GATE_CONTRACTS"]) / "payments.yaml" for settings in projects.values()]
    keyed = contracts[0].read_text()
    for path, (served, settings) in zip(contracts, projects.items(), strict=True):
        path.write_text(keyed.replace("unique: true", "unique: partition"))
        measure(_run_command(settings, 0, served))

    def one_more(after: int) -> list[float]:
        turns = range(after, after + rounds)
        costs = [
            [measure(_run_command(project, served + turn, 1)).seconds for served, project in projects.items()]
            for turn in turns
        ]
        return [median(seconds) for seconds in zip(*costs, strict=True)]

    timings = {"one more day": one_more(0)}
    statuses = measure_in_turns({str(served): _status_command(project) for served, project in projects.items()}, rounds)
    timings["gate status"] = [cost.seconds for cost in statuses.values()]
    for path, settings in zip(contracts, projects.values(), strict=True):
        path.write_text(keyed)
        measure(Command(gate("approve", "payments", "--owner", "bench", "--reason", "key"), len, environment=settings))
    timings["one more day, with a table-wide key"] = one_more(rounds)
    looking = Command(gate("run", "payments"), lambda out: expect(out, ""))
    idle = {str(served): replace(looking, environment=project) for served, project in projects.items()}
    timings["looking for new files, as the sensor does"] = [
        cost.seconds for cost in measure_in_turns(idle, rounds).values()
    ]
    rows = [[name, f"{few:.1f} s", f"{many:.1f} s", f"{many / few:.2f}"] for name, (few, many) in timings.items()]
    print_table(["Days served", "10", f"{count:,}", "ratio"], rows)
