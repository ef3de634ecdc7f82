"""The gate in Dagster: assets, checks, jobs, schedules and sensors."""

from gate_pipeline.orchestration.assembly import build_definitions
from gate_pipeline.orchestration.component import PublishGateComponent
from gate_pipeline.orchestration.decorator import gated_asset
from gate_pipeline.orchestration.resource import GateResource

__all__ = ["GateResource", "PublishGateComponent", "build_definitions", "gated_asset"]
