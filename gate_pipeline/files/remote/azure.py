"""abfss://: a container in Azure Blob Storage or Data Lake Storage."""

import logging
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from adlfs import AzureBlobFileSystem
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ResourceModifiedError,
    ResourceNotFoundError,
)
from azure.identity.aio import ClientSecretCredential
from azure.storage.blob import BlobProperties
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

from gate_pipeline.errors import UsageError
from gate_pipeline.files.remote import backend
from gate_pipeline.files.remote.backend import Backend, Entry, Refused
from gate_pipeline.files.remote.origins import Login, Origin
from gate_pipeline.files.urls import RemoteStat

# Without a handler, Python would print the SDK's warning of each failed request.
logging.getLogger("azure").addHandler(logging.NullHandler())

_PRINCIPAL = ("tenant_id", "client_id", "client_secret")
_OPTIONS = ("account_key", *_PRINCIPAL, "anon", "endpoint")


class _FileSystem(AzureBlobFileSystem):  # type: ignore[misc]
    """adlfs finds the usual settings. By itself it would prefer them to a connection, and use them for any account."""

    cachable = False

    def __init__(self, origin: Origin, login: Login) -> None:
        self._account, *domain = origin.host.split(".")
        if not login.variable and domain[1:] != ["core", "windows", "net"]:
            raise UsageError(f"{origin.host} is not like account.dfs.core.windows.net. Give it a source.connection.")
        self._url = login.options.get("endpoint") or f"https://{origin.host.replace('.dfs.', '.blob.', 1)}"
        self._given = _credential(self._account, login)
        self._is_anonymous = login.options.get("anon") == "true"
        super().__init__(credential=self._given, anon=self._is_anonymous or None, use_listings_cache=False)

    def do_connect(self) -> None:
        seconds = backend.TIMEOUT_SECONDS
        # Trying again is left to the gate, which does so for GATE_RETRY_SECONDS.
        options: dict[str, Any] = {"retry_total": 0, "connection_timeout": seconds, "read_timeout": seconds}
        options["raw_response_hook"] = _require_container
        if self._given or self._is_anonymous:
            self.service_client = BlobServiceClient(self._url, self._given, **options)
            return
        secret = self.account_key or self.sas_token
        if self.connection_string:
            self.service_client = BlobServiceClient.from_connection_string(self.connection_string, **options)
            self.account_name = self.service_client.account_name
        else:
            self.service_client = BlobServiceClient(self._url, secret or self.credential, **options)
        if (secret or self.connection_string) and self.account_name != self._account:
            raise UsageError(
                f"The AZURE_STORAGE_* settings do not name the account {self._account}, so they are not sent there. "
                "Set AZURE_STORAGE_ACCOUNT_NAME, or give the contract a source.connection."
            )

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """adlfs would read the path as a URL, and cut a name at a #."""
        return path


def _credential(account: str, login: Login) -> Any:
    options = login.options
    if "sig" in options:
        return AzureSasCredential(urlencode({name: value for name, value in options.items() if name not in _OPTIONS}))
    login.require_known(_OPTIONS)
    if "account_key" in options:
        return AzureNamedKeyCredential(account, options["account_key"])
    if not options.keys() & set(_PRINCIPAL):
        return None
    if missing := [name for name in _PRINCIPAL if name not in options]:
        raise UsageError(f"{login.variable} needs the option {missing[0]} too.")
    return ClientSecretCredential(options["tenant_id"], options["client_id"], options["client_secret"])


def _require_container(reply: Any) -> None:
    """A misspelled container would otherwise look like an empty one."""
    if reply.http_response.headers.get("x-ms-error-code") == "ContainerNotFound":
        raise Refused("there is no such container", "Correct its name")


class Azure(Backend):
    def __init__(self, origin: Origin, login: Login) -> None:
        self._name = origin.user
        self._files = _FileSystem(origin, login)
        self._container = self._files.service_client.get_container_client(self._name)

    def look(self, key: str) -> Entry:
        if not key:
            return "folder"
        info = self._files.info(f"{self._name}/{key}")
        return _file(info) if info["type"] == "file" else "folder"

    def entries(self, key: str, start: str) -> dict[str, Entry | None]:
        """Not by adlfs, for which an empty blob that marks a folder hides the files in it."""
        prefix = f"{key}/" if key else ""
        entries: dict[str, Entry | None] = {}

        async def collect() -> None:
            async for blob in self._container.walk_blobs(prefix + start, include=["metadata"]):
                is_file = isinstance(blob, BlobProperties) and not _marks_folder(blob)
                entries[blob.name.removeprefix(prefix).removesuffix("/")] = _file(blob) if is_file else "folder"

        sync(self._files.loop, collect)
        return entries

    def download(self, key: str, status: RemoteStat, target: Path) -> None:
        async def fetch() -> None:
            blob = await self._container.download_blob(key, decompress=False)
            with target.open("wb") as writer:
                await blob.readinto(writer)

        sync(self._files.loop, fetch)

    def close(self) -> None:
        sync(self._files.loop, self._files.service_client.close)

    @staticmethod
    def translate(error: Exception) -> Exception:
        if isinstance(error, ResourceNotFoundError | ResourceModifiedError):
            return FileNotFoundError()
        if isinstance(error, HttpResponseError) and (error.status_code or 0) >= 400:
            # Its message quotes the request's signature.
            code = error.response.headers.get("x-ms-error-code", "")  # type: ignore[union-attr]
            return backend.http_failure(error.status_code or 0, code)
        return Refused(error) if isinstance(error, ClientAuthenticationError | ValueError) else error


def _file(blob: Any) -> RemoteStat:
    return RemoteStat(blob["size"], int(blob["last_modified"].timestamp()), blob["etag"].strip('"'), is_exact=True)


def _marks_folder(blob: BlobProperties) -> bool:
    marks = {name.lower() for name, value in (blob.metadata or {}).items() if value == "true"}
    return bool(marks & {"hdi_isfolder", "is_directory"})
