"""Two identities of a contract: everything that it says, and the part that shapes the data."""

from typing import Any

from gate_pipeline.contract.audiences import audience_fingerprint
from gate_pipeline.contract.memo import per_contract
from gate_pipeline.contract.model import Contract, Shape
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.files.digests import digest

_READING = {"null_values", "format", "encoding", "delimiter", "decimal", "sheet", "records", "limits"}
_TYPING = {"name", "aliases", "type", "format", "round", "coerce"}


@per_contract
def fingerprint(contract: Contract) -> str:
    """Comments, layout and descriptions do not change it."""
    return digest(without_descriptions(contract.document()))[:16]


@per_contract
def shaping_fingerprint(contract: Contract) -> str:
    """A change that keeps this needs no rebuild: it only judges the same rows differently."""
    return digest(
        {
            "columns": [_typing(column) for column in contract.columns],
            "reading": contract.source.model_dump(mode="json", include=_READING, exclude_defaults=True),
            "timezone": contract.timezone,
            "quarantine": {r.id: r.fingerprint for r in rules_of(contract) if r.severity == "quarantine"},
            "audiences": {name: audience_fingerprint(contract, name) for name in contract.audiences},
        }
    )[:16]


def _typing(shape: Shape) -> list[Any]:
    own = shape.model_dump(mode="json", include=_TYPING, exclude_defaults=True)
    return [own, *(_typing(child) for _, child in shape.children())]


def without_descriptions(data: Any) -> Any:
    if isinstance(data, dict):
        # Under `audiences` the keys are names, and a column may well be named description.
        kept = {key: value for key, value in data.items() if key != "description"}
        return {key: value if key == "audiences" else without_descriptions(value) for key, value in kept.items()}
    return [without_descriptions(item) for item in data] if isinstance(data, list) else data
