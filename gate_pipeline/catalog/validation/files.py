"""Validation of where a source's files lie, and of where a table lies in them."""

import codecs
import re
from collections.abc import Iterator

from gate_pipeline.contract import locations
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import why_partition_is_needed
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.yaml_document import Problems, at
from gate_pipeline.errors import did_you_mean


def file_problems(contract: Contract) -> Problems:
    source = contract.source
    for key in locations.SOURCE_KEYS:
        if template := getattr(source, key):
            yield from at(("source", key), _template_problems(contract, key, template))
    if source.ready and not source.path:
        yield ("source", "ready"), "'ready' needs 'path': it marks the files there as complete."
    if source.delimiter and not re.fullmatch(r'tab|\\t|(?!["\r\n])[\x01-\x7f]', source.delimiter):
        yield ("source", "delimiter"), "'delimiter' is one ASCII character, or the word tab."
    if source.encoding:
        try:
            b"".decode(codecs.lookup(source.encoding).name)
            "a".encode(source.encoding)
        except (LookupError, ValueError):
            message = f"'{source.encoding}' is not an encoding. Try utf-8, utf-16 or windows-1252."
            yield ("source", "encoding"), message
    yield from _layout_problems(contract)


def _template_problems(contract: Contract, key: str, template: str) -> Iterator[str]:
    if problem := locations.scheme_problem(key, locations.expand(contract, template, lambda _: "0")):
        yield problem
    for name in locations.secret_variables(contract, template):
        yield f"{name} holds a secret, and messages show locations. Use another variable."
    known = locations.placeholders(contract)
    used = set(re.findall(r"\{([^{}/]*)\}", locations.expand(contract, template, lambda _: "")))
    hint = locations.shell_syntax_hint(contract, template)
    for name in sorted(used - set(known)):
        yield f"There is no placeholder {{{name}}}.{hint if f'${{{name}}}' in template else did_you_mean(name, known)}"
    spec, by = contract.partition, contract.partitioned_by
    if spec is None:
        if used:
            yield f"'{key}' has a placeholder, but the contract has no 'partition' block."
    elif spec.grain is None and used & set(locations.TIME_PARTS):
        yield f"'{key}' has a placeholder for time, but 'partition' has no 'grain'."
    elif key == "path" and not used and contract.delivery.mode == "append":
        return  # The rows may find their own partitions: see `placing_problems`.
    elif key == "path" and used <= set(known):
        parts = {None: 0, "hourly": 4, "monthly": 2}.get(spec.grain, 3)
        missing = [f"{{{name}}}" for name in locations.TIME_PARTS[:parts] if name not in used]
        if missing and "partition" not in used:
            yield f"Several partitions would read the same files. Add {{partition}}, or {' '.join(missing)}.{hint}"
        if by and by not in used and (spec.grain or "partition" not in used):
            yield f"Every {by} would read the same files. Add {{{by}}}.{hint}"


def placing_problems(contract: Contract) -> Problems:
    """A source whose path names no partition leaves it to the rows."""
    if contract.delivery.mode != "append" or not contract.source.path or locations.names_partition(contract, "path"):
        return
    if why := why_partition_is_needed(contract):
        yield ("source", "path"), f"This names no partition, and {why}. Add {{partition}} to it."
    for key in ("control", "ready"):
        if locations.names_partition(contract, key):
            yield ("source", key), f"'{key}' names a partition, but 'path' does not. Give both the same folders."


def _layout_problems(contract: Contract) -> Problems:
    source = contract.source
    placed = {index: column.position for index, column in enumerate(contract.columns) if column.position}
    keys: list[KeyPath] = [("source", key) for key in ("header", "footer") if getattr(source, key) is not None]
    keys += [("schema", index, "position") for index in placed]
    if other := _source_without_layout(contract):
        for key in keys:
            yield key, f"'{key[-1]}' applies to CSV and xlsx files, not to {other}. Remove it."
        return
    first_at: dict[int, int] = {}
    for index, position in placed.items():
        where = ("schema", index, "position")
        first = first_at.setdefault(position, index)
        if first != index:
            yield where, f"'{contract.columns[first].name}' is also at position {position}. Give each column its own."
        if position > source.limits.columns:
            yield where, f"This is past source.limits.columns ({source.limits.columns:,}). Correct one of them."
    unplaced = [column for column in contract.columns if not column.position and column.name != contract.partitioned_by]
    if source.header is False and placed and unplaced:
        yield ("source", "header"), "With no header, give every column a position, or none to take them in order."
    if source.header is None and placed and not unplaced:
        message = "Every column has a position, so no name finds the header. Set source.header to its line, or false."
        yield keys[-1], message


def _source_without_layout(contract: Contract) -> str | None:
    source = contract.source
    if source.sql:
        return "the result of source.sql"
    if source.query or source.topic:
        return f"a {source.kinds[0]}"
    if source.records:
        return "the JSON that source.records reads"
    return None if source.format in (None, "csv", "tsv", "xlsx") else source.format
