"""What the members of a release group must have in common, and which datasets would need a group."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gate_pipeline.common.graphs import reachable
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import Rule, inputs_of, rules_of
from gate_pipeline.contract.yaml_document import Problems
from gate_pipeline.errors import did_you_mean

_KEY = ("release_group",)
_SHARED_PARTITION_KEYS = {"grain", "start", "end", "days", "except_", "serve", "by"}


def group_problems(contract: Contract) -> Problems:
    """The problems that one contract shows by itself."""
    group = contract.release_group
    if group is None:
        return
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,99}", group) or "__" in group:
        yield _KEY, "A group's name is a to z, digits and single _, and starts with a letter, like web_shop."
    elif group == contract.dataset:
        yield _KEY, _name_clash(group)
    if contract.delivery.mode != "replace":
        why = "members are matched by partition, and each delivery must be its whole partition"
        yield _KEY, f"A release group needs mode replace, not {contract.delivery.mode}: {why}."


def member_problems(contract: Contract, known: Mapping[str, Contract]) -> Problems:
    """The problems between a member and the other contracts, which are given by dataset."""
    group = contract.release_group
    if group is None:
        return
    if group in known:
        yield _KEY, _name_clash(group)
    own = _partitioning(contract)
    for name, sibling in sorted(known.items()):
        if sibling.release_group != group or name == contract.dataset:
            continue
        theirs = _partitioning(sibling)
        if differing := sorted(key for key in own.keys() | theirs.keys() if own.get(key) != theirs.get(key)):
            problem = f"The members of {group} need the same partitions, but {sibling.name} differs in"
            yield _KEY, f"{problem} {', '.join(differing)}."
        if name in inputs_of(contract):
            why = f"Its query would read what {sibling.name} served before, and the two would be released out of step"
            yield ("source", "sql"), f"{why}. Take {contract.name} out of the group {group}."


def group_warnings(contract: Contract, known: Mapping[str, Contract]) -> Problems:
    group = contract.release_group
    others = {each.release_group for name, each in known.items() if each.release_group and name != contract.dataset}
    if group and group not in others:
        hint = did_you_mean(group, others)
        yield _KEY, f"No other contract names the group '{group}', so it is released alone.{hint}"


def _name_clash(group: str) -> str:
    return f"'{group}' is a dataset, whose view is serving/{group}.duckdb. Give the group another name."


def _partitioning(contract: Contract) -> dict[str, Any]:
    if contract.partition is None:
        return {}
    stated = contract.partition.model_dump(include=_SHARED_PARTITION_KEYS, exclude_defaults=True)
    settings = {f"partition.{key}": value for key, value in stated.items()}
    return settings | ({"timezone": contract.timezone} if contract.partition.grain else {})


def mutual_waits(contract: Contract, rule: Rule, known: Mapping[str, Contract]) -> Iterator[str]:
    """A warning for each dataset that the rule needs served, and that in turn needs this one served."""

    def awaited_by(dataset: str) -> set[str]:
        other = known[dataset]
        return {name for own in rules_of(other) for name in _awaited(other, own, known)}

    for name in sorted(_awaited(contract, rule, known)):
        if contract.dataset in reachable([name], awaited_by):
            yield (
                f"it needs {name} to be served, whose rules in turn need {contract.name}, so neither can go first. "
                "To release them together, give both the same  release_group: NAME"
            )


def _awaited(contract: Contract, rule: Rule, known: Mapping[str, Contract]) -> set[str]:
    """The datasets without whose release the rule errs, which blocks even if the rule only warns."""
    others = (rule.check.datasets() & known.keys()) - {contract.dataset}
    return {
        name for name in others if not contract.release_group or known[name].release_group != contract.release_group
    }
