"""JSON: an array of records, one record, records one after another, or a reply with them under a key."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from gate_pipeline.errors import did_you_mean
from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import strings
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.decoding import preview, text_blocks
from gate_pipeline.intake.flaws import Unreadable, over_limit
from gate_pipeline.intake.formats import json_lines, json_records
from gate_pipeline.intake.formats.json_cursor import Cursor, Values
from gate_pipeline.intake.streams import Source
from gate_pipeline.intake.table import Table

_SEARCHED_DEPTH = 3
_USUAL_KEYS = ("data", "records", "results", "items", "rows", "value")
_MORE_PAGES = re.compile(
    r"(?i)(?:.*\.)?(?:has_?more|has_?next_?page|next|next_?(?:page|cursor|link|url|token|page_?token))"
)


@dataclass(frozen=True)
class _Member:
    #: Keys joined by dots.
    path: str
    is_array: bool
    #: The items of an array, or else the one value. Exhaust it before asking for the next member.
    values: Iterator[Values]


def read(source: Source, table: Table) -> Iterator[TypedBatch]:
    path = table.contract.source.records
    if not path and _line_by_line(source, table):
        table.findings.detected["format"] = "jsonl"
        yield from json_lines.read(source, table)
        return
    with _opened(source, table) as cursor:
        first = cursor.peek()
        if not first:
            raise Unreadable("The file is empty: it has only blank lines. Ask for it to be sent again.")
        if first == b"[":
            records = cursor.items()
        elif first != b"{":
            raise cursor.invalid("expecting '[' or '{'")
        elif (path := path or _find_records(source, table)) is not None:
            table.findings.detected["records"] = path
            records = _records_at(path, cursor, table)
        else:
            records = cursor.sequence()
        for texts, lines in records:
            yield from json_records.batches(texts, lines, table)
        if cursor.peek():
            raise Unreadable("More follows the end of the JSON. Send one document, or JSON Lines.", cursor.line)


@contextmanager
def _opened(source: Source, table: Table) -> Iterator[Cursor]:
    with closing(text_blocks(source, table)) as blocks:
        yield Cursor(blocks, table.limits)


def _line_by_line(source: Source, table: Table) -> bool:
    """Whether the text starts like JSON Lines, even if its first line is the broken one."""
    with source.open() as stream:
        text = preview(stream.read(1 << 18), table.contract.source.encoding)
    lines = re.split(r"\s*[\r\n]", text.strip(), maxsplit=3)[:3]
    if len(lines) < 2 or not lines[0].startswith("{") or lines[0].endswith(("{", "[", ":")):
        return False
    faults = (jsontext.fault(line, table.limits) for line in lines[:2] if line.startswith("{"))
    return any(fault is None or not fault.malformed for fault in faults)


def _members(cursor: Cursor, table: Table, enter: Callable[[str], bool], prefix: str = "") -> Iterator[_Member]:
    """The members of the object that starts here, and in their place those of the objects to `enter`."""
    cursor.expect(b"{")
    if cursor.peek() == b"}":
        cursor.expect(b"}")
        return
    keys = set()
    while True:
        quoted = cursor.peek() == b'"'
        line = cursor.line
        spelled = cursor.value()[0][0].as_py()
        if not quoted or jsontext.fault(spelled, table.limits):
            raise cursor.invalid("expecting a key in double quotes, and a colon", line)
        key = json.loads(spelled)
        if key in keys:
            raise Unreadable("An object has the same key twice. Remove one.", line)
        keys.add(key)
        if not prefix and len(keys) > table.limits.columns:
            raise over_limit("The object has more keys", table.limits, "columns", line)
        cursor.expect(b":")
        path, first = prefix + key, cursor.peek()
        if first == b"{" and enter(path):
            yield from _members(cursor, table, enter, f"{path}.")
        else:
            yield _Member(path, first == b"[", cursor.items() if first == b"[" else iter([cursor.value()]))
        if cursor.expect(b",}") == b"}":
            return


def _find_records(source: Source, table: Table) -> str | None:
    """Where an object holds the records, or None when it is a record itself."""

    def enter(path: str) -> bool:
        return path.count(".") < _SEARCHED_DEPTH and not table.names.declared(path)

    own, empty = [], []
    scores: dict[str, int] = {}
    with _opened(source, table) as cursor:
        for member in _members(cursor, table, enter):
            firsts = [texts[0].as_py() for index, (texts, _) in enumerate(member.values) if not index]
            if table.names.declared(member.path):
                own.append(member.path)
            if member.is_array and not _may_be_column(member.path, table):
                if not firsts:
                    empty.append(member.path)
                elif score := _score(firsts[0], table):
                    scores[member.path] = score
        if cursor.peek() == b"{":
            return None
    return _likeliest(scores, empty, len(own), table)


def _likeliest(scores: dict[str, int], empty: list[str], own: int, table: Table) -> str | None:
    """Choose by how many declared columns each array has, against the object's `own`."""
    best = max(scores.values(), default=0)
    if own > best and 2 * own >= len(table.contract.columns):
        return None
    if not best:
        usual = [path for path in empty if path.rpartition(".")[2].lower() in (*_USUAL_KEYS, table.contract.name)]
        return next(iter(usual if own else usual + empty), None)
    rivals = [path for path, score in scores.items() if 2 * score > best]
    if len(rivals) > 1 or own >= best:
        places = ", ".join(f"'{path}'" for path in rivals) + ", or the object itself" * (own >= best)
        raise Unreadable(f"The records could be {places}. Set source.records, or send an array.")
    return rivals[0]


def _may_be_column(path: str, table: Table) -> bool:
    column = table.contract.column(table.names.declared(path) or "")
    return column is not None and column.kind == "list"


def _score(first: str, table: Table) -> int:
    """How many declared columns an array's first item has."""
    if not first.startswith("{"):
        return 0
    if jsontext.fault(first, table.limits):
        # Broken, but it must still be found to be reported.
        return table.names.count(re.findall(r'"([^"]*)"\s*:', first))
    keys = jsontext.children(strings([first]), objects=True).keys
    return 0 if keys is None else table.names.count(keys.dictionary.to_pylist())


def _records_at(path: str, cursor: Cursor, table: Table) -> Iterator[Values]:
    def enter(inner: str) -> bool:
        return path.startswith(f"{inner}.") or (inner != path and "." not in inner)

    found, arrays = False, []
    for member in _members(cursor, table, enter):
        if member.path == path:
            found = True
            yield from member.values
            continue
        arrays += [member.path] * member.is_array
        for texts, lines in member.values:
            json_records.valid(texts, lines, table, "value")
            paged = not member.is_array and _MORE_PAGES.fullmatch(member.path)
            if paged and texts[0].as_py() not in ("null", "false", '""', "0"):
                table.suspicious(f"'{member.path}' says that there are more pages. Deliver all of them.", lines[0])
    if not found:
        raise Unreadable(f"The JSON has no '{path}', which source.records names.{did_you_mean(path, arrays)}")
