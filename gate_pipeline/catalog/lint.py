"""What only shows beside other contracts, and what loads but is probably not meant."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from gate_pipeline.catalog.folder import Catalog, problem_at
from gate_pipeline.catalog.rule_validation import Found, check_sql, served_shape
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.references import reference_problems
from gate_pipeline.contract.rules import Rule, datasets_read, inputs_of, rules_of
from gate_pipeline.contract.yaml_document import UNTYPED, Where
from gate_pipeline.errors import Problem, UsageError, did_you_mean

_BUILT_IN = ("duckdb", "datafusion")


@dataclass(frozen=True)
class Lint:
    dataset: str
    #: How many rules the contract implies; 0 if it does not load.
    rules: int
    errors: list[Problem]
    warnings: list[Problem]
    #: Rules that cannot run, and so refuse every batch.
    blocking: list[Problem] = field(default_factory=list)
    #: Rules that are only words.
    skipped: list[Problem] = field(default_factory=list)


def lint_files(files: Sequence[Path], folder: Path, today: date, engines: Collection[str] = _BUILT_IN) -> list[Lint]:
    """Lint the given contracts, or all in the folder. They may refer to those in it and those beside them."""
    catalog = Catalog(folder)
    named = [each for file in files for each in (Catalog(file).files() if file.is_dir() else [file])]
    contracts, broken = catalog.load(named if files else None)
    if not (contracts or broken):
        raise UsageError(f"There are no .yaml contracts in {', '.join(map(str, files or [folder]))}.")
    others = dict(contracts)
    if files and any(datasets_read(contract) - contracts.keys() for contract in contracts.values()):
        for place in (*sorted({file.parent for file in named}), folder):
            others = (Catalog(place).load()[0] if place.exists() else {}) | others
    found = [lint(contract, others, today, engines) for contract in contracts.values()]
    return [*found, *(Lint(name, 0, list(error.problems), []) for name, error in broken.items())]


def lint(contract: Contract, others: Mapping[str, Contract], today: date, engines: Collection[str] = _BUILT_IN) -> Lint:
    known = {**others, contract.dataset: contract}
    errors: list[tuple[Where, str]] = list(_source(contract, known))
    warnings: list[tuple[Where, str]] = list(_oversights(contract))
    blocking: list[tuple[Where, str]] = []
    skipped: list[tuple[Where, str]] = []
    for rule in rules_of(contract):
        errors += [(rule.where, f"{rule.id}: {message}") for message in _across(contract, rule, known)]
        warnings += [(rule.where, f"{rule.id}: {message}") for message in _doubts(contract, rule, today)]
        blocking += [(rule.where, f"{rule.id}: {message}") for message in _cannot_run(rule, engines)]
        if isinstance(rule.check, checks.Prose):
            skipped.append((rule.where, f"{rule.id}: only words, so never tested: {rule.expected}"))
    placed = ([problem_at(contract, *found) for found in each] for each in (errors, warnings, blocking, skipped))
    return Lint(contract.name, len(rules_of(contract)), *placed)


def _cannot_run(rule: Rule, engines: Collection[str]) -> Iterator[str]:
    check = rule.check
    if isinstance(check, checks.Unsupported):
        yield f"the gate cannot run this: {rule.expected.rstrip('.')}. Write it as SQL that it can run, or remove it."
    elif isinstance(check, checks.Reconciled) and (absent := [name for name in check.engines if name not in engines]):
        yield f"there is no engine {' or '.join(absent)} here. Choose from: {', '.join(engines)}."


def _oversights(contract: Contract) -> Found:
    if contract.schedule and not (contract.source.path or contract.source.sql):
        message = "'schedule' has nothing to fetch. Add source.path or source.sql, unless @gated_asset delivers."
        yield ("schedule",), message
    for where in contract.origin.lines:
        if where[-1:] == (UNTYPED,) and isinstance(where[1], int):
            name = contract.columns[where[1]].name
            what = name if len(where) == 3 else f"What {name} holds"
            yield where, f"{what} has no type, so it is served as text. Give it one."


def _unknown(names: frozenset[str], known: Mapping[str, Contract]) -> list[str]:
    return [
        f"No contract that loads is named '{name}'.{did_you_mean(name, known)}" for name in sorted(names - set(known))
    ]


def _source(contract: Contract, known: Mapping[str, Contract]) -> Found:
    inputs, where = inputs_of(contract), ("source", "sql")
    if unknown := _unknown(inputs, known):
        yield from ((where, message) for message in unknown)
    elif contract.source.sql:
        try:
            relations = {name: served_shape(known[name]) for name in inputs}
            sql.result_types(sql.query(contract.source.sql).render({}), relations)
        except sql.SqlError as error:
            yield where, str(error)
    reached, pending = set[str](), set(inputs)
    while pending:
        reached.add(name := pending.pop())
        pending |= inputs_of(known[name]) - reached if name in known else set()
    if contract.dataset in reached:
        yield where, f"{contract.name} is built from datasets that are built from it."


def _across(contract: Contract, rule: Rule, known: Mapping[str, Contract]) -> Iterator[str]:
    check = rule.check
    if unknown := _unknown(check.datasets(), known):
        yield from unknown
        return
    try:
        check_sql(contract, check, {name: known[name] for name in check.datasets()})
    except sql.SqlError as error:
        yield str(error)
    if isinstance(check, checks.References):
        yield from reference_problems(contract, check, known[check.dataset])


def _doubts(contract: Contract, rule: Rule, today: date) -> Iterator[str]:
    check = rule.check
    if rule.warn_until and rule.warn_until < today:
        yield f"warn_until {rule.warn_until} has passed, so this rule is enforced. The key can go."
    if isinstance(check, checks.Assert) and (nullable := _fails_on_null(contract, check)):
        yield (
            f"null fails an assert, and {' and '.join(nullable)} may be null. If that is allowed, "
            f"add  where: {' AND '.join(f'{name} IS NOT NULL' for name in nullable)}"
        )


def _fails_on_null(contract: Contract, check: checks.Assert) -> list[str]:
    """The optional columns that the condition reads and that nothing in the rule tests for null."""
    guarded: set[str] = set()
    for statement in check.statements():
        for node in sql.walk(statement.node):
            if any(word in str(node.get("type")) for word in ("IS_NULL", "IS_NOT_NULL", "COALESCE", "DISTINCT")):
                guarded.update(n["column_names"][-1].lower() for n in sql.walk(node) if "column_names" in n)
    if check.where:
        guarded |= sql.expression(check.where).names
    read = sql.expression(check.condition).names - guarded
    return [column.name for column in contract.columns if not column.required and column.name.lower() in read]
