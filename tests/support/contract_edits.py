"""Shortcuts for tests that edit a contract after its first release."""

from gate_pipeline import operations
from tests.support.project import PAYMENTS

VERSION_2 = "version: 2"
LAX = PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: {minimum: warn}")


def approve(project, dataset="payments", **options):
    return operations.approve(project.gate, dataset, owner="ana", reason="agreed", **options)


def approved(project, *parts, name="payments"):
    """Deploy an edit, and sign it off."""
    project.contract(*parts, name=name)
    return approve(project, name)
