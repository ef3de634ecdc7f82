"""Conditions on columns with no `data_type`. Those are held as text, in which 100 is less than 20.

A comparison takes its type from the values. A use that is not known to mean the same on text cannot run.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from gate_pipeline.contract import sql

ADVICE = "Give a data_type, or name dbt's catalog.json in meta.gate.catalog"

_EQUALITIES = re.compile(r"COMPARE_(EQUAL|NOTEQUAL|IN|NOT_IN|(NOT_)?DISTINCT_FROM)")
_TYPE_FREE = re.compile(r"OPERATOR_(IS_NULL|IS_NOT_NULL|CAST|NOT)|CONJUNCTION_.*")
_GIVES_TEXT = re.compile(
    r"\|\||lower|upper|[lr]?trim|[lr]pad|substr(ing)?|left|right|concat(_ws)?|(regexp_)?replace|regexp_extract"
    r"|split_part|md5"
)
_TAKES_TEXT = re.compile(
    rf"{_GIVES_TEXT.pattern}|!?~~.*|->>?|.*like.*|(regexp|json|str|string)_.*|len|(char_|character_)?length"
    r"|(starts|ends)_with|contains|split|position|strpos|instr|(try_)?strptime|count"
)


class NeedsType(Exception):
    """A condition's meaning depends on the type of a column that has none."""


@dataclass(frozen=True)
class TypedCondition:
    text: str
    #: Conditions that a row must meet for `text` to mean anything on it.
    guards: tuple[str, ...] = ()


def type_by_values(condition: str, untyped: Collection[str], strings: Collection[str]) -> TypedCondition:
    """Rewrite a condition so that it compares the `untyped` columns as numbers or as times.

    `strings` are the columns that are declared as text. Names are in lower case.
    """
    try:
        parsed = sql.expression(condition)
    except sql.SqlError:
        return TypedCondition(condition)  # The draft marks it as unsupported.
    rewriter = _Rewriter(parsed.text, untyped, strings)
    rewriter.visit(parsed.node["select_list"][0])
    return rewriter.result() if rewriter.replacements else TypedCondition(condition)


class _Rewriter:
    def __init__(self, text: str, untyped: Collection[str], strings: Collection[str]) -> None:
        self._text = text.encode()
        self._untyped = untyped
        self._strings = strings
        self._guards: list[str] = []
        self.replacements: list[tuple[slice, str]] = []

    def result(self) -> TypedCondition:
        text = bytearray(self._text)
        for span, replacement in sorted(self.replacements, key=lambda entry: -entry[0].start):
            text[span] = replacement.encode()
        return TypedCondition(text.decode(), tuple(self._guards))

    def visit(self, node: sql.Node) -> None:
        operands = list(_operands(node))
        kind = str(node["type"])
        if _EQUALITIES.fullmatch(kind):
            # An untyped column that is tested for equality with text is text.
            others = [each for each in _alternatives(operands) if not self._is_untyped(each)]
            if others and all(map(self._is_text, others)):
                operands = others
        columns = list(filter(self._is_untyped, operands))
        if columns and kind.startswith("COMPARE_") and all(each in columns or _is_literal(each) for each in operands):
            self._compare(operands, columns, ordered=not _EQUALITIES.fullmatch(kind))
            return
        if columns and not (_TYPE_FREE.fullmatch(kind) or _TAKES_TEXT.fullmatch(node.get("function_name", ""))):
            raise NeedsType(f"its result depends on the type of {columns[0]['column_names'][-1]}. {ADVICE}")
        for operand in operands:
            self.visit(operand)

    def _is_untyped(self, node: sql.Node) -> bool:
        return node["class"] == "COLUMN_REF" and node["column_names"][-1].lower() in self._untyped

    def _is_text(self, node: sql.Node) -> bool:
        if node["class"] == "COLUMN_REF":
            return node["column_names"][-1].lower() in self._strings
        if _is_literal(node):
            return not _is_number(node)
        return bool(_GIVES_TEXT.fullmatch(node.get("function_name", "")))

    def _compare(self, operands: list[sql.Node], columns: list[sql.Node], ordered: bool) -> None:
        texts = [each for each in operands if not _is_number(each)]
        values = [self._text[_span(each)].decode() for each in texts]
        readings = [_as_number] if len(texts) < len(operands) else [_as_number, _as_time]
        # Two columns that hold neither numbers nor times are equal if their text is.
        may_be_text = not ordered and len(columns) == len(operands)
        for node, value in zip(texts, values, strict=True):
            key = f"coalesce({', '.join(read(value) for read in readings)})"
            self.replacements.append(
                (_span(node), f"coalesce(CAST({key} AS VARCHAR), {value})" if may_be_text else key)
            )
        if not may_be_text:
            readable = [
                " AND ".join(f"({value} IS NULL OR {read(value)} IS NOT NULL)" for value in values) for read in readings
            ]
            self._guards.append(" OR ".join(readable))


def _as_number(value: str) -> str:
    return f"TRY_CAST({value} AS DECIMAL(38,18))"


def _as_time(value: str) -> str:
    return f"epoch_us(TRY_CAST({value} AS TIMESTAMPTZ))"


def _span(node: sql.Node) -> slice:
    start = node["query_location"] - len("SELECT ")
    return slice(start, start + node["query_location_length"])


def _is_literal(node: sql.Node) -> bool:
    return bool(node["class"] == "CONSTANT")


def _is_number(node: sql.Node) -> bool:
    return _is_literal(node) and node["literal"]["kind"] not in ("STRING", "BOOLEAN", "NULL_LITERAL")


def _alternatives(operands: Iterable[sql.Node]) -> Iterator[sql.Node]:
    """The operands, with the arguments of each `coalesce` in its place."""
    for node in operands:
        yield from _alternatives(_operands(node)) if node["type"] == "OPERATOR_COALESCE" else [node]


def _operands(node: object) -> Iterator[sql.Node]:
    """The expressions directly below a node."""
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    for child in children:
        if isinstance(child, dict) and "class" in child:
            yield child
        else:
            yield from _operands(child)
