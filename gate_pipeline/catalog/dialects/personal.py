"""How other tools mark a column as personal. Any mark but a denial counts: a missed one puts values in alerts."""

import re
from collections.abc import Iterable

from gate_pipeline.catalog.dialects.nodes import Node

_DENIALS = frozenset({"false", "no", "non", "not", "off", "none", "null", "0", ""})


def is_marked_personal(properties: Iterable[tuple[str, Node]], tags: Iterable[str]) -> bool:
    """Whether a property such as `containsPii: true`, or a tag such as `pii:email`, says so."""
    names = [name for name, value in properties if value.one_line().lower() not in _DENIALS]
    return any("pii" in words and not words & _DENIALS for words in map(_words, (*names, *tags)))


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(re.findall(r"[a-z0-9]+", spaced.lower()))
