"""The gate's own Spark sessions, on the cluster that GATE_SPARK names. A user's session is never configured."""

import logging
import os
import re
import shutil
import socket
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from gate_pipeline import settings
from gate_pipeline.common.extras import require_extra
from gate_pipeline.errors import Unavailable, UsageError

#: A classic or a Connect `SparkSession`. pyspark is an extra, so its types cannot be relied on.
Session = Any

SETTING = settings.SPARK.name
_URLS = "local[*], a master such as spark://host:7077, or Spark Connect as sc://host:15002"
#: The settings through which a cluster's own defaults could change a result.
_FIXED_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.runSQLOnFiles": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.aggregatePushdown": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    # It crashes on a correlated subquery over a UNION ALL, as `unique` is once any row is quarantined.
    "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.PushProjectionThroughUnion",
    # A broadcast goes through the driver, and Spark cannot tell how large the rows that Python reads are.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
}

_lock = threading.Lock()
_sessions: dict[tuple[int, str, str], Session] = {}


def session(timezone: str = "UTC") -> Session:
    """The session for a time zone. It is started once for each process, since that takes seconds."""
    url = settings.SPARK.read().strip()
    key = os.getpid(), url, timezone
    with _lock:
        if not (key in _sessions and _is_alive(_sessions[key], url)):
            _sessions[key] = _start(url, timezone)
        return _sessions[key]


def redact(text: str) -> str:
    """The text without the token, or any other parameter, of a Spark Connect URL."""
    for value in re.findall(r";\s*token=([^;]+)", settings.SPARK.read(), re.IGNORECASE):
        text = text.replace(value, "***")
    return re.sub(r"(sc://[^/;\s]*)/?;\S*", r"\1", text)


def _is_alive(spark: Session, url: str) -> bool:
    """Whether the session still works. A Connect server forgets idle ones, and a user may stop the context."""
    _require_listening(url)
    with suppress(Exception):
        spark.conf.get("spark.sql.session.timeZone")
        return is_connect(spark) or not spark.sparkContext._jsc.sc().isStopped()
    return False


def is_connect(spark: Session) -> bool:
    return ".connect." in type(spark).__module__


def _start(url: str, timezone: str) -> Session:
    if not url and "pyspark" not in sys.modules:
        raise _unset_error()
    _require_listening(url)
    # It warns of pandas, which no row here passes through; and it logs each error whole, values and all.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    try:
        with require_extra("spark", "Spark"):
            spark = _open(url)
        for name, value in (_FIXED_SETTINGS | {"spark.sql.session.timeZone": timezone}).items():
            spark.conf.set(name, value)
    except UsageError:
        raise
    except Exception as error:
        cause = redact(" ".join(str(error).split("\n\tat ")[0].split()))[:300].rstrip(".")
        raise Unavailable(f"Spark at {redact(url)} did not start: {cause}. Check {SETTING}, then run again.") from None
    return spark


def _open(url: str) -> Session:
    from pyspark.sql import SparkSession

    logging.getLogger("SQLQueryContextLogger").disabled = True
    active = SparkSession.getActiveSession()
    if url.startswith("sc://"):
        return _connect(url)
    return _start_driver(url).newSession() if active is None else _share_driver(active, url)


def _unset_error() -> UsageError:
    return UsageError(f"Spark is needed, but {SETTING} is not set. Set it to {_URLS}.")


def _require_listening(url: str) -> None:
    """Fail at once if no server listens at the URL. Spark itself would retry for minutes."""
    if not (remote := re.match(r"(spark|sc)://([^/;]+)", url)):
        return
    for address in remote[2].split(","):
        parts = re.fullmatch(r"\[?(.*?)\]?(?::(\d{1,5}))?", address)
        assert parts
        port = int(parts[2] or {"spark": 7077, "sc": 15002}[remote[1]])
        with suppress(OSError, OverflowError, UnicodeError), socket.create_connection((parts[1], port), timeout=10):
            return
    raise Unavailable(f"Spark at {redact(url)} does not answer. See that it is up and that {SETTING} is right.")


def _connect(url: str) -> Session:
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

    # Not through the builder, which would make it the process's default session.
    spark = SparkSession(connection=url)
    spark.client.set_retry_policies([DefaultPolicy(max_retries=6)])
    return spark


def _share_driver(active: Session, url: str) -> Session:
    """A new session on the user's driver, since a process can have only one."""
    if url and (is_connect(active) or active.sparkContext.master != url):
        raise UsageError(f"This process already has a Spark session elsewhere than {url}. Unset {SETTING} to use it.")
    return active.newSession()


def _start_driver(url: str) -> Session:
    from pyspark.sql import SparkSession

    if not url:
        raise _unset_error()
    if not re.fullmatch(r"local(-cluster)?(\[[\d*, ]+\])?|yarn|(spark|k8s)://.+", url):
        raise UsageError(f"{SETTING} must be {_URLS}.")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise UsageError(f"Spark needs Java 17 or newer. Install it, or set {SETTING} to a Spark Connect server.")
    options = {"spark.app.name": "gate-pipeline", "spark.ui.showConsoleProgress": "false"}
    if "SPARK_CONF_DIR" not in os.environ:
        quiet = Path(__file__).with_name("log4j2.properties").as_uri()
        options["spark.driver.defaultJavaOptions"] = f"-Dlog4j2.configurationFile={quiet}"
    if url.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        options |= {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
        options |= {"spark.driver.bindAddress": "127.0.0.1", "spark.sql.shuffle.partitions": "8"}
    return SparkSession.builder.master(url).config(map=dict(options)).getOrCreate()
