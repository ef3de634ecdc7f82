"""What a contract says about its assets and checks before anything has run."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dagster as dg

from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.rules import Rule, datasets_read, inputs_of, rules_of
from gate_pipeline.orchestration.events import BLOCKING, SUMMARY, check_names
from gate_pipeline.orchestration.partitions import partition_mapping
from gate_pipeline.orchestration.placement import Options
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.reports.markdown import escape
from gate_pipeline.sources.registry import source_type

# The addresses that Dagster takes as an owner.
_EMAIL = re.compile(r"\w[\w.%+-]*@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,7}", re.ASCII)
# The asset list shows a description as it is written, so these hold no Markdown.
_RAW = "Each delivery, landed unchanged."
_CANDIDATE = "Typed rows that readers cannot see yet. The summary check has the whole report."
_SERVED = {
    "replace": "The served table: the last generation of each partition that passed.",
    "append": "The served table: the rows of every delivery that passed.",
    "merge": "The served table: each key's latest row, from the deliveries that passed.",
}
_CONSEQUENCE = {
    "block": "A failure refuses the batch.",
    "waivable": "A failure refuses the batch unless it is waived.",
    "quarantine": "Failing rows are set aside and the rest go on.",
    "warn": "A failure is only a warning.",
}


@contextmanager
def ignore_preview_warnings() -> Iterator[None]:
    """Partitioned checks are a preview feature. The version is bounded instead of warning once for each rule."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        warnings.simplefilter("ignore", dg.BetaWarning)
        yield


@dataclass(frozen=True)
class Specs:
    raw: dg.AssetSpec
    candidate: dg.AssetSpec
    served: dg.AssetSpec
    checks: list[dg.AssetCheckSpec]


def specs_of(contract: Contract, parents: Mapping[str, Contract], scope: Scope) -> Specs:
    """The specs of a contract. `parents` are those to which it may be linked without closing a cycle."""
    placement = scope.placement(contract.dataset)
    options = scope.options.get(contract.dataset, Options())
    keys = placement.keys
    inputs = inputs_of(contract)

    def spec(key: dg.AssetKey, **attributes: Any) -> dg.AssetSpec:
        return dg.AssetSpec(
            key,
            group_name=placement.group or contract.dataset,
            tags=placement.tags,
            owners=options.owners or _owners(contract),
            partitions_def=placement.partitions_def,
            **attributes,
        ).with_io_manager_key(scope.served_rows.key)

    def links(names: frozenset[str] | set[str]) -> list[dg.AssetDep]:
        return [
            dg.AssetDep(scope.asset_keys(name).served, partition_mapping=partition_mapping(contract, parents[name]))
            for name in sorted(names)
            if name in parents
        ]

    def after(step: dg.AssetKey) -> dg.AutomationCondition[Any] | None:
        return _requested_with(step) if options.automation_condition else None

    source = source_type(contract)
    address = source.address(contract)
    raw = spec(
        keys.raw,
        deps=[*links(inputs), *(options.deps or ())],
        kinds={source.dagster_kind},
        description=_RAW,
        metadata={"source": dg.MetadataValue.text(address)} if address else {},
        automation_condition=options.automation_condition,
    )
    # A member is audited beside what its siblings have landed, not what they serve. One that is computed from a
    # dataset which comes later is left unlinked, since that could close a cycle.
    siblings = set(scope.job_members(contract.dataset)) - {contract.dataset}
    later = scope.contracts.keys() - parents.keys()
    sibling_raws = [
        scope.asset_keys(name).raw for name in sorted(siblings) if not inputs_of(scope.contracts[name]) & later
    ]
    candidate = spec(
        keys.candidate,
        deps=[keys.raw, *sibling_raws, *links(datasets_read(contract) - inputs - siblings)],
        kinds={"parquet", "duckdb"},
        description=_CANDIDATE,
        metadata={"dagster/column_schema": _column_schema(contract, served=False)},
        automation_condition=after(keys.raw),
    )
    served = spec(
        keys.served,
        deps=[keys.candidate],
        kinds=options.kinds or {"deltalake"},
        description=options.description or contract.description or _SERVED[contract.delivery.mode],
        metadata={**_served_metadata(contract), **(options.metadata or {})},
        skippable=True,
        automation_condition=after(keys.candidate),
        freshness_policy=options.freshness_policy,
    )
    return Specs(raw, candidate, served, _check_specs(contract, keys.candidate, placement.partitions_def))


def _owners(contract: Contract) -> list[str]:
    email = contract.owner.email if _EMAIL.fullmatch(contract.owner.email or "") else None
    return [f"team:{re.sub(r'[^A-Za-z0-9_]', '_', contract.owner.team)}", *filter(None, [email])]


def _requested_with(step: dg.AssetKey) -> dg.AutomationCondition[Any]:
    """True exactly when the step before is requested. It has no memory, so a refusal cannot make it ask again."""
    requested = dg.AutomationCondition.any_deps_match(dg.AutomationCondition.will_be_requested())
    return requested.allow(dg.AssetSelection.assets(step)).with_label(f"together with {step.path[-1]}")


def _served_metadata(contract: Contract) -> dict[str, object]:
    optional = {
        "contract status": "draft" if contract.status == "draft" else None,
        "contract version": contract.version,
        "on call": contract.owner.oncall,
        "consumers": ", ".join(consumer.name for consumer in contract.consumers),
        "audiences": ", ".join(table_name(contract, name) for name in contract.audiences),
    }
    return {
        "dagster/column_schema": _column_schema(contract, served=True),
        **{name: value for name, value in optional.items() if value},
    }


def _column_schema(contract: Contract, served: bool) -> dg.TableSchema:
    def table_column(column: Column) -> dg.TableColumn:
        constraints = dg.TableColumnConstraints(nullable=not column.required, unique=column.unique is True)
        tags = {"classification": column.classification} if column.classification else None
        return dg.TableColumn(column.name, column.type, column.description, constraints, tags)

    key = [dg.TableColumn(PARTITION_KEY, "string", "The row's partition.")] if served and contract.partition else []
    return dg.TableSchema([*map(table_column, contract.columns), *key])


@ignore_preview_warnings()
def _check_specs(
    contract: Contract, asset: dg.AssetKey, partitions: dg.PartitionsDefinition[str] | None
) -> list[dg.AssetCheckSpec]:
    names = check_names(contract)
    checks = [(SUMMARY, "The gate's verdict on this candidate, with every failure and the next step.", True)]
    checks += [(names[rule.id], _rule_description(rule), rule.severity in BLOCKING) for rule in rules_of(contract)]
    return [
        dg.AssetCheckSpec(name, asset=asset, description=text, blocking=blocking, partitions_def=partitions)
        for name, text, blocking in checks
    ]


def _rule_description(rule: Rule) -> str:
    grace = f" It only warns through {rule.warn_until}." if rule.warn_until else ""
    own = f"{rule.description.strip()} " if rule.description else ""
    return f"{own}Expects {escape(rule.expected)}. {_CONSEQUENCE[rule.severity]}{grace} Owner: {escape(rule.owner)}."
