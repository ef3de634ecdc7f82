"""JSON: an array of records, one record, records one after another, or a reply with them under a key."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from gate_pipeline.errors import did_you_mean
from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import from_strings
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.charsets import preview, text_blocks
from gate_pipeline.intake.flaws import Unreadable, over_limit
from gate_pipeline.intake.formats import json_lines, json_records
from gate_pipeline.intake.formats.json_cursor import Cursor, Values
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import TableReader

_SEARCHED_DEPTH = 3
_NAMED_LINES = re.compile(r"(?i)\.(?:jsonl|ndjson)(?:\.\w+)?$")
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


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    path = table.contract.source.records
    if not path and _looks_like_json_lines(source, table):
        table.findings.detected["format"] = "jsonl"
        yield from json_lines.read(source, table)
        return
    with closing(text_blocks(source, table)) as blocks:
        cursor = Cursor(blocks, table.limits)
        first = cursor.peek()
        if not first:
            raise Unreadable("The file is empty: it has only blank lines. Ask for it to be sent again.")
        if first == b"[":
            records = cursor.items()
        elif first != b"{":
            raise cursor.syntax_error("expecting '[' or '{'")
        elif (path := path or _find_records(source, table)) is not None:
            table.findings.detected["records"] = path
            records = _records_at(path, cursor, table)
        else:
            records = cursor.concatenated_objects()
        for texts, lines in records:
            yield from json_records.batches(texts, lines, table)
        if cursor.peek():
            raise Unreadable("More follows the end of the JSON. Send one document, or JSON Lines.", cursor.line)


def _looks_like_json_lines(source: ByteSource, table: TableReader) -> bool:
    """Whether the text starts like JSON Lines, even if its first line is the broken one."""
    with source.open() as stream:
        text = preview(stream.read(1 << 18), table.contract.source.encoding)
    lines = [line.rstrip() for line in re.split(r"[\r\n](?:\s*[\r\n])?", text.strip(), maxsplit=2)[:2]]
    if len(lines) < 2 or not lines[0].startswith("{") or lines[0].endswith(("{", "[", ":")):
        return False
    faults = (jsontext.find_fault(line, table.limits) for line in lines if line.startswith("{"))
    return any(fault is None or not fault.malformed for fault in faults)


def _members(
    cursor: Cursor, table: TableReader, should_enter: Callable[[str], bool], prefix: str = ""
) -> Iterator[_Member]:
    """Yield the members of the object at the cursor, descending into the objects that `should_enter` picks."""
    cursor.expect(b"{")
    if cursor.peek() == b"}":
        cursor.expect(b"}")
        return
    keys = set()
    while True:
        quoted = cursor.peek() == b'"'
        line = cursor.line
        key_text = cursor.value()[0][0].as_py()
        if not quoted or jsontext.find_fault(key_text, table.limits):
            raise cursor.syntax_error("expecting a key in double quotes, and a colon", line)
        key = json.loads(key_text)
        if key in keys:
            raise Unreadable("An object has the same key twice. Remove one.", line)
        keys.add(key)
        if not prefix and len(keys) > table.limits.columns:
            raise over_limit("The object has more keys", table.limits, "columns", line)
        cursor.expect(b":")
        path = prefix + key
        first = cursor.peek()
        if first == b"{" and should_enter(path):
            yield from _members(cursor, table, should_enter, f"{path}.")
        elif first == b"[":
            yield _Member(path, is_array=True, values=cursor.items())
        else:
            yield _Member(path, is_array=False, values=iter([cursor.value()]))
        if cursor.expect(b",}") == b"}":
            return


def _find_records(source: ByteSource, table: TableReader) -> str | None:
    """The path of the array of records in an object, or None when the object is itself a record."""

    def should_enter(path: str) -> bool:
        return path.count(".") < _SEARCHED_DEPTH and not table.names.declared(path)

    own_score = 0
    empty = []
    scores: dict[str, int] = {}
    with closing(text_blocks(source, table)) as blocks:
        cursor = Cursor(blocks, table.limits)
        for member in _members(cursor, table, should_enter):
            firsts = [texts[0].as_py() for index, (texts, _) in enumerate(member.values) if index == 0]
            if table.names.declared(member.path):
                own_score += 1
            if member.is_array and not _may_be_column(member.path, table):
                if not firsts:
                    empty.append(member.path)
                elif score := _score(firsts[0], table):
                    scores[member.path] = score
        if cursor.peek() == b"{":
            return None
    if _NAMED_LINES.search(source.name):
        # The name says that the object is a record, so only one with none of the columns is taken for a reply.
        best = max(scores.values(), default=0)
        if not table.expects_names or 2 * own_score > best:
            return None
        if own_score:
            raise _unclear_records(list(scores), True, table)
    return _choose_records(scores, empty, own_score, table)


def _choose_records(scores: dict[str, int], empty: list[str], own_score: int, table: TableReader) -> str | None:
    """Choose the array with the most declared columns, unless the object itself has more (`own_score`)."""
    best = max(scores.values(), default=0)
    if own_score > best and 2 * own_score >= len(table.contract.columns):
        return None
    if not best:
        usual = [path for path in empty if path.rpartition(".")[2].lower() in (*_USUAL_KEYS, table.contract.name)]
        return next(iter(usual if own_score else usual + empty), None)
    rivals = [path for path, score in scores.items() if 2 * score > best]
    itself = 2 * own_score > best
    if len(rivals) > 1 or itself:
        raise _unclear_records(rivals, itself, table)
    return rivals[0]


def _unclear_records(paths: list[str], itself: bool, table: TableReader) -> Unreadable:
    places = table.quote(paths) + (", or the object itself" if itself else "")
    return Unreadable(f"The records could be {places}. Send an array (or, in the contract, set source.records).")


def _may_be_column(path: str, table: TableReader) -> bool:
    column = table.columns.get(table.names.declared(path) or "")
    return column is not None and column.kind == "list"


def _score(first: str, table: TableReader) -> int:
    """How many declared columns an array's first item has."""
    if not first.startswith("{"):
        return 0
    if jsontext.find_fault(first, table.limits):
        # Broken, but it must still be found to be reported.
        return table.names.count(re.findall(r'"([^"]*)"\s*:', first))
    keys = jsontext.children(from_strings([first]), objects=True).keys
    return 0 if keys is None else table.names.count(keys.dictionary.to_pylist())


def _records_at(path: str, cursor: Cursor, table: TableReader) -> Iterator[Values]:
    def should_enter(inner: str) -> bool:
        return path.startswith(f"{inner}.") or (inner != path and "." not in inner)

    found = False
    arrays = []
    for member in _members(cursor, table, should_enter):
        if member.path == path:
            if found:  # As under the key "a.b", and under "b" within "a".
                raise Unreadable("Two keys spell the path of the records. Rename one.", cursor.line)
            found = True
            yield from member.values
            continue
        if member.is_array:
            arrays.append(member.path)
        for texts, lines in member.values:
            json_records.validate(texts, lines, table, "value")
            paged = not member.is_array and _MORE_PAGES.fullmatch(member.path)
            if paged and texts[0].as_py() not in ("null", "false", '""', "0"):
                table.add_suspicious(f"'{member.path}' says that there are more pages. Deliver all of them.", lines[0])
    if not found:
        raise Unreadable(f"The JSON has no '{path}', which source.records names.{did_you_mean(path, arrays)}")
