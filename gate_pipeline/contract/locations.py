"""The locations in a contract: their placeholders, and `${NAME}`, which reads the environment.

A contract keeps the text as it was written. It is expanded each time that it is used.
"""

import re
from collections.abc import Callable

from gate_pipeline import settings
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.files.locations import KINDS
from gate_pipeline.files.remote import origins

TIME_PARTS = ("year", "month", "day", "hour")
SOURCE_KEYS = ("path", "control", "ready")

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_SHELL_SYNTAX = re.compile(r"\$[A-Za-z_]\w*|\$\{[^}]*\}|%[A-Za-z_]\w{2,}%|^~(?=/)")


def placeholders(contract: Contract) -> list[str]:
    return ["partition", *TIME_PARTS, *filter(None, [contract.partitioned_by])]


def variables(contract: Contract, template: str) -> list[str]:
    """The variables that a location reads. `${partition}` is none: it is a $ before a placeholder."""
    return [name for name in _VARIABLE.findall(template) if name not in placeholders(contract)]


def names_partition(contract: Contract, key: str) -> bool:
    """Whether `source.path`, `control` or `ready` has a placeholder."""
    return bool(re.search(r"\{\w+\}", expand(contract, getattr(contract.source, key) or "", lambda _: "x")))


def unset_variables(contract: Contract, template: str) -> list[str]:
    return [name for name in variables(contract, template) if not settings.Variable(name).read()]


def secret_variables(contract: Contract, template: str) -> list[str]:
    """The variables that a location reads and must not, since messages show it."""
    keys = {audience.key for audience in contract.audiences.values()}
    return sorted({name for name in variables(contract, template) if name in keys or settings.may_hold_secret(name)})


def expand(contract: Contract, template: str, value_of: Callable[[str], str]) -> str:
    names = variables(contract, template)

    def replace(found: re.Match[str]) -> str:
        if found[1] not in names:
            return found[0]
        value = value_of(found[1])
        return value.removesuffix("/") if template.startswith("/", found.end()) else value

    return _VARIABLE.sub(replace, template)


def source_template(contract: Contract, key: str) -> str:
    """`source.path`, `control` or `ready` with its variables read. Empty if the contract has no such key."""
    subject = f"source.{key} of {contract.name}"

    def read(name: str) -> str:
        value = settings.Variable(name).read()
        if not value:
            raise UsageError(f"{subject} reads ${{{name}}}, which is not set. Set that environment variable.")
        if re.search(r"[{}*?\r\n]", value):
            raise UsageError(f"{subject} reads ${{{name}}}, which holds {{ }} * ? or a line break. Give a plain path.")
        return value

    template = expand(contract, getattr(contract.source, key) or "", read)
    if problem := scheme_problem(key, template):
        raise UsageError(f"Check the variables that {subject} reads. {problem}")
    return template


def scheme_problem(key: str, template: str) -> str | None:
    if template.startswith("s3://"):
        if not re.match(r"s3://[\w.-]+(/|$)", template, re.ASCII):
            return f"Write '{key}' as s3://bucket/path, with no credentials, and no wildcard in the bucket's name."
    elif template.startswith(origins.SCHEMES):
        if problem := origins.url_problem(template):
            return f"'{key}' cannot be used. {problem}"
    elif "://" in template:
        return f"'{key}' must be {KINDS}, not a {template.split('://')[0]}:// URL."
    return None


def shell_syntax_hint(contract: Contract, template: str) -> str:
    """A sentence to append to a message, if the location holds what only a shell would expand."""
    found = _SHELL_SYNTAX.search(expand(contract, template, lambda _: "x"))
    if not found:
        return ""
    name = found[0].strip("${}%")
    if name in ("partition", contract.partitioned_by):
        return f" {found[0]} is for SQL: in a path, write {{{name}}}."
    variable = "HOME" if name == "~" else name
    example = variable if variable.isidentifier() and variable not in TIME_PARTS else "NAME"
    return f" {found[0]} is not expanded in a path: to read the environment, write ${{{example}}}."
