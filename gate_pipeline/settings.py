"""Where the contracts, the store and the ledger are: given, from the environment, or the default."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from gate_pipeline.errors import UsageError

PathLike = str | os.PathLike[str]


SQLITE_FILE = "ledger.sqlite"
_STORE = "data/store"
# Strict, since in a URL that can be read two ways, part of the password could pass for the host.
_POSTGRES = re.compile(
    r"postgres(?:ql)?(?:\+psycopg2?)?://(?P<rest>(?:(?P<user>[^:@/?#]*)(?::[^@/?#\s]*)?@)?"
    r"(?P<place>(?:(?:[\w.%-]*|\[[\w:.%]+\])(?::\d+)?,?)(?:(?<=,)[\w.-]+(?::\d+)?,?)*(?:/[^@/?#=]*)?)(?:\?[^@#]*)?)"
)


@dataclass(frozen=True)
class LedgerUrl:
    """A PostgreSQL database. It prints without its password and options."""

    shown: str
    with_password: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


@dataclass(frozen=True)
class Settings:
    contracts: Path
    #: Text is an s3:// location.
    store: Path | str
    ledger: Path | LedgerUrl

    @classmethod
    def resolve(
        cls, contracts: PathLike | None = None, store: PathLike | None = None, ledger: PathLike | None = None
    ) -> "Settings":
        root = _store(_given(store, "GATE_STORE", _STORE))
        beside = (root if isinstance(root, Path) else Path(_STORE)) / SQLITE_FILE
        return cls(
            _path(_given(contracts, "GATE_CONTRACTS", "contracts"), "GATE_CONTRACTS must be a local path"),
            root,
            _ledger(_given(ledger, "GATE_LEDGER", beside)),
        )

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings. They hold the ledger's password."""
        return {
            "GATE_CONTRACTS": str(self.contracts),
            "GATE_STORE": str(self.store),
            "GATE_LEDGER": self.ledger.with_password if isinstance(self.ledger, LedgerUrl) else str(self.ledger),
        }


def _given(given: PathLike | None, variable: str, default: PathLike) -> str:
    return os.fspath(given or os.environ.get(variable) or default)


def _store(text: str) -> Path | str:
    if not text.startswith("s3://"):
        return _path(text, "GATE_STORE must be a local path or an s3:// location")
    # Each reader of a Delta table escapes other characters in its own way.
    if not re.fullmatch(r"s3://[\w.-]+(/\w[\w.=-]*)*/?", text, re.ASCII):
        raise UsageError(
            "Write GATE_STORE as s3://bucket/prefix, with no credentials, and only letters, digits and _ . = - in "
            "the prefix."
        )
    return text.rstrip("/")


def _ledger(text: str) -> Path | LedgerUrl:
    # A secret that was read from a file often ends in a line break. An escaped colon puts the password in the user.
    if (found := _POSTGRES.fullmatch(text.strip())) and "%3a" not in (found["user"] or "").lower():
        user = f"{found['user']}@" if found["user"] else ""
        return LedgerUrl(f"postgresql://{user}{found['place']}", f"postgresql://{found['rest']}")
    if re.search(r"postgres(ql)?(\+\w+)?:/|\b(password|dbname) ?=|^[^/:]+:[^/]*@", text, re.IGNORECASE):
        raise UsageError(
            "Write GATE_LEDGER as postgresql://user:password@host:port/database. In the password, write @ as %40, "
            "/ as %2F, ? as %3F, # as %23, % as %25 and a space as %20; or give it in PGPASSWORD."
        )
    return _path(text, "GATE_LEDGER must be a local path or a postgresql:// URL")


def _path(text: str, rule: str) -> Path:
    if "://" in text:
        raise UsageError(f"{rule}, not a {text.split('://')[0]}:// URL.")
    if text.startswith("s3:/"):
        raise UsageError(f"{rule}. Give an s3:// location as text: pathlib drops one of its slashes.")
    return Path(text).expanduser().resolve()


def limit(variable: str, default: int) -> int:
    """A positive whole number from the environment."""
    text = os.environ.get(variable, str(default))
    if not (text.isascii() and text.isdigit() and int(text)):
        raise UsageError(f"{variable} must be a positive whole number, not '{text}'.")
    return int(text)
