"""Spark SQL in pieces, each under a name of its own, and which of a source's columns each piece needs.

No name or text of the contract's is written into it as it was given. So none can be read as SQL or as a `${variable}`,
and a name in backticks is always one of these pieces.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from gate_pipeline.engines.spark.translate.carriers import Type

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


@dataclass(frozen=True)
class Borrowed:
    """An expression that DuckDB computes on the executors. It gives a struct of `value` and `error`."""

    expression: str
    arguments: tuple[Type, ...]
    result: Type
    timezone: str


#: Given the positions of the columns that are needed, it returns a view that has them as f0, f1 and so on.
Opener = Callable[[tuple[int, ...]], str]


class Plan:
    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self._numbers = count()
        self._texts: dict[str, str] = {}
        self._needs: dict[str, frozenset[str]] = {}
        self._sources: dict[str, tuple[Opener, tuple[Column, ...]]] = {}
        self._functions: dict[Borrowed, str] = {}

    def source(self, opener: Opener, columns: Iterable[tuple[str, Type]], hidden: int = 0) -> Relation:
        """Rows that the engine supplies. The last `hidden` columns are left out of `*`."""
        name, listed = self._name("s"), list(columns)
        made = tuple(
            Column(label, Value(self._name("c"), kind), at >= len(listed) - hidden)
            for at, (label, kind) in enumerate(listed)
        )
        self._needs |= {each.value.sql: frozenset({each.value.sql}) for each in made}
        self._sources[name] = opener, made
        return Relation(name, made)

    def select(self, outputs: Sequence[Column], clauses: str, distinct: bool = False, also: str = "") -> Relation:
        """`also` is SQL among the outputs on which the number of rows depends."""
        columns = tuple(self._output(each, each.value.sql) for each in outputs)
        items = ", ".join(f"{each.value.sql} AS {new.value.sql}" for each, new in zip(outputs, columns, strict=True))
        text = f"SELECT {'DISTINCT ' * distinct}{items} {clauses}"
        return self._relation(text, columns, f"{clauses} {also} {items * distinct}")

    def combine(self, operator: str, sides: Sequence[Relation]) -> Relation:
        """A set operation on relations whose columns have the same types."""
        columns = tuple(
            self._output(alike[0], " ".join(each.value.sql for each in alike))
            for alike in zip(*(side.columns for side in sides), strict=True)
        )
        text = f" {operator} ".join(
            "SELECT "
            + ", ".join(f"{each.value.sql} AS {new.value.sql}" for each, new in zip(side.columns, columns, strict=True))
            + f" FROM {side.sql}"
            for side in sides
        )
        return self._relation(text, columns, " ".join(side.sql for side in sides) if operator == "UNION ALL" else text)

    def function(self, call: Borrowed) -> str:
        if call not in self._functions:
            self._functions[call] = self._name("f")
        return self._functions[call]

    def borrows(self, sql: str) -> bool:
        return any(name.startswith("`f") for name in _NAME.findall(sql))

    def written(self, relation: Relation, register: Callable[[Borrowed], str]) -> str:
        """The whole query. Each source is opened with just the columns that the result depends on."""
        needed = self._needed(" ".join([relation.sql, *(each.value.sql for each in relation.columns)]))
        calls = {name: call for call, name in self._functions.items()}

        def expanded(found: re.Match[str]) -> str:
            name = found[0]
            if name in self._sources:
                return self._opened(name, needed)
            if name in calls:
                return register(calls[name])
            return f"({_NAME.sub(expanded, self._texts[name])})" if name in self._texts else name

        return _NAME.sub(expanded, self._texts[relation.sql])

    def _opened(self, name: str, needed: frozenset[str]) -> str:
        opener, columns = self._sources[name]
        read = tuple(at for at, each in enumerate(columns) if each.value.sql in needed)
        # Spark drops the others. Were it to need one after all, a null in its place would be a wrong result.
        values = (
            f"f{at}" if at in read else f"CAST(raise_error('a column was not read') AS {each.value.type.carrier.spark})"
            for at, each in enumerate(columns)
        )
        items = ", ".join(f"{value} AS {each.value.sql}" for value, each in zip(values, columns, strict=True))
        return f"(SELECT {items} FROM {opener(read)})"

    def _name(self, kind: str) -> str:
        return f"`{kind}{next(self._numbers)}`"

    def _needed(self, sql: str) -> frozenset[str]:
        return frozenset().union(*(self._needs.get(name, ()) for name in _NAME.findall(sql)))

    def _output(self, column: Column, made_of: str) -> Column:
        name = self._name("c")
        self._needs[name] = self._needed(made_of)
        return Column(column.name, Value(name, column.value.type), column.hidden)

    def _relation(self, text: str, columns: tuple[Column, ...], decides_rows: str) -> Relation:
        name = self._name("r")
        self._texts[name], self._needs[name] = text, self._needed(decides_rows)
        return Relation(name, columns)
