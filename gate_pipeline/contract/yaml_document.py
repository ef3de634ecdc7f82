"""YAML text to plain data in which every scalar is still text and every entry knows its line.

PyYAML's own loader turns `NO` into False and `1.10` into 1.1, and lets a repeated key win, so only
its composer is used.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml

from gate_pipeline import settings
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.errors import ContractError, LibraryProblem, Problem

#: How every validation reports: messages, each with the keys that lead to its line.
Problems = Iterator[tuple[KeyPath, str]]
#: Among a value's lines, this marks that a foreign contract gave it no type.
UNTYPED = "<untyped>"
MAX_DEPTH = 100
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Document:
    file: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    #: The file and line of each entry that came from a library.
    borrowed: dict[KeyPath, tuple[str, int]] = field(default_factory=dict)

    def problem(self, where: KeyPath, message: str) -> Problem:
        """A problem placed at the entry, or at the nearest entry around it that was written."""
        around = [where[:length] for length in range(len(where), -1, -1)]
        line = next((self.lines[each] for each in around if each in self.lines), 1 if self.lines else None)
        nearest = next((each for each in around if each in self.lines or each in self.borrowed), ())
        if nearest in self.borrowed:
            return LibraryProblem(*self.borrowed[nearest], message, self.file, line)
        return Problem(self.file, line, message)

    def line(self, where: KeyPath) -> int:
        return self.problem(where, "").line or 1

    def refuse(self, where: KeyPath, message: str) -> NoReturn:
        raise ContractError([self.problem(where, message)])

    def refuse_any(self, problems: Iterable[tuple[KeyPath, str]]) -> None:
        """Raise one error with all the problems, if there is any."""
        if placed := [self.problem(where, message) for where, message in problems]:
            raise ContractError(placed)


def at(where: KeyPath, messages: Iterable[str]) -> Problems:
    """Messages as the problems of one entry."""
    return ((where, message) for message in messages)


def entries_below(data: Any, where: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every entry of a map or list, at any depth, with the keys that lead to it."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield (*where, key), value
            yield from entries_below(value, (*where, key))


def describe_value(value: Any) -> str:
    """What a message calls a value that is of the wrong kind."""
    if isinstance(value, str):
        return f"'{value}'"
    return "a list" if isinstance(value, list) else "a map"


def no_value_message(key: str) -> str:
    return f"'{key}' has no value. Give one, quoted if it starts with #, or remove the key."


def parse_document(text: str, file: str) -> Document:
    try:
        _refuse_deep_nesting(text, file)
        root = yaml.compose(text, _Loader)
    except yaml.YAMLError as error:
        raise ContractError([_syntax_problem(error, text, file)]) from None
    if not isinstance(root, yaml.MappingNode):
        raise ContractError([Problem(file, 1, "A contract is a YAML map with name, owner and schema.")])
    reader = _Reader(Document(file), text.splitlines())
    reader.document.data = reader.read(root, ())
    if reader.problems:
        raise ContractError(list(dict.fromkeys(reader.problems)))
    return reader.document


def _refuse_deep_nesting(text: str, file: str) -> None:
    # The C composer recurses without a limit, and would crash the process.
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else None
            raise ContractError([Problem(file, line, f"This nests deeper than {MAX_DEPTH} levels.")])


def _syntax_problem(error: yaml.YAMLError, text: str, file: str) -> Problem:
    mark = getattr(error, "problem_mark", None)
    message = f"This is not valid YAML: {getattr(error, 'problem', None) or str(error).splitlines()[0]}."
    if mark is None:
        return Problem(file, None, message)
    lines = text.splitlines()
    number = min(mark.line, len(lines) - 1)
    line = lines[number][:300]  # The patterns below would take minutes on a very long line.
    if re.match(r" *\t", line):
        message += " Indent with spaces, not tabs."
    elif line.startswith("```"):
        message += " Remove the ``` lines around the contract."
    elif pasted := [index for index in (number - 1, number) if index >= 0 and "\xa0" in lines[index]]:
        number = pasted[0]
        message += " This line holds a no-break space: type an ordinary one."
    elif placeholder := re.search(r"\{(partition|year|month|day|hour)\}|\$\{\w+\}|(?<=/)\{\w+\}", line):
        message += f" Put quotes around the value that holds {placeholder[0]}."
    elif "escape" in message:
        message += " Inside double quotes a backslash is special: use single quotes."
    elif re.search(r":\s+([*&!%@`]|\[.*\][^,}\s]|[^{'\"]*: )|\{.*: *[^,'\"]*[\[{]", line):
        message += " A value that holds YAML's own characters, such as : * [ or {, needs quotes around it."
    return Problem(file, number + 1, message)


class _Reader:
    def __init__(self, document: Document, source: list[str]) -> None:
        self.document = document
        self.problems: list[Problem] = []
        self._source_lines = source
        self._max_nodes = self._nodes_left = settings.MAX_CONTRACT_NODES.read()

    def read(self, node: yaml.Node, where: KeyPath) -> Any:
        # Long text counts for more, or aliases could multiply it without limit.
        self._nodes_left -= 1 + (len(node.value) // 100 if isinstance(node, yaml.ScalarNode) else 0)
        if self._nodes_left < 0 or len(where) > MAX_DEPTH:
            message = (
                f"With its aliases expanded, this contract has more than {self._max_nodes:,} entries, or contains "
                "itself. Simplify it, or raise GATE_MAX_CONTRACT_NODES."
            )
            raise ContractError([self._problem_at(node, message)])
        self.document.lines.setdefault(where, node.start_mark.line + 1)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            self.problems.append(self._problem_at(node, f"YAML reads '{node.tag}' as a tag. Put the value in quotes."))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*where, index)) for index, item in enumerate(node.value)]
        # NULL among the null values names the text that producers write.
        return None if node.tag == _NULL and "null_values" not in where else node.value

    def _mapping(self, node: yaml.MappingNode, where: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        first_line: dict[str, int] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                bases = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for base in bases:
                    entries = self.read(base, (*where, "<<"))
                    if isinstance(entries, dict):
                        merged = entries | merged
                    else:
                        self.problems.append(self._problem_at(key, "Only a map can be merged with <<."))
            elif not isinstance(key, yaml.ScalarNode):
                self.problems.append(self._problem_at(key, "YAML reads a map or list as a key here. Add quotes."))
            elif key.value in own:
                message = f"The key '{key.value}' is given twice, first on line {first_line[key.value]}. Keep one."
                self.problems.append(self._problem_at(key, message))
            else:
                if node.flow_style and value.tag == _NULL and not value.value:
                    self.problems.append(self._problem_at(key, self._missing_value_message(key)))
                first_line[key.value] = self.document.lines[(*where, key.value)] = key.start_mark.line + 1
                own[key.value] = self.read(value, (*where, key.value))
        return merged | own

    def _missing_value_message(self, key: yaml.Node) -> str:
        before = self._source_lines[key.start_mark.line][: key.start_mark.column]
        if sized := re.search(r"\w+\(\d+, *$", before):
            return f'Inside braces YAML splits a value at its comma. Add quotes: "{sized[0]}{key.value}".'
        if before.rstrip().endswith("{"):
            return f"YAML reads {{{key.value}}} as a map. Put quotes around the value."
        return f"'{key.value}' has no value. Inside braces, a value that holds a comma needs quotes."

    def _problem_at(self, node: yaml.Node, message: str) -> Problem:
        return Problem(self.document.file, node.start_mark.line + 1, message)
