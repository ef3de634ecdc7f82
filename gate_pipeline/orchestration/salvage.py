"""What can still be known of a contract that does not load."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from gate_pipeline.catalog.loader import read_text
from gate_pipeline.contract.model import Contract, DagsterSettings
from gate_pipeline.errors import ContractError, GateError
from gate_pipeline.gate import Gate


def last_active(gate: Gate, dataset: str) -> Contract | None:
    """The contract that the dataset last ran under, if the ledger can say."""
    with suppress(GateError):
        if active := gate.store.ledger.active(dataset):
            return gate.store.ledger.contract(dataset, active)
    return None


def salvage_settings(error: ContractError, earlier: Contract | None) -> DagsterSettings:
    """The key `dagster`: each part that is valid in the broken file, and the rest as it was earlier."""
    settings = earlier.dagster if earlier else DagsterSettings()
    for name, value in _written_settings(Path(error.problems[0].file)).items():
        with suppress(ValueError):
            settings = DagsterSettings.model_validate({**settings.model_dump(), name: value})
    return settings


def _written_settings(file: Path) -> dict[str, Any]:
    # The block is parsed alone, since the fault may be one of syntax elsewhere.
    with suppress(GateError, OSError, yaml.YAMLError, RecursionError):
        if block := re.search(r"^dagster:.*\n?(?:[ #}].*\n?|\r?\n)*", read_text(file), re.MULTILINE):
            written = yaml.load(block[0], yaml.BaseLoader)
            if isinstance(written, dict) and isinstance(written.get("dagster"), dict):
                return dict(written["dagster"])
    return {}
