"""Name resolution: the names, aggregates and subqueries of a parsed expression become leaves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from gate_pipeline.contract import sql
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate import aggregates
from gate_pipeline.engines.spark.translate.plan import Relation, Value
from gate_pipeline.engines.spark.translate.scalars import Scalars
from gate_pipeline.engines.spark.translate.scopes import Scope
from gate_pipeline.engines.spark.translate.trees import LEAF, build, identity, leaf, leaves, rewrite
from gate_pipeline.engines.spark.translate.types import BOOLEAN, Untranslatable

OUTER = "outer"


def refuse_method_call(call: Node) -> None:
    """Refuse a call like `note.lower()`, where the parser makes the column part of the function's name."""
    *before, name = call["qualified_name"]["path"]
    if before not in ([], ["main"]):
        raise Untranslatable(f"{name}() written after a dot", f"Write {name}(value)")


@dataclass(frozen=True)
class Resolver:
    scalars: Scalars
    scope: Scope
    #: Translates a subquery that may read the given scope.
    subquery: Callable[[Node, Scope], Relation]
    #: The query around this one. Spark lets only a WHERE clause read it.
    outer: Scope = field(default_factory=Scope)
    #: The select list's expressions by alias, in lower case.
    aliases: Mapping[str, Node] = field(default_factory=dict)
    #: The keys of GROUP BY, by their trees' identity. Spark must be shown the very same SQL for them.
    keys: Mapping[str, Value] = field(default_factory=dict)
    #: In HAVING an alias hides a column, unless that is a key.
    aliases_first: bool = False
    lambda_names: frozenset[str] = frozenset()

    def __call__(self, node: Node) -> Node:
        if node["class"] in (LEAF, "TYPE"):
            return node
        resolved = self._resolve(node)
        if self.keys and (key := self.keys.get(identity(resolved))):
            resolved = leaf(key)
        return resolved | {"alias": node["alias"]}

    def _resolve(self, node: Node) -> Node:
        kind = node["class"]
        if kind == "COLUMN_REF":
            return self._column(node)
        if kind == "SUBQUERY":
            return leaf(self._subquery(node))
        if kind == "LAMBDA":
            bound = {child["column_names"][0].lower() for child in sql.walk(node["lhs"]) if "column_names" in child}
            return node | {"expr": replace(self, lambda_names=self.lambda_names | bound)(node["expr"])}
        if kind in ("FUNCTION", "WINDOW"):
            refuse_method_call(node)
            if node["function_name"].lower() == "unnest":
                raise Untranslatable("unnest() inside an expression", "Select it by itself in a subquery")
        if kind == "WINDOW":
            return leaf(aggregates.window(self.scalars, self._resolve_children(node)))
        if sql.is_aggregate(node):
            return leaf(aggregates.aggregate(self.scalars, replace(self, aliases_first=False)._resolve_children(node)))
        if kind in ("STAR", "POSITIONAL_REFERENCE"):
            raise Untranslatable("* or a column's position inside an expression", "Name the columns")
        return self._resolve_children(node)

    def _resolve_children(self, node: Node) -> Node:
        resolved: Node = rewrite(node, lambda child: None if child is node else self(child))
        return resolved

    def _column(self, node: Node) -> Node:
        names = node["column_names"]
        first = names[0].lower()
        if first in self.lambda_names:
            return node
        column = self.scope.find(names)
        aliased = self.aliases.get(first) if len(names) == 1 else None
        if column and not (aliased and self.aliases_first and identity(column) not in self.keys):
            return column
        if aliased:
            others = {name: item for name, item in self.aliases.items() if name != first}
            return replace(self, aliases=others, aliases_first=False, lambda_names=frozenset())(aliased)
        if len(names) == 1 and (row := self.scope.whole_row(names[0])):
            return row
        if outer_column := self.outer.find(names):
            return outer_column
        raise SqlError(
            f'The column "{".".join(names)}" is not found. On Spark, a subquery may read the columns of the query'
            " directly around it, and only in its WHERE clause."
        )

    def _subquery(self, node: Node) -> Value:
        relation = self.subquery(node["subquery"]["node"], self.scope.on_side(OUTER))
        rows = f"SELECT 1 FROM {relation.sql}"
        first = relation.columns[0].value
        if node["subquery_type"] == "EXISTS":
            return Value(f"(EXISTS ({rows}))", BOOLEAN)
        if node["subquery_type"] == "SCALAR":
            return Value(f"(SELECT {first.sql} FROM {relation.sql})", first.type)
        operand = self(node["child"])
        is_in = node["subquery_type"] == "ANY" and node["comparison_type"] == "COMPARE_EQUAL"
        plain_operand = not any(value.side or value.aggregate for value in leaves(operand))
        if not (is_in and plain_operand and len(relation.columns) == 1) or self.keys:
            raise Untranslatable("this ANY, ALL or IN of a subquery", "Use EXISTS or a join")
        outside = rewrite(operand, lambda n: leaf(replace(n["value"], side=OUTER)) if n["class"] == LEAF else None)
        equal = self.scalars.condition(build("$1 = $2", leaf(first), outside))
        # Spark's own IN gives false for null in some places, and sends the subquery's rows through the driver.
        return Value(
            f"CASE WHEN EXISTS ({rows} WHERE {equal}) THEN TRUE WHEN NOT EXISTS ({rows}) THEN FALSE"
            f" WHEN {self.scalars.value(operand).sql} IS NULL OR EXISTS ({rows} WHERE {first.sql} IS NULL) THEN NULL"
            " ELSE FALSE END",
            BOOLEAN,
        )
