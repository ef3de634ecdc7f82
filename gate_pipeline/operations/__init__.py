"""What an operator does beside the four steps. Each function takes a `Gate` and has a command of its name."""

from gate_pipeline.operations.acknowledging import acknowledge
from gate_pipeline.operations.approving import approve
from gate_pipeline.operations.collecting import gc
from gate_pipeline.operations.comparing import diff
from gate_pipeline.operations.pinning import pin, unpin
from gate_pipeline.operations.querying import query
from gate_pipeline.operations.ranges import backfill, split
from gate_pipeline.operations.rechecking import audit_served
from gate_pipeline.operations.repairing import repair
from gate_pipeline.operations.replaying import replay
from gate_pipeline.operations.rolling_back import rollback
from gate_pipeline.operations.showing import failing_rows, show
from gate_pipeline.operations.standing import status
from gate_pipeline.operations.verifying import verify
from gate_pipeline.operations.waiving import revoke, waive

__all__ = [
    "acknowledge",
    "approve",
    "audit_served",
    "backfill",
    "diff",
    "failing_rows",
    "gc",
    "pin",
    "query",
    "repair",
    "replay",
    "revoke",
    "rollback",
    "show",
    "split",
    "status",
    "unpin",
    "verify",
    "waive",
]
