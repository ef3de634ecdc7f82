"""Aggregates and window functions. Spark computes all of these, so each is spelled to give DuckDB's result."""

from collections.abc import Callable

from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.carriers import BIGINT, DOUBLE, Type, Untranslatable
from gate_pipeline.engines.spark.translate.plan import Value
from gate_pipeline.engines.spark.translate.scalars import Scalars, type_of
from gate_pipeline.engines.spark.translate.trees import arguments, built, identity, leaves, lifted

_SPREADS = ("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop")
AGGREGATES = frozenset(
    {"count", "count_star", "count_if", "sum", "avg", "min", "max", "bool_and", "bool_or", "median", "quantile_cont"}
    | {"string_agg", *_SPREADS}
)
_RANKS = ("row_number", "rank", "dense_rank")
WINDOWS = frozenset({*_RANKS, "lag", "lead"})
_FRAME_ENDS = {
    "UNBOUNDED_PRECEDING": "UNBOUNDED PRECEDING",
    "UNBOUNDED_FOLLOWING": "UNBOUNDED FOLLOWING",
    "CURRENT_ROW_RANGE": "CURRENT ROW",
    "CURRENT_ROW_ROWS": "CURRENT ROW",
    "EXPR_PRECEDING_ROWS": "{} PRECEDING",
    "EXPR_FOLLOWING_ROWS": "{} FOLLOWING",
}


def sorted_by(value: Value, order: Node) -> str:
    if not value.type.flat and value.type.kind != "null":
        raise Untranslatable(f"ORDER BY on a value of type {value.type.sql}", "Cast it to VARCHAR")
    # Left to itself, Spark puts nulls first.
    nulls = "FIRST" if order["null_order"] == "NULLS FIRST" else "LAST"
    return f"{value.sql} {'DESC' if order['type'] == 'DESCENDING' else 'ASC'} NULLS {nulls}"


def number(node: Node, what: str) -> int | float:
    found = None if leaves(node) else binding.value_of(f"CAST({lifted(node)[0]} AS DOUBLE)", "UTC")
    if found is None or not found.is_valid or not 0 <= found.as_py() < 2**31:
        raise Untranslatable(f"this {what}", "Write it as a plain number")
    plain: float = found.as_py()
    return int(plain) if plain.is_integer() else plain


def aggregate(scalars: Scalars, node: Node) -> Value:
    kind = type_of(node)
    spelled = _aggregate(scalars, node, node["filter"], kind, lambda call: call)
    return Value(f"CAST({spelled} AS {kind.carrier.spark})", kind, aggregate=True)


def window(scalars: Scalars, node: Node) -> Value:
    name, kind, given = node["function_name"].lower(), type_of(node), arguments(node)
    if node["distinct"] or node["ignore_nulls"] or node["arg_orders"] or node["exclude_clause"] != "NO_OTHER":
        raise Untranslatable("a window function with DISTINCT, IGNORE NULLS, EXCLUDE or an order of its own")
    keys = ", ".join(scalars.value(each).sql for each in node["partitions"])
    order = ", ".join(sorted_by(scalars.value(each["expression"]), each) for each in node["orders"])
    over = f"{keys and f'PARTITION BY {keys}'} {order and f'ORDER BY {order}'}"
    if name in WINDOWS:
        if not order:
            raise Untranslatable(f"{name}() over rows in no order", "Give it an ORDER BY")
        inner = [scalars.value(each).sql for each in given[:1]] + [str(number(each, "offset")) for each in given[1:2]]
        if given[2:] and leaves(given[2]):
            raise Untranslatable(f"{name}() with a default that is not a constant", "Use coalesce()")
        spelled = f"{name}({', '.join([*inner, *(scalars.typed(each, kind) for each in given[2:])])}) OVER ({over})"
    else:
        frame = _frame(node, bool(order))
        spelled = _aggregate(scalars, node, node["filter_expr"], kind, lambda call: f"{call} OVER ({over} {frame})")
    return Value(f"CAST({spelled} AS {kind.carrier.spark})", kind, aggregate=True)


def _frame(node: Node, ordered: bool) -> str:
    ends = node["start"], node["end"]
    by_rows = any(each.endswith("_ROWS") for each in ends)
    if not all(each in _FRAME_ENDS for each in ends) or (by_rows and not ordered):
        raise Untranslatable("this window frame", "Use ROWS with an ORDER BY")
    start, end = (
        _FRAME_ENDS[node[side]].format(node[f"{side}_expr"] and number(node[f"{side}_expr"], "window frame"))
        for side in ("start", "end")
    )
    return f"{'ROWS' if by_rows else 'RANGE'} BETWEEN {start} AND {end}" if ordered else ""


def _aggregate(scalars: Scalars, node: Node, only: Node | None, kind: Type, over: Callable[[str], str]) -> str:
    name, given = node["function_name"].lower(), arguments(node)
    first = given[0] if given else built("TRUE")
    # Like a null, a row that FILTER leaves out reaches no aggregate.
    operand = built("CASE WHEN $1 THEN $2 END", only, first) if only else first
    own, value = type_of(operand), scalars.value(operand).sql
    orders = node.get("order_bys", {}).get("orders")

    def call(function: str, *values: str) -> str:
        return over(f"{function}({'DISTINCT ' * node['distinct']}{', '.join(values)})")

    if name == "string_agg":
        if [(identity(each["expression"]), each["type"] == "DESCENDING") for each in orders or ()] != [
            (identity(first), False)
        ] or own.kind != "varchar":
            raise Untranslatable("this string_agg()", "Write it on text as string_agg(x, ', ' ORDER BY x)")
        items, between = call("collect_list", value), scalars.value(given[1]).sql if given[1:] else "','"
        return f"IF(size({items}) > 0, array_join(array_sort({items}), {between}), NULL)"
    if name in ("count", "count_star"):
        return call("count", value)
    if name == "count_if":
        return call("sum", f"CAST({scalars.condition(operand)} AS INT)")
    if name in ("bool_and", "bool_or"):
        return call(name, scalars.condition(operand))
    if name in ("min", "max") and own.flat and len(given) == 1:
        return call(name, value)
    if name == "list" and not orders:  # It drops nulls, so it is for the gate's own SQL only.
        return call("collect_list", value)
    if name in ("sum", "avg") and own.digits:
        scale = own.digits[1]
        total = call("sum", f"CAST({value} AS DECIMAL(38,{scale}))")
        if name == "sum":
            return total
        # Spark's own average of decimals is rounded to four more places. DuckDB divides whole units, as doubles.
        units = f"CAST({total} * {10**scale}BD AS DOUBLE)" if scale else f"CAST({total} AS DOUBLE)"
        return f"try_divide({units}, {call('count', value)} * 1e{scale}D)"
    if (name in ("sum", "avg") and own == DOUBLE) or (name in _SPREADS and own.numeric):
        return call(name, scalars.typed(operand, DOUBLE))
    if name in ("median", "quantile_cont") and kind == DOUBLE and own in (DOUBLE, BIGINT) and not orders:
        share = number(given[1], "quantile") if given[1:] else 0.5
        return call("percentile", scalars.typed(operand, DOUBLE), f"{share}D")
    remedy = "Cast it to DOUBLE" if own.numeric and name in AGGREGATES else "Write it another way"
    raise Untranslatable(f"{name}() of {own.sql}", remedy)
