"""What each audience is served: its columns as they are after masking, and what makes that definition valid."""

from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.files.digests import digest


def table_name(contract: Contract, audience: str) -> str:
    return f"{contract.dataset}__{audience.replace('-', '_')}"


def audience_contract(contract: Contract, audience: str) -> Contract:
    """The contract with just the audience's columns. A masked value is text, whatever it was."""
    spec = contract.audiences[audience]
    declared = {column.name: column for column in contract.columns}
    columns = (Column(name=name, type="string") if name in spec.masks else declared[name] for name in spec.columns)
    return contract.model_copy(update={"columns": tuple(columns), "audiences": {}})


def audience_fingerprint(contract: Contract, audience: str) -> str:
    """A digest that changes whenever the same rows would be served to the audience differently."""
    shaping = contract.audiences[audience].model_dump(mode="json", exclude={"allow"}, exclude_defaults=True)
    return digest(shaping)[:12]
