"""The IO manager of gated assets. It gives a downstream asset the served rows, and stores nothing."""

import sys
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from types import NoneType
from typing import Any, get_args

import dagster as dg
import pyarrow as pa
import pyarrow.dataset as ds
from dagster._core.definitions.resource_requirement import OpDefinitionResourceRequirement

from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.keys import served_key
from gate_pipeline.orchestration.partitions import gate_key
from gate_pipeline.serving.delta.snapshots import Snapshot, open_snapshot

_SUFFIX = "_served_rows"
_SETTINGS = ("audience", "allow_missing_partitions")


class ServedRows(dg.IOManager):
    def __init__(self, gate: Gate, prefix: str) -> None:
        self._gate = gate
        self.key = prefix + _SUFFIX
        self._definition = dg.IOManagerDefinition.hardcoded_io_manager(self, "Reads what the gate serves.")

    def attach(self, asset: dg.AssetsDefinition) -> dg.AssetsDefinition:
        """The asset with this manager as a resource of its own, so that no project has to supply it."""
        attributes = asset.get_attributes_dict()
        return _GatedAsset(**{**attributes, "resource_defs": {**asset.resource_defs, self.key: self._definition}})

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """Only the gate writes a served table."""

    def load_input(self, context: dg.InputContext) -> Any:
        try:
            return self._load(context)
        except GateError as error:
            raise dg.Failure(str(error), allow_retries=error.exit_code == 3) from None

    def _load(self, context: dg.InputContext) -> Any:
        served = served_key(context.asset_key)
        if served != context.asset_key:
            raise UsageError(
                f"{context.asset_key.to_user_string()} has not passed the gate, so it is no input. "
                f"Take {served.to_user_string()}, or name it in deps to only run after it."
            )
        convert = _converter(context)
        settings = _settings(context)
        snapshot = open_snapshot(self._gate.store, served.path[-1], settings.get("audience"))
        if "audience" not in settings and snapshot.contract.audiences and _is_inside_graph(context):
            raise UsageError(
                f"{snapshot.contract.name} has audiences, and Dagster drops the metadata of a graph's AssetIn. Say on "
                "the op which table it reads, with In(metadata={'audience': NAME}), or None for the whole table."
            )
        partitions = _wanted_partitions(context, snapshot)
        if gaps := snapshot.describe_gaps(partitions):
            if partitions is not None and not settings.get("allow_missing_partitions"):
                raise UsageError(gaps)
            context.log.warning(gaps)
        context.log.info(f"Reading release {snapshot.release} of {snapshot.table.folder.name}.")
        return convert(snapshot.rows(partitions))


class _GatedAsset(dg.AssetsDefinition):
    def get_resource_requirements(self) -> Iterator[Any]:
        # `materialize_to_memory` replaces every IO manager that it sees, and refuses an asset that brings its own.
        for requirement in super().get_resource_requirements():
            key = getattr(requirement, "key", "")
            own = key.endswith(_SUFFIX) and key in self.resource_defs
            yield OpDefinitionResourceRequirement(key=key, node_description=str(self)) if own else requirement


def _settings(context: dg.InputContext) -> dict[str, Any]:
    """The gate's keys in the input's metadata. A misspelt `audience` must not give the whole table."""
    settings = {}
    for name, value in (context.definition_metadata or {}).items():
        if name in _SETTINGS:
            settings[name] = value.value if isinstance(value, dg.MetadataValue) else value
        elif near := get_close_matches(name.lower(), _SETTINGS, n=1, cutoff=0.75):
            raise UsageError(f"The input's metadata has '{name}'. Write '{near[0]}', or name it less like that.")
    return settings


def _is_inside_graph(context: dg.InputContext) -> bool:
    step = _step_of(context)
    return step is not None and step.node_handle.parent is not None


def _wanted_partitions(context: dg.InputContext, snapshot: Snapshot) -> list[str] | None:
    """The gate's keys of the partitions that the input maps to. None is the whole table."""
    contract = snapshot.contract
    step = _step_of(context)
    if step is None:
        return [gate_key(contract, context.partition_key)] if context.has_partition_key else None
    layer = step.job_def.asset_layer
    if (layer.get(context.asset_key).partitions_def is None) != (contract.partition is None):
        # Either way, the whole table would pass for one partition.
        raise UsageError(
            f"Only one of {contract.name}'s asset and its served table has partitions. "
            "If its contract is broken, fix it and reload the definitions. If it was changed, run the dataset."
        )
    if contract.partition is None:
        return None
    reader = layer.get_assets_def_for_node(step.node_handle)
    if reader is None:  # An op in a job that is not made of assets.
        if not context.has_partition_key:
            return None
        if step.job_def.partitions_def != layer.get(context.asset_key).partitions_def:
            raise UsageError(
                f"This job's partitions are not those of {contract.name}, and only assets can map between them. "
                f"Give the job gate.partitions_def('{contract.dataset}'), or read the rows in an asset."
            )
        return [gate_key(contract, context.partition_key)]
    mapping = reader.get_partition_mapping_for_dep(context.asset_key)
    if isinstance(mapping, dg.AllPartitionMapping) or (mapping is None and step.entity_partitions_def is None):
        return None
    return [gate_key(contract, key) for key in context.asset_partition_keys]


def _step_of(context: dg.InputContext) -> Any:
    """The step that reads, or None under `load_asset_value`."""
    try:
        return context.step_context
    except dg.DagsterInvariantViolationError:
        return None


def _converter(context: dg.InputContext) -> Callable[[ds.Dataset], Any]:
    """How to make what the parameter's annotation asks for."""
    wanted = context.dagster_type.typing_type
    if NoneType in get_args(wanted):
        wanted = get_args(wanted)[0]
    converters: dict[Any, Callable[[ds.Dataset], Any]] = {
        Any: ds.Dataset.to_table,
        pa.Table: ds.Dataset.to_table,
        pa.RecordBatchReader: lambda rows: rows.scanner().to_reader(),
    }
    # A library that was never imported is in no annotation.
    if polars := sys.modules.get("polars"):
        converters[polars.DataFrame] = lambda rows: polars.from_arrow(rows.to_table())
        converters[polars.LazyFrame] = polars.scan_pyarrow_dataset
    if pandas := sys.modules.get("pandas"):
        # With NumPy's types, one null would turn a column of integers into rounded floats.
        converters[pandas.DataFrame] = lambda rows: rows.to_table().to_pandas(types_mapper=pandas.ArrowDtype)
    if wanted not in converters:
        raise UsageError(
            f"The served rows of {context.asset_key.to_user_string()} cannot be given as "
            f"{context.dagster_type.display_name}. Annotate the input as polars.DataFrame, polars.LazyFrame, "
            "pandas.DataFrame, pyarrow.Table or pyarrow.RecordBatchReader. "
            "To load it with an IO manager of your own, give AssetIn an input_manager_key."
        )
    return converters[wanted]
