"""Data inside Markdown. A renderer would otherwise follow its links and load its images."""

import re

from gate_pipeline.reports.wording import printable


def escape(text: str) -> str:
    """One line of text that renders as itself."""
    return re.sub(r"[\\`*\[\]<>|~&#$]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


def inline_code(text: str) -> str:
    ticks = _backticks_around(text, 1)
    return f"{ticks} {printable(text)} {ticks}"


def code_block(text: str) -> str:
    ticks = _backticks_around(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks_around(text: str, minimum: int) -> str:
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])
