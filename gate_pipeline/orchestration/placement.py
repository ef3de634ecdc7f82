"""Where a dataset's assets stand in a Dagster project: their keys, group, tags and partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dagster as dg

from gate_pipeline.contract.dagster_settings import DagsterSettings
from gate_pipeline.orchestration.keys import AssetKeys, asset_keys


@dataclass(frozen=True)
class Options:
    """What code says about a dataset's assets. It goes before the contract's key `dagster`."""

    key_prefix: str | Sequence[str] | None = None
    group_name: str | None = None
    tags: Mapping[str, str] | None = None
    owners: Sequence[str] | None = None
    partitions_def: dg.PartitionsDefinition[str] | None = None
    automation_condition: dg.AutomationCondition[Any] | None = None
    #: The raw asset's further upstream assets.
    deps: Sequence[Any] | None = None
    # These four describe the served asset alone.
    description: str | None = None
    metadata: Mapping[str, Any] | None = None
    kinds: set[str] | None = None
    freshness_policy: dg.FreshnessPolicy | None = None
    #: The group when neither code nor contract names one. None is the dataset's name.
    default_group: str | None = None
    #: `gated_asset` has always given its prefix to the raw asset alone, and keys must not move.
    raw_key_prefix: str | Sequence[str] | None = None
    #: Whether a function of the user's delivers the dataset.
    has_function: bool = False


@dataclass(frozen=True)
class Placement:
    keys: AssetKeys
    #: None when nothing names one.
    group: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    partitions_def: dg.PartitionsDefinition[str] | None = None


def placement_of(
    dataset: str, settings: DagsterSettings, options: Options, partitions: dg.PartitionsDefinition[str] | None
) -> Placement:
    prefix = settings.key_prefix if options.key_prefix is None else options.key_prefix
    keys = asset_keys(dataset, _parts(prefix))
    if options.raw_key_prefix is not None:
        keys = replace(keys, raw=asset_keys(dataset, _parts(options.raw_key_prefix)).raw)
    return Placement(
        keys=keys,
        group=options.group_name or settings.group or options.default_group,
        tags={**settings.tags, **(options.tags or {})},
        partitions_def=options.partitions_def or partitions,
    )


def _parts(prefix: str | Sequence[str]) -> Sequence[str]:
    return [prefix] if isinstance(prefix, str) else prefix
