"""A whole query as Spark SQL: its tables, joins and set operations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.carriers import Untranslatable
from gate_pipeline.engines.spark.translate.plan import Column, Plan, Relation, Value
from gate_pipeline.engines.spark.translate.resolving import Resolver
from gate_pipeline.engines.spark.translate.scalars import Scalars
from gate_pipeline.engines.spark.translate.scopes import Scope, distinct_names, named
from gate_pipeline.engines.spark.translate.selects import limited, selected, sort_order
from gate_pipeline.engines.spark.translate.trees import arguments, built, leaf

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
        self._scalars, self._read_parquet = Scalars(self.plan), read_parquet

    def translate(self, select: str) -> Relation:
        """Raises `SqlError` if DuckDB would, and `Untranslatable` if Spark might give another result."""
        node = sql.parse(select)
        bound = self._bound(select, node)
        relation = self._query(node, Scope(), self.tables)
        if bound is None:
            return relation
        ours, theirs = ([each.value.type for each in relation.columns], [kind for _, kind in bound])
        if ours != theirs:
            raise Untranslatable(f"this query so that it gives {', '.join(kind.sql for kind in theirs)}")
        columns = (replace(each, name=name) for each, (name, _) in zip(relation.columns, bound, strict=True))
        return replace(relation, columns=tuple(columns))

    def _bound(self, select: str, node: Node) -> binding.Columns | None:
        """DuckDB's own names and types for the result. None if it reads files, as only the gate's own SQL does."""
        nodes = list(sql.walk(node))
        if any(each.get("type") == "TABLE_FUNCTION" for each in nodes):
            return None
        read = {each["table_name"].lower() for each in nodes if each.get("type") == "BASE_TABLE"} & self.tables.keys()
        shapes = {
            name: ", ".join(f"{binding.null_of(c.value.type)} AS {quoted(c.name)}" for c in self.tables[name].columns)
            for name in sorted(read)
        }
        views = ", ".join(f"{quoted(name)} AS (SELECT {shape})" for name, shape in shapes.items())
        return binding.columns_of(f"{views and f'WITH {views} '}SELECT * FROM (\n{select}\n)")

    def _query(self, node: Node, outer: Scope, tables: Tables) -> Relation:
        for entry in node["cte_map"]["map"]:
            defined = self._query(entry["value"]["query_node"], Scope(), tables)
            tables = {**tables, entry["key"].lower(): _renamed(defined, entry["value"]["aliases"])}
        if node["type"] == "SELECT_NODE":
            source, scope = self._from(node["from_table"], tables)
            resolve = Resolver(self._scalars, scope, partial(self._query, tables=tables))
            return selected(self.plan, node, source and f"FROM {source}", resolve, outer)
        if node["type"] != "SET_OPERATION_NODE" or node["setop_type"] not in ("UNION", "EXCEPT", "INTERSECT"):
            raise Untranslatable("a recursive query or UNION BY NAME")
        sides = [self._query(each, Scope(), tables) for each in node["children"]]
        relation = self._combined(f"{node['setop_type']}{' ALL' * node['setop_all']}", sides)
        orders = sort_order(node, [each.name for each in relation.columns])
        if not all(isinstance(by, int) for _, by in orders):
            raise Untranslatable("this ORDER BY after a set operation", "Give a column's position")
        return limited(self.plan, node, relation, orders, len(relation.columns))

    def _combined(self, operator: str, sides: Sequence[Relation]) -> Relation:
        nulls = (", ".join(binding.null_of(each.value.type) for each in side.columns) for side in sides)
        kinds = [kind for _, kind in binding.columns_of(" UNION ALL ".join(f"SELECT {each}" for each in nulls))]

        def conformed(side: Relation) -> Relation:
            if [each.value.type for each in side.columns] == kinds:
                return side
            pairs = zip(side.columns, kinds, strict=True)
            cast = [Column(each.name, Value(self._scalars.typed(leaf(each.value), kind), kind)) for each, kind in pairs]
            return self.plan.select(cast, f"FROM {side.sql}")

        return self.plan.combine(operator, [conformed(side) for side in sides])

    def _from(self, node: Node, tables: Tables) -> tuple[str, Scope]:
        if node["type"] == "EMPTY":
            return "", Scope()
        if node["type"] == "JOIN":
            return self._join(node, tables)
        relation = _renamed(self._table(node, tables), node.get("column_name_alias", ()))
        return relation.sql, Scope(((node["alias"] or node.get("table_name", ""), relation.columns),), relation.columns)

    def _table(self, node: Node, tables: Tables) -> Relation:
        kind = node["type"]
        if kind == "BASE_TABLE":
            if (known := tables.get(node["table_name"].lower())) is None:
                raise SqlError(f"Table with name {node['table_name']} does not exist!")
            # Selected anew, so that a table that is read twice has different columns each time.
            return self.plan.select(known.columns, f"FROM {known.sql}")
        if kind == "SUBQUERY":
            return self._query(node["subquery"]["node"], Scope(), tables)
        if kind == "EXPRESSION_LIST":
            resolve = Resolver(self._scalars, Scope(), partial(self._query, tables=tables))
            rows = [
                self.plan.select([Column(f"col{at}", self._scalars.value(resolve(v))) for at, v in enumerate(row)], "")
                for row in node["values"]
            ]
            return self._combined("UNION ALL", rows)
        if kind == "TABLE_FUNCTION" and self._read_parquet and node["function"]["function_name"] == "read_parquet":
            return self._read_parquet([each["literal"]["text"] for each in arguments(arguments(node["function"])[0])])
        raise Untranslatable("a table function or PIVOT in FROM", "For a list, write SELECT unnest(...) in a subquery")

    def _join(self, node: Node, tables: Tables) -> tuple[str, Scope]:
        kind = node["join_type"]
        if node["ref_type"] not in ("REGULAR", "CROSS") or kind not in _JOINS or node["alias"]:
            raise Untranslatable("this kind of join", "Use JOIN with ON or USING")
        (left, ours), (right, theirs) = (self._from(node[side], tables) for side in ("left", "right"))
        scope = ours + theirs
        sides = (ours, theirs) if kind == "INNER" else (ours.on_side("left"), theirs.on_side("right"))
        conditions = [built("$1 = $2", *(_found(side, name) for side in sides)) for name in node["using_columns"]]
        if node["condition"]:
            conditions.append(Resolver(self._scalars, sides[0] + sides[1], _no_subquery)(node["condition"]))
        on = " AND ".join(map(self._scalars.condition, conditions)) or "TRUE"
        for name in node["using_columns"]:
            first, second = named(ours.columns, name), named(theirs.columns, name)
            assert first and second
            merged = replace(first, value=second.value if kind == "RIGHT" else first.value)
            if _JOINS[kind] == "FULL JOIN":
                either = built("coalesce($1, $2)", leaf(first.value), leaf(second.value))
                merged = replace(first, value=self._scalars.value(either))
            columns = (merged if each is first else each for each in scope.columns if each is not second)
            scope = replace(scope, columns=tuple(columns))
        right = f"({right})" if node["right"]["type"] == "JOIN" else right
        return f"{left} {_JOINS[kind]} {right} ON {on}", ours if kind in ("SEMI", "ANTI") else scope


def _found(scope: Scope, name: str) -> Node:
    if (column := scope.find([name])) is None:
        raise SqlError(f'The column "{name}" is not on both sides of the join.')
    return column


def _no_subquery(node: Node, scope: Scope) -> Relation:
    raise Untranslatable("a subquery in ON", "Move it to WHERE")


def _renamed(relation: Relation, aliases: Sequence[str]) -> Relation:
    shown = [each.name for each in relation.columns if not each.hidden]
    names = [
        *distinct_names([*aliases, *shown[len(aliases) :]]),
        *(each.name for each in relation.columns[len(shown) :]),
    ]
    return replace(relation, columns=tuple(replace(c, name=n) for c, n in zip(relation.columns, names, strict=False)))
