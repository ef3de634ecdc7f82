"""Which targets a dataset has."""

from importlib import import_module

from gate_pipeline.contract.targets import TargetKind
from gate_pipeline.serving.delta.group_files import GroupFiles
from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.target import Target
from gate_pipeline.store import groups
from gate_pipeline.store.active_contract import contracts_since_first_release
from gate_pipeline.store.store import Store

#: The module and class of each kind. Such a module imports its extra only when it connects.
_KINDS: dict[TargetKind, tuple[str, str]] = {
    "postgres": ("gate_pipeline.serving.postgres.target", "PostgresTarget"),
    "iceberg": ("gate_pipeline.serving.iceberg.target", "IcebergTarget"),
}


def targets_of(store: Store, dataset: str) -> list[Target]:
    return [DeltaTarget(store, dataset), *group_files(store, dataset), *external_targets(store, dataset)]


def group_files(store: Store, dataset: str) -> list[GroupFiles]:
    return [GroupFiles(store, dataset, group) for group in groups.served_in(store, dataset)]


def external_targets(store: Store, dataset: str) -> list[ExternalTarget]:
    """The targets of the active contract, so that a new one is filled without a release. None before the first."""
    contract = store.ledger.active_contract(dataset)
    if contract is None or not contract.serve_to or not store.ledger.release(dataset):
        return []
    return [_class_of(settings.kind)(store, contract, settings) for settings in contract.serve_to]


def former_targets(store: Store, dataset: str) -> list[str]:
    """The labels of the targets that were removed from the contract. Their tables keep the rows that they had."""
    ever = {each.label for contract in contracts_since_first_release(store, dataset) for each in contract.serve_to}
    return sorted(ever - {target.label for target in external_targets(store, dataset)})


def _class_of(kind: TargetKind) -> type[ExternalTarget]:
    module, name = _KINDS[kind]
    found: type[ExternalTarget] = getattr(import_module(module), name)
    return found
