"""Time limits on Spark jobs, and Spark's errors as `EngineError`."""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gate_pipeline.engines.duckdb import EngineError, timeout_error
from gate_pipeline.engines.spark.sessions import Session, is_connect, redact
from gate_pipeline.errors import GateError

#: SQL states of errors that the data or the query causes, and so would cause again.
_PERMANENT = re.compile(r"SQLSTATE: (P0001|2[12]\w{3}|42\w{3}|0A000)")


@contextmanager
def time_limit(session: Session, seconds: float | None) -> Iterator[None]:
    """Cancel the block's own jobs after `seconds`, and raise `EngineError` for whatever goes wrong in it."""
    tag = f"gate-{secrets.token_hex(8)}"
    done, timed_out = threading.Event(), threading.Event()
    if is_connect(session):
        add, cancel, remove = session.addTag, session.interruptTag, session.removeTag
    else:  # In classic Spark, a session's tag cancels nothing from another thread.
        context = session.sparkContext
        add, cancel, remove = context.addJobTag, context.cancelJobsWithTag, context.removeJobTag

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):  # Cancel repeatedly, since the job may not have begun yet.
            timed_out.set()
            wait = 0.5
            with suppress(Exception):
                cancel(tag)

    try:
        add(tag)
        if seconds:
            threading.Thread(target=watch, daemon=True).start()
        yield
    except (GateError, EngineError):
        raise
    except Exception as error:
        raise (timeout_error(seconds) if seconds and timed_out.is_set() else _engine_error(error)) from None
    finally:
        done.set()
        with suppress(Exception):
            remove(tag)


def _engine_error(error: Exception) -> EngineError:
    text = redact(str(error))
    if raised := re.search(r"\[USER_RAISED_EXCEPTION\] (.*?) SQLSTATE: P0001", text, re.DOTALL):
        return EngineError(raised[1], quotes_data=True)
    if "Traceback (most recent call last)" in text:
        return _executor_error(text)
    error_class = re.search(r"\[[A-Z_.]{6,}\].*", text)
    cause = error_class[0] if error_class else text.rpartition("Caused by: ")[2]
    summary = " ".join(cause.split("SQLSTATE")[0].split("\n\tat ")[0].split())[:500]
    harmless = type(error).__name__ in ("AnalysisException", "ParseException")
    return EngineError(f"Spark Error: {summary}", quotes_data=not harmless, transient=not _PERMANENT.search(text))


def _executor_error(text: str) -> EngineError:
    errors = re.findall(r"^(?:\w+\.)*(\w*(?:Error|Unavailable)): (.*)", text, re.M)
    kind, message = errors[-1] if errors else ("Error", "Python failed")
    if kind == "ModuleNotFoundError":
        message += ". Install gate-pipeline, with the extras that the driver has, in the executors' Python."
    ours = kind in ("GateError", "UsageError", "Unavailable", "ModuleNotFoundError")
    return EngineError(f"Executor Error: {message[:500]}", quotes_data=not ours, transient=True)
