"""Spark SQL in pieces, each under a name of its own, and which of a source's columns each piece needs.

No name or text of the contract's is written into it as it was given. So none can be read as SQL or as a `${variable}`,
and a name in backticks is always one of these pieces.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

from gate_pipeline.engines.spark.translate.types import Type

_NAME = re.compile(r"`[crsf]\d+`")


@dataclass(frozen=True)
class Value:
    sql: str
    type: Type
    #: Which side of a join or of a correlated subquery it comes from, where that matters.
    side: str = ""
    #: Whether it is an aggregate or a window function, and so no key of a group.
    aggregate: bool = False


@dataclass(frozen=True)
class Column:
    name: str
    value: Value
    #: Left out of `*`.
    hidden: bool = False


@dataclass(frozen=True)
class Relation:
    sql: str
    columns: tuple[Column, ...]

    @property
    def types(self) -> list[Type]:
        return [column.value.type for column in self.columns]


@dataclass(frozen=True)
class DuckDBUdf:
    """An expression that DuckDB computes on the executors. It gives a struct of `value` and `error`."""

    expression: str
    arguments: tuple[Type, ...]
    result: Type
    timezone: str


#: Takes the positions of the needed columns, and returns a view that has them as f0, f1 and so on.
Opener = Callable[[tuple[int, ...]], str]


class Plan:
    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self._numbers = count()
        self._texts: dict[str, str] = {}
        self._needs: dict[str, frozenset[str]] = {}
        self._sources: dict[str, tuple[Opener, tuple[Column, ...]]] = {}
        self._functions: dict[DuckDBUdf, str] = {}

    def source(self, opener: Opener, columns: Sequence[tuple[str, Type]], hidden: int = 0) -> Relation:
        """Rows that the engine supplies. The last `hidden` columns are left out of `*`."""
        name = self._new_name("s")
        visible = len(columns) - hidden
        values = [(label, Value(self._new_name("c"), kind)) for label, kind in columns]
        outputs = tuple(Column(label, value, hidden=i >= visible) for i, (label, value) in enumerate(values))
        self._needs |= {column.value.sql: frozenset({column.value.sql}) for column in outputs}
        self._sources[name] = opener, outputs
        return Relation(name, outputs)

    def select(self, outputs: Sequence[Column], clauses: str, distinct: bool = False, also: str = "") -> Relation:
        """Add a SELECT. `also` is any SQL among the outputs on which the number of rows depends."""
        columns = tuple(self._add_column(column, column.value.sql) for column in outputs)
        items = _select_list(outputs, columns)
        if distinct:
            return self._add_relation(f"SELECT DISTINCT {items} {clauses}", columns, f"{clauses} {also} {items}")
        return self._add_relation(f"SELECT {items} {clauses}", columns, f"{clauses} {also}")

    def combine(self, operator: str, sides: Sequence[Relation]) -> Relation:
        """A set operation on relations whose columns have the same types."""
        by_position = zip(*(side.columns for side in sides), strict=True)
        columns = tuple(self._add_column(group[0], " ".join(c.value.sql for c in group)) for group in by_position)
        text = f" {operator} ".join(f"SELECT {_select_list(side.columns, columns)} FROM {side.sql}" for side in sides)
        decides_rows = " ".join(side.sql for side in sides) if operator == "UNION ALL" else text
        return self._add_relation(text, columns, decides_rows)

    def udf_name(self, call: DuckDBUdf) -> str:
        if call not in self._functions:
            self._functions[call] = self._new_name("f")
        return self._functions[call]

    def calls_udf(self, sql: str) -> bool:
        return any(name.startswith("`f") for name in _NAME.findall(sql))

    def render(self, relation: Relation, register: Callable[[DuckDBUdf], str]) -> str:
        """The whole query. Each source is opened with just the columns that the result depends on."""
        needed = self._needs_of(" ".join([relation.sql, *(column.value.sql for column in relation.columns)]))
        calls = {name: call for call, name in self._functions.items()}

        def expanded(match: re.Match[str]) -> str:
            name = match[0]
            if name in self._sources:
                return self._open_source(name, needed)
            if name in calls:
                return register(calls[name])
            return f"({_NAME.sub(expanded, self._texts[name])})" if name in self._texts else name

        return _NAME.sub(expanded, self._texts[relation.sql])

    def _open_source(self, name: str, needed: frozenset[str]) -> str:
        opener, columns = self._sources[name]
        read = tuple(i for i, column in enumerate(columns) if column.value.sql in needed)
        # Spark prunes the unread columns. If it did need one, a null would be a wrong result, so they raise.
        items = []
        for index, column in enumerate(columns):
            value = f"f{index}"
            if index not in read:
                value = f"CAST(raise_error('a column was not read') AS {column.value.type.carrier.spark})"
            items.append(f"{value} AS {column.value.sql}")
        return f"(SELECT {', '.join(items)} FROM {opener(read)})"

    def _new_name(self, kind: str) -> str:
        return f"`{kind}{next(self._numbers)}`"

    def _needs_of(self, sql: str) -> frozenset[str]:
        return frozenset().union(*(self._needs.get(name, ()) for name in _NAME.findall(sql)))

    def _add_column(self, column: Column, made_of: str) -> Column:
        name = self._new_name("c")
        self._needs[name] = self._needs_of(made_of)
        return Column(column.name, Value(name, column.value.type), column.hidden)

    def _add_relation(self, text: str, columns: tuple[Column, ...], decides_rows: str) -> Relation:
        name = self._new_name("r")
        self._texts[name] = text
        self._needs[name] = self._needs_of(decides_rows)
        return Relation(name, columns)


def _select_list(columns: Sequence[Column], aliases: Sequence[Column]) -> str:
    return ", ".join(f"{old.value.sql} AS {new.value.sql}" for old, new in zip(columns, aliases, strict=True))
