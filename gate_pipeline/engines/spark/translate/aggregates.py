"""Aggregates and window functions. Spark computes all of these, so each is spelled to give DuckDB's result."""

from collections.abc import Callable

from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.plan import Value
from gate_pipeline.engines.spark.translate.scalars import Scalars, type_of
from gate_pipeline.engines.spark.translate.trees import arguments, build, identity, leaves, parameterize
from gate_pipeline.engines.spark.translate.types import BIGINT, DOUBLE, Type, Untranslatable

_SPREADS = ("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop")
AGGREGATES = frozenset(
    {"count", "count_star", "count_if", "sum", "avg", "min", "max", "bool_and", "bool_or", "median", "quantile_cont"}
    | {"string_agg", *_SPREADS}
)
WINDOWS = frozenset({"row_number", "rank", "dense_rank", "lag", "lead"})
_FRAME_ENDS = {
    "UNBOUNDED_PRECEDING": "UNBOUNDED PRECEDING",
    "UNBOUNDED_FOLLOWING": "UNBOUNDED FOLLOWING",
    "CURRENT_ROW_RANGE": "CURRENT ROW",
    "CURRENT_ROW_ROWS": "CURRENT ROW",
    "EXPR_PRECEDING_ROWS": "{} PRECEDING",
    "EXPR_FOLLOWING_ROWS": "{} FOLLOWING",
}


def sort_key(value: Value, order: Node) -> str:
    if not value.type.flat and value.type.kind != "null":
        raise Untranslatable(f"ORDER BY on a value of type {value.type.sql}", "Cast it to VARCHAR")
    # Left to itself, Spark puts nulls first.
    nulls = "FIRST" if order["null_order"] == "NULLS FIRST" else "LAST"
    return f"{value.sql} {'DESC' if order['type'] == 'DESCENDING' else 'ASC'} NULLS {nulls}"


def constant_number(node: Node, what: str) -> int | float:
    scalar = None if leaves(node) else binder.value_of(f"CAST({parameterize(node)[0]} AS DOUBLE)", "UTC")
    if scalar is None or not scalar.is_valid or not 0 <= scalar.as_py() < 2**31:
        raise Untranslatable(f"this {what}", "Write it as a plain number")
    value: float = scalar.as_py()
    return int(value) if value.is_integer() else value


def aggregate(scalars: Scalars, node: Node) -> Value:
    kind = type_of(node)
    text = _aggregate(scalars, node, node["filter"], kind, lambda call: call)
    return Value(f"CAST({text} AS {kind.carrier.spark})", kind, aggregate=True)


def window(scalars: Scalars, node: Node) -> Value:
    name, args = node["function_name"].lower(), arguments(node)
    kind = type_of(node)
    if node["distinct"] or node["ignore_nulls"] or node["arg_orders"] or node["exclude_clause"] != "NO_OTHER":
        raise Untranslatable("a window function with DISTINCT, IGNORE NULLS, EXCLUDE or an order of its own")
    keys = ", ".join(scalars.value(key).sql for key in node["partitions"])
    order = ", ".join(sort_key(scalars.value(order["expression"]), order) for order in node["orders"])
    partition_by = f"PARTITION BY {keys}" if keys else ""
    over = f"{partition_by} ORDER BY {order}" if order else f"{partition_by} "
    if name in WINDOWS:
        if not order:
            raise Untranslatable(f"{name}() over rows in no order", "Give it an ORDER BY")
        inner = [scalars.value(arg).sql for arg in args[:1]]
        inner += [str(constant_number(arg, "offset")) for arg in args[1:2]]
        if args[2:] and leaves(args[2]):
            raise Untranslatable(f"{name}() with a default that is not a constant", "Use coalesce()")
        inner += [scalars.typed(default, kind) for default in args[2:]]
        text = f"{name}({', '.join(inner)}) OVER ({over})"
    else:
        frame = _frame(node, bool(order))
        text = _aggregate(scalars, node, node["filter_expr"], kind, lambda call: f"{call} OVER ({over} {frame})")
    return Value(f"CAST({text} AS {kind.carrier.spark})", kind, aggregate=True)


def _frame(node: Node, ordered: bool) -> str:
    ends = node["start"], node["end"]
    by_rows = any(end.endswith("_ROWS") for end in ends)
    if not all(end in _FRAME_ENDS for end in ends) or (by_rows and not ordered):
        raise Untranslatable("this window frame", "Use ROWS with an ORDER BY")
    offsets = (node[key] and constant_number(node[key], "window frame") for key in ("start_expr", "end_expr"))
    start, end = (_FRAME_ENDS[bound].format(offset) for bound, offset in zip(ends, offsets, strict=True))
    unit = "ROWS" if by_rows else "RANGE"
    return f"{unit} BETWEEN {start} AND {end}" if ordered else ""


def _aggregate(scalars: Scalars, node: Node, condition: Node | None, kind: Type, over: Callable[[str], str]) -> str:
    name, args = node["function_name"].lower(), arguments(node)
    first = args[0] if args else build("TRUE")
    # Like a null, a row that FILTER leaves out reaches no aggregate.
    operand = build("CASE WHEN $1 THEN $2 END", condition, first) if condition else first
    input_type, value = type_of(operand), scalars.value(operand).sql
    orders = node.get("order_bys", {}).get("orders")

    def call(function: str, *values: str) -> str:
        return over(f"{function}({'DISTINCT ' if node['distinct'] else ''}{', '.join(values)})")

    if name == "string_agg":
        sort = [(identity(order["expression"]), order["type"] == "DESCENDING") for order in orders or ()]
        if sort != [(identity(first), False)] or input_type.kind != "varchar":
            raise Untranslatable("this string_agg()", "Write it on text as string_agg(x, ', ' ORDER BY x)")
        items = call("collect_list", value)
        separator = scalars.value(args[1]).sql if args[1:] else "','"
        return f"IF(size({items}) > 0, array_join(array_sort({items}), {separator}), NULL)"
    if name in ("count", "count_star"):
        return call("count", value)
    if name == "count_if":
        return call("sum", f"CAST({scalars.condition(operand)} AS INT)")
    if name in ("bool_and", "bool_or"):
        return call(name, scalars.condition(operand))
    if name in ("min", "max") and input_type.flat and len(args) == 1:
        return call(name, value)
    if name == "list" and not orders:  # It drops nulls, so it is for the gate's own SQL only.
        return call("collect_list", value)
    if name in ("sum", "avg") and input_type.digits:
        scale = input_type.digits[1]
        total = call("sum", f"CAST({value} AS DECIMAL(38,{scale}))")
        if name == "sum":
            return total
        # Spark's own average of decimals is rounded to four more places. DuckDB divides whole units, as doubles.
        units = f"CAST({total} * {10**scale}BD AS DOUBLE)" if scale else f"CAST({total} AS DOUBLE)"
        return f"try_divide({units}, {call('count', value)} * 1e{scale}D)"
    if (name in ("sum", "avg") and input_type == DOUBLE) or (name in _SPREADS and input_type.numeric):
        return call(name, scalars.typed(operand, DOUBLE))
    if name in ("median", "quantile_cont") and kind == DOUBLE and input_type in (DOUBLE, BIGINT) and not orders:
        quantile = constant_number(args[1], "quantile") if args[1:] else 0.5
        return call("percentile", scalars.typed(operand, DOUBLE), f"{quantile}D")
    remedy = "Cast it to DOUBLE" if input_type.numeric and name in AGGREGATES else "Write it another way"
    raise Untranslatable(f"{name}() of {input_type.sql}", remedy)
