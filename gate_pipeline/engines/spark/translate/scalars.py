"""Scalar expressions: Spark's own SQL where its result is exactly DuckDB's, and a DuckDB UDF everywhere else."""

from collections.abc import Callable, Sequence

from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.literals import literal
from gate_pipeline.engines.spark.translate.plan import DuckDBUdf, Plan, Value
from gate_pipeline.engines.spark.translate.trees import LEAF, arguments, build, leaves, parameterize
from gate_pipeline.engines.spark.translate.types import BIGINT, BOOLEAN, DOUBLE, VARCHAR, Type, Untranslatable

_COMPARISONS = {
    "COMPARE_EQUAL": "({} = {})",
    "COMPARE_NOTEQUAL": "({} <> {})",
    "COMPARE_LESSTHAN": "({} < {})",
    "COMPARE_GREATERTHAN": "({} > {})",
    "COMPARE_LESSTHANOREQUALTO": "({} <= {})",
    "COMPARE_GREATERTHANOREQUALTO": "({} >= {})",
    "COMPARE_NOT_DISTINCT_FROM": "({} <=> {})",
    "COMPARE_DISTINCT_FROM": "(NOT ({} <=> {}))",
}
_TEXT_FUNCTIONS = {
    # Spark's lengths have 32 bits, and DuckDB's 64.
    "length": "CAST(length({}) AS BIGINT)",
    "strlen": "CAST(octet_length({}) AS BIGINT)",
    "contains": "contains({}, {})",
    "starts_with": "startswith({}, {})",
    "ends_with": "endswith({}, {})",
    "||": "concat({}, {})",
}
_LOGICAL = {"OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN"}
_MAX_DIGITS = 38


def type_of(node: Node) -> Type:
    if node["class"] == LEAF:
        kind: Type = node["value"].type
        return kind
    if node["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN") or node["type"] in _LOGICAL:
        return BOOLEAN
    text, values = parameterize(node)
    return binder.type_of(text, [value.type for value in values])


