"""Loading a contract file into a `Contract`, or into an error that lists every problem with its line."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from time import time_ns

from pydantic import ValidationError

from gate_pipeline import settings
from gate_pipeline.catalog.dialects import translations
from gate_pipeline.catalog.expansion import Reader, expand
from gate_pipeline.catalog.libraries import is_library
from gate_pipeline.catalog.python_rules import bind_code
from gate_pipeline.catalog.validation.contracts import contract_problems
from gate_pipeline.catalog.validation.keys import empty_entry_problems, explain_errors
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.origin import Origin
from gate_pipeline.contract.time_limit import time_limit
from gate_pipeline.contract.yaml_document import Document, parse_document
from gate_pipeline.errors import ContractError, Problem, did_you_mean
from gate_pipeline.files.listing import display_path
from gate_pipeline.settings import PathLike


def load_contract(path: PathLike) -> Contract:
    """Read a contract in any dialect; `FILE#name` chooses among several in one file.

    Raises `ContractError` unless every key in it is understood.
    """
    return only_contract(load_file(*split_choice(Path(path))), Path(path))


def only_contract(results: Mapping[str, Contract | ContractError], file: Path) -> Contract:
    if not results:
        raise file_error(file, "This is a library, not a contract. Name a contract that includes it, or their folder.")
    if len(results) > 1:
        example = f"{file.name}#{min(results)}"
        raise file_error(file, f"This file has several datasets: {', '.join(results)}. Choose one, like {example}.")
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
        raise file_error(file, f"This file has no dataset '{chosen}'.{did_you_mean(chosen, names)}")
    return [name]


def contract_from_document(document: Document) -> Contract:
    document.refuse_any(empty_entry_problems(document.data))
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
        raise file_error(file, f"This contract cannot be read: {error.strerror}.") from None
    return decode_text(content, file)


def decode_text(content: bytes, file: Path) -> str:
    limit = settings.MAX_CONTRACT_BYTES.read()
    if len(content) > limit:
        message = f"This file is over {limit:,} bytes. If it is a contract, raise GATE_MAX_CONTRACT_BYTES."
        raise file_error(file, message)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise file_error(file, "This is not UTF-8 text. Save the file as UTF-8.", line) from None


def file_error(file: Path, message: str, line: int | None = None) -> ContractError:
    return ContractError([Problem(display_path(file), line, message)])
