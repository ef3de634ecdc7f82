"""An expression as it was parsed, to one whose names, aggregates and subqueries are leaves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from gate_pipeline.contract import sql
from gate_pipeline.contract.sql import Node, SqlError
from gate_pipeline.engines.spark.translate import aggregates
from gate_pipeline.engines.spark.translate.carriers import BOOLEAN, Untranslatable
from gate_pipeline.engines.spark.translate.plan import Relation, Value
from gate_pipeline.engines.spark.translate.scalars import Scalars
from gate_pipeline.engines.spark.translate.scopes import Scope
from gate_pipeline.engines.spark.translate.trees import LEAF, built, identity, leaf, leaves, rewritten

OUTER = "outer"


def refuse_method(call: Node) -> None:
    """In `note.lower()` the column is part of the function's name."""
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
        found = self._resolved(node)
        if self.keys and (key := self.keys.get(identity(found))):
            found = leaf(key)
        return found | {"alias": node["alias"]}

    def _resolved(self, node: Node) -> Node:
        kind = node["class"]
        if kind == "COLUMN_REF":
            return self._named(node)
        if kind == "SUBQUERY":
            return leaf(self._subquery(node))
        if kind == "LAMBDA":
            bound = {each["column_names"][0].lower() for each in sql.walk(node["lhs"]) if "column_names" in each}
            return node | {"expr": replace(self, lambda_names=self.lambda_names | bound)(node["expr"])}
        if kind in ("FUNCTION", "WINDOW"):
            refuse_method(node)
            if node["function_name"].lower() == "unnest":
                raise Untranslatable("unnest() inside an expression", "Select it by itself in a subquery")
        if kind == "WINDOW":
            return leaf(aggregates.window(self.scalars, self._children(node)))
        if kind == "FUNCTION" and node["function_name"].lower() in sql.function_names("aggregate"):
            return leaf(aggregates.aggregate(self.scalars, replace(self, aliases_first=False)._children(node)))
        if kind in ("STAR", "POSITIONAL_REFERENCE"):
            raise Untranslatable("* or a column's position inside an expression", "Name the columns")
        return self._children(node)

    def _children(self, node: Node) -> Node:
        resolved: Node = rewritten(node, lambda each: None if each is node else self(each))
        return resolved

    def _named(self, node: Node) -> Node:
        names = node["column_names"]
        first = names[0].lower()
        if first in self.lambda_names:
            return node
        column, aliased = self.scope.find(names), self.aliases.get(first) if len(names) == 1 else None
        if column and not (aliased and self.aliases_first and identity(column) not in self.keys):
            return column
        if aliased:
            others = {name: each for name, each in self.aliases.items() if name != first}
            return replace(self, aliases=others, aliases_first=False, lambda_names=frozenset())(aliased)
        if found := (self.scope.whole_row(names[0]) if len(names) == 1 else None) or self.outer.find(names):
            return found
        raise SqlError(
            f'The column "{".".join(names)}" is not found. On Spark, a subquery may read the columns of the query'
            " directly around it, and only in its WHERE clause."
        )

    def _subquery(self, node: Node) -> Value:
        relation = self.subquery(node["subquery"]["node"], self.scope.on_side(OUTER))
        rows, first = f"SELECT 1 FROM {relation.sql}", relation.columns[0].value
        if node["subquery_type"] == "EXISTS":
            return Value(f"(EXISTS ({rows}))", BOOLEAN)
        if node["subquery_type"] == "SCALAR":
            return Value(f"(SELECT {first.sql} FROM {relation.sql})", first.type)
        sought = self(node["child"])
        if (
            (node["subquery_type"], node["comparison_type"], len(relation.columns)) != ("ANY", "COMPARE_EQUAL", 1)
            or any(each.side or each.aggregate for each in leaves(sought))
            or self.keys
        ):
            raise Untranslatable("this ANY, ALL or IN of a subquery", "Use EXISTS or a join")
        outside = rewritten(sought, lambda n: leaf(replace(n["value"], side=OUTER)) if n["class"] == LEAF else None)
        equal = self.scalars.condition(built("$1 = $2", leaf(first), outside))
        # Spark's own IN gives false for null in some places, and sends the subquery's rows through the driver.
        return Value(
            f"CASE WHEN EXISTS ({rows} WHERE {equal}) THEN TRUE WHEN NOT EXISTS ({rows}) THEN FALSE"
            f" WHEN {self.scalars.value(sought).sql} IS NULL OR EXISTS ({rows} WHERE {first.sql} IS NULL) THEN NULL"
            " ELSE FALSE END",
            BOOLEAN,
        )