class Scalars:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._natives: dict[str, Callable[[Node, Type], str | None]] = {
            "CONJUNCTION": self._conjunction,
            "COMPARISON": self._comparison,
            "BETWEEN": self._between,
            "OPERATOR": self._operator,
            "CASE": self._case,
            "CAST": self._cast,
            "FUNCTION": self._function,
        }

    def value(self, node: Node) -> Value:
        if node["class"] == LEAF:
            value: Value = node["value"]
            return value
        kind = type_of(node)
        if kind.kind == "null":
            return Value(f"CAST(NULL AS {kind.carrier.spark})", kind)
        native = self._natives.get(node["class"]) if leaves(node) else self._constant
        text = native(node, kind) if native else None
        return Value(text or self._udf_call(node, kind), kind)

    def typed(self, node: Node, kind: Type) -> str:
        """The expression as DuckDB would cast it."""
        source = type_of(node)
        if source.kind == "null":
            return f"CAST(NULL AS {kind.carrier.spark})"
        return self.value(node if source == kind else build(f"CAST($1 AS {kind.sql})", node)).sql

    def condition(self, node: Node) -> str:
        return self.typed(node, BOOLEAN)

    def _constant(self, node: Node, kind: Type) -> str | None:
        scalar = binder.value_of(parameterize(node)[0], self._plan.timezone)
        return None if scalar is None else literal(scalar, kind)

    def _udf_call(self, node: Node, kind: Type) -> str:
        text, values = parameterize(node)
        if len({value.side for value in values}) > 1:
            raise Untranslatable(
                "a function of columns from both sides of an outer join or a correlated subquery",
                "Compare one side's value with the other's",
            )
        # Both raise for a type that cannot pass between the engines.
        _ = kind.carrier, [value.type.carrier for value in values]
        udf = DuckDBUdf(text, tuple(value.type for value in values), kind, self._plan.timezone)
        call = f"{self._plan.udf_name(udf)}({', '.join(value.sql for value in values) or 'TRUE'})"
        # Spark calls it for every row, even those that a CASE or a WHERE keeps from it. So it fails only here.
        return f"IF({call}.error IS NULL, {call}.value, raise_error({call}.error))"

    def _conjunction(self, node: Node, kind: Type) -> str:
        word = " AND " if node["type"] == "CONJUNCTION_AND" else " OR "
        return f"({word.join(map(self.condition, node['children']))})"

    def _comparison(self, node: Node, kind: Type) -> str | None:
        sides = self._comparable([node["left"], node["right"]])
        return _COMPARISONS[node["type"]].format(*sides) if sides else None

    def _between(self, node: Node, kind: Type) -> str | None:
        sides = self._comparable([node["input"], node["lower"], node["upper"]])
        return "({0} >= {1} AND {0} <= {2})".format(*sides) if sides else None

    def _comparable(self, nodes: Sequence[Node]) -> list[str] | None:
        """The operands in the one type in which DuckDB would compare them, if that is plain."""
        texts = [child for child in nodes if child["class"] == "CONSTANT" and child["literal"]["kind"] == "STRING"]
        kinds = {type_of(child) for child in nodes if child not in texts}
        kinds = {kind for kind in kinds if kind.kind != "null"}
        if not kinds or not all(kind.flat for kind in kinds) or (texts and any(kind.numeric for kind in kinds)):
            return None
        if len(kinds) == 1:
            [common] = kinds
        elif not all(kind.numeric for kind in kinds):
            return None
        elif DOUBLE in kinds:
            common = DOUBLE
        elif all(kind.integer for kind in kinds):
            common = BIGINT
        else:
            before, after = map(max, zip(*(kind.digits for kind in kinds if kind.digits), strict=True))
            if before + after > _MAX_DIGITS:
                return None
            common = binder.type_of(f"CAST(NULL AS DECIMAL({before + after},{after}))")
        return [self.typed(child, common) for child in nodes]

    def _operator(self, node: Node, kind: Type) -> str | None:
        name, children = node["type"], node["children"]
        if name == "OPERATOR_NOT":
            return f"(NOT {self.condition(children[0])})"
        if name in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and type_of(children[0]).carried_by:
            return f"({self.value(children[0]).sql} {name.removeprefix('OPERATOR_').replace('_', ' ')})"
        if name == "OPERATOR_COALESCE" and all(type_of(child).carried_by for child in children):
            return f"coalesce({', '.join(self.typed(child, kind) for child in children)})"
        # For a long list Spark looks doubles up by their bits, and would tell 0.0 from -0.0.
        if name == "COMPARE_IN" and all(type_of(child).kind not in ("double", "float") for child in children):
            sides = self._comparable(children)
            return f"({sides[0]} IN ({', '.join(sides[1:])}))" if sides else None
        if name == "ARRAY_EXTRACT" and type_of(children[0]).kind == "list" and type_of(children[1]) == BIGINT:
            items, position = (self.value(child).sql for child in children)
            return f"try_element_at({items}, nullif(try_cast({position} AS INT), 0))"
        return None

    def _case(self, node: Node, kind: Type) -> str | None:
        checks, otherwise = node["case_checks"], node["else_expr"]
        if not all(type_of(child).carried_by for child in (otherwise, *(check["then_expr"] for check in checks))):
            return None
        whens = [self.condition(check["when_expr"]) for check in checks]
        thens = [*(self.typed(check["then_expr"], kind) for check in checks), self.typed(otherwise, kind)]
        if self._plan.calls_udf(" ".join(thens)) and len({value.side for value in leaves(node)}) == 1:
            return None  # As one UDF, a cheap condition still spares most rows a costly function.
        branches = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(whens, thens, strict=False))
        return f"CASE {branches} ELSE {thens[-1]} END"

    def _cast(self, node: Node, kind: Type) -> str | None:
        source = type_of(node["child"])
        if source == kind or source.kind == "null":
            return self.typed(node["child"], kind)
        widens = source.digits and kind.digits and all(a <= b for a, b in zip(source.digits, kind.digits, strict=True))
        alike = (kind == VARCHAR and (source.whole or source == BOOLEAN)) or (kind == DOUBLE and source.integer)
        if (widens and kind.kind != "ubigint" and (source.whole or not kind.whole)) or alike:
            return f"CAST({self.value(node['child']).sql} AS {kind.carrier.spark})"
        return None

    def _function(self, node: Node, kind: Type) -> str | None:
        name, args = node["function_name"].lower(), arguments(node)
        if name == "row":
            fields = ", ".join(f"'f{i}', {self.value(arg).sql}" for i, arg in enumerate(args))
            return f"named_struct({fields})" if kind.carried_by else None
        if name in _TEXT_FUNCTIONS and all(type_of(arg) == VARCHAR for arg in args):
            return _TEXT_FUNCTIONS[name].format(*(self.value(arg).sql for arg in args))
        if name in ("+", "-", "*") and len(args) == 2:
            return self._arithmetic(name, args, kind)
        return None

    def _arithmetic(self, sign: str, args: list[Node], kind: Type) -> str | None:
        left, right = map(type_of, args)
        if not (left.numeric and right.numeric):
            return None
        if kind == DOUBLE or kind.integer:
            return f"({self.typed(args[0], kind)} {sign} {self.typed(args[1], kind)})"
        if not (left.digits and right.digits) or kind.kind == "ubigint":
            return None
        # Spark gives a BIGINT 20 digits, and past 38 it rounds the result.
        digits = sum(left.digits + right.digits) if sign == "*" else sum(map(max, left.digits, right.digits))
        if digits + 3 > _MAX_DIGITS:
            return None
        operands = f" {sign} ".join(self.value(arg).sql for arg in args)
        return f"CAST({operands} AS {kind.carrier.spark})"
