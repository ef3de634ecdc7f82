"""A project whose sources, store and ledger may be anywhere."""

from datetime import UTC, datetime

import polars as pl

from gate_pipeline import Gate, operations
from gate_pipeline.files import durable
from gate_pipeline.files.listing import files_below
from gate_pipeline.files.locations import parse_location, relative
from tests.support.project import DAY, PAYMENTS, Project

AUDIENCE = "audiences: {team: {columns: [id]}}"
SIGNATURE = ("--owner", "ops", "--reason", "a test")
SIGNED = {"owner": "ops", "reason": "a test"}


class Site(Project):
    """The store and the ledger come from the environment. Its clock starts now, as files have real times."""

    def __init__(self, root, incoming):
        (root / "contracts").mkdir(parents=True, exist_ok=True)
        self.root, self.incoming, self.now = root, parse_location(incoming), datetime.now(UTC)
        self.gate = self.another_gate()
        self.store = self.gate.store.root

    def another_gate(self):
        return Gate(self.root / "contracts", clock=lambda: self.now)

    def contract(self, *parts, name="payments"):
        parts = (part.replace("../incoming", str(self.incoming)) for part in parts or [PAYMENTS])
        return super().contract(*parts, name=name)

    def deliver(self, content, partition=DAY, dataset="payments", name="payments.csv"):
        path = self.incoming / "/".join(filter(None, (dataset, partition, name)))
        self.put(path, content if isinstance(content, bytes) else content.encode())
        return path

    @staticmethod
    def put(path, content=b"damaged"):
        durable.write(path, content)

    def served(self, columns="id", dataset="payments"):
        """What a reader without this package gets, by Polars' own settings for S3."""
        table = self.store / "serving" / dataset
        if not (table / "_delta_log").is_dir():
            return []
        options = {"allow_http": "true"} if str(table).startswith("s3:") else None
        return sorted(pl.read_delta(str(table), storage_options=options)[columns])

    def files(self, folder):
        return [relative(file, self.store / folder) for file in files_below(self.store / folder)]

    def problems(self):
        return [each.message for found in operations.verify(self.another_gate()) for each in found.problems]

    def ok(self, *arguments, code=0):
        ran = self.cli(*arguments)
        assert ran.code == code, ran.out + ran.err
        return ran
