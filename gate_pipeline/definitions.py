"""What workspace.yaml loads: the contracts and the store that the environment names."""

import os

import dagster as dg

from gate_pipeline.orchestration import build_definitions

defs = dg.Definitions.merge(
    build_definitions(automate=os.environ.get("GATE_AUTOMATE", "true").lower() not in ("false", "0", "no", "off")),
    # Also for the Materialize button, which runs no named job.
    dg.Definitions(executor=dg.in_process_executor),
)
