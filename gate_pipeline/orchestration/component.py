"""The gate as a component, for a project's `defs.yaml`."""

import re
from pathlib import Path

import dagster as dg
from pydantic import Field

from gate_pipeline import settings
from gate_pipeline.orchestration.assembly import build_definitions


class PublishGateComponent(dg.Component, dg.Model, dg.Resolvable):
    """Puts each contract's dataset behind a publish gate: its assets, checks, job, schedule and sensors."""

    contracts: str = Field(description="A folder of contracts, or one file, relative to the project's root.")
    store: str | None = Field(default=None, description="Below the root, or s3://. Default: GATE_STORE, or data/store.")
    ledger: str | None = Field(default=None, repr=False, description="Default: GATE_LEDGER, or SQLite in the store.")
    prefix: str | None = Field(default=None, description="Starts sensor and job names. Default: the folder's name.")
    automate: bool = Field(default=True, description="Whether its schedules and sensors start by themselves.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        root = context.project_root
        folder = context.path if context.path.is_dir() else context.path.parent
        # Several instances may share one defs.yaml, and their names must not clash.
        index = context.component_path.instance_key
        prefix = self.prefix or re.sub(r"\W", "_", folder.name, flags=re.ASCII) + (f"_{index}" if index else "")
        store, ledger = _resolve(root, self.store or settings.STORE.read()), _resolve(root, self.ledger)
        return build_definitions(root / self.contracts, store, ledger, prefix=prefix, automate=self.automate)


def _resolve(root: Path, location: str | None) -> Path | str | None:
    return root / location if location and "://" not in location else location
