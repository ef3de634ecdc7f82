"""Masking undeclared column names. They are the text of a file, so they may be classified values."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract.model import Contract

# Comparing names is slow, and a file that lacks more columns than this has not just renamed a few.
_MAX_RENAMED = 20


def shown_names(contract: Contract, extra: Sequence[str], absent: Sequence[str], rows: int) -> list[str]:
    """The undeclared names of a file, masked where they may be classified values."""
    classified = {column.name for column in contract.columns if column.classified}
    if not classified and contract.samples:
        return list(extra)
    declared = {column.name for column in contract.columns}
    found = len(declared) - len(absent)
    renamed = [name.casefold() for name in absent] if len(absent) <= _MAX_RENAMED else []
    # Two declared names, with rows below them, show that the other cells are names too. But the values of a
    # classified column that is missing may be among them, as in a pivoted table.
    has_table = rows > 0 and found > 0
    proven = has_table and (found > 1 or not absent) and classified.isdisjoint(absent)
    shown: dict[str, None] = {}
    for name in extra:
        parents = [name[:end] for end, mark in enumerate(name[:1000]) if mark == "." and name[:end] in declared]
        if hidden := classified.intersection(parents):
            shown[f"{min(hidden)}.{MASK}"] = None
        elif (
            proven
            or parents
            or re.fullmatch(r"\(unnamed column \d+\)", name)
            or (has_table and get_close_matches(name.casefold(), renamed, 1, 0.75))
        ):
            shown[name] = None
        else:
            shown[f"{MASK} (name {len(shown) + 1})"] = None
    return list(shown)
