"""Alerts at the end of a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gate_pipeline.cli.output import note
from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.gate import Gate


@contextmanager
def alerting(gate: "Gate", dataset: str) -> Iterator[None]:
    """Send what is owed when a command ends, however it ends. Nothing here can change its exit code."""
    try:
        yield
    except Exception:  # Exiting with a verdict is one too; an interrupt is not.
        _send(gate, dataset)
        raise
    _send(gate, dataset)


def _send(gate: "Gate", dataset: str) -> None:
    from gate_pipeline.settings import has_alert_routes

    if has_alert_routes():
        from gate_pipeline.alerts.send import send_alerts

        try:
            lines = send_alerts(gate, dataset)
        except UsageError:  # There is no such dataset, which the command itself says.
            return
        except Exception as error:
            lines = [f"not sent ({type(error).__name__}). See why with  gate alert {dataset}"]
        for line in lines:
            note(f"Alert: {line}")
