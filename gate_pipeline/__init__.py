"""A publish gate: readers only ever see data that passed its contract."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gate_pipeline.audit.report import Report
    from gate_pipeline.build.check import check
    from gate_pipeline.contract.loading import load_contract
    from gate_pipeline.errors import ContractError, GateError, MissingDelivery, UsageError
    from gate_pipeline.gate import Gate

__all__ = [
    "ContractError",
    "Gate",
    "GateError",
    "MissingDelivery",
    "Report",
    "UsageError",
    "check",
    "load_contract",
]

# Imported on first use, so that `gate check` pays for neither Dagster nor the ledger.
_MODULES = {
    "ContractError": "errors",
    "Gate": "gate",
    "GateError": "errors",
    "MissingDelivery": "errors",
    "Report": "audit.report",
    "UsageError": "errors",
    "check": "build.check",
    "load_contract": "contract.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
