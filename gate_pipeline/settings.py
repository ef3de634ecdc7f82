"""Where the contracts, the store and the ledger are: given, from the environment, or the default."""

import os
from dataclasses import dataclass
from pathlib import Path

from gate_pipeline.errors import UsageError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    contracts: Path
    store: Path
    ledger: Path

    @classmethod
    def resolve(
        cls, contracts: PathLike | None = None, store: PathLike | None = None, ledger: PathLike | None = None
    ) -> "Settings":
        root = _path(store, "GATE_STORE", "data/store")
        return cls(
            _path(contracts, "GATE_CONTRACTS", "contracts"),
            root,
            _path(ledger, "GATE_LEDGER", root / "ledger.sqlite"),
        )

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        return {
            "GATE_CONTRACTS": str(self.contracts),
            "GATE_STORE": str(self.store),
            "GATE_LEDGER": str(self.ledger),
        }


def _path(given: PathLike | None, variable: str, default: PathLike) -> Path:
    text = os.fspath(given or os.environ.get(variable) or default)
    if "://" in text:
        raise UsageError(f"{variable} must be a local path, not a {text.split('://')[0]}:// URL.")
    return Path(text).expanduser().resolve()


def limit(variable: str, default: int) -> int:
    """A positive whole number from the environment."""
    text = os.environ.get(variable, str(default))
    if not (text.isascii() and text.isdigit() and int(text)):
        raise UsageError(f"{variable} must be a positive whole number, not '{text}'.")
    return int(text)
