"""What can still be known of a contract that does not load."""

import re
from contextlib import suppress
from pathlib import Path

from gate_pipeline.catalog.loader import contract_from_document, read_text
from gate_pipeline.contract.dagster_settings import DagsterSettings
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.yaml_document import parse_document
from gate_pipeline.errors import ContractError, GateError, LibraryProblem
from gate_pipeline.gate import Gate

_BARE = "name: bare\nowner: {team: none}\nschema: [{name: bare, type: string}]\n"


def last_active(gate: Gate, dataset: str) -> Contract | None:
    """The contract that the dataset last ran under, if the ledger can say."""
    with suppress(GateError):
        return gate.store.ledger.active_contract(dataset)
    return None


def salvage_settings(error: ContractError, earlier: Contract | None) -> DagsterSettings:
    """The key `dagster`: each part that is valid in the broken file, and the rest as it was earlier."""
    settings = earlier.dagster if earlier else DagsterSettings()
    with suppress(GateError):
        written = parse_document(_BARE + _blocks(error, "dagster"), "").data.get("dagster")
        for name, value in written.items() if isinstance(written, dict) else ():
            with suppress(ValueError):
                settings = DagsterSettings.model_validate({**settings.model_dump(), name: value})
    return settings


def salvage_partitioning(error: ContractError) -> Contract | None:
    """A bare contract with the partitions of the broken file, if they are valid by themselves."""
    with suppress(GateError):
        return contract_from_document(parse_document(_BARE + _blocks(error, "partition|timezone"), ""))
    return None


def _blocks(error: ContractError, keys: str) -> str:
    """The text of some top-level keys. They are parsed alone, since the fault may be one of syntax elsewhere."""
    first = error.problems[0]
    text = read_text(Path(first.contract_file if isinstance(first, LibraryProblem) else first.file))
    return "".join(re.findall(rf"^(?:{keys}):.*\n(?:[ #}}].*\n|\r?\n)*", text + "\n", re.MULTILINE))
