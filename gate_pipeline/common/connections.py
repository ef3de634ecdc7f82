"""A connection: a name in a contract, and a URL in the environment that may hold secrets."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_plus

from gate_pipeline import settings
from gate_pipeline.common.redaction import MASK
from gate_pipeline.errors import Unavailable, UsageError

_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<user>[^/?#@]*)@)?(?P<place>[^/?#@]*)[^?#]*(?:\?(?P<query>[^#]*))?"
)
_PORTS = re.compile(r"(?:(?:\[[^\]]*\]|[^:,]*)(?::\d*)?(?:,|$))*")
SECRET_OPTION = re.compile(r"pass|pwd|secret|token|key|sig|credential|jaas|auth|connect(?:ion_string|$)", re.IGNORECASE)
_MAX_CAUSE = 400


@dataclass(frozen=True)
class Connection:
    """It prints as its name alone."""

    name: str
    url: str = field(repr=False)
    #: The texts in the URL that no message may show.
    secrets: frozenset[str] = field(repr=False)

    def __str__(self) -> str:
        return f"the connection {self.name}"

    @property
    def variable(self) -> str:
        return settings.connection_url(self.name).name

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0].lower()

    @property
    def kind(self) -> str:
        """The kind of server: the scheme without a driver's name, and with one spelling of postgresql."""
        kind = self.scheme.partition("+")[0]
        return "postgresql" if kind == "postgres" else kind

    def libpq_url(self, defaults: Mapping[str, object], *forced: str) -> str:
        """The URL with no driver in its scheme. Of two values for an option, libpq takes the later."""
        place, _, given = self.url.partition("://")[2].partition("?")
        options = [*(f"{name}={value}" for name, value in defaults.items()), given, *forced]
        return f"postgresql://{place}?{'&'.join(filter(None, options))}"

    def redact(self, text: str) -> str:
        """A library's message on one line, without the URL or its secrets."""
        return redact(text, {self.url, *self.secrets})

    def unavailable(self, cause: object) -> Unavailable:
        """The error for an outage or a refused login. Raise it `from None`, since the cause may quote the URL."""
        return Unavailable(
            f"The connection {self.name} failed: {self.redact(str(cause))}. "
            f"Check that the server is up and that {self.variable} is right, then run again."
        )


def redact(text: str, secrets: Iterable[str]) -> str:
    """A library's message on one line, without the secrets."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return " ".join(text.split())[:_MAX_CAUSE].rstrip(".")


def connection(name: str) -> Connection:
    """The connection of that name. Raises `UsageError` if its variable is not set, or holds no URL."""
    variable = settings.connection_url(name)
    # A secret that was read from a file often ends in a line break.
    url = variable.read().strip()
    if not url:
        raise UsageError(f"The connection {name} is not set. Give its URL in {variable.name}.")
    parts = _URL.fullmatch(url)
    # In a URL that can be read two ways, part of the password could pass for the host, and be shown.
    if not parts or not _PORTS.fullmatch(parts["place"]) or _has_stray_at(url, parts):
        raise UsageError(
            f"Write {variable.name} as a URL, like scheme://user:password@host:port/name. In the password, write "
            "@ as %40, / as %2F, ? as %3F, # as %23 and % as %25."
        )
    options = (option.partition("=") for option in (parts["query"] or "").split("&"))
    written = [(parts["user"] or "").partition(":")[2]]
    written += [value for key, _, value in options if SECRET_OPTION.search(key)]
    secrets = {form for each in written if each for form in (each, unquote(each), unquote_plus(each))}
    return Connection(name, url, frozenset(secrets))


def _has_stray_at(url: str, parts: re.Match[str]) -> bool:
    """Whether an @ after the host may be the true end of a password that holds a / or a ?."""
    could_hold_password = parts["user"] is not None or ":" in parts["place"]
    path_and_names = re.sub(r"=[^&]*", "", url[parts.end("place") :])
    return could_hold_password and "@" in path_and_names
