"""What a contract says about its assets and checks before anything has run."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import dagster as dg

from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.model import PARTITION_KEY, Column, Contract
from gate_pipeline.contract.rules import Rule, datasets_read, inputs_of, rules_of
from gate_pipeline.orchestration.events import BLOCKING, SUMMARY, candidate_key, check_names, raw_key
from gate_pipeline.orchestration.partitioning import dependency, partitions_def
from gate_pipeline.reports.markup import code, escaped
from gate_pipeline.sources.registry import source_type

# The addresses that Dagster takes as an owner.
_EMAIL = re.compile(r"\w[\w.%+-]*@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,7}", re.ASCII)
_CONSEQUENCE = {
    "block": "A failure refuses the batch.",
    "waivable": "A failure refuses the batch unless it is waived.",
    "quarantine": "Failing rows are set aside and the rest go on.",
    "warn": "A failure is only a warning.",
}


@dataclass(frozen=True)
class Specs:
    raw: dg.AssetSpec
    candidate: dg.AssetSpec
    served: dg.AssetSpec
    checks: list[dg.AssetCheckSpec]


def specs_of(contract: Contract, parents: Mapping[str, Contract]) -> Specs:
    """`parents` are the contracts to which it may be linked without closing a cycle."""
    partitions = partitions_def(contract)
    inputs = inputs_of(contract)
    email = contract.owner.email if _EMAIL.fullmatch(contract.owner.email or "") else None
    owners = [f"team:{re.sub(r'[^A-Za-z0-9_]', '_', contract.owner.team)}", *filter(None, [email])]

    def spec(key: str, kinds: set[str], description: str, deps: list[str | dg.AssetDep]) -> dg.AssetSpec:
        return dg.AssetSpec(
            key,
            deps=deps,
            description=description,
            group_name=contract.dataset,
            owners=owners,
            kinds=kinds,
            partitions_def=partitions,
        )

    def links(names: frozenset[str] | set[str]) -> list[str | dg.AssetDep]:
        return [dependency(contract, parents[name]) for name in sorted(names) if name in parents]

    source = source_type(contract)
    origin = source.description.format(code(source.address(contract)))
    raw = spec(raw_key(contract), {source.dagster_kind}, f"Landed unchanged: {origin}.", links(inputs))
    candidate = spec(
        candidate_key(contract),
        {"parquet", "duckdb"},
        f"Typed rows that readers cannot see yet. Start with the check {code(SUMMARY)}: it has the whole report.",
        [raw_key(contract), *links(datasets_read(contract) - inputs)],
    )
    about = contract.description or "The served table: the last generation of each partition that passed."
    served = spec(contract.dataset, {"deltalake"}, about, [candidate_key(contract)])
    return Specs(
        raw,
        candidate.merge_attributes(metadata={"dagster/column_schema": _column_schema(contract, served=False)}),
        served.replace_attributes(skippable=True).merge_attributes(metadata=_served_metadata(contract)),
        _check_specs(contract, partitions),
    )


def _served_metadata(contract: Contract) -> dict[str, object]:
    optional = {
        "contract version": contract.version,
        "on call": contract.owner.oncall,
        "consumers": ", ".join(consumer.name for consumer in contract.consumers),
        "audiences": ", ".join(table_name(contract, name) for name in contract.audiences),
    }
    return {
        "dagster/column_schema": _column_schema(contract, served=True),
        "contract status": contract.status,
        **{name: value for name, value in optional.items() if value},
    }


def _column_schema(contract: Contract, served: bool) -> dg.TableSchema:
    def described(column: Column) -> dg.TableColumn:
        constraints = dg.TableColumnConstraints(nullable=not column.required, unique=column.unique is True)
        tags = {"classification": column.classification} if column.classification else None
        return dg.TableColumn(column.name, column.type, column.description, constraints, tags)

    key = [dg.TableColumn(PARTITION_KEY, "string", "The row's partition.")] if served and contract.partition else []
    return dg.TableSchema([*map(described, contract.columns), *key])


def _check_specs(contract: Contract, partitions: dg.PartitionsDefinition[str] | None) -> list[dg.AssetCheckSpec]:
    names = check_names(contract)
    checks = [(SUMMARY, "The gate's verdict on this candidate, with every failure and the next step.", True)]
    checks += [(names[rule.id], _described(rule), rule.severity in BLOCKING) for rule in rules_of(contract)]
    asset = candidate_key(contract)
    with quietly():
        return [
            dg.AssetCheckSpec(name, asset=asset, description=text, blocking=blocking, partitions_def=partitions)
            for name, text, blocking in checks
        ]


@contextmanager
def quietly() -> Iterator[None]:
    """Partitioned checks are a preview feature. The version is bounded instead of warning once for each rule."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        warnings.simplefilter("ignore", dg.BetaWarning)
        yield


def _described(rule: Rule) -> str:
    grace = f" It only warns through {rule.warn_until}." if rule.warn_until else ""
    own = f"{rule.description.strip()} " if rule.description else ""
    return f"{own}Expects {escaped(rule.expected)}. {_CONSEQUENCE[rule.severity]}{grace} Owner: {escaped(rule.owner)}."
