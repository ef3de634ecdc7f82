"""A column or a value nested in one, and conditions on it that no native key states."""

from collections.abc import Iterable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from gate_pipeline.catalog.dialects.draft import Draft
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.patterns import STRING_FORMATS, whole
from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.types import canonical_type, literal


@dataclass(frozen=True)
class Place:
    draft: Draft
    shape: Block
    #: Its path, from which rule ids are made.
    title: str
    value: str
    #: The lists that it lies in, outermost first, each with the name of its item.
    lists: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, draft: Draft, column: Block) -> "Place":
        return cls(draft, column, column["name"], quoted(column["name"]))

    @property
    def kind(self) -> str:
        try:
            return canonical_type(str(self.shape["type"])).partition("(")[0]
        except ValueError:
            return "string"  # Loading reports the type.

    @property
    def is_column(self) -> bool:
        return self.value == quoted(self.title)

    @property
    def as_text(self) -> str:
        return self.value if self.kind == "string" else f"CAST({self.value} AS VARCHAR)"

    def field(self, shape: Block) -> "Place":
        value = f"struct_extract({self.value}, {sql_value(shape['name'])})"
        return Place(self.draft, shape, f"{self.title}_{shape['name']}", value, self.lists)

    def inside(self, step: str, shape: Block) -> "Place":
        items, item = self.value if step == "items" else f"map_{step}({self.value})", f"item_{len(self.lists)}"
        return Place(self.draft, shape, f"{self.title}_{step}", item, (*self.lists, (items, item)))

    def for_row(self, condition: str) -> str:
        """The condition on this value as one on its row."""
        for items, item in reversed(self.lists):
            condition = f"coalesce(len(list_filter({items}, lambda {item}: ({condition}) IS NOT TRUE)), 0) = 0"
        return condition

    def require(self, constraint: str, node: Node, condition: str) -> None:
        """Null passes, as it does a native constraint."""
        held = self.for_row(f"{self.value} IS NULL OR {condition}")
        self.draft.rule(f"{self.title}_{constraint}", node, {"assert": held})

    def literal(self, node: Node) -> str:
        try:
            return self._literal(node.text())
        except ValueError as error:
            node.refuse(f"{node.label}: {error} Correct it, or the type of {self.title}.")

    def among(self, nodes: Iterable[Node], lenient: bool = False) -> str:
        """Whether it is one of the values. `lenient` leaves out those that no value of its type could equal."""
        values = []
        for node in filter(None, nodes):
            try:
                values.append(self._literal(node.text()))
            except ValueError:
                if not lenient and node.text():
                    self.literal(node)
        return f"{self.value} IN ({', '.join(values)})" if values else "FALSE"

    def _literal(self, text: str) -> str:
        value = literal(text, self.kind, ZoneInfo("UTC"))
        # Left as written, a time with no offset is read in the contract's zone.
        return f"TIMESTAMPTZ {sql_value(text)}" if self.kind == "timestamp" else sql_value(value)

    def search(self, node: Node) -> None:
        """A pattern that may match anywhere in the value."""
        try:
            pattern = whole(node.text())
        except sql.SqlError as error:
            why = f"{self.title} matches {node.value} (RE2 cannot compile it: {error})"
            self.draft.rule(f"{self.title}_pattern", node, {"unsupported": why})
        else:
            self.shape.put("pattern", pattern, node)

    def formatted(self, node: Node) -> None:
        """A format by name, like `email`. One that the gate does not know is only words."""
        if pattern := STRING_FORMATS.get(node.text().lower()):
            self.require("format", node, f"regexp_full_match({self.as_text}, {sql_value(pattern)})")
        else:
            self.draft.rule(f"{self.title}_format", node, {"prose": f"{self.title} has the format {node.value}"})
