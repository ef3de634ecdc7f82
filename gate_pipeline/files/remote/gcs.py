"""gs://: a bucket in Google Cloud Storage."""

import inspect
import logging
import os
from pathlib import Path
from typing import Any

import aiohttp
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2.service_account import Credentials

from gate_pipeline.files.remote import backend
from gate_pipeline.files.remote.backend import Backend, Entry, Refused
from gate_pipeline.files.remote.origins import Login, Origin
from gate_pipeline.files.urls import RemoteStat

# Without a handler, Python would print gcsfs's traceback of each failed request.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())

_READ_ONLY = "https://www.googleapis.com/auth/devstorage.read_only"


class _FileSystem(GCSFileSystem):  # type: ignore[misc]
    """Without gcsfs's own retries, which take half a minute whatever GATE_RETRY_SECONDS says."""

    cachable = False
    _get_file_request = inspect.unwrap(GCSFileSystem._get_file_request)

    async def _request(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        try:
            return await inspect.unwrap(GCSFileSystem._request)(self, method, path, *arguments, **options)
        except FileNotFoundError:
            if path.rstrip("/").endswith("/o"):  # A listing. A misspelled bucket would look like an empty one.
                raise Refused("there is no such bucket", "Correct its name") from None
            raise


class Gcs(Backend):
    def __init__(self, origin: Origin, login: Login) -> None:
        login.require_known(("key_file", "anon", "endpoint"))
        # Its telemetry describes this process in each request, and asks the cloud's metadata server about the host.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")
        self._bucket = origin.host
        seconds = backend.TIMEOUT_SECONDS
        self._files = _FileSystem(
            project="",
            access="read_only",
            token=_token(login),
            endpoint_url=login.options.get("endpoint"),
            requests_timeout=aiohttp.ClientTimeout(connect=seconds, sock_read=seconds),
            session_kwargs={"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}, "trust_env": True},
            use_listings_cache=False,
        )

    def look(self, key: str) -> Entry:
        return _entry(self._files.info(f"{self._bucket}/{key}")) if key else "folder"

    def entries(self, key: str, start: str) -> dict[str, Entry | None]:
        folder = f"{self._bucket}/{key}".removesuffix("/")
        found = self._files.ls(folder, detail=True, prefix=start)
        inside = (info for info in found if info["name"].startswith(f"{folder}/"))
        return {info["name"].removeprefix(f"{folder}/"): _entry(info) for info in inside}

    def download(self, key: str, status: RemoteStat, target: Path) -> None:
        # Otherwise the server unpacks an object that was stored with the encoding gzip.
        self._files.get_file(f"{self._bucket}/{key}", str(target), headers={"Accept-Encoding": "gzip"})

    def close(self) -> None:
        sync(self._files.loop, self._files.session.close)

    @staticmethod
    def translate(error: Exception) -> Exception:
        if isinstance(error, HttpError):
            return backend.http_failure(error.code or 0, error.message)
        if isinstance(error, DefaultCredentialsError):
            remedy = "Set GOOGLE_APPLICATION_CREDENTIALS, or give a connection with the option key_file or anon=true"
            return Refused("there are no credentials", remedy)
        if isinstance(error, aiohttp.ClientPayloadError):
            return ConnectionError("its reply was cut off")
        return Refused(error) if str(error).startswith(("Forbidden", "Bad Request")) else error


def _token(login: Login) -> Any:
    """Never None, with which gcsfs goes on anonymously when it finds no credentials."""
    if "key_file" in login.options:
        try:  # Given a path that is not there, gcsfs would send it off as a token.
            return Credentials.from_service_account_file(login.options["key_file"], scopes=[_READ_ONLY])
        except ValueError:
            raise Refused("its key_file cannot be read", f"Give {login.variable} a service account's key") from None
    return (
        "anon" if login.options.get("anon") == "true" or os.environ.get("STORAGE_EMULATOR_HOST") else "google_default"
    )


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] != "file":
        return "folder"
    # The time of this generation: `updated` also moves with its metadata.
    return RemoteStat(info["size"], int(info["ctime"].timestamp()), str(info["generation"]), is_exact=True)
