"""Matching the names in a file to the names in a contract."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from gate_pipeline.contract.model import Member


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _folded(name: str) -> str:
    # A hyphen before a digit is kept: t-1 and t1 are different columns.
    return re.sub(r"[\s_\u200b\ufeff]|-(?!\d)", "", _caseless(name)) or name


class Names:
    """Finds the declared name for a name as sent: exactly, else in any case, else in any spacing."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._indexes: list[tuple[Callable[[str], str], dict[str, set[str]]]] = []
        for spell in (str, _caseless, _folded):
            index: dict[str, set[str]] = {}
            for member in members:
                for name in (member.name, *member.aliases):
                    index.setdefault(spell(name), set()).add(member.name)
            self._indexes.append((spell, index))

    def declared(self, sent: str) -> str | None:
        for spell, index in self._indexes:
            if found := index.get(spell(sent)):
                return next(iter(found)) if len(found) == 1 else None
        return None

    def count(self, sent: Sequence[str]) -> int:
        """How many declared names are among these."""
        return len({self.declared(name) for name in sent if name} - {None})
