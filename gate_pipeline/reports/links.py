"""The run and the report behind a decision."""

import re
from urllib.parse import quote

from gate_pipeline import settings
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError
from gate_pipeline.gate import Gate
from gate_pipeline.operations.inspection import limit_samples, report_of
from gate_pipeline.records.events import Decided
from gate_pipeline.records.report import Report
from gate_pipeline.store import attempts


def run_link(decided: Decided) -> str | None:
    run = decided.run
    base = settings.DAGSTER_URL.read().strip().rstrip("/")
    base = re.sub(r"(?<=://)[^/]*@", "", base, count=1)  # A proxy's login is not for everyone who reads an alert.
    return f"{base}/runs/{quote(run, safe='')}" if run and base.startswith(("http://", "https://")) else None


def report_for(gate: Gate, contract: Contract, decided: Decided) -> Report | None:
    """The report as today's contract lets it be shared.

    None if the evidence is damaged. The ledger alone still knows the rules and the counts.
    """
    try:
        evidence = attempts.read_evidence(gate.store, contract.dataset, decided.attempt)
        return limit_samples(report_of(gate, evidence), evidence.contract.load(), contract)
    except (GateError, OSError):
        return None
