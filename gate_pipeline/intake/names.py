"""Matching the names in a file to the names in a contract."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from gate_pipeline.contract.columns import Member


def _ignore_case(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _ignore_spacing(name: str) -> str:
    # A hyphen before a digit is kept: t-1 and t1 are different columns.
    return re.sub(r"[\s_\u200b\ufeff]|-(?!\d)", "", _ignore_case(name)) or name


class NameMatcher:
    """Finds the declared name for a name as sent: exactly, else in any case, else in any spacing."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._indexes: list[tuple[Callable[[str], str], dict[str, set[str]]]] = []
        for normalize in (str, _ignore_case, _ignore_spacing):
            index: dict[str, set[str]] = {}
            for member in members:
                for name in (member.name, *member.aliases):
                    index.setdefault(normalize(name), set()).add(member.name)
            self._indexes.append((normalize, index))

    def declared(self, sent: str) -> str | None:
        for normalize, index in self._indexes:
            if matches := index.get(normalize(sent)):
                return next(iter(matches)) if len(matches) == 1 else None
        return None

    def count(self, sent: Sequence[str]) -> int:
        """How many declared names are among these."""
        return len({self.declared(name) for name in sent if name} - {None})
