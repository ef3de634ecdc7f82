"""Every GATE_* environment variable, and where the contracts, the store and the ledger are."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from gate_pipeline.errors import UsageError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Variable:
    """An environment variable, read each time that it is used."""

    name: str
    default: str = ""

    def read(self) -> str:
        return os.environ.get(self.name) or self.default


@dataclass(frozen=True)
class NumberVariable:
    """An environment variable that holds a positive whole number."""

    name: str
    default: int

    def read(self) -> int:
        text = os.environ.get(self.name, str(self.default))
        if not (text.isascii() and text.isdigit() and int(text)):
            raise UsageError(f"{self.name} must be a positive whole number, not '{text}'.")
        return int(text)


_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

CONTRACTS = Variable("GATE_CONTRACTS", "contracts")
STORE = Variable("GATE_STORE", "data/store")
LEDGER = Variable("GATE_LEDGER")
RULES = Variable("GATE_RULES")
THREADS = NumberVariable("GATE_THREADS", _CORES)
MEMORY_LIMIT = Variable("GATE_MEMORY_LIMIT")
CACHE_MB = NumberVariable("GATE_CACHE_MB", 2048)
RETRY_SECONDS = NumberVariable("GATE_RETRY_SECONDS", 60)
MAX_CONTRACT_BYTES = NumberVariable("GATE_MAX_CONTRACT_BYTES", 2 << 20)
MAX_CONTRACT_NODES = NumberVariable("GATE_MAX_CONTRACT_NODES", 200_000)
MAX_CONTRACT_SECONDS = NumberVariable("GATE_MAX_CONTRACT_SECONDS", 5)
SPARK = Variable("GATE_SPARK")
TRINO = Variable("GATE_TRINO")
SNOWFLAKE = Variable("GATE_SNOWFLAKE")
AUTOMATE = Variable("GATE_AUTOMATE", "true")
SENSOR_SECONDS = NumberVariable("GATE_SENSOR_SECONDS", 30)
SETTLE_SECONDS = NumberVariable("GATE_SETTLE_SECONDS", 30)
DAGSTER_URL = Variable("GATE_DAGSTER_URL")
#: An audience may name another variable for its secret.
HASH_KEY = Variable("GATE_HASH_KEY")
_ALERTS_PREFIX = "GATE_ALERTS_"
_CONNECTION_PREFIX = "GATE_CONNECTION_"
_LIBRARY_SECRETS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD", "AZURE_CLIENT_SECRET"),
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "CLIENT_SECRET", "CONNECTION_STRING", "SAS_TOKEN")),
)


def _suffix(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").upper()


def connection_url(name: str) -> Variable:
    """The variable that holds the URL of a connection that a contract names."""
    return Variable(_CONNECTION_PREFIX + _suffix(name))


def alert_routes(team: str) -> Variable:
    """The variable that holds a team's alert URLs. For no team, the default one."""
    return Variable(_ALERTS_PREFIX + (_suffix(team) or "DEFAULT"))


def may_hold_secret(name: str) -> bool:
    """Whether the gate, or a library that it uses, may read a password, a token or a key from the variable."""
    own = [variable.name for variable in (LEDGER, SPARK, TRINO, SNOWFLAKE, HASH_KEY)]
    prefixes = (_CONNECTION_PREFIX, _ALERTS_PREFIX, "PYICEBERG_CATALOG__")
    return name in (*own, *_LIBRARY_SECRETS) or name.startswith(prefixes)


def has_alert_routes() -> bool:
    return any(name.startswith(_ALERTS_PREFIX) and value.strip() for name, value in os.environ.items())


SQLITE_FILE = "ledger.sqlite"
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
    """Where the contracts, the store and the ledger are: given, from the environment, or the default."""

    contracts: Path
    #: Text is an s3:// location.
    store: Path | str
    ledger: Path | LedgerUrl

    @classmethod
    def resolve(
        cls, contracts: PathLike | None = None, store: PathLike | None = None, ledger: PathLike | None = None
    ) -> "Settings":
        root = _store(os.fspath(store or STORE.read()))
        default_ledger = (root if isinstance(root, Path) else Path(STORE.default)) / SQLITE_FILE
        return cls(
            _path(os.fspath(contracts or CONTRACTS.read()), "GATE_CONTRACTS must be a local path"),
            root,
            parse_ledger(os.fspath(ledger or LEDGER.read() or default_ledger)),
        )

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings. They hold the ledger's password."""
        return {
            CONTRACTS.name: str(self.contracts),
            STORE.name: str(self.store),
            LEDGER.name: self.ledger.with_password if isinstance(self.ledger, LedgerUrl) else str(self.ledger),
        }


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


def parse_ledger(text: str, setting: str = LEDGER.name) -> Path | LedgerUrl:
    # A secret that was read from a file often ends in a line break. An escaped colon puts the password in the user.
    if (found := _POSTGRES.fullmatch(text.strip())) and "%3a" not in (found["user"] or "").lower():
        user = f"{found['user']}@" if found["user"] else ""
        return LedgerUrl(f"postgresql://{user}{found['place']}", f"postgresql://{found['rest']}")
    if re.search(r"postgres(ql)?(\+\w+)?:/|\b(password|dbname) ?=|^[^/:]+:[^/]*@", text, re.IGNORECASE):
        raise UsageError(
            f"Write {setting} as postgresql://user:password@host:port/database. In the password, write @ as %40, "
            "/ as %2F, ? as %3F, # as %23, % as %25 and a space as %20; or give it in PGPASSWORD."
        )
    return _path(text, f"{setting} must be a local path or a postgresql:// URL")


def _path(text: str, rule: str) -> Path:
    if "://" in text:
        raise UsageError(f"{rule}, not a {text.split('://')[0]}:// URL.")
    if text.startswith("s3:/"):
        raise UsageError(f"{rule}. Give an s3:// location as text: pathlib drops one of its slashes.")
    return Path(text).expanduser().resolve()
