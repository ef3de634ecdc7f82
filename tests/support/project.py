"""A project in a temporary folder: contracts, incoming files, a real store, and a clock that tests move."""

import io
import json
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import duckdb

from gate_pipeline import Gate, check
from gate_pipeline.cli import main

# In the past, so that commands, which read the real clock, find these days begun.
DAY, DAY2, DAY3 = "2024-03-01", "2024-03-02", "2024-03-03"

PAYMENTS = """
    name: payments
    owner: {team: payments-eng}
    source: {path: "../incoming/payments/{partition}/*"}
    partition: {grain: daily, start: 2024-03-01}
    schema:
      - {name: id, type: string, required: true, unique: true}
      - {name: amount, type: "decimal(12,2)", required: true, minimum: 0.01}
"""


def payments(*ids, amount="5.00"):
    """A file for the PAYMENTS contract."""
    return "id,amount\n" + "".join(f"{each},{amount}\n" for each in ids)


def failed(report):
    """The ids of the rules that failed or errored by themselves."""
    return [rule.id for rule in report.rules if rule.status in ("failed", "errored") and not rule.cause]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Project:
    def __init__(self, root):
        self.root, self.store = root, root / "data/store"
        self.now = datetime(2024, 6, 1, 12, tzinfo=UTC)
        (root / "contracts").mkdir(parents=True, exist_ok=True)
        self.gate = Gate(root / "contracts", self.store, clock=lambda: self.now)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def contract(self, *parts, name="payments"):
        """Write a contract from pieces of YAML, each dedented by itself. The default is PAYMENTS."""
        text = "".join(dedent(part).strip("\n") + "\n" for part in parts or [PAYMENTS])
        return self.write(f"contracts/{name}.yaml", text)

    def deliver(self, content, partition=DAY, dataset="payments", name="payments.csv"):
        return self.write(f"incoming/{dataset}/{partition or ''}/{name}", content)

    def run(self, content, partition=DAY, dataset="payments", name="payments.csv"):
        """Deliver to the source, and run."""
        self.deliver(content, partition, dataset, name)
        return self.gate.run(dataset, partition)

    def check(self, content, partition=None, dataset="payments", name="payments.csv"):
        return check(self.write(name, content), self.gate.contract(dataset), partition=partition)

    def wait(self, **span):
        self.now += timedelta(**span)

    def served(self, columns="id", dataset="payments"):
        """What a consumer reads, in order: values for one column, else tuples."""
        view = self.store / f"serving/{dataset}.duckdb"
        if not view.exists():
            return []
        with duckdb.connect(view, read_only=True) as connection:
            rows = connection.execute(f'SELECT {columns} FROM "{dataset}" ORDER BY ALL').fetchall()
        return [row[0] if len(row) == 1 else row for row in rows]

    def events(self, kind=None, dataset="payments"):
        entries = self.gate.store.ledger.history(dataset)
        return [entry.event for entry in entries if kind in (None, entry.event.kind)]

    def cli(self, *arguments):
        """Run a command in this process, which is quick."""
        out, err, code = io.StringIO(), io.StringIO(), 0
        with chdir(self.root), redirect_stdout(out), redirect_stderr(err):
            try:
                main([str(each) for each in arguments])
            except SystemExit as stop:
                code = int(stop.code or 0)
        return Ran(code, out.getvalue(), err.getvalue())

    def process(self, *arguments, **options):
        """Start a command as a process of its own."""
        command = [sys.executable, "-m", "gate_pipeline.cli", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.root, **pipes | options)
