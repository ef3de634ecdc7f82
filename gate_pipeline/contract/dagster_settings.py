"""The contract's key `dagster`. Its patterns are Dagster's own, which is too slow to import here; a test compares."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from gate_pipeline.common.model import Model
from gate_pipeline.contract.scalars import as_list

_WORD = r"[A-Za-z0-9_]+"
_TAG = r"[A-Za-z0-9_.-]"


def _matching(pattern: str, what: str, advice: str) -> Callable[[str], str]:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' cannot be {what} in Dagster. {advice}")
        return text

    return validate


_require_part = _matching(
    r"[A-Za-z0-9_-]+", "part of an asset key", "Use letters, digits, _ and -, and list the parts: [lake, shop]."
)
_require_group = _matching(rf"{_WORD}(/{_WORD})*", "a group", "Use letters, digits and _, with / between levels.")
_require_tag_name = _matching(
    rf"({_TAG}{{1,63}}/)?{_TAG}{{1,63}}",
    "a tag's name",
    "Use up to 63 letters, digits and _ . -, as in org/tier.",
)
_require_tag_value = _matching(rf"{_TAG}{{0,63}}", "a tag's value", "Use up to 63 letters, digits and _ . -.")


def _require_tags(tags: dict[str, str]) -> dict[str, str]:
    return {_require_tag_name(name): _require_tag_value(value) for name, value in tags.items()}


class DagsterSettings(Model):
    """Where a dataset's assets stand in a Dagster project."""

    key_prefix: Annotated[tuple[Annotated[str, AfterValidator(_require_part)], ...], BeforeValidator(as_list)] = ()
    group: Annotated[str, AfterValidator(_require_group)] | None = None
    tags: Annotated[dict[str, str], AfterValidator(_require_tags)] = Field(default_factory=dict)
