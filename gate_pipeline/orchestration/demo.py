"""`gate demo`: the sample project's deliveries, in real Dagster runs."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stderr
from datetime import timedelta
from pathlib import Path
from textwrap import indent
from typing import Any

import dagster as dg

from gate_pipeline import operations
from gate_pipeline.common.text import plural
from gate_pipeline.errors import GateError
from gate_pipeline.files.listing import display_path
from gate_pipeline.files.locations import is_local, parse_location
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.orchestration import instance, jobs
from gate_pipeline.orchestration.assembly import Assembly
from gate_pipeline.records.events import Activated
from gate_pipeline.records.report import Report
from gate_pipeline.reports.text import one_line, report_text
from gate_pipeline.sample import sample_files, write_sample
from gate_pipeline.settings import Settings
from gate_pipeline.sources import offers
from gate_pipeline.sources.registry import source_of

_DEMO_FOLDER = "gate-demo"
_FIRST_DAY, _SWEDEN_DAY = "2026-10-01", "2026-10-06"
_REPAIRED_DAYS = ("2026-10-05", "2026-10-07")
_REFUSED_DAY = "2026-10-03"
_HELD_DAY = "2026-10-02"


def run_demo(settings: Settings, say: Callable[[str], None]) -> None:
    """Run the demo. It deletes nothing: run again, it makes further deliveries to the same store."""
    change_folder = ""
    if not _is_for_the_sample(settings):
        change_folder = f"cd {_DEMO_FOLDER} && "
        root = Path(_DEMO_FOLDER).resolve()
        settings = Settings.resolve(root / "contracts", root / "data/store", root / "data/store/ledger.sqlite")
        os.environ.pop("DAGSTER_HOME", None)
        say(f"The contracts or the store here are not the sample's, so the demo keeps to {_DEMO_FOLDER}/.")
    write_sample(settings.contracts.parent)
    os.environ.update(instance.environment(settings))
    gate = Gate(settings.contracts, settings.store, str(settings.ledger))
    with dg.DagsterInstance.get() as dagster:
        _Demo(gate, dagster, say).play()
    say(f"\nSee these runs in Dagster:  {change_folder}gate ui")
    say(f"The served table is {display_path(Path(settings.store, 'serving/payments'))}; try  gate status")


def _is_for_the_sample(settings: Settings) -> bool:
    """Whether the demo can run here without touching anybody's own contracts, files or data."""
    if not (is_local(parse_location(settings.store)) and isinstance(settings.ledger, Path)):
        return False
    root = settings.contracts.parent
    sample = sample_files()
    gate = Gate(settings.contracts, settings.store, settings.ledger)
    stored = (gate.store.ledger.last(name, Activated) for name in gate.store.ledger.datasets())
    present = {f"contracts/{file.name}" for file in gate.catalog.files()} if settings.contracts.exists() else set()
    return (
        settings.contracts.name == "contracts"
        and present <= sample.keys()
        and all(
            not (root / name).exists() or (root / name).read_bytes() == text.encode() for name, text in sample.items()
        )
        and all(active and active.contract.text in sample.values() for active in stored)
    )


