"""Loading a contract file into a `Contract`, or into an error that lists every problem with its line."""

import codecs
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import time_ns
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gate_pipeline import settings
from gate_pipeline.catalog.dialects import translations
from gate_pipeline.catalog.expansion import Reader, expand
from gate_pipeline.catalog.libraries import is_library
from gate_pipeline.catalog.python_rules import bind_code
from gate_pipeline.catalog.validation import contract_problems
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract, Declared
from gate_pipeline.contract.origin import Origin
from gate_pipeline.contract.time_limit import time_limit
from gate_pipeline.contract.yaml_document import Document, KeyPath, parse_document
from gate_pipeline.errors import ContractError, Problem, did_you_mean
from gate_pipeline.files.listing import display_path
from gate_pipeline.settings import PathLike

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


def load_contract(path: PathLike) -> Contract:
    """Read a contract in any dialect; `FILE#name` chooses among several in one file.

    Raises `ContractError` unless every key in it is understood.
    """
    return only_contract(load_file(*split_choice(Path(path))), Path(path))


def only_contract(results: Mapping[str, Contract | ContractError], file: Path) -> Contract:
    if not results:
        message = "This is a library, not a contract. Name a contract that includes it, or their folder."
        raise ContractError([Problem(display_path(file), None, message)])
    if len(results) > 1:
        message = f"This file has several datasets: {', '.join(results)}. Choose one, like {file.name}#{min(results)}."
        raise ContractError([Problem(display_path(file), None, message)])
    [result] = results.values()
    if isinstance(result, ContractError):
        raise result
    return result


def split_choice(path: Path) -> tuple[Path, str | None]:
    """Split `FILE#name` into its two parts, unless a file really has that # in its name."""
    name, _, chosen = path.name.rpartition("#")
    has_choice = name.strip(".") and chosen and not path.exists()
    return (path.with_name(name), chosen) if has_choice else (path, None)


def load_file(file: Path, chosen: str | None = None, read: Reader | None = None) -> dict[str, Contract | ContractError]:
    """Load each dataset of a file, as its contract or its error. Raises if not even their names are known.

    A library has no dataset. `read` gives the text of a file, by default from disk.
    """
    read_ns = time_ns()
    read = read or read_text
    text = read(file)
    if is_library(text):
        return {}
    document = parse_document(text, display_path(file))

    def load(native: Document, libraries: dict[Path, str]) -> Contract:
        origin = Origin(file.absolute(), text, read_ns, native.lines, native.borrowed, libraries)
        return contract_from_document(native).with_origin(origin)

    foreign = translations(document)
    if foreign is None:
        contract = load(*expand(document, file, read))
        _choose([contract.dataset], chosen, file)
        return {contract.dataset: contract}
    results: dict[str, Contract | ContractError] = {}
    for name in _choose(list(foreign), chosen, file):
        try:
            results[name] = load(foreign[name](), {})
        except ContractError as error:
            results[name] = error
    return results


def _choose(names: list[str], chosen: str | None, file: Path) -> list[str]:
    if chosen is None:
        return names
    if (name := re.sub(r"[\W_]+", "_", chosen.lower())) not in names:
        message = f"This file has no dataset '{chosen}'.{did_you_mean(chosen, names)}"
        raise ContractError([Problem(display_path(file), None, message)])
    return [name]


def contract_from_document(document: Document) -> Contract:
    if empty := list(_empty_entries(document.data, ())):
        raise ContractError([document.problem(where, message) for where, message in empty])
    try:
        contract = Contract.model_validate(document.data)
    except ValidationError as error:
        messages = explain_errors(error.errors())
    else:
        contract, messages = bind_code(contract)
        with time_limit():
            messages += contract_problems(contract)
    if messages:
        problems = [document.problem(where, message) for where, message in messages]
        raise ContractError(sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0))
    return contract


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as reader:
            content = reader.read(settings.MAX_CONTRACT_BYTES.read() + 1)
    except OSError as error:
        message = f"This contract cannot be read: {error.strerror}."
        raise ContractError([Problem(display_path(file), None, message)]) from None
    return decode_text(content, file)


def decode_text(content: bytes, file: Path) -> str:
    limit = settings.MAX_CONTRACT_BYTES.read()
    if len(content) > limit:
        message = f"This file is over {limit:,} bytes. If it is a contract, raise GATE_MAX_CONTRACT_BYTES."
        raise ContractError([Problem(display_path(file), None, message)])
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = "This is not UTF-8 text. Save the file as UTF-8."
        raise ContractError([Problem(display_path(file), line, message)]) from None


def _empty_entries(data: Any, where: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Keys and entries with no value. One is usually a constraint that was lost to a `#` or to indentation."""
    if isinstance(data, dict | list):
        children = data.items() if isinstance(data, dict) else enumerate(data)
        for key, value in children:
            yield from _empty_entries(value, (*where, key))
    elif data is None and isinstance(where[-1], int):
        yield where, f"{_label(where)} holds an empty entry. Remove it, or quote it if it is meant as text."
    elif data is None and where[-1] != "description":
        yield where, f"'{where[-1]}' has no value. Give one, quoted if it starts with #, or remove the key."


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
    container = "a list" if isinstance(given, list) else "a map"
    if error["type"] == "missing":
        return f"{label} is missing" + (f" from {_label(where[:-1])}." if len(where) > 1 else ".")
    if error["type"] == "value_error":
        return f"{label}: {error['ctx']['error']}"
    if error["type"] == "literal_error":
        if not isinstance(given, str):
            return f"{label} takes one word, not {container}."
        choices = [choice.lower() for choice in re.findall(r"\w+|(?<=')[.,](?=')", error["ctx"]["expected"])]
        return f"{label} cannot be '{given}'.{did_you_mean(str(given), (c for c in choices if c != 'or'))}"
    if error["type"] in ("too_short", "string_too_short"):
        return f"{label} is empty."
    if expected := _EXPECTED.get(error["type"]):
        keys = _keys_at(where) if error["type"] == "model_type" else []
        shown = f"'{given}'" if isinstance(given, str) else container
        hint = f" Its keys include {', '.join(keys[:6])}." if keys else ""
        return f"{label} must be {expected}, not {shown}.{hint}"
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
