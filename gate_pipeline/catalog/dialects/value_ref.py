"""A column or a value nested in one, and conditions on it that no native key states."""

from collections.abc import Iterable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from gate_pipeline.catalog.dialects.draft import Draft
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.patterns import STRING_FORMATS, as_full_match
from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.types import canonical_type, parse_literal


@dataclass(frozen=True)
class ValueRef:
    draft: Draft
    shape: Block
    #: The path to the value, from which rule ids are made.
    title: str
    sql: str
    #: The lists that it lies in, outermost first, each with the name of its item.
    lists: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, draft: Draft, column: Block) -> "ValueRef":
        return cls(draft, column, column["name"], quoted(column["name"]))

    @property
    def kind(self) -> str:
        try:
            return canonical_type(str(self.shape["type"])).partition("(")[0]
        except ValueError:
            return "string"  # Loading reports the type.

    @property
    def is_column(self) -> bool:
        return self.sql == quoted(self.title)

    @property
    def as_text(self) -> str:
        return self.sql if self.kind == "string" else f"CAST({self.sql} AS VARCHAR)"

    def field(self, shape: Block) -> "ValueRef":
        value = f"struct_extract({self.sql}, {sql_value(shape['name'])})"
        return ValueRef(self.draft, shape, f"{self.title}_{shape['name']}", value, self.lists)

    def inside(self, step: str, shape: Block) -> "ValueRef":
        items = self.sql if step == "items" else f"map_{step}({self.sql})"
        item = f"item_{len(self.lists)}"
        return ValueRef(self.draft, shape, f"{self.title}_{step}", item, (*self.lists, (items, item)))

    def for_row(self, condition: str) -> str:
        """Turn a condition on this value into a condition on its row."""
        for items, item in reversed(self.lists):
            condition = f"coalesce(len(list_filter({items}, lambda {item}: ({condition}) IS NOT TRUE)), 0) = 0"
        return condition

    def require(self, constraint: str, node: Node, condition: str) -> None:
        """Add a rule that the value meets a condition. Null passes, as it does a native constraint."""
        row_condition = self.for_row(f"{self.sql} IS NULL OR {condition}")
        self.draft.add_rule(f"{self.title}_{constraint}", node, {"assert": row_condition})

    def literal(self, node: Node) -> str:
        try:
            return self._literal(node.text())
        except ValueError as error:
            node.refuse(f"{node.label}: {error} Correct it, or the type of {self.title}.")

    def is_in(self, nodes: Iterable[Node], lenient: bool = False) -> str:
        """SQL for the value being one of `nodes`. `lenient` leaves out those that its type could never equal."""
        values = []
        for node in filter(None, nodes):
            try:
                values.append(self._literal(node.text()))
            except ValueError:
                if not lenient and node.text():
                    self.literal(node)  # Raises, with the node's line.
        return f"{self.sql} IN ({', '.join(values)})" if values else "FALSE"

    def _literal(self, text: str) -> str:
        value = parse_literal(text, self.kind, ZoneInfo("UTC"))
        # Left as written, a time with no offset is read in the contract's zone.
        return f"TIMESTAMPTZ {sql_value(text)}" if self.kind == "timestamp" else sql_value(value)

    def require_pattern(self, node: Node) -> None:
        """Require a pattern that may match anywhere in the value."""
        try:
            pattern = as_full_match(node.text())
        except sql.SqlError as error:
            why = f"{self.title} matches {node.value} (RE2 cannot compile it: {error})"
            self.draft.add_rule(f"{self.title}_pattern", node, {"unsupported": why})
        else:
            self.shape.put("pattern", pattern, node)

    def require_format(self, node: Node) -> None:
        """Require a named format, like `email`. One that the gate does not know becomes a prose rule."""
        if pattern := STRING_FORMATS.get(node.text().lower()):
            self.require("format", node, f"regexp_full_match({self.as_text}, {sql_value(pattern)})")
        else:
            self.draft.add_rule(f"{self.title}_format", node, {"prose": f"{self.title} has the format {node.value}"})
