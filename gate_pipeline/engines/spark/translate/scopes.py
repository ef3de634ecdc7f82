"""Which column a name means, found in DuckDB's order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate.plan import Column
from gate_pipeline.engines.spark.translate.trees import built, leaf


@dataclass(frozen=True)
class Scope:
    """What a FROM clause offers."""

    #: Each table's alias, with its columns.
    tables: tuple[tuple[str, tuple[Column, ...]], ...] = ()
    #: What a bare name may mean: a column that USING joins is here once.
    columns: tuple[Column, ...] = ()

    def on_side(self, side: str) -> "Scope":
        def moved(columns: Sequence[Column]) -> tuple[Column, ...]:
            return tuple(replace(each, value=replace(each.value, side=side)) for each in columns)

        return Scope(tuple((alias, moved(columns)) for alias, columns in self.tables), moved(self.columns))

    def __add__(self, other: "Scope") -> "Scope":
        return Scope(self.tables + other.tables, self.columns + other.columns)

    def table(self, name: str) -> tuple[Column, ...] | None:
        return next((columns for alias, columns in self.tables if same(alias, name)), None)

    def star(self, table: str = "") -> list[Column]:
        return [each for each in (self.table(table) or () if table else self.columns) if not each.hidden]

    def find(self, names: Sequence[str]) -> Node | None:
        """`table.column`, or else `column`, with any further names as fields of a struct."""
        found = named(self.table(names[0]) or (), names[1]) if names[1:] else None
        column, fields = (found, names[2:]) if found else (named(self.columns, names[0]), names[1:])
        if column is None:
            return None
        node = leaf(column.value)
        for field in fields:
            node = built(f"struct_extract($1, {sql_value(field)})", node)
        return node

    def whole_row(self, name: str) -> Node | None:
        if self.table(name) is None:
            return None
        columns = self.star(name)
        fields = ", ".join(f"{quoted(each.name)} := ${at + 1}" for at, each in enumerate(columns))
        return built(f"struct_pack({fields})", *(leaf(each.value, each.name) for each in columns))


def same(name: str, other: str) -> bool:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower() == other.encode().lower()


def named(columns: Sequence[Column], name: str) -> Column | None:
    found = [each for each in columns if same(each.name, name)]
    found = [each for each in found if not each.hidden] or found
    if len(found) > 1:
        raise SqlError(f'The column "{name}" is ambiguous. Name its table.')
    return found[0] if found else None


def distinct_names(names: Sequence[str]) -> list[str]:
    """As DuckDB names the columns of a subquery: a, a_1, a_2."""
    taken: dict[bytes, str] = {}
    for name in names:
        tries = (f"{name}_{at}" if at else name for at in range(len(names)))
        free = next(each for each in tries if each.encode().lower() not in taken)
        taken[free.encode().lower()] = free
    return list(taken.values())
