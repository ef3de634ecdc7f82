"""The fuzz targets still run, without atheris, and their seeds still get past the first checks."""

import random
from importlib import import_module

import pytest

from gate_pipeline.contract.model import Contract
from tests.fuzz import TARGETS, contracts
from tests.fuzz.mutations import branches


@pytest.mark.parametrize("module", TARGETS.values())
def test_seeds_are_accepted_and_their_mutations_pass(module):
    target, chance = import_module(f"tests.fuzz.{module}"), random.Random(0)
    for seed in target.seeds():
        assert target.check(seed), seed
        target.check(target.mutate(seed, chance, lambda data: data[:-1]))


def test_the_contracts_use_every_key():
    schema = Contract.model_json_schema()
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())}
    assert keys - {key for _, key in branches(contracts.TREES)} == set()
