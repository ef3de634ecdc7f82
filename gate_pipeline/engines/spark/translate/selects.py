"""One SELECT, after its FROM clause: what it filters, groups, computes and sorts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate_pipeline.contract import sql
from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.aggregates import constant_number, sort_key
from gate_pipeline.engines.spark.translate.plan import Column, Plan, Relation, Value
from gate_pipeline.engines.spark.translate.resolver import Resolver
from gate_pipeline.engines.spark.translate.scalars import type_of
from gate_pipeline.engines.spark.translate.scopes import Scope, same_name
from gate_pipeline.engines.spark.translate.trees import arguments, build, identity, leaf, leaves, rewrite
from gate_pipeline.engines.spark.translate.types import BOOLEAN, Untranslatable

Item = tuple[str, Node]
#: An ORDER BY entry, with the position of the output that it sorts by, or else its expression.
Order = tuple[Node, int | Node]


def translate_select(plan: Plan, node: Node, source: str, resolve: Resolver, outer: Scope) -> Relation:
    scalars = resolve.scalars
    items = list(_items(node["select_list"], resolve.scope))
    resolve = replace(resolve, aliases={item["alias"].lower(): item for _, item in items if item["alias"]})
    clauses = source
    if node["where_clause"]:
        clauses += f" WHERE {scalars.condition(replace(resolve, outer=outer)(node['where_clause']))}"
    if trees := _group_keys(node, items, resolve):
        resolve = replace(resolve, keys={identity(key): scalars.value(key) for key in trees})
        clauses += f" GROUP BY {', '.join(value.sql for value in resolve.keys.values())}"
    if node["having"]:
        clauses += f" HAVING {scalars.condition(replace(resolve, aliases_first=True)(node['having']))}"

    outputs = [Column(name, _output(item, resolve)) for name, item in items]
    unnested = [column.value.sql for column in outputs if column.value.sql.startswith("explode(")]
    if len(unnested) > 1:
        raise Untranslatable("two unnest() in one select list", "Give each a subquery")
    # DuckDB computes a window before it unnests, and Spark after.
    if unnested and _contains("WINDOW", [node["select_list"], node["qualify"], node["modifiers"]]):
        raise Untranslatable("unnest() beside a window function", "Give each a subquery")
    orders = sort_order(node, [name for name, _ in items], [item for _, item in items])
    extra = [Column("", scalars.value(resolve(by))) for _, by in orders if not isinstance(by, int)]
    distinct = _modifier(node, "DISTINCT_MODIFIER")
    if distinct and (distinct["distinct_on_targets"] or extra):
        raise Untranslatable("DISTINCT ON, or DISTINCT in the order of something not selected", "Use GROUP BY")
    if node["qualify"]:
        extra.append(Column("", Value(scalars.condition(resolve(node["qualify"])), BOOLEAN)))
    relation = plan.select([*outputs, *extra], clauses, also=" ".join(unnested))
    if node["qualify"]:
        *kept, qualifies = relation.columns
        relation = plan.select(kept, f"FROM {relation.sql} WHERE {qualifies.value.sql}", bool(distinct))
    elif distinct:
        relation = plan.select(relation.columns, f"FROM {relation.sql}", distinct=True)
    return sort_and_limit(plan, node, relation, orders, len(outputs))


def sort_order(node: Node, names: Sequence[str], items: Sequence[Node] = ()) -> list[Order]:
    orders: list[Order] = []
    for order in (_modifier(node, "ORDER_MODIFIER") or {}).get("orders", ()):
        by = order["expression"]
        if by["class"] == "STAR" and by["columns"] and not by["expr"]:
            orders += [(order, i) for i in range(len(names))]
            continue
        bare = by["column_names"][0] if len(by.get("column_names", ())) == 1 else None
        # An alias comes before a column that merely has the name.
        matches = [i for i, item in enumerate(items) if bare and same_name(item["alias"], bare)][-1:]
        matches += [i for i, name in enumerate(names) if bare and same_name(name, bare)]
        matches += [i for i, item in enumerate(items) if identity(item) == identity(by)]
        if (position := _position(by)) is not None:
            matches = [position]
        orders.append((order, matches[0] if matches else by))
    return orders


def sort_and_limit(plan: Plan, node: Node, relation: Relation, orders: Sequence[Order], width: int) -> Relation:
    """The first `width` columns, sorted and limited. The others hold what is sorted by but not selected."""
    extra = iter(relation.columns[width:])
    keys = []
    for order, by in orders:
        column = relation.columns[by] if isinstance(by, int) else next(extra)
        keys.append(sort_key(column.value, order))
    clauses = f" ORDER BY {', '.join(keys)}" if orders else ""
    if limit := _modifier(node, "LIMIT_MODIFIER"):
        if limit["limit_type"] != "ROW_COUNT":
            raise Untranslatable("a LIMIT in percent", "Give a number of rows")
        for key in filter(limit.get, ("limit", "offset")):
            clauses += f" {key.upper()} {constant_number(limit[key], key)}"
    return plan.select(relation.columns[:width], f"FROM {relation.sql}{clauses}") if clauses else relation


def _modifier(node: Node, kind: str) -> Node | None:
    return next((modifier for modifier in node["modifiers"] if modifier["type"] == kind), None)


def _contains(kind: str, nodes: Sequence[object]) -> bool:
    """Whether an expression of that class is among them, other than within a subquery."""
    own = rewrite(nodes, lambda node: {"class": "SUBQUERY"} if node["class"] == "SUBQUERY" else None)
    return any(child.get("class") == kind for child in sql.walk(own))


def _position(node: Node) -> int | None:
    whole = node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER"
    return int(node["literal"]["text"]) - 1 if whole else None


def _items(select_list: Sequence[Node], scope: Scope) -> Iterator[Item]:
    """Each output with its name, after `*` and `CAST(COLUMNS(*) AS ...)` have become one for each column."""
    for item in select_list:
        star = item["child"] if item["class"] == "CAST" else item
        if star["class"] != "STAR":
            yield item["alias"] or item.get("column_names", [""])[-1] or binder.text_of(item), item
            continue
        if any(star[key] for key in ("replace_list", "rename_list", "qualified_exclude_list", "expr", "alias")):
            raise Untranslatable("* with REPLACE, RENAME or a pattern", "Name the columns")
        if star["relation_name"] and scope.table(star["relation_name"]) is None:
            raise Untranslatable("* of a struct", "Name its fields")
        for column in scope.star(star["relation_name"]):
            if not any(same_name(column.name, excluded) for excluded in star["exclude_list"]):
                yield column.name, leaf(column.value) if star is item else item | {"child": leaf(column.value)}


def _group_keys(node: Node, items: Sequence[Item], resolve: Resolver) -> list[Node]:
    if node["aggregate_handling"] == "FORCE_AGGREGATES":
        trees = [(item, resolve(item)) for _, item in items]
        grouped = [(key, tree) for key, tree in trees if leaves(tree) and not any(v.aggregate for v in leaves(tree))]
        # To DuckDB a subquery that reads no column is no key, so no rows would still make one group.
        if grouped and all(_contains("SUBQUERY", [item]) for item, _ in grouped):
            raise Untranslatable("GROUP BY ALL with only a subquery to group by", "Name the keys, if there are any")
        return [tree for _, tree in grouped]
    keys = node["group_expressions"]
    if [sorted(keys) for keys in node["group_sets"]] not in ([], [list(range(len(keys)))]):
        raise Untranslatable("ROLLUP, CUBE or GROUPING SETS", "Join plain groupings with UNION ALL")
    return [resolve(key if (index := _position(key)) is None else items[index][1]) for key in keys]


def _output(item: Node, resolve: Resolver) -> Value:
    if item["class"] != "FUNCTION" or item["function_name"].lower() != "unnest":
        value = resolve.scalars.value(resolve(item))
        _ = value.type.carrier  # Raises for a type that Spark cannot hold.
        return value
    items, *options = map(resolve, arguments(item))
    if options or type_of(items).kind != "list":
        raise Untranslatable("unnest() of a struct, or with options", "Unnest one list")
    return Value(f"explode({resolve.scalars.value(items).sql})", type_of(build("$1[1]", items)))
