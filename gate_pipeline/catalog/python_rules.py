"""Binding a contract's Python rules to their code, so that an edit of the code is an edit of the contract."""

from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract, Declared
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.python_code import CodeUnavailable, find_code, past_modules
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.yaml_document import Problems


def bind_code(contract: Contract) -> tuple[Contract, list[tuple[KeyPath, str]]]:
    """The contract with the digest of its module in each Python rule, and the problems of those rules."""
    if not any(rule.python for rule in contract.rules):
        return contract, []
    rules = list(contract.rules)
    problems: list[tuple[KeyPath, str]] = []
    for index, rule in enumerate(contract.rules):
        if not rule.python:
            continue
        where = ("rules", index)
        problems += _usage_problems(contract, rule, where)
        try:
            code = find_code(rule.python)
        except CodeUnavailable as error:
            if not past_modules.get():  # An old contract is only compared, and its module may have gone with it.
                problems.append(((*where, "python"), f"{error}."))
            continue
        fewest, most = code.arity
        if rule.columns and not fewest <= len(rule.columns) <= most:
            takes = plural(fewest if len(rule.columns) < fewest else most, "argument")
            problems.append(((*where, "columns"), f"{rule.python} takes {takes}. List one column for each."))
        if rule.code not in (None, code.digest):
            message = f"The digest of {code.file.name} is now {code.digest}. Write that, or remove 'code'."
            problems.append(((*where, "code"), message))
        rules[index] = rule.model_copy(update={"code": code.digest})
    return contract.model_copy(update={"rules": tuple(rules)}), problems


def without_code(contract: Contract) -> Contract:
    """The contract as it is exported: with a digest in it, it would stop loading at the module's next edit."""
    rules = tuple(rule.model_copy(update={"code": None}) for rule in contract.rules)
    return contract.model_copy(update={"rules": rules})


def _usage_problems(contract: Contract, rule: Declared, where: KeyPath) -> Problems:
    if not rule.columns:
        yield where, f"The rule '{rule.id}' needs 'columns': those that {rule.python} gets, in order."
    for name in rule.columns or ():
        if contract.column(name) is None:
            yield (*where, "columns"), unknown_column_message(contract, name)
    if contract.engine == "spark":
        yield (*where, "python"), "A Python rule cannot run on Spark. Write it as 'assert', or use engine: duckdb."
