"""An expression on single values: in Spark's own SQL where that is exactly DuckDB's, and borrowed everywhere else."""

from collections.abc import Callable, Sequence

from gate_pipeline.contract.sql import Node
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.carriers import BIGINT, BOOLEAN, DOUBLE, VARCHAR, Type, Untranslatable
from gate_pipeline.engines.spark.translate.literals import literal
from gate_pipeline.engines.spark.translate.plan import Borrowed, Plan, Value
from gate_pipeline.engines.spark.translate.trees import LEAF, arguments, built, leaves, lifted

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
_ON_TEXT = {
    # Spark's lengths have 32 bits, and DuckDB's 64.
    "length": "CAST(length({}) AS BIGINT)",
    "strlen": "CAST(octet_length({}) AS BIGINT)",
    "contains": "contains({}, {})",
    "starts_with": "startswith({}, {})",
    "ends_with": "endswith({}, {})",
    "||": "concat({}, {})",
}
_LOGICAL = {"OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN"}
_MOST_DIGITS = 38


def type_of(node: Node) -> Type:
    if node["class"] == LEAF:
        kind: Type = node["value"].type
        return kind
    if node["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN") or node["type"] in _LOGICAL:
        return BOOLEAN
    text, values = lifted(node)
    return binding.type_of(text, [each.type for each in values])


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
            found: Value = node["value"]
            return found
        kind = type_of(node)
        if kind.kind == "null":
            return Value(f"CAST(NULL AS {kind.carrier.spark})", kind)
        native = self._natives.get(node["class"]) if leaves(node) else self._constant
        return Value((native and native(node, kind)) or self._borrowed(node, kind), kind)

    def typed(self, node: Node, kind: Type) -> str:
        """The expression as DuckDB would cast it."""
        own = type_of(node)
        if own.kind == "null":
            return f"CAST(NULL AS {kind.carrier.spark})"
        return self.value(node if own == kind else built(f"CAST($1 AS {kind.sql})", node)).sql

    def condition(self, node: Node) -> str:
        return self.typed(node, BOOLEAN)

    def _constant(self, node: Node, kind: Type) -> str | None:
        found = binding.value_of(lifted(node)[0], self._plan.timezone)
        return None if found is None else literal(found, kind)

    def _borrowed(self, node: Node, kind: Type) -> str:
        text, values = lifted(node)
        if len({each.side for each in values}) > 1:
            raise Untranslatable(
                "a function of columns from both sides of an outer join or a correlated subquery",
                "Compare one side's value with the other's",
            )
        # Both raise for a type that cannot pass between the engines.
        _ = kind.carrier, [each.type.carrier for each in values]
        function = self._plan.function(Borrowed(text, tuple(each.type for each in values), kind, self._plan.timezone))
        call = f"{function}({', '.join(each.sql for each in values) or 'TRUE'})"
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
        texts = [each for each in nodes if each["class"] == "CONSTANT" and each["literal"]["kind"] == "STRING"]
        kinds = {type_of(each) for each in nodes if each not in texts}
        kinds = {each for each in kinds if each.kind != "null"}
        if not kinds or not all(each.flat for each in kinds) or (texts and any(each.numeric for each in kinds)):
            return None
        if len(kinds) == 1:
            [common] = kinds
        elif not all(each.numeric for each in kinds):
            return None
        elif DOUBLE in kinds:
            common = DOUBLE
        elif all(each.integer for each in kinds):
            common = BIGINT
        else:
            before, after = map(max, zip(*(each.digits for each in kinds if each.digits), strict=True))
            if before + after > _MOST_DIGITS:
                return None
            common = binding.type_of(f"CAST(NULL AS DECIMAL({before + after},{after}))")
        return [self.typed(each, common) for each in nodes]

    def _operator(self, node: Node, kind: Type) -> str | None:
        name, children = node["type"], node["children"]
        if name == "OPERATOR_NOT":
            return f"(NOT {self.condition(children[0])})"
        if name in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and type_of(children[0]).carried_by:
            return f"({self.value(children[0]).sql} {name.removeprefix('OPERATOR_').replace('_', ' ')})"
        if name == "OPERATOR_COALESCE" and all(type_of(each).carried_by for each in children):
            return f"coalesce({', '.join(self.typed(each, kind) for each in children)})"
        # For a long list Spark looks doubles up by their bits, and would tell 0.0 from -0.0.
        if name == "COMPARE_IN" and all(type_of(each).kind not in ("double", "float") for each in children):
            sides = self._comparable(children)
            return f"({sides[0]} IN ({', '.join(sides[1:])}))" if sides else None
        if name == "ARRAY_EXTRACT" and type_of(children[0]).kind == "list" and type_of(children[1]) == BIGINT:
            items, at = (self.value(each).sql for each in children)
            return f"try_element_at({items}, nullif(try_cast({at} AS INT), 0))"
        return None

    def _case(self, node: Node, kind: Type) -> str | None:
        checks, otherwise = node["case_checks"], node["else_expr"]
        if not all(type_of(each).carried_by for each in (otherwise, *(check["then_expr"] for check in checks))):
            return None
        whens = [self.condition(each["when_expr"]) for each in checks]
        thens = [*(self.typed(each["then_expr"], kind) for each in checks), self.typed(otherwise, kind)]
        if self._plan.borrows(" ".join(thens)) and len({each.side for each in leaves(node)}) == 1:
            return None  # Borrowed whole, a cheap condition still spares most rows a costly function.
        branches = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(whens, thens, strict=False))
        return f"CASE {branches} ELSE {thens[-1]} END"

    def _cast(self, node: Node, kind: Type) -> str | None:
        own = type_of(node["child"])
        if own == kind or own.kind == "null":
            return self.typed(node["child"], kind)
        widens = own.digits and kind.digits and all(a <= b for a, b in zip(own.digits, kind.digits, strict=True))
        alike = (kind == VARCHAR and (own.whole or own == BOOLEAN)) or (kind == DOUBLE and own.integer)
        if (widens and kind.kind != "ubigint" and (own.whole or not kind.whole)) or alike:
            return f"CAST({self.value(node['child']).sql} AS {kind.carrier.spark})"
        return None

    def _function(self, node: Node, kind: Type) -> str | None:
        name, given = node["function_name"].lower(), arguments(node)
        if name == "row":
            fields = ", ".join(f"'f{at}', {self.value(each).sql}" for at, each in enumerate(given))
            return f"named_struct({fields})" if kind.carried_by else None
        if name in _ON_TEXT and all(type_of(each) == VARCHAR for each in given):
            return _ON_TEXT[name].format(*(self.value(each).sql for each in given))
        if name in ("+", "-", "*") and len(given) == 2:
            return self._arithmetic(name, given, kind)
        return None

    def _arithmetic(self, sign: str, given: list[Node], kind: Type) -> str | None:
        left, right = map(type_of, given)
        if not (left.numeric and right.numeric):
            return None
        if kind == DOUBLE or kind.integer:
            return f"({self.typed(given[0], kind)} {sign} {self.typed(given[1], kind)})"
        if not (left.digits and right.digits) or kind.kind == "ubigint":
            return None
        # Spark gives a BIGINT 20 digits, and past 38 it rounds the result.
        sizes = list(zip(left.digits, right.digits, strict=True))
        if sum(map(sum if sign == "*" else max, sizes)) + 3 > _MOST_DIGITS:
            return None
        operands = f" {sign} ".join(self.value(each).sql for each in given)
        return f"CAST({operands} AS {kind.carrier.spark})"
