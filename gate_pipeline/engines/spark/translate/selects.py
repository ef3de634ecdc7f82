"""One SELECT, after its FROM clause: what it filters, groups, computes and sorts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate_pipeline.contract import sql
from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.aggregates import number, sorted_by
from gate_pipeline.engines.spark.translate.carriers import BOOLEAN, Untranslatable
from gate_pipeline.engines.spark.translate.plan import Column, Plan, Relation, Value
from gate_pipeline.engines.spark.translate.resolving import Resolver
from gate_pipeline.engines.spark.translate.scalars import type_of
from gate_pipeline.engines.spark.translate.scopes import Scope, same
from gate_pipeline.engines.spark.translate.trees import arguments, built, identity, leaf, leaves, rewritten

Item = tuple[str, Node]
#: An ORDER BY entry, with the position of the output that it sorts by, or else its expression.
Order = tuple[Node, int | Node]


def selected(plan: Plan, node: Node, source: str, resolve: Resolver, outer: Scope) -> Relation:
    scalars, items = resolve.scalars, list(_items(node["select_list"], resolve.scope))
    resolve = replace(resolve, aliases={each["alias"].lower(): each for _, each in items if each["alias"]})
    clauses = source
    if node["where_clause"]:
        clauses += f" WHERE {scalars.condition(replace(resolve, outer=outer)(node['where_clause']))}"
    if trees := _group_keys(node, items, resolve):
        resolve = replace(resolve, keys={identity(each): scalars.value(each) for each in trees})
        clauses += f" GROUP BY {', '.join(each.sql for each in resolve.keys.values())}"
    if node["having"]:
        clauses += f" HAVING {scalars.condition(replace(resolve, aliases_first=True)(node['having']))}"

    outputs = [Column(name, _output(each, resolve)) for name, each in items]
    unnested = [each.value.sql for each in outputs if each.value.sql.startswith("explode(")]
    if len(unnested) > 1:
        raise Untranslatable("two unnest() in one select list", "Give each a subquery")
    # DuckDB computes a window before it unnests, and Spark after.
    if unnested and _has("WINDOW", [node["select_list"], node["qualify"], node["modifiers"]]):
        raise Untranslatable("unnest() beside a window function", "Give each a subquery")
    orders = sort_order(node, [name for name, _ in items], [each for _, each in items])
    extra = [Column("", scalars.value(resolve(by))) for _, by in orders if not isinstance(by, int)]
    distinct = _modifier(node, "DISTINCT_MODIFIER")
    if distinct and (distinct["distinct_on_targets"] or extra):
        raise Untranslatable("DISTINCT ON, or DISTINCT in the order of something not selected", "Use GROUP BY")
    if node["qualify"]:
        extra.append(Column("", Value(scalars.condition(resolve(node["qualify"])), BOOLEAN)))
    relation = plan.select([*outputs, *extra], clauses, also=" ".join(unnested))
    if node["qualify"] or distinct:
        kept = relation.columns[: -1 if node["qualify"] else None]
        only = f" WHERE {relation.columns[-1].value.sql}" if node["qualify"] else ""
        relation = plan.select(kept, f"FROM {relation.sql}{only}", bool(distinct))
    return limited(plan, node, relation, orders, len(outputs))


def sort_order(node: Node, names: Sequence[str], items: Sequence[Node] = ()) -> list[Order]:
    found: list[Order] = []
    for order in (_modifier(node, "ORDER_MODIFIER") or {}).get("orders", ()):
        by = order["expression"]
        if by["class"] == "STAR" and by["columns"] and not by["expr"]:
            found += [(order, at) for at in range(len(names))]
            continue
        bare = by["column_names"][0] if len(by.get("column_names", ())) == 1 else None
        # An alias comes before a column that merely has the name.
        places = [at for at, item in enumerate(items) if bare and same(item["alias"], bare)][-1:]
        places += [at for at, name in enumerate(names) if bare and same(name, bare)]
        places += [at for at, item in enumerate(items) if identity(item) == identity(by)]
        position = _position(by)
        found.append((order, position if position is not None else places[0] if places else by))
    return found


def limited(plan: Plan, node: Node, relation: Relation, orders: Sequence[Order], width: int) -> Relation:
    """The first `width` columns, sorted and limited. The others hold what is sorted by but not selected."""
    extra = iter(relation.columns[width:])
    keys = (
        sorted_by((relation.columns[by] if isinstance(by, int) else next(extra)).value, each) for each, by in orders
    )
    clauses = f" ORDER BY {', '.join(keys)}" if orders else ""
    if limit := _modifier(node, "LIMIT_MODIFIER"):
        if limit["limit_type"] != "ROW_COUNT":
            raise Untranslatable("a LIMIT in percent", "Give a number of rows")
        clauses += "".join(f" {key.upper()} {number(limit[key], key)}" for key in ("limit", "offset") if limit[key])
    return plan.select(relation.columns[:width], f"FROM {relation.sql}{clauses}") if clauses else relation


def _modifier(node: Node, kind: str) -> Node | None:
    return next((each for each in node["modifiers"] if each["type"] == kind), None)


def _has(kind: str, nodes: Sequence[object]) -> bool:
    """Whether an expression of that class is among them, other than within a subquery."""
    own = rewritten(nodes, lambda each: {"class": "SUBQUERY"} if each["class"] == "SUBQUERY" else None)
    return any(each.get("class") == kind for each in sql.walk(own))


def _position(node: Node) -> int | None:
    whole = node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER"
    return int(node["literal"]["text"]) - 1 if whole else None


def _items(select_list: Sequence[Node], scope: Scope) -> Iterator[Item]:
    """Each output with its name, after `*` and `CAST(COLUMNS(*) AS ...)` have become one for each column."""
    for item in select_list:
        star = item["child"] if item["class"] == "CAST" else item
        if star["class"] != "STAR":
            yield item["alias"] or item.get("column_names", [""])[-1] or binding.text_of(item), item
            continue
        if any(star[key] for key in ("replace_list", "rename_list", "qualified_exclude_list", "expr", "alias")):
            raise Untranslatable("* with REPLACE, RENAME or a pattern", "Name the columns")
        if star["relation_name"] and scope.table(star["relation_name"]) is None:
            raise Untranslatable("* of a struct", "Name its fields")
        for column in scope.star(star["relation_name"]):
            if not any(same(column.name, each) for each in star["exclude_list"]):
                yield column.name, leaf(column.value) if star is item else item | {"child": leaf(column.value)}


def _group_keys(node: Node, items: Sequence[Item], resolve: Resolver) -> list[Node]:
    if node["aggregate_handling"] == "FORCE_AGGREGATES":
        trees = [(each, resolve(each)) for _, each in items]
        found = [(each, tree) for each, tree in trees if leaves(tree) and not any(v.aggregate for v in leaves(tree))]
        # To DuckDB a subquery that reads no column is no key, so no rows would still make one group.
        if found and all(_has("SUBQUERY", [each]) for each, _ in found):
            raise Untranslatable("GROUP BY ALL with only a subquery to group by", "Name the keys, if there are any")
        return [tree for _, tree in found]
    keys = node["group_expressions"]
    if [sorted(each) for each in node["group_sets"]] not in ([], [list(range(len(keys)))]):
        raise Untranslatable("ROLLUP, CUBE or GROUPING SETS", "Join plain groupings with UNION ALL")
    return [resolve(key if (at := _position(key)) is None else items[at][1]) for key in keys]


def _output(item: Node, resolve: Resolver) -> Value:
    if item["class"] != "FUNCTION" or item["function_name"].lower() != "unnest":
        value = resolve.scalars.value(resolve(item))
        _ = value.type.carrier  # Raises for a type that Spark cannot hold.
        return value
    items, *options = map(resolve, arguments(item))
    if options or type_of(items).kind != "list":
        raise Untranslatable("unnest() of a struct, or with options", "Unnest one list")
    return Value(f"explode({resolve.scalars.value(items).sql})", type_of(built("$1[1]", items)))
