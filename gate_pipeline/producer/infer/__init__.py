"""Contracts from data: `describe` states what files hold, and `starter` guesses what their successors will."""

from collections.abc import Sequence
from pathlib import Path

from gate_pipeline.contract.model import Contract, Source
from gate_pipeline.producer.infer.choosing import options_for
from gate_pipeline.producer.infer.constraints import observed
from gate_pipeline.producer.infer.sample import sampled

__all__ = ["describe"]


def describe(paths: Sequence[Path]) -> Contract:
    """Every column with its type, `required` where no value is null, and `enum` for categories; nothing else."""
    sample = sampled(paths, Source())
    columns = [entry.document() for entry in observed(sample, options_for(sample, literal=True))]
    return Contract.model_validate({"name": "data", "owner": {"team": "unassigned"}, "schema": columns})
