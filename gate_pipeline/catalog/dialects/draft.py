"""The native contract that a dialect builds up as it translates."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from gate_pipeline.catalog.dialects import Translations
from gate_pipeline.catalog.dialects.nodes import Block, Node, lines_of
from gate_pipeline.catalog.validation.rules import declared_problems
from gate_pipeline.catalog.validation.statements import check_sql
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.contract.time_limit import OutOfTime, time_limit
from gate_pipeline.contract.yaml_document import Document
from gate_pipeline.errors import did_you_mean

NO_OWNER = "unowned"
SEVERITIES = {
    **dict.fromkeys(("error", "critical", "high", "block"), "block"),
    **dict.fromkeys(("medium", "waivable"), "waivable"),
    **dict.fromkeys(("warning", "warn", "low", "info"), "warn"),
    "quarantine": "quarantine",
}
_KEPT_WHEN_UNSUPPORTED = ("id", "description", "owner", "consumer")


def slug(title: str) -> str:
    """A title as a dataset's name: `Air Quality` is air_quality."""
    return _identifier(title).lower()


def _identifier(title: str) -> str:
    plain = "".join(char for char in unicodedata.normalize("NFKD", title) if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9-]+", "_", plain).strip("_")


def by_dataset(tables: Iterable[tuple[str, Node, Callable[[], Document]]]) -> Translations:
    """Key the translations by dataset. A clash of names is an error for that dataset alone."""
    named: Translations = {}
    for name, node, translate in tables:
        dataset = dataset_name(name) or "unnamed"
        if not name:
            message = "This table's name has no letter from a to z, which a dataset's name needs. Rename it."
            named[dataset] = partial(node.refuse, message)
        elif dataset in named:
            message = f"Two tables in this file would be the dataset '{name}'. Give one the gate setting 'name'."
            named[dataset] = partial(node.refuse, message)
        else:
            named[dataset] = translate
    return named


class Draft:
    def __init__(self, name: str, node: Node) -> None:
        self.node = node
        self.columns: list[Block] = []
        self.data = Block(node, {"name": name, "schema": self.columns, "rules": []})
        self._foreign: list[Block] = []

    def find_column(self, name: str) -> Block | None:
        for column in self.columns:
            if name.lower() in (str(alias).lower() for alias in (column["name"], *(column.get("aliases") or ()))):
                return column
        return None

    def column(self, name: str, node: Node) -> Block:
        if found := self.find_column(name):
            return found
        hint = did_you_mean(name, (column["name"] for column in self.columns))
        return node.refuse(f"There is no column '{name}'.{hint}")

    def add_rule(self, title: str, node: Node, keys: Mapping[str, Any], severity: str = "block") -> Block:
        """Add a rule whose id is made from `title`."""
        base = title if re.fullmatch(r"[A-Za-z_][\w-]*", title, re.ASCII) else _identifier(title) or "rule"
        base = base if re.match(r"[A-Za-z_]", base) else f"rule_{base}"
        taken = {rule.get("id") for rule in self.data["rules"] if isinstance(rule, dict)}
        name, number = base[:100], 1
        while name in taken:
            number += 1
            name = f"{base[:94]}_{number}"
        rule = Block(node, {"id": name, **{key: value for key, value in keys.items() if value is not None}})
        if severity != "block" and "unsupported" not in rule and not ("prose" in rule and severity == "quarantine"):
            rule["severity"] = severity
        self.data["rules"].append(rule)
        self._foreign.append(rule)
        return rule

    def finish(self, team: str | None = None) -> Document:
        owner = self.data.ensure_block("owner", self.node)
        if isinstance(owner, dict):
            owner.setdefault("team", team or NO_OWNER)
        with suppress(OutOfTime), time_limit():  # Loading explains it.
            self._mark_what_cannot_run()
        return Document(self.node.document.file, self.data, lines_of(self.data))

    def _mark_what_cannot_run(self) -> None:
        """Mark rules in another engine's SQL as unsupported, so that the contract loads and they block."""
        try:
            contract = Contract.model_validate(self.data)
        except ValidationError:
            return  # Loading explains it.
        if any(declared_problems(contract)):
            return
        foreign = {rule["id"]: rule for rule in self._foreign}
        for rule in rules_of(contract):
            if written := foreign.get(rule.id):
                try:
                    check_sql(contract, rule.check, {})
                except sql.SqlError as error:
                    kept = {key: written[key] for key in _KEPT_WHEN_UNSUPPORTED if key in written}
                    written.clear()
                    written.update(kept, unsupported=f"{rule.expected} ({str(error).rstrip('.')})")
