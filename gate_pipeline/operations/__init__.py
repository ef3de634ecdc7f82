"""What an operator does beside the four steps. Each function takes a `Gate` and has a command of its name."""

from gate_pipeline.operations.acknowledgements import acknowledge
from gate_pipeline.operations.amendments import amend
from gate_pipeline.operations.approvals import approve, approve_all
from gate_pipeline.operations.compaction import compact
from gate_pipeline.operations.contract_diff import diff, diff_all
from gate_pipeline.operations.deliveries import run_deliveries
from gate_pipeline.operations.erasure import erase
from gate_pipeline.operations.exports import failing_rows
from gate_pipeline.operations.inspection import show
from gate_pipeline.operations.migration import migrate
from gate_pipeline.operations.monitoring.status import status
from gate_pipeline.operations.pins import pin, unpin
from gate_pipeline.operations.queries import query
from gate_pipeline.operations.ranges import backfill, run_group
from gate_pipeline.operations.repairs import repair
from gate_pipeline.operations.replays import replay
from gate_pipeline.operations.retention import gc
from gate_pipeline.operations.rollbacks import rollback
from gate_pipeline.operations.served_audit import audit_served
from gate_pipeline.operations.splits import split
from gate_pipeline.operations.trials import trial
from gate_pipeline.operations.verification import verify
from gate_pipeline.operations.waivers import revoke, waive

__all__ = [
    "acknowledge",
    "amend",
    "approve",
    "approve_all",
    "audit_served",
    "backfill",
    "compact",
    "diff",
    "diff_all",
    "erase",
    "failing_rows",
    "gc",
    "migrate",
    "pin",
    "query",
    "repair",
    "replay",
    "revoke",
    "rollback",
    "run_deliveries",
    "run_group",
    "show",
    "split",
    "status",
    "trial",
    "unpin",
    "verify",
    "waive",
]
