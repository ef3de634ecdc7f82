"""Hand one message to Apprise, without letting its URL out."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from gate_pipeline.alerts.fitting import fit_to_service
from gate_pipeline.operations.monitoring.alert_routes import Route

Level = Literal["failure", "info", "success"]
#: The names under which Apprise's services keep the key that ties a recovery to its incident. Opsgenie's and Jira's
#: `alias` is none: Apprise closes their incidents by ids that it remembers only within one process.
_KEY_ATTRIBUTES = ("dedup", "entity_id", "external_id", "thirdparty")
_LIBRARY_LOGGERS = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    level: Level


@dataclass(frozen=True)
class Traits:
    #: Whether any message wakes somebody.
    pages: bool
    #: Whether it can be told that one incident has ended.
    resolves: bool


def traits_of(route: Route) -> Traits:
    with _capture_logs():
        service = _service(route)
    # Spike pages too, although Apprise knows of no incidents there.
    pages_by_default = _keeps_incidents(service) or type(service).__name__ == "NotifySpike"
    return Traits(pages_by_default if route.pages is None else route.pages, _key_attribute(service) is not None)


def _keeps_incidents(service: Any) -> bool:
    """Whether Apprise can map a failure to opening an incident there, and a success to closing it."""
    return service is not None and "map" in service.template_args.get("action", {}).get("values", ())


def _key_attribute(service: Any) -> str | None:
    # With a fixed `status` in its URL, SIGNL4 would take a recovery for a new incident.
    if not _keeps_incidents(service) or getattr(service, "status", None):
        return None
    return next((name for name in _KEY_ATTRIBUTES if hasattr(service, name)), None)


def deliver(route: Route, message: Message, thread: str) -> str | None:
    """Send a message. Returns None, or why it failed. `thread` ties a pager's recovery to its alert."""
    if route.problem:
        return route.problem
    with _capture_logs() as logged:
        import apprise

        service = _service(route)
        if service is None:
            return "Apprise does not understand the URL"
        if thread and (key := _key_attribute(service)):
            setattr(service, key, thread)
            if message.level == "success":
                service.action = "map"  # By default a recovery would open another incident.
        if type(service).__name__ == "NotifyPagerDuty":
            service.details = {**service.details, "report": message.body}  # Its summary is short.
        try:
            title, body = fit_to_service(service, message.title, message.body)
            sender = apprise.Apprise(service, asset=service.asset)
            # Declared as text, it is escaped for the services that take HTML or Markdown.
            if sender.notify(body, title, message.level, body_format="text"):
                return None
        except Exception as error:  # Its text could quote the URL.
            return f"sending raised {type(error).__name__}"
    status = re.search(r"\berror=(\d{3})\b", " ".join(logged))
    return f"the service answered HTTP {status[1]}" if status else "the service was not reached, or refused the message"


def _service(route: Route) -> Any:
    import apprise

    asset = apprise.AppriseAsset(app_id="gate-pipeline", async_mode=False)
    try:
        service: Any = apprise.Apprise.instantiate(route.apprise_url, asset)
    except Exception:
        return None
    # By default Apprise sends a body whole, and a service refuses one that is too long on every try.
    if service is not None and service.overflow_mode == "upstream" and not re.search("[?&]overflow=", route.url):
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return service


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
