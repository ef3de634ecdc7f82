"""dbt's models and sources beside the gate's assets. It needs the extra `dbt`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg

from gate_pipeline.catalog.dialects.dbt.source import SOURCE
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.orchestration.keys import served_key
from gate_pipeline.orchestration.resource import GateResource
from gate_pipeline.sources.registry import source_type

try:
    from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings
except ModuleNotFoundError as error:
    if error.name != "dagster_dbt":
        raise
    raise ModuleNotFoundError(f"{__name__} needs dagster-dbt. Install gate-pipeline with its extra 'dbt'.") from None

__all__ = ["GateDbtTranslator"]

#: dbt's manifest, and one model, seed, snapshot or source table in it.
Manifest = Mapping[str, Any]
Node = Mapping[str, Any]


class GateDbtTranslator(DagsterDbtTranslator):  # type: ignore[misc]
    """Joins a dbt project to a gate's datasets. Give it to `@dbt_assets`, or derive your own translator from it.

    A table of the source `gate` is its dataset's served asset. A model whose key is one of the gate's gets the suffix
    `_dbt`. A model that reads a dataset's producer, and so goes round the gate, is warned of.
    """

    def __init__(self, gate: GateResource, settings: DagsterDbtTranslatorSettings | None = None) -> None:
        # A dataset's table and those of its audiences are one asset.
        super().__init__(settings or DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True))
        self._gate = gate
        loaded, broken = gate.open().catalog.load()
        self._datasets = {*loaded, *broken}
        self._without_source = {name for name, contract in loaded.items() if not source_type(contract).fetches}

    def get_asset_key(self, dbt_resource_props: Node) -> dg.AssetKey:
        return self._key(super().get_asset_key(dbt_resource_props), dbt_resource_props)

    def get_asset_spec(self, manifest: Manifest, unique_id: str, project: Any) -> dg.AssetSpec:
        return self.link(super().get_asset_spec(manifest, unique_id, project), manifest, unique_id)

    def link(self, spec: dg.AssetSpec, manifest: Manifest, unique_id: str) -> dg.AssetSpec:
        """The spec that another translator or a component made, with this one's key and warnings."""
        node = self.get_resource_props(manifest, unique_id)
        spec = spec.replace_attributes(key=self._key(spec.key, node))
        if _is_ephemeral(node):  # It is no asset, so the models that use it are warned of.
            return spec
        messages = [
            f"The dbt model {node['name']} reads ref('{parent['name']}'), which also holds rows that the gate refuses. "
            f"Read source('{SOURCE}', '{dataset}') instead."
            for parent in self._upstream(manifest, node, through=_is_ephemeral)
            if (dataset := self._dataset_produced(manifest, parent))
        ]
        if not messages:
            return spec
        for message in messages:
            warnings.warn(message, stacklevel=1)
        return spec.replace_attributes(description=f"Not gated: {' '.join(messages)}\n\n{spec.description or ''}")

    def _key(self, key: dg.AssetKey, node: Node) -> dg.AssetKey:
        if dataset := self._dataset_served(node):
            return self._gate.asset_keys(dataset).served
        # A source may stand for any asset, so its key is never a clash.
        while node["resource_type"] != "source" and self._is_taken(key):
            key = dg.AssetKey([*key.path[:-1], f"{key.path[-1]}_dbt"])
        return key

    def _is_taken(self, key: dg.AssetKey) -> bool:
        # Asking for a dataset's keys fixes them, so ask only about the one that could clash.
        dataset = served_key(key).path[-1]
        return dataset in self._datasets and key in self._gate.asset_keys(dataset)

    def _dataset_served(self, node: Node) -> str | None:
        """The dataset whose table, or whose audience's table, a source is."""
        dataset = node["name"].partition("__")[0]
        return dataset if node.get("source_name") == SOURCE and dataset in self._datasets else None

    def _dataset_produced(self, manifest: Manifest, node: Node) -> str | None:
        """The dataset that a model delivers: the one of its name, or that its `meta.gate.name` gives."""
        meta = node.get("config", {}).get("meta") or node.get("meta") or {}
        settings = meta.get("gate")
        named = settings.get("name") if isinstance(settings, Mapping) else None
        dataset = dataset_name(str(named or node["name"]).lower())
        if node["resource_type"] == "source" or dataset not in self._without_source:
            return None
        # A staging model may be named for the dataset that it reads.
        ancestors = self._upstream(manifest, node, through=lambda _: True)
        return None if not named and dataset in map(self._dataset_served, ancestors) else dataset

    def _upstream(self, manifest: Manifest, node: Node, through: Callable[[Node], bool]) -> Iterator[Node]:
        """What a node reads, and what is read in turn by those of them that `through` accepts."""
        seen = set()
        pending = [node]
        while pending:
            for unique_id in pending.pop().get("depends_on", {}).get("nodes", ()):
                if unique_id in seen:
                    continue
                seen.add(unique_id)
                parent = self.get_resource_props(manifest, unique_id)
                yield parent
                if through(parent):
                    pending.append(parent)


def _is_ephemeral(node: Node) -> bool:
    return bool(node.get("config", {}).get("materialized") == "ephemeral")