class _Demo:
    def __init__(self, gate: Gate, instance: dg.DagsterInstance, say: Callable[[str], None]) -> None:
        self.gate = gate
        self.instance = instance
        self.say = say
        self.definitions = Assembly(gate, "gate", automate=True).build()
        ledger = gate.store.ledger
        self.earlier_releases = {name: ledger.release(name) for name in ledger.datasets()}

    def play(self) -> None:
        if self.earlier_releases:
            self.say("This store has been used before. What it already serves is shown as UNCHANGED.\n")
        self.say("1. The customers, and a good day of payments, are served.")
        self.run("customers", None, None, passes=True)
        self.run("payments", _FIRST_DAY, f"incoming/payments/{_FIRST_DAY}", passes=True)
        self.read()
        self.say("\n2. The day is delivered again, with a payment id twice. It is refused, and readers notice nothing.")
        self.run("payments", _FIRST_DAY, f"redelivered/{_FIRST_DAY}-duplicate", passes=False)
        self.read()
        self.say("\n3. The repaired file is published under a new attempt.")
        self.run("payments", _FIRST_DAY, f"redelivered/{_FIRST_DAY}-repaired", passes=True)
        self.read()
        self.say("\n4. One row breaks a quarantine rule. It is set aside, and the rest are served.")
        self.run("payments", "2026-10-04", None, passes=True)
        self.say("\n5. A file that lost rows does not add up to its producer's total.")
        self.run("payments", _SWEDEN_DAY, f"redelivered/{_SWEDEN_DAY}-short", passes=False)
        self.say("\n6. The whole file has a new country. Its owner waives that, for those rows, for a week.")
        self.run("payments", _SWEDEN_DAY, f"incoming/payments/{_SWEDEN_DAY}", passes=False)
        waiver = {"dataset": "payments", "partition": _SWEDEN_DAY, "rule": "country.enum", "where": "country = 'SE'"}
        signed = {"owner": "payments-eng", "reason": "Sweden launched early"}
        self.execute("gate_waive", waiver | signed | {"expires": f"{self.gate.store.now() + timedelta(days=7):%F}"})
        self.run("payments", _SWEDEN_DAY, None, passes=True)
        self.backfill()
        for day in _REPAIRED_DAYS:
            self.run("payments", day, f"redelivered/{day}-repaired", passes=True)
        heading = "8. Clicks are appended, a file at a time."
        story = "A bad file holds up no other, and is then replaced."
        self.feed("clicks", heading, story, "clicks-repaired/batch-002.csv", _FIRST_DAY)
        heading = "9. Changes to accounts are merged by key."
        story = "A file with a conflict holds up the next, until it is replaced."
        self.feed("accounts", heading, story, "accounts/0003.csv", None)
        [merged] = self.gate.store.ledger.served("accounts")
        self.say(f"   The merged table now has {plural(merged.rows, 'row')}.")
        self.release_together()
        repaired = display_path(self.folder(f"redelivered/{_REFUSED_DAY}-repaired"))
        if not operations.show(self.gate, "payments", _REFUSED_DAY).ok:
            self.say(f"\n{_REFUSED_DAY} is left refused, for you to explore. Its repaired files are in {repaired}.")

    def folder(self, name: str) -> Path:
        return self.gate.settings.contracts.parent / "data" / name

    def backfill(self) -> None:
        """Run all that is new at the source, which leaves the sensor of `gate ui` nothing to do."""
        store, contract = self.gate.store, self.gate.contract("payments")
        days = selection.with_new_files(store, contract)
        bad_days = {_REFUSED_DAY, *_REPAIRED_DAYS}.intersection(days)
        if len(bad_days) == 3:
            self.say("\n7. One backfill runs the days that are left. Three are refused, and two of those are repaired.")
        else:
            left = plural(len(days), "day") if days else "no day"
            self.say(f"\n7. A backfill finds {left} with new files. Two days get their repaired files.")
        self.execute("gate_backfill", {"dataset": "payments"}, passes=not bad_days)
        for day in days:
            self.say(f"   {one_line(self.report('payments', day))}")

    def release_together(self) -> None:
        """Run what is new of the release group, and then repair the member that holds it."""
        is_new = _HELD_DAY in selection.with_new_files(self.gate.store, self.gate.contract("order_lines"))
        story = "A bad line holds that day's orders, until it is repaired." if is_new else "Nothing of them is new."
        self.say(f"\n10. Orders and their lines are released together. {story}")
        repaired = {"order_lines_raw": {"config": {"files": [str(self.folder("redelivered/order_lines"))]}}}
        self.execute("gate_backfill", {"dataset": "orders"}, passes=not is_new)
        self.show_group()
        if is_new:
            self.execute(jobs.job_name("order_lines"), {"ops": repaired}, _HELD_DAY)
            self.show_group()

    def show_group(self) -> None:
        for dataset in ("order_lines", "orders"):
            self.say(f"   {one_line(self.report(dataset, _HELD_DAY))}")

    def feed(self, dataset: str, heading: str, story: str, repaired: str, partition: str | None) -> None:
        """Run what is new of a feed, and then repair its bad file."""
        bad = Path(repaired).name
        names = [offer.name for offer in offers.pending(self.gate.store, self.gate.contract(dataset))]
        self.say(f"\n{heading} {story if bad in names else 'A file that was served before adds nothing.'}")
        self.execute("gate_backfill", {"dataset": dataset}, passes=bad not in names)
        for name in names:
            self.say(f"   {one_line(self.report(dataset, delivery=name))}")
        config = {"files": [str(self.folder(f"redelivered/{repaired}"))]}
        self.execute(jobs.job_name(dataset), {"ops": {f"{dataset}_raw": {"config": config}}}, partition)
        self.say(f"   {one_line(self.report(dataset, delivery=bad))}")

    def run(self, dataset: str, partition: str | None, folder: str | None, passes: bool) -> None:
        # The source's own files must be landed from there once, or the sensor would deliver them over what follows.
        at_source = folder == f"incoming/{dataset}/{partition}"
        is_new = at_source and source_of(self.gate.store, self.gate.contract(dataset)).has_new(partition or "")
        files = [str(self.folder(folder))] if folder and not is_new else []
        config = {"ops": {f"{dataset}_raw": {"config": {"files": files}}}}
        self.execute(jobs.job_name(dataset), config, partition, passes)
        self.say(indent(report_text(self.report(dataset, partition)), "   "))

    def report(self, dataset: str, partition: str | None = None, delivery: str | None = None) -> Report:
        """The last attempt's report. What was released before this demo began has not been published by it."""
        report = operations.show(self.gate, dataset, partition, delivery=delivery)
        if report.ok and report.serving and report.serving.release <= self.earlier_releases.get(dataset, 0):
            return report.model_copy(update={"outcome": "unchanged"})
        return report

    def execute(self, name: str, config: dict[str, Any], partition: str | None = None, passes: bool = True) -> None:
        job = self.definitions.resolve_job_def(name)
        # Dagster's console log would drown the demo's output. It is all in the UI afterwards.
        with redirect_stderr(io.StringIO()):
            result = job.execute_in_process(config, self.instance, partition, raise_on_error=False)
        if result.success != passes:
            causes = [event.step_failure_data.error for event in result.get_step_failure_events()]
            why = "".join(error.message for error in causes if error) or "it passed, but should have been refused"
            raise GateError(f"The demo's run of {name} did not go as expected: {why}")

    def read(self) -> None:
        select = f"SELECT count(*) AS n, sum(amount) AS total FROM payments WHERE partition_key = '{_FIRST_DAY}'"
        [row] = operations.query(self.gate, select).to_pylist()
        self.say(f"   A reader's query for {_FIRST_DAY}: {row['n']} payments, {row['total']:,} in all.")
