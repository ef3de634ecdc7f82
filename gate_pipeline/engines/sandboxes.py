"""DuckDB databases that are confined to some folders.

Starting one takes longer than auditing a small delivery, so one that was used briefly is kept for the next caller
with the same limits. Each caller has a connection of its own, and its temporary tables and views go with that.
"""

import atexit
import os
import secrets
import threading
from dataclasses import dataclass

import duckdb

from gate_pipeline.contract.quoting import sql_list, sql_value
from gate_pipeline.contract.sql import SANDBOX_CONFIG
from gate_pipeline.files.cache import private_folder

_MAX_IDLE = 4
# A database caches what it has read. These two keep that from adding up.
_MAX_USES = 200
_MAX_SECONDS = 0.5


@dataclass(frozen=True)
class Limits:
    folders: frozenset[str]
    timezone: str
    seconds: float | None
    threads: int
    memory_bytes: int | None


class Sandbox:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.uses = 0
        # DuckDB makes this folder if it spills, and deletes it on closing. It would let everyone read the files.
        spill = private_folder() / secrets.token_hex(8)
        config: dict[str, str | int] = {"threads": limits.threads, "temp_directory": str(spill)}
        if limits.memory_bytes:
            config["memory_limit"] = f"{limits.memory_bytes}B"
        self._database = duckdb.connect(config={**SANDBOX_CONFIG, **config})
        milliseconds = max(1, round(limits.seconds * 1000)) if limits.seconds else 0
        # Without GLOBAL, a setting would not reach the callers' connections.
        self._database.execute(
            f"SET GLOBAL TimeZone = {sql_value(limits.timezone)}; SET GLOBAL max_execution_time = {milliseconds};"
            f"SET allowed_directories = [{sql_list(limits.folders)}]; SET GLOBAL parquet_metadata_cache = true;"
            "SET allowed_configs = ['enable_progress_bar'];"
            "SET enable_external_access = false; SET lock_configuration = true"
        )

    def connect(self) -> duckdb.DuckDBPyConnection:
        self.uses += 1
        return self._database.cursor().execute("SET enable_progress_bar = false")

    def close(self) -> None:
        self._database.close()


_lock = threading.Lock()
#: The longest unused first.
_idle: list[Sandbox] = []


def take_sandbox(limits: Limits) -> Sandbox:
    """A sandbox that nobody else is using."""
    with _lock:
        for sandbox in _idle:
            if sandbox.limits == limits:
                _idle.remove(sandbox)
                return sandbox
    return Sandbox(limits)


def give_back(sandbox: Sandbox, seconds_used: float) -> None:
    if sandbox.uses >= _MAX_USES or seconds_used > _MAX_SECONDS:
        sandbox.close()
        return
    with _lock:
        _idle.append(sandbox)
        if len(_idle) > _MAX_IDLE:
            _idle.pop(0).close()


def _close_idle() -> None:
    with _lock:
        while _idle:
            _idle.pop().close()


atexit.register(_close_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle)  # A child would get the databases without their threads.
