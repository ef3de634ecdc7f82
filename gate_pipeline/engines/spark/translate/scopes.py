"""Which column a name means, found in DuckDB's order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate.plan import Column
from gate_pipeline.engines.spark.translate.trees import build, leaf


@dataclass(frozen=True)
class Scope:
    """The tables and columns that a FROM clause provides."""

    #: Each table's alias, with its columns.
    tables: tuple[tuple[str, tuple[Column, ...]], ...] = ()
    #: What a bare name may mean: a column that USING joins is here once.
    columns: tuple[Column, ...] = ()

    def on_side(self, side: str) -> "Scope":
        def moved(columns: Sequence[Column]) -> tuple[Column, ...]:
            return tuple(replace(column, value=replace(column.value, side=side)) for column in columns)

        return Scope(tuple((alias, moved(columns)) for alias, columns in self.tables), moved(self.columns))

    def __add__(self, other: "Scope") -> "Scope":
        return Scope(self.tables + other.tables, self.columns + other.columns)

    def table(self, name: str) -> tuple[Column, ...] | None:
        return next((columns for alias, columns in self.tables if same_name(alias, name)), None)

    def star(self, table: str = "") -> list[Column]:
        columns = self.table(table) if table else self.columns
        return [column for column in columns or () if not column.hidden]

    def find(self, names: Sequence[str]) -> Node | None:
        """Look up `table.column`, or else `column`, with any further names as fields of a struct."""
        qualified = find_column(self.table(names[0]) or (), names[1]) if names[1:] else None
        column, fields = (qualified, names[2:]) if qualified else (find_column(self.columns, names[0]), names[1:])
        if column is None:
            return None
        node = leaf(column.value)
        for field in fields:
            node = build(f"struct_extract($1, {sql_value(field)})", node)
        return node

    def whole_row(self, name: str) -> Node | None:
        if self.table(name) is None:
            return None
        columns = self.star(name)
        fields = ", ".join(f"{quoted(column.name)} := ${i + 1}" for i, column in enumerate(columns))
        return build(f"struct_pack({fields})", *(leaf(column.value, column.name) for column in columns))


def same_name(name: str, other: str) -> bool:
    """Whether two names match. DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower() == other.encode().lower()


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    matches = [column for column in columns if same_name(column.name, name)]
    matches = [column for column in matches if not column.hidden] or matches
    if len(matches) > 1:
        raise SqlError(f'The column "{name}" is ambiguous. Name its table.')
    return matches[0] if matches else None


def distinct_names(names: Sequence[str]) -> list[str]:
    """Make names unique as DuckDB does for the columns of a subquery: a, a_1, a_2."""
    taken: dict[bytes, str] = {}
    for name in names:
        tries = (f"{name}_{i}" if i else name for i in range(len(names)))
        free = next(option for option in tries if option.encode().lower() not in taken)
        taken[free.encode().lower()] = free
    return list(taken.values())
