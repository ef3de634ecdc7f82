"""Run Spark's work within a time limit, and say in the gate's words why it failed."""

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gate_pipeline.engines.duckdb import EngineError, out_of_time
from gate_pipeline.engines.spark.sessions import Session, is_connect, shown
from gate_pipeline.errors import GateError

#: SQL states of errors that the data or the query causes, and so would cause again.
_LASTING = re.compile(r"SQLSTATE: (P0001|2[12]\w{3}|42\w{3}|0A000)")


@contextmanager
def limited(session: Session, seconds: float | None) -> Iterator[None]:
    """Raises `EngineError` for whatever goes wrong in the block. Only the block's own jobs are cancelled."""
    tag, done, late = f"gate-{secrets.token_hex(8)}", threading.Event(), threading.Event()
    if is_connect(session):
        add, cancel, remove = session.addTag, session.interruptTag, session.removeTag
    else:  # There a session's tag cancels nothing from another thread.
        context = session.sparkContext
        add, cancel, remove = context.addJobTag, context.cancelJobsWithTag, context.removeJobTag

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):  # Again and again, since its job may not have begun yet.
            late.set()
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
        raise (out_of_time(seconds) if seconds and late.is_set() else _explained(error)) from None
    finally:
        done.set()
        with suppress(Exception):
            remove(tag)


def _explained(error: Exception) -> EngineError:
    text = shown(str(error))
    if raised := re.search(r"\[USER_RAISED_EXCEPTION\] (.*?) SQLSTATE: P0001", text, re.DOTALL):
        return EngineError(raised[1], quotes_data=True)
    if "Traceback (most recent call last)" in text:
        return _on_executor(text)
    named = re.search(r"\[[A-Z_.]{6,}\].*", text)
    cause = text.rpartition("Caused by: ")[2]
    words = " ".join((named[0] if named else cause).split("SQLSTATE")[0].split("\n\tat ")[0].split())[:500]
    harmless = type(error).__name__ in ("AnalysisException", "ParseException")
    return EngineError(f"Spark Error: {words}", quotes_data=not harmless, transient=not _LASTING.search(text))


def _on_executor(text: str) -> EngineError:
    *_, (kind, message) = [
        ("Error", "Python failed"),
        *re.findall(r"^(?:\w+\.)*(\w*(?:Error|Unavailable)): (.*)", text, re.M),
    ]
    if kind == "ModuleNotFoundError":
        message += ". Install gate-pipeline, with the extras that the driver has, in the executors' Python."
    ours = kind in ("GateError", "UsageError", "Unavailable", "ModuleNotFoundError")
    return EngineError(f"Executor Error: {message[:500]}", quotes_data=not ours, transient=True)
