"""What each kind of server must answer. To add one, implement `Backend` and name it in `origins` and `servers`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Literal

from gate_pipeline.files.remote.origins import Login, Origin
from gate_pipeline.files.urls import RemoteStat

#: The longest that a server may stay silent.
TIMEOUT_SECONDS: float = 60


#: A file; a folder; a link to a folder; or something unreadable, such as a link that leads nowhere.
Entry = RemoteStat | Literal["folder", "link", "broken"]


class Refused(Exception):
    """A failure that trying again would not cure."""

    def __init__(self, cause: object, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


def http_failure(status: int, detail: str = "") -> Exception:
    """An HTTP error as an outage, or as a refusal."""
    cause = f"it answered with HTTP {status} {detail}"
    return ConnectionError(cause) if status >= 500 or status in (408, 429) else Refused(cause)


class Backend(ABC):
    """An open connection to one server. A key is a path below its root, as plain text.

    FileNotFoundError and PermissionError are raised only when the server says that of the key.
    """

    @abstractmethod
    def __init__(self, origin: Origin, login: Login) -> None: ...

    @abstractmethod
    def look(self, key: str) -> Entry: ...

    @abstractmethod
    def entries(self, key: str, start: str) -> dict[str, Entry | None]:
        """At least those names in a folder that begin with `start`. None where the listing tells only the name."""

    @abstractmethod
    def download(self, key: str, status: RemoteStat, target: Path) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    @abstractmethod
    def translate(error: Exception) -> Exception:
        """A library's error as `Refused`, where it is one. Any other is taken for an outage."""
