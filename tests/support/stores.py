"""What the tests of upkeep ask of a store."""

import os
from datetime import timedelta

import polars as pl

from gate_pipeline import operations
from gate_pipeline.files.digests import file_digest

SIGNED = {"owner": "ops", "reason": "a test"}
SIGNATURE = ("--owner", "ops", "--reason", "a test")


def contents(folder):
    """Every file's digest, but for the ledger's locks and SQLite's side files."""
    files = (path for path in folder.rglob("*") if path.is_file())
    kept = (path for path in files if not any(mark in str(path) for mark in (".locks", "-wal", "-shm")))
    return {str(path.relative_to(folder)): file_digest(path) for path in kept}


def problems(project):
    return [each.message for found in operations.verify(project.gate) for each in found.problems]


def delta_ids(project, table="payments"):
    return sorted(pl.read_delta(project.store / "serving" / table)["id"])


def kept(project, dataset="payments"):
    return {path.name for path in project.gate.store.generations(dataset).iterdir()}


def raw_texts(project, dataset="payments"):
    return {path.read_text() for path in project.gate.store.raw(dataset).iterdir()}


def age(project, *paths, **span):
    """Date files that long before the project's clock."""
    then = (project.now - timedelta(**span)).timestamp()
    for path in paths:
        os.utime(path, (then, then))


def overwrite(path, content=b"damaged"):
    path.chmod(0o600)
    path.write_bytes(content)
