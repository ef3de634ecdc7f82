"""What people were told, and what they answered. None of it bears on a verdict."""

from datetime import datetime

from pydantic import Field

from gate_pipeline.common.text import plural
from gate_pipeline.records.events import Decided, Event, Rechecked, by_and_why


def refusal_id(first: Decided, last: Decided) -> str:
    """The id of an unbroken run of refusals. What an audit finds in served data ends with the generation."""
    subject = last.generation if isinstance(last, Rechecked) else first.attempt
    return f"{first.kind} {first.partition} {subject} {first.at:%Y%m%dT%H%M%S}"


def alert_subject(team: str, route: str, topic: str) -> str:
    return f"{topic} {route} {team}"


class Alerted(Event, kind="alerted"):
    """One attempt to send one message to one of a team's routes."""

    team: str
    #: The service's name and a short digest. Never the URL, which holds credentials.
    route: str
    #: The kind of incident.
    topic: str
    title: str
    #: The incidents that it announced, each with its partition; and those that it ended.
    opened: dict[str, str] = Field(default_factory=dict)
    closed: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    #: How many incidents of this topic the route now believes open, so that with none, history need not be read.
    open: int = 0
    #: Why it was not delivered, and how many attempts in a row have failed.
    error: str | None = None
    failures: int = 0

    def subject(self) -> str:
        return alert_subject(self.team, self.route, self.topic)

    def describe(self) -> str:
        whom = f"{self.team or 'the default route'} by {self.route}"
        if self.error:
            return f"could not tell {whom} ({self.error}; {plural(self.failures, 'attempt')}): {self.title}"
        return f"told {whom}: {self.title}"


class Acknowledged(Event, kind="acknowledged", subject="incident"):
    partition: str
    incident: str
    #: When the incident began.
    since: datetime
    #: The attempt that was refused; None for lateness.
    attempt: str | None = None
    owner: str
    false_rejection: bool = False
    reason: str | None = None

    def describe(self) -> str:
        what = f"the refusal on attempt {self.attempt}" if self.attempt else "lateness"
        verb = "marked as a false rejection" if self.false_rejection else "acknowledged"
        return f"{what} {verb}{by_and_why(self.owner, self.reason)}"
