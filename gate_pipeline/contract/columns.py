"""The contract's key `schema`: columns, and the shapes of the values nested in them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gate_pipeline.common.model import Model, added_in
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.scalars import Allowance, Count, Day, Names, PerConstraint, Positive, Severity, Text, Texts
from gate_pipeline.contract.types import canonical_type


def _parse_unique(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    words = {"true": True, "yes": True, "false": False, "no": False, "partition": "partition"}
    if value.lower() not in words:
        raise ValueError(f"'{value}' is not a scope. Write true for the whole served table, or partition.")
    return words[value.lower()]


class RuleSettings(Model):
    """A block of constraints, with what happens when one of them fails."""

    severity: PerConstraint[Severity] | None = None
    tolerance: PerConstraint[Allowance] | None = None
    warn_until: PerConstraint[Day] | None = None
    owner: Text | None = None


class Shape(RuleSettings):
    """The type of a value and its constraints: a column, a struct's field, or what a list or map holds."""

    type: Annotated[str, AfterValidator(canonical_type)]
    description: str | None = None
    classification: Text | None = None
    required: bool = False
    pattern: Text | None = None
    enum: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    minimum: str | None = None
    maximum: str | None = None
    min_length: Count | None = None
    max_length: Count | None = None
    required_keys: Names | None = None
    format: Text | None = None
    round: bool = False
    coerce: bool = False
    fields: "tuple[Member, ...] | None" = None
    items: "Shape | None" = None
    keys: "Shape | None" = None
    values: "Shape | None" = None

    @model_validator(mode="before")
    @classmethod
    def _bare_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) and cls is Shape else value

    @property
    def kind(self) -> str:
        """The type without its sizes: `decimal` for `decimal(12,2)`."""
        return self.type.partition("(")[0]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Precision and scale of a decimal, or the length of a fixed."""
        return tuple(map(int, re.findall(r"\d+", self.type)))

    @property
    def classified(self) -> bool:
        """Whether the values, or any nested in them, must be kept out of reports."""
        own = self.classification is not None and self.classification.lower() not in ("public", "internal")
        return own or any(child.classified for _, child in self.children())

    def children(self) -> Iterator[tuple[str, "Shape"]]:
        yield from ((member.name, member) for member in self.fields or ())
        for step in ("items", "keys", "values"):
            if child := getattr(self, step):
                yield step, child

    def places(self) -> Iterator[tuple[KeyPath, "Shape"]]:
        """The nested shapes, each with the keys under which the contract states it."""
        for index, (step, child) in enumerate(self.children()):
            yield ("fields", index) if self.fields else (step,), child

    def walk(self, where: KeyPath = ()) -> Iterator[tuple[KeyPath, "Shape"]]:
        """This shape and all that are nested in it, at any depth, each with the keys that lead to it."""
        yield where, self
        for steps, child in self.places():
            yield from child.walk((*where, *steps))


class Member(Shape):
    name: Text
    aliases: Texts = ()


class Column(Member):
    unique: Annotated[Literal[True, False, "partition"], BeforeValidator(_parse_unique)] = False
    references: Text | None = None
    #: Starts the notice that its removal or retyping needs.
    deprecated: bool = False
    #: Its place in a CSV file or a sheet, from 1, for a header cell that is blank or repeated.
    position: Positive | None = added_in(2, None)
