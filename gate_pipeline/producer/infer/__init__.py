"""Contracts from data: `describe` states what files hold, and `starter` guesses what later ones will."""

from collections.abc import Sequence
from pathlib import Path

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.source import Source
from gate_pipeline.producer.infer.column_types import options_for
from gate_pipeline.producer.infer.constraints import observed_columns
from gate_pipeline.producer.infer.sample import read_sample


def describe(paths: Sequence[Path]) -> Contract:
    """Every column with its type, `required` where no value is null, and `enum` for categories; nothing else."""
    sample = read_sample(paths, Source())
    columns = [entry.document() for entry in observed_columns(sample, options_for(sample, literal=True))]
    for column in columns:
        if column["name"] in sample.positions:
            column["position"] = sample.positions[column["name"]]
    return Contract.model_validate({"name": "data", "owner": {"team": "unassigned"}, "schema": columns})
