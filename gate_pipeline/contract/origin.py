"""Where and when a contract was read."""

from dataclasses import dataclass, field
from pathlib import Path
from time import time_ns

#: The keys and list positions that lead to an entry of a contract.
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    """The files that a contract came from. Two equal contracts may have different origins."""

    file: Path | None = None
    text: str = ""
    read_ns: int = field(default_factory=time_ns)
    lines: dict[KeyPath, int] = field(default_factory=dict, repr=False)
    #: The file and line of each entry that came from a library.
    borrowed: dict[KeyPath, tuple[str, int]] = field(default_factory=dict, repr=False)
    #: The text of each library that it includes.
    libraries: dict[Path, str] = field(default_factory=dict, repr=False)
    #: By store, the fingerprint that was active there when this reading of the contract first met it.
    #: A copy by `replace` counts as a new reading, and starts empty.
    active_when_seen: dict[str, str | None] = field(default_factory=dict, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    @property
    def texts(self) -> dict[Path, str]:
        """Every file that the contract was read from, with its text then."""
        return {self.file: self.text, **self.libraries} if self.file else {}
