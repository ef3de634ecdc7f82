"""The words that label a sum row. An `enum` that lists such a label says that its rows are data."""

import re

from gate_pipeline.contract.columns import Column

_WORD = r"(?:(?:grand |sub-?)?total(?:s|e|t)?|totaal|sum|summe|gesamt(?:summe)?|合計)"
_ALONE = re.compile(rf"(?i){_WORD}\s*:?")
_IN_A_PHRASE = re.compile(rf"(?i)(?:\S+ )?{_WORD}\s*:?(?: \S+){{0,2}}")
_MAX_CHARACTERS = 100


def is_total_word(text: str) -> bool:
    return bool(_ALONE.fullmatch(text.strip()))


def is_total_label(text: str) -> bool:
    """Whether a text is such a word, or a few words around one, as `North Total` is."""
    text = text.strip()
    return len(text) <= _MAX_CHARACTERS and bool(_IN_A_PHRASE.fullmatch(text))


def listed_total_labels(column: Column) -> set[str]:
    return {value for value in column.enum or () if isinstance(value, str) and is_total_label(value)}
