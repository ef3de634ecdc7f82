"""Hand one message to Apprise, without letting its URL out."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from gate_pipeline.operations.monitoring.alert_routes import Route

Level = Literal["failure", "info", "success"]
#: Services on which any message wakes somebody. Of these, only PagerDuty can be told that an incident has ended.
_PAGERS = ("pagerduty", "opsgenie", "jira", "pagertree", "victorops", "splunk", "signl4", "spike")
_LIBRARY_LOGGERS = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    level: Level


def is_pager(route: Route) -> bool:
    # Some are also given by their own https:// address, which only Apprise can recognise.
    with _capture_logs():
        service = _service(route)
    return service is not None and type(service).__name__.lower().removeprefix("notify") in _PAGERS


def can_resolve(route: Route) -> bool:
    return route.name.startswith("pagerduty#")


def deliver(route: Route, message: Message, thread: str) -> str | None:
    """Send a message. Returns None, or why it failed. `thread` ties a pager's recovery to its alert."""
    with _capture_logs() as logged:
        import apprise

        service = _service(route)
        body = message.body
        if service is None:
            return "Apprise does not understand the URL"
        if can_resolve(route):
            # Its summary holds only 1,024 characters, and by default a recovery would open another incident.
            service.action = "map"
            service.dedup = thread
            service.details = {**service.details, "report": body}
            body = body[:700]
        try:
            sender = apprise.Apprise(service, asset=service.asset)
            # Declared as text, it is escaped for the services that take HTML or Markdown.
            if sender.notify(body, message.title, message.level, body_format="text"):
                return None
        except Exception as error:  # Its text could quote the URL.
            return f"sending raised {type(error).__name__}"
    status = re.search(r"\berror=(\d{3})\b", " ".join(logged))
    return f"the service answered HTTP {status[1]}" if status else "the service was not reached, or refused the message"


def _service(route: Route) -> Any:
    import apprise

    try:
        return apprise.Apprise.instantiate(route.url, apprise.AppriseAsset(app_id="gate-pipeline", async_mode=False))
    except Exception:
        return None


@contextmanager
def _capture_logs() -> Iterator[list[str]]:
    """Suppress the libraries' logs, and yield their warnings: they quote hosts, paths and tokens."""
    import apprise  # noqa: F401  # Its loggers must exist first.

    logged: list[str] = []

    def capture(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            logged.append(record.getMessage())
        return False

    # A filter on a parent logger would not see its children's records.
    names = [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] in _LIBRARY_LOGGERS]
    for name in names:
        logging.getLogger(name).addFilter(capture)
    try:
        yield logged
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(capture)
