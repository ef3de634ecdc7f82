"""Validation of a contract's keys and values against the model, with pydantic's errors in users' words."""

import re
import typing
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract, Declared
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.yaml_document import Problems, describe_value, entries_below, no_value_message
from gate_pipeline.errors import did_you_mean

# What other tools call the same things, where spelling alone would suggest nothing.
_KEY_SYNONYMS = {
    "columns": "schema",
    "fields": "schema",
    "nullable": "required",
    "not_null": "required",
    "regex": "pattern",
    "min": "minimum",
    "max": "maximum",
    "accepted_values": "enum",
    "primary_key": "unique",
    "checks": "rules",
    "tests": "rules",
    "cron": "schedule",
    "name": "id",
}
_EXPECTED = {
    "model_type": "a map of keys",
    "dict_type": "a map of keys",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
}


def empty_entry_problems(data: Any) -> Problems:
    """Keys and entries with no value. One is usually a constraint that was lost to a `#` or to indentation."""
    for where, value in entries_below(data):
        if value is None and isinstance(where[-1], int):
            yield where, f"{_label(where)} holds an empty entry. Remove it, or quote it if it is meant as text."
        elif value is None and where[-1] != "description":
            yield where, no_value_message(str(where[-1]))


def explain_errors(errors: list[ErrorDetails]) -> list[tuple[KeyPath, str]]:
    messages: list[tuple[KeyPath, str]] = []
    suggested: set[KeyPath] = set()
    for error in sorted(errors, key=lambda error: error["type"] != "extra_forbidden"):
        where = tuple(step for step in error["loc"] if not re.fullmatch(r"<\w+>", str(step)))
        if where == ("library",):
            messages.append((where, "'library' makes a file a library. To use one in a contract, write 'include'."))
        elif error["type"] == "extra_forbidden":
            key, keys = str(where[-1]), _keys_at(where[:-1])
            hint = did_you_mean(_KEY_SYNONYMS[key] if _KEY_SYNONYMS.get(key) in keys else key, keys)
            suggested.update((*where[:-1], known) for known in keys if f"'{known}'" in hint)
            messages.append((where, f"Unknown key '{key}'.{hint}"))
        elif error["type"] == "too_short" and error["input"]:
            continue  # Its entries are wrong, and each has its own error.
        elif where not in suggested:
            messages.append((where, _message(error, where)))
    return messages


def _message(error: ErrorDetails, where: KeyPath) -> str:
    label, given = _label(where), error["input"]
    if error["type"] == "missing":
        return f"{label} is missing" + (f" from {_label(where[:-1])}." if len(where) > 1 else ".")
    if error["type"] == "value_error":
        return f"{label}: {error['ctx']['error']}"
    if error["type"] == "literal_error":
        if not isinstance(given, str):
            return f"{label} takes one word, not {describe_value(given)}."
        choices = [choice.lower() for choice in re.findall(r"\w+|(?<=')[.,](?=')", error["ctx"]["expected"])]
        return f"{label} cannot be '{given}'.{did_you_mean(str(given), (c for c in choices if c != 'or'))}"
    if error["type"] in ("too_short", "string_too_short"):
        return f"{label} is empty."
    if expected := _EXPECTED.get(error["type"]):
        keys = _keys_at(where) if error["type"] == "model_type" else []
        hint = f" Its keys include {', '.join(keys[:6])}." if keys else ""
        return f"{label} must be {expected}, not {describe_value(given)}.{hint}"
    return f"{label}: {error['msg'].removeprefix('Input ')}."


def _label(where: KeyPath) -> str:
    name = next((step for step in reversed(where) if isinstance(step, str)), "the contract")
    return f"entry {where[-1] + 1} of '{name}'" if where and isinstance(where[-1], int) else f"'{name}'"


def _keys_at(where: KeyPath) -> list[str]:
    model: type[BaseModel] | None = Contract
    for step in where:
        if model and isinstance(step, str):
            model.model_rebuild()
            fields = {info.alias or name: info for name, info in model.model_fields.items()}
            model = _model_in(fields[step].annotation) if step in fields else None
    if model is None:
        return []
    ordered = sorted(model.model_fields.items(), key=lambda item: not item[1].is_required())
    expanded = ["include"] if model is Contract else ["use"] if issubclass(model, Shape | Declared) else []
    return [*(info.alias or name for name, info in ordered), *expanded]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
