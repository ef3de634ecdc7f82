"""Two identities of a contract: everything that it says, and the part that shapes the data."""

from typing import Any

from gate_pipeline.contract.audiences import audience_fingerprint
from gate_pipeline.contract.cache import per_contract
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.files.digests import digest

_READER_KEYS = {
    "null_values",
    "format",
    "encoding",
    "delimiter",
    "decimal",
    "sheet",
    "records",
    "header",
    "footer",
    "limits",
    "envelope",
}
_TYPE_KEYS = {"name", "aliases", "type", "format", "round", "coerce", "position"}
#: Under these the keys are names that users choose, and a column or a value may well be named description.
_KEYED_BY_NAME = {"audiences", "by", "owed_from", "tags"}


@per_contract
def fingerprint(contract: Contract) -> str:
    """A digest of all that the contract says, apart from comments, layout and descriptions."""
    return digest(_without_descriptions(contract.document()))[:16]


@per_contract
def shaping_fingerprint(contract: Contract) -> str:
    """A digest of what shapes the built rows. An edit that keeps it needs no rebuild, only a new audit."""
    return digest(
        {
            "columns": [_type_settings(column) for column in contract.columns],
            "reading": contract.source.model_dump(mode="json", include=_READER_KEYS, exclude_defaults=True),
            "timezone": contract.timezone,
            "quarantine": {rule.id: rule.fingerprint for rule in rules_of(contract) if rule.severity == "quarantine"},
            "audiences": {name: audience_fingerprint(contract, name) for name in contract.audiences},
            **({"by": contract.partitioned_by} if contract.partitioned_by else {}),
            **({"merge": merge_settings(contract)} if contract.delivery.merges else {}),
            **({"append": routing} if (routing := _routing_settings(contract)) else {}),
        }
    )[:16]


def typing_fingerprints(contract: Contract) -> dict[str, str]:
    """By column, a digest of the settings that turn what was sent into its values."""
    shared = contract.source.model_dump(mode="json", include={"null_values", "decimal"}, exclude_defaults=True)
    return {each.name: digest([_type_settings(each), shared, contract.timezone])[:16] for each in contract.columns}


def _routing_settings(contract: Contract) -> dict[str, Any]:
    spec = contract.partition if contract.delivery.mode == "append" else None
    return spec.model_dump(mode="json", include={"grain", "start", "end", "column", "by"}) if spec else {}


def merge_settings(contract: Contract) -> dict[str, Any]:
    return contract.delivery.model_dump(mode="json", include={"key", "sequence", "delete_when"})


def _type_settings(shape: Shape) -> list[Any]:
    own = shape.model_dump(mode="json", include=_TYPE_KEYS, exclude_defaults=True)
    return [own, *(_type_settings(child) for _, child in shape.children())]


def _without_descriptions(data: Any) -> Any:
    if isinstance(data, dict):
        kept = {key: value for key, value in data.items() if key != "description"}
        return {key: value if key in _KEYED_BY_NAME else _without_descriptions(value) for key, value in kept.items()}
    return [_without_descriptions(item) for item in data] if isinstance(data, list) else data
