"""Codes for the reasons that the gate acts on, so that their wording is free to change."""

from typing import Literal

ReasonCode = Literal[
    "contract_changed",
    "served_but_failing",
    "not_rebuilt",
    "holds_taken_out",
    "barred_unserved",
    "held",
    # A member's served generation, judged again by its rules on its siblings: it still passes, or would not.
    "stands",
    "fails_beside",
    # What was served, less the erased rows. No rule could refuse it, so it is no pass.
    "erased",
]

# Format 1 stored only the sentence. These are what old ledgers hold, so they must never be edited.
_FORMAT_1_OPENINGS: dict[str, ReasonCode] = {
    "the contract has changed since this run read it": "contract_changed",
    "it is served already, but would not pass its contract today": "served_but_failing",
    "the change of type or audience moves nothing": "not_rebuilt",
}


def format_1_code(reason: str | None) -> ReasonCode | None:
    """The code of a reason that was stored without one."""
    return next((code for opening, code in _FORMAT_1_OPENINGS.items() if (reason or "").startswith(opening)), None)
