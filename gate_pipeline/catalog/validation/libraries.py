"""What is wrong with a library by itself, also in definitions that no contract uses yet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gate_pipeline.catalog.expansion import Expansion
from gate_pipeline.catalog.libraries import SECTIONS, Library, is_library, parse_library
from gate_pipeline.catalog.loader import read_text
from gate_pipeline.catalog.placeholders import names_in
from gate_pipeline.catalog.validation.keys import explain_errors
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Declared
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.yaml_document import Document
from gate_pipeline.errors import ContractError, Problem
from gate_pipeline.files.listing import display_path


def library_problems(file: Path) -> list[Problem] | None:
    """None if the file is not a library. SQL can only be checked against a contract's columns, so it is not here."""
    try:
        text = read_text(file)
    except ContractError as error:
        is_ours = file.is_file() and is_library(file.read_bytes().decode(errors="replace"))
        return list(error.problems) if is_ours else None
    if not is_library(text):
        return None
    try:
        library = parse_library(text, display_path(file))
    except ContractError as error:
        return list(error.problems)
    found = (
        Problem(problem.file, problem.line, problem.message)
        for section in SECTIONS
        for name in library.definitions(section)
        for problem in _definition_problems(library, section, name)
    )
    return list(dict.fromkeys(found))


def _definition_problems(library: Library, section: str, name: str) -> Iterator[Problem]:
    written = library.document
    if section == "rules":
        for where, message in _model_problems(Declared, "rules", library.definitions(section)[name]):
            yield written.problem((section, name, *where[2:]), message)
        return
    user = Document(written.file, {"schema": [{"use": name}]}, {(): written.line((section, name))})
    try:
        expanded = Expansion(user, [library]).contract()
    except ContractError as error:
        yield from error.problems
        return
    for where, message in _model_problems(Column, "schema", expanded.data["schema"][0]):
        yield expanded.problem(where, message)


def _model_problems(model: type[BaseModel], key: str, entry: Any) -> list[tuple[KeyPath, str]]:
    """As of the first entry under a contract's `key`. What a contract or its `with` may yet supply is no problem."""
    try:
        model.model_validate(entry)
    except ValidationError as error:
        errors = [
            each
            for each in error.errors()
            if each["type"] == "extra_forbidden" or not (each["type"] == "missing" or names_in(each["input"]))
        ]
        for each in errors:
            each["loc"] = (key, 0, *each["loc"])
        return explain_errors(errors)
    return []
