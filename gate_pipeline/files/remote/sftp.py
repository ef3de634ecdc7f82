"""sftp://, on a server whose host key is known."""

import logging
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from gate_pipeline.files.remote import backend
from gate_pipeline.files.remote.backend import Backend, Entry, Refused
from gate_pipeline.files.remote.origins import Login, Origin
from gate_pipeline.files.urls import RemoteStat

# Without a handler, Python would print paramiko's traceback of each failed connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_RSA_ALGORITHMS = ("rsa-sha2-512", "rsa-sha2-256")


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """Accepts a server by the connection's fingerprint, or else by a known_hosts file."""

    def __init__(self, origin: Origin, login: Login) -> None:
        host = origin.host.strip("[]")
        self._variable = login.variable or "a connection's URL"
        self._file = Path(login.options.get("known_hosts") or "~/.ssh/known_hosts").expanduser()
        self._pinned = [each for each in login.options.get("fingerprint", "").split(",") if each]
        self._known: list[paramiko.PKey] = []
        self._revoked: list[paramiko.PKey] = []
        if not self._pinned and (self._file.exists() or "known_hosts" in login.options):
            self._read_file(host if origin.port == 22 else f"[{host}]:{origin.port}")

    def _read_file(self, name: str) -> None:
        # Line by line, since paramiko fails on a whole file for one line with a marker.
        for line in map(str.strip, self._file.read_text(errors="replace").splitlines()):
            entry = None
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                entry = HostKeyEntry.from_line(line.removeprefix("@revoked").strip())
            if entry and line.startswith("@revoked"):
                self._revoked.append(entry.key)
            elif entry and not line.startswith("#") and any(_is_name(each, name) for each in entry.hostnames):
                self._known.append(entry.key)

    def transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """A transport that asks first for the kinds of key that are known, since a server has several."""
        transport = paramiko.Transport(*arguments, **options)
        kinds = {key.get_name() for key in self._known}
        if "ssh-rsa" in kinds:
            kinds.update(_RSA_ALGORITHMS)
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in kinds)
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.fingerprint in self._pinned or (key in self._known and key not in self._revoked):
            return
        ask = f"Ask the server's owner whether its {key.get_name()} key has the fingerprint {key.fingerprint}. If so,"
        if not (self._pinned or self._known):
            remedy = (
                f"{ask} add the option fingerprint={key.fingerprint} to {self._variable}, or the key to {self._file}"
            )
            raise Refused("its host key is not known", remedy)
        old = f"the fingerprint in {self._variable}" if self._pinned else f"its line in {self._file}"
        raise Refused("its host key has changed, so this may be another server", f"{ask} replace {old}")


def _is_name(written: str, name: str) -> bool:
    is_hashed = written.startswith("|1|")
    return bool(written == paramiko.HostKeys.hash_host(name, written)) if is_hashed else written.lower() == name


def _connect(origin: Origin, login: Login) -> tuple[paramiko.SSHClient, paramiko.SFTPClient]:
    check = _HostKeyCheck(origin, login)
    key = _private_key(login)
    uses_own_keys = not (login.password or key)
    seconds = backend.TIMEOUT_SECONDS
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(check)
    # paramiko has no timeout for the start of SFTP itself.
    watchdog = threading.Timer(seconds, client.close)
    try:
        client.connect(
            origin.host.strip("[]"),
            port=origin.port,
            username=login.user or origin.user or None,
            password=login.password or None,
            pkey=key,
            allow_agent=uses_own_keys,
            look_for_keys=uses_own_keys,
            transport_factory=check.transport,
            **dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), seconds),
        )
        watchdog.start()
        files = client.open_sftp()
    except BaseException:
        client.close()
        raise
    finally:
        watchdog.cancel()
    files.get_channel().settimeout(seconds)
    return client, files


class Sftp(Backend):
    """By paramiko alone: fsspec's file system accepts any host key, and cuts a name at a # or a ?."""

    def __init__(self, origin: Origin, login: Login) -> None:
        login.require_known(("fingerprint", "known_hosts", "key_file", "passphrase"))
        try:
            self._client, self._files = _connect(origin, login)
        except paramiko.SSHException as error:
            if isinstance(error, paramiko.AuthenticationException) or "No authentication methods" in str(error):
                raise Refused(f"it did not accept the login ({str(error).rstrip('.')})") from None
            raise

    def look(self, key: str) -> Entry:
        return self._entry(_path(key), self._files.lstat(_path(key)))

    def entries(self, key: str, start: str) -> dict[str, Entry | None]:
        folder = _path(key)
        found = (each for each in self._files.listdir_attr(folder) if each.filename.startswith(start))
        return {each.filename: self._listed(f"{folder}/{each.filename}", each) for each in found}

    def _listed(self, path: str, attributes: paramiko.SFTPAttributes) -> Entry | None:
        """A link is followed only when it is used, so that one which is not wanted fails no listing."""
        return None if stat.S_ISLNK(attributes.st_mode or 0) else self._entry(path, attributes)

    def _entry(self, path: str, attributes: paramiko.SFTPAttributes) -> Entry:
        if is_link := stat.S_ISLNK(attributes.st_mode or 0):
            try:
                attributes = self._files.stat(path)
            except FileNotFoundError:
                return "broken"
        kind = stat.S_IFMT(attributes.st_mode or 0)
        if kind == stat.S_IFDIR:
            return "link" if is_link else "folder"
        if kind not in (0, stat.S_IFREG):
            return "broken"
        if attributes.st_size is None or attributes.st_mtime is None:
            raise Refused("it tells no size or time of its files", "Fetch them with @gate.asset instead")
        return RemoteStat(attributes.st_size, attributes.st_mtime)

    def download(self, key: str, status: RemoteStat, target: Path) -> None:
        with target.open("wb") as writer:
            self._files.getfo(_path(key), writer)

    def close(self) -> None:
        self._client.close()

    @staticmethod
    def translate(error: Exception) -> Exception:
        if isinstance(error, UnicodeDecodeError):
            return Refused("a name in the folder is not UTF-8", "Have it renamed")
        return error


def _path(key: str) -> str:
    """`~` is the folder in which the login starts."""
    return f".{key[1:]}" if key.partition("/")[0] == "~" else f"/{key}"


def _private_key(login: Login) -> paramiko.PKey | None:
    if "key_file" not in login.options:
        return None
    passphrase = login.options.get("passphrase", "").encode() or None
    try:
        return paramiko.PKey.from_path(login.options["key_file"], passphrase)
    except (paramiko.SSHException, paramiko.pkey.UnknownKeyType, ValueError, TypeError):
        remedy = f"Give {login.variable} a private key in OpenSSH's format, with its passphrase if it has one"
        raise Refused("its key_file cannot be read", remedy) from None
