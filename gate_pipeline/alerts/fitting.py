"""A message in the size and with the line breaks that one of Apprise's services takes."""

from collections.abc import Callable
from typing import Any

from gate_pipeline.common.text import plural

#: A message begins with its subject, its addressee and its cause, and ends with the commands to run.
_OPENING_LINES = 3
_CLOSING_LINES = 3


def fit_to_service(service: Any, title: str, body: str) -> tuple[str, str]:
    """The title and the body to send. Apprise would cut off the end, which says what to do, so details go first."""
    from apprise.conversion import convert_between

    if service.title_maxlen <= 0:
        title = ""  # Apprise would put it before the body, which begins with it.
    join = _join_for_teams if type(service).__name__ in ("NotifyWorkflows", "NotifyMSTeams") else "\n".join
    lines = body.split("\n")
    if service.overflow_mode != "truncate":
        return title, join(lines)
    room = service.body_maxlen
    if service.overflow_amalgamate_title:
        room -= len(title) + service.overflow_max_display_count_width + service.overflow_buffer
    markup = service.resolve_format("text")
    convert: Callable[[str, str, str], str] = convert_between
    # Escaping for HTML or Markdown takes room too.
    return title, join(_shorten(lines, lambda kept: len(convert("text", markup, join(kept))) <= room))


def _join_for_teams(lines: list[str]) -> str:
    """Teams needs a blank line for a break. After one, Markdown would take an indented line for code."""
    return "\n\n".join(line.lstrip(" ").rjust(len(line), "\N{NO-BREAK SPACE}") for line in lines if line)


def _shorten(lines: list[str], fits: Callable[[list[str]], bool]) -> list[str]:
    """Leave out lines until the rest fit: the indented details, the middle, the end, and never the first."""
    if fits(lines):
        return lines

    def importance(index: int) -> tuple[bool, bool, bool, int]:
        return index < _OPENING_LINES, not lines[index].startswith(" "), index >= len(lines) - _CLOSING_LINES, -index

    kept = dict(enumerate(lines))
    for index in sorted(range(1, len(lines)), key=importance):
        del kept[index]
        shortened = [*kept.values(), f"… {plural(len(lines) - len(kept), 'line')} left out to fit"]
        if fits(shortened):
            return shortened
    return lines[:1]
