"""https://: files by their names, and folders where the server has an index page."""

import base64
import ssl
from contextlib import suppress
from email.utils import parsedate_to_datetime
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from gate_pipeline.errors import UsageError
from gate_pipeline.files.remote import backend
from gate_pipeline.files.remote.backend import Backend, Entry, Refused
from gate_pipeline.files.remote.origins import Login, Origin
from gate_pipeline.files.urls import RemoteStat


class Https(Backend):
    def __init__(self, origin: Origin, login: Login) -> None:
        login.require_known(("token", "header", "ca_file"))
        self._origin = origin
        self._credentials = _credential_headers(login)
        seconds = backend.TIMEOUT_SECONDS
        session = {
            "timeout": aiohttp.ClientTimeout(connect=seconds, sock_read=seconds),
            "headers": {"Accept-Encoding": "identity", "Cache-Control": "no-cache"},
            "auto_decompress": False,
            "trust_env": True,
            "middlewares": [self._send],
        }
        try:
            tls = ssl.create_default_context(cafile=login.options.get("ca_file"))
        except OSError:
            raise Refused("its ca_file cannot be read", f"Give {login.variable} the path of a PEM file") from None
        self._files = HTTPFileSystem(client_kwargs=session, encoded=True, ssl=tls, skip_instance_cache=True)

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Every request passes here, also each that follows a redirect."""
        if request.url.scheme != "https":
            raise Refused("it redirects to an address that is not https://", "Have the file served over HTTPS")
        if (request.url.host, request.url.port) == (self._origin.host.strip("[]"), self._origin.port):
            request.headers.update(self._credentials)
        return await send(request)

    def _url(self, key: str) -> str:
        return f"{self._origin}/{quote(key, safe='/:=@,')}"

    def look(self, key: str) -> Entry:
        try:
            info = self._files.info(self._url(key))
        except FileNotFoundError as error:
            raise error.__cause__ or error from None  # fsspec says this of every failure, even of an HTTP 500.
        if not key or unquote(URL(info["url"]).raw_path) == f"/{key}/":
            return "folder"
        modified = 0
        with suppress(KeyError, ValueError):
            modified = int(parsedate_to_datetime(info["Last-Modified"]).timestamp())
        if info["size"] is None or not (modified or "ETag" in info):
            raise UsageError(
                f"{self._url(key)} comes without a length, or with neither an ETag nor a time, so the gate cannot "
                "tell that it is whole and unchanged. If it is no login page, fetch it with @gate.asset."
            )
        # Most servers make an ETag of the size and the time, so it is no more exact than they are.
        return RemoteStat(info["size"], modified, info.get("ETag", ""))

    def entries(self, key: str, start: str) -> dict[str, Entry | None]:
        url = self._url(key).removesuffix("/") + "/"
        page = _Page()
        page.feed(sync(self._files.loop, self._read_page, url))
        folder = unquote(URL(url, encoded=True).raw_path)
        entries: dict[str, Entry | None] = {}
        for target in (URL(urljoin(url, link), encoded=True) for link in page.links):
            path = unquote(target.raw_path)
            if (target.host or "").lower() == self._origin.host.strip("[]") and path.startswith(folder):
                entries[path.removeprefix(folder).removesuffix("/")] = "folder" if path.endswith("/") else None
        # fsspec would take any other page for an empty folder. Servers title an index with its path.
        is_index = entries.keys() - {""} or f"/{key.rpartition('/')[2]}" in unquote(page.title)
        if page.asks_for_password or not is_index:
            raise Refused(f"{url} is no index page", "Check the login, or name the files without a wildcard")
        return entries

    async def _read_page(self, url: str) -> str:
        """Its HTML. Empty if it redirects, or is something else."""
        session = await self._files.set_session()
        async with session.get(URL(url, encoded=True), allow_redirects=False, **self._files.kwargs) as response:
            response.raise_for_status()
            is_html = response.status == 200 and response.content_type == "text/html"
            return str(await response.text(errors="replace")) if is_html else ""

    def download(self, key: str, status: RemoteStat, target: Path) -> None:
        # Behind a cache or a balancer, the reply may come from a server that has another version.
        only_this = {"If-Match": status.etag} if status.etag.startswith('"') else {}
        self._files.get_file(self._url(key), str(target), headers=only_this)

    def close(self) -> None:
        sync(self._files.loop, sync(self._files.loop, self._files.set_session).close)

    @staticmethod
    def translate(error: Exception) -> Exception:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            remedy = "Name its CA in SSL_CERT_FILE, or in the connection's option ca_file"
            return Refused(f"its certificate is not trusted ({error.certificate_error})", remedy)
        if isinstance(error, aiohttp.ClientConnectorError):
            return ConnectionError(f"no connection to {error.host} ({error.strerror or 'it hung up'})")
        if isinstance(error, aiohttp.TooManyRedirects):
            return Refused("it redirects without end")
        if isinstance(error, aiohttp.ClientPayloadError):
            return ConnectionError("its reply was cut off")
        if not isinstance(error, aiohttp.ClientResponseError):
            return error
        if error.status in (404, 410, 412):
            return FileNotFoundError()
        return PermissionError() if error.status == 403 else backend.http_failure(error.status)


def _credential_headers(login: Login) -> dict[str, str]:
    token = login.options.get("token")
    if token and "header" in login.options:
        return {login.options["header"]: token}
    if token:
        return {"Authorization": f"Bearer {token}"}
    if login.user or login.password:
        return {"Authorization": "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()}
    return {}


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []
        self.title = ""
        self.asks_for_password = False
        self._tag = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._tag = tag
        self.links += [value for name, value in attrs if (tag, name) == ("a", "href") and value]
        self.asks_for_password |= tag == "input" and (dict(attrs).get("type") or "").lower() == "password"

    def handle_data(self, data: str) -> None:
        if self._tag == "title":
            self.title += data
