"""A whole query as Spark SQL: its tables, joins and set operations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.plan import Column, Plan, Relation, Value
from gate_pipeline.engines.spark.translate.resolver import Resolver
from gate_pipeline.engines.spark.translate.scalars import Scalars
from gate_pipeline.engines.spark.translate.scopes import Scope, distinct_names, find_column
from gate_pipeline.engines.spark.translate.selects import sort_and_limit, sort_order, translate_select
from gate_pipeline.engines.spark.translate.trees import arguments, build, leaf
from gate_pipeline.engines.spark.translate.types import Untranslatable

Tables = Mapping[str, Relation]
_JOINS = {
    "INNER": "JOIN",
    "LEFT": "LEFT JOIN",
    "RIGHT": "RIGHT JOIN",
    "FULL": "FULL JOIN",
    "OUTER": "FULL JOIN",
    "SEMI": "LEFT SEMI JOIN",
    "ANTI": "LEFT ANTI JOIN",
}


class Translator:
    def __init__(self, timezone: str, read_parquet: Callable[[list[str]], Relation] | None = None) -> None:
        self.plan = Plan(timezone)
        #: What queries may read, by name in lower case.
        self.tables: dict[str, Relation] = {}
        self._scalars = Scalars(self.plan)
        self._read_parquet = read_parquet

    def translate(self, select: str) -> Relation:
        """Translate a query. Raises `SqlError` if DuckDB would, and `Untranslatable` if Spark might differ."""
        node = sql.parse(select)
        bound = self._bind(select, node)
        relation = self._query(node, Scope(), self.tables)
        if bound is None:
            return relation
        expected = [kind for _, kind in bound]
        if relation.types != expected:
            raise Untranslatable(f"this query so that it gives {', '.join(kind.sql for kind in expected)}")
        return _with_names(relation, [name for name, _ in bound])

    def _bind(self, select: str, node: Node) -> binder.Columns | None:
        """DuckDB's own names and types for the result. None if it reads files, as only the gate's own SQL does."""
        nodes = list(sql.walk(node))
        if any(child.get("type") == "TABLE_FUNCTION" for child in nodes):
            return None
        read = {child["table_name"].lower() for child in nodes if child.get("type") == "BASE_TABLE"}
        shapes = {
            name: ", ".join(f"{binder.null_of(c.value.type)} AS {quoted(c.name)}" for c in self.tables[name].columns)
            for name in sorted(read & self.tables.keys())
        }
        views = ", ".join(f"{quoted(name)} AS (SELECT {shape})" for name, shape in shapes.items())
        with_clause = f"WITH {views} " if views else ""
        return binder.columns_of(f"{with_clause}SELECT * FROM (\n{select}\n)")

    def _query(self, node: Node, outer: Scope, tables: Tables) -> Relation:
        for entry in node["cte_map"]["map"]:
            defined = self._query(entry["value"]["query_node"], Scope(), tables)
            tables = {**tables, entry["key"].lower(): _apply_aliases(defined, entry["value"]["aliases"])}
        if node["type"] == "SELECT_NODE":
            source, scope = self._from(node["from_table"], tables)
            resolve = Resolver(self._scalars, scope, partial(self._query, tables=tables))
            return translate_select(self.plan, node, f"FROM {source}" if source else "", resolve, outer)
        if node["type"] != "SET_OPERATION_NODE" or node["setop_type"] not in ("UNION", "EXCEPT", "INTERSECT"):
            raise Untranslatable("a recursive query or UNION BY NAME")
        sides = [self._query(child, Scope(), tables) for child in node["children"]]
        operator = f"{node['setop_type']} ALL" if node["setop_all"] else node["setop_type"]
        relation = self._combine(operator, sides)
        orders = sort_order(node, [column.name for column in relation.columns])
        if not all(isinstance(by, int) for _, by in orders):
            raise Untranslatable("this ORDER BY after a set operation", "Give a column's position")
        return sort_and_limit(self.plan, node, relation, orders, len(relation.columns))

    def _combine(self, operator: str, sides: Sequence[Relation]) -> Relation:
        nulls = (", ".join(map(binder.null_of, side.types)) for side in sides)
        kinds = [kind for _, kind in binder.columns_of(" UNION ALL ".join(f"SELECT {row}" for row in nulls))]

        def cast_columns(side: Relation) -> Relation:
            if side.types == kinds:
                return side
            pairs = zip(side.columns, kinds, strict=True)
            cast = [Column(old.name, Value(self._scalars.typed(leaf(old.value), kind), kind)) for old, kind in pairs]
            return self.plan.select(cast, f"FROM {side.sql}")

        return self.plan.combine(operator, [cast_columns(side) for side in sides])

    def _from(self, node: Node, tables: Tables) -> tuple[str, Scope]:
        if node["type"] == "EMPTY":
            return "", Scope()
        if node["type"] == "JOIN":
            return self._join(node, tables)
        relation = _apply_aliases(self._table(node, tables), node.get("column_name_alias", ()))
        alias = node["alias"] or node.get("table_name", "")
        return relation.sql, Scope(((alias, relation.columns),), relation.columns)

    def _table(self, node: Node, tables: Tables) -> Relation:
        kind = node["type"]
        if kind == "BASE_TABLE":
            if (table := tables.get(node["table_name"].lower())) is None:
                raise SqlError(f"Table with name {node['table_name']} does not exist!")
            # Selected anew, so that a table that is read twice has different columns each time.
            return self.plan.select(table.columns, f"FROM {table.sql}")
        if kind == "SUBQUERY":
            return self._query(node["subquery"]["node"], Scope(), tables)
        if kind == "EXPRESSION_LIST":
            resolve = Resolver(self._scalars, Scope(), partial(self._query, tables=tables))
            rows = []
            for row in node["values"]:
                values = [self._scalars.value(resolve(cell)) for cell in row]
                rows.append(self.plan.select([Column(f"col{i}", value) for i, value in enumerate(values)], ""))
            return self._combine("UNION ALL", rows)
        if kind == "TABLE_FUNCTION" and self._read_parquet and node["function"]["function_name"] == "read_parquet":
            return self._read_parquet([arg["literal"]["text"] for arg in arguments(arguments(node["function"])[0])])
        raise Untranslatable("a table function or PIVOT in FROM", "For a list, write SELECT unnest(...) in a subquery")

    def _join(self, node: Node, tables: Tables) -> tuple[str, Scope]:
        kind = node["join_type"]
        if node["ref_type"] not in ("REGULAR", "CROSS") or kind not in _JOINS or node["alias"]:
            raise Untranslatable("this kind of join", "Use JOIN with ON or USING")
        (left_sql, left), (right_sql, right) = (self._from(node[side], tables) for side in ("left", "right"))
        scope = left + right
        sides = (left, right) if kind == "INNER" else (left.on_side("left"), right.on_side("right"))
        conditions = [build("$1 = $2", *(_join_column(side, name) for side in sides)) for name in node["using_columns"]]
        if node["condition"]:
            conditions.append(Resolver(self._scalars, sides[0] + sides[1], _no_subquery)(node["condition"]))
        on = " AND ".join(map(self._scalars.condition, conditions)) or "TRUE"
        for name in node["using_columns"]:
            first, second = find_column(left.columns, name), find_column(right.columns, name)
            assert first and second
            merged = replace(first, value=second.value if kind == "RIGHT" else first.value)
            if _JOINS[kind] == "FULL JOIN":
                either = build("coalesce($1, $2)", leaf(first.value), leaf(second.value))
                merged = replace(first, value=self._scalars.value(either))
            columns = (merged if column is first else column for column in scope.columns if column is not second)
            scope = replace(scope, columns=tuple(columns))
        right_sql = f"({right_sql})" if node["right"]["type"] == "JOIN" else right_sql
        return f"{left_sql} {_JOINS[kind]} {right_sql} ON {on}", left if kind in ("SEMI", "ANTI") else scope


def _join_column(scope: Scope, name: str) -> Node:
    if (column := scope.find([name])) is None:
        raise SqlError(f'The column "{name}" is not on both sides of the join.')
    return column


def _no_subquery(node: Node, scope: Scope) -> Relation:
    raise Untranslatable("a subquery in ON", "Move it to WHERE")


def _apply_aliases(relation: Relation, aliases: Sequence[str]) -> Relation:
    shown = [column.name for column in relation.columns if not column.hidden]
    hidden = [column.name for column in relation.columns[len(shown) :]]
    return _with_names(relation, distinct_names([*aliases, *shown[len(aliases) :]]) + hidden)


def _with_names(relation: Relation, names: Sequence[str]) -> Relation:
    columns = (replace(column, name=name) for column, name in zip(relation.columns, names, strict=False))
    return replace(relation, columns=tuple(columns))
