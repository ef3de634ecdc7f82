"""Lint: errors that involve other contracts, and warnings about what loads but is probably a mistake."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from gate_pipeline.catalog.folder import Catalog, problem_at
from gate_pipeline.catalog.validation.groups import group_warnings, member_problems, mutual_waits
from gate_pipeline.catalog.validation.libraries import library_problems
from gate_pipeline.catalog.validation.statements import check_sql, empty_served_table
from gate_pipeline.common.graphs import reachable
from gate_pipeline.contract import checks, locations, sql
from gate_pipeline.contract.columns import Member
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.references import reference_problems
from gate_pipeline.contract.rules import Rule, datasets_read, inputs_of, rules_of
from gate_pipeline.contract.time_limit import OutOfTime, time_limit
from gate_pipeline.contract.yaml_document import UNTYPED, Problems, at
from gate_pipeline.errors import Problem, UsageError, did_you_mean
from gate_pipeline.files.listing import display_path


@dataclass(frozen=True)
class LintResult:
    dataset: str
    #: How many rules the contract implies; 0 if it does not load.
    rules: int
    errors: list[Problem]
    warnings: list[Problem]
    #: Rules that cannot run, and so refuse every batch.
    blocking: list[Problem] = field(default_factory=list)
    #: Prose rules, which are never tested.
    skipped: list[Problem] = field(default_factory=list)
    #: Whether `dataset` is the path of a library.
    is_library: bool = False


def lint_files(files: Sequence[Path], folder: Path, today: date) -> list[LintResult]:
    """Lint the given contracts, or all in the folder. They may refer to those in it and those beside them."""
    catalog = Catalog(folder)
    paths: list[Path] = []
    for path in files:
        paths += Catalog(path).files() if path.is_dir() else [path]
    contracts, broken = catalog.load(paths if files else None)
    included = [file for contract in contracts.values() for file in contract.origin.libraries]
    libraries = [
        LintResult(display_path(file), 0, problems, [], is_library=True)
        for file in dict.fromkeys(file.absolute() for file in (*(paths if files else catalog.files()), *included))
        if (problems := library_problems(file)) is not None
    ]
    if not (contracts or broken or libraries):
        raise UsageError(f"There are no .yaml contracts in {', '.join(map(str, files or [folder]))}.")
    others = dict(contracts)
    if files and any(each.release_group or datasets_read(each) - contracts.keys() for each in contracts.values()):
        for directory in (*sorted({file.parent for file in paths}), folder):
            if directory.exists():
                others = Catalog(directory).load()[0] | others
    results = [lint(contract, others, today) for contract in contracts.values()]
    return [*libraries, *results, *(LintResult(name, 0, list(error.problems), []) for name, error in broken.items())]


@time_limit()
def lint(contract: Contract, others: Mapping[str, Contract], today: date) -> LintResult:
    known = {**others, contract.dataset: contract}
    errors = [problem_at(contract, *problem) for problem in _source_errors(contract, known)]
    errors += [problem_at(contract, *problem) for problem in member_problems(contract, known)]
    warnings = [problem_at(contract, *problem) for problem in _contract_warnings(contract)]
    warnings += [problem_at(contract, *problem) for problem in _input_warnings(contract, known)]
    warnings += [problem_at(contract, *problem) for problem in group_warnings(contract, known)]
    result = LintResult(contract.name, len(rules_of(contract)), errors, warnings)
    for rule in rules_of(contract):
        result.errors.extend(_at_rule(contract, rule, _cross_dataset_errors(contract, rule, known)))
        result.warnings.extend(_at_rule(contract, rule, _rule_warnings(contract, rule, today)))
        result.warnings.extend(_at_rule(contract, rule, mutual_waits(contract, rule, known)))
        if isinstance(rule.check, checks.Unsupported):
            why = f"the gate cannot run this: {rule.expected.rstrip('.')}."
            result.blocking.extend(_at_rule(contract, rule, [f"{why} Write it as SQL that it can run, or remove it."]))
        if isinstance(rule.check, checks.Prose):
            result.skipped.extend(_at_rule(contract, rule, [f"only words, so never tested: {rule.expected}"]))
    return result


def _at_rule(contract: Contract, rule: Rule, messages: Iterable[str]) -> list[Problem]:
    return [problem_at(contract, rule.where, f"{rule.id}: {message}") for message in messages]


def _name_warnings(contract: Contract) -> Problems:
    for index, column in enumerate(contract.columns):
        for name in (shape.name for _, shape in column.walk() if isinstance(shape, Member)):
            # Trino puts names in lower case, where İ becomes two characters that match no name in the files.
            if len(name.lower()) != len(name):
                remedy = "Rename it, and list this name under aliases."
                yield ("schema", index), f"Trino would read '{name}' as null, because of its İ. {remedy}"


def _contract_warnings(contract: Contract) -> Problems:
    yield from _name_warnings(contract)
    if contract.schedule and not contract.source.kinds:
        message = "'schedule' has nothing to fetch. Add a source, such as source.path, unless @gated_asset delivers."
        yield ("schedule",), message
    for key in locations.SOURCE_KEYS:
        template = getattr(contract.source, key) or ""
        if hint := locations.shell_syntax_hint(contract, template):
            yield ("source", key), hint.strip()
        for name in locations.unset_variables(contract, template):
            yield ("source", key), f"${{{name}}} is not set here. Wherever the dataset is run, it must be."
    for where in contract.origin.lines:
        if where[-1:] == (UNTYPED,) and isinstance(where[1], int):
            name = contract.columns[where[1]].name
            subject = name if len(where) == 3 else f"What {name} holds"
            yield where, f"{subject} has no type, so it is served as text. Give it one."


def _input_warnings(contract: Contract, known: Mapping[str, Contract]) -> Problems:
    query = sql.query(contract.source.sql) if contract.source.sql else None
    if not (query and query.uses("partition") and PARTITION_KEY in query.names):
        return
    for name in sorted(inputs_of(contract) & known.keys()):
        if known[name].partition and known[name].partitioned_by != contract.partitioned_by:
            message = f"No {PARTITION_KEY} of {name} equals $partition, since the two differ in partition.by."
            yield ("source", "sql"), f"{message} Choose its rows by their columns, with $start and $end."


def _unknown_datasets(names: frozenset[str], known: Mapping[str, Contract]) -> list[str]:
    missing = sorted(names - set(known))
    return [f"No contract that loads is named '{name}'.{did_you_mean(name, known)}" for name in missing]


def _source_errors(contract: Contract, known: Mapping[str, Contract]) -> Problems:
    inputs = inputs_of(contract)
    where = ("source", "sql")
    if unknown := _unknown_datasets(inputs, known):
        yield from at(where, unknown)
    elif contract.source.sql:
        try:
            relations = {name: empty_served_table(known[name]) for name in inputs}
            sql.result_columns(sql.query(contract.source.sql).render({}), relations)
        except (sql.SqlError, OutOfTime) as error:
            yield where, str(error)
    if contract.dataset in reachable(inputs, lambda name: inputs_of(known[name]) if name in known else ()):
        yield where, f"{contract.name} is built from datasets that are built from it."


def _cross_dataset_errors(contract: Contract, rule: Rule, known: Mapping[str, Contract]) -> Iterator[str]:
    check = rule.check
    if unknown := _unknown_datasets(check.datasets(), known):
        yield from unknown
        return
    try:
        check_sql(contract, check, {name: known[name] for name in check.datasets()})
    except (sql.SqlError, OutOfTime) as error:
        yield str(error)
    if isinstance(check, checks.References):
        yield from reference_problems(contract, check, known[check.dataset])


def _rule_warnings(contract: Contract, rule: Rule, today: date) -> Iterator[str]:
    check = rule.check
    if rule.warn_until and rule.warn_until < today:
        yield f"warn_until {rule.warn_until} has passed, so this rule is enforced. The key can go."
    if isinstance(check, checks.Assert) and (nullable := _unguarded_columns(contract, check)):
        columns = " and ".join(nullable)
        condition = " AND ".join(f"{name} IS NOT NULL" for name in nullable)
        yield f"null fails an assert, and {columns} may be null. If that is allowed, add  where: {condition}"


def _unguarded_columns(contract: Contract, check: checks.Assert) -> list[str]:
    """The optional columns that the condition reads and that nothing in the rule tests for null."""
    guarded: set[str] = set()
    for statement in check.statements():
        for node in sql.walk(statement.node):
            if any(word in str(node.get("type")) for word in ("IS_NULL", "IS_NOT_NULL", "COALESCE", "DISTINCT")):
                guarded.update(part["column_names"][-1].lower() for part in sql.walk(node) if "column_names" in part)
    if check.where:
        guarded |= sql.expression(check.where).names
    unguarded = sql.expression(check.condition).names - guarded
    return [column.name for column in contract.columns if not column.required and column.name.lower() in unguarded]
