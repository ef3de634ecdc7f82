"""The keys of a dataset's assets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dagster as dg

from gate_pipeline.files.digests import digest


@dataclass(frozen=True)
class AssetKeys:
    raw: dg.AssetKey
    candidate: dg.AssetKey
    served: dg.AssetKey

    def __iter__(self) -> Iterator[dg.AssetKey]:
        return iter((self.raw, self.candidate, self.served))


def asset_keys(dataset: str, prefix: Sequence[str] = ()) -> AssetKeys:
    name = asset_name(dataset)
    return AssetKeys(
        raw=dg.AssetKey([*prefix, f"{name}_raw"]),
        candidate=dg.AssetKey([*prefix, f"{name}_candidate"]),
        served=dg.AssetKey([*prefix, name]),
    )


def served_key(key: dg.AssetKey) -> dg.AssetKey:
    """The served asset, from the key of any of a dataset's assets."""
    return dg.AssetKey([*key.path[:-1], re.sub(r"_(raw|candidate)$", "", key.path[-1])])


def asset_name(dataset: str) -> str:
    """A safe asset name. A broken contract may be named for its file, which Dagster could refuse or find taken."""
    if re.fullmatch(r"[a-z][a-z0-9_]*", dataset) and not re.search(r"__|_raw$|_candidate$", dataset):
        return dataset
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', dataset)}__{digest(dataset)[:6]}"
