"""The source of a contract that names none: its deliveries are handed over, by --file, in Python or by an asset."""

from pathlib import Path

from gate_pipeline.errors import MissingDelivery
from gate_pipeline.sources.source import Source


class ManualSource(Source):
    fetches = False
    how_to_deliver = "get the data"
    how_to_correct = "correct the data"

    def fetch(self, partition: str, scratch: Path) -> None:
        cause = MissingDelivery(f"{self.contract.name} has no source.path, so its files must be given with --file")
        self.require_retained_landing(partition, cause)

    def why_empty(self) -> str:
        return "the contract has no source.path"
