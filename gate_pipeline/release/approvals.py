"""The verdict of `contract.approved`, and the notice that a breaking change owes."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile

from gate_pipeline.common.text import plural
from gate_pipeline.contract.diff.changes import Difference, summarize_changes
from gate_pipeline.contract.model import Contract
from gate_pipeline.records.measurement import Finding, passed, skipped, verdict
from gate_pipeline.store.active_contract import Review

NOT_JUDGED = skipped("it is judged only when publishing")


def finding(review: Review) -> Finding:
    if review.overtaken:
        return skipped("a later edit of the contract is active")
    if awaited := review.unapproved_difference:
        changes = awaited.to_approve
        first = "Give the contract a new version and have" if awaited.needs_version else "Have"
        message = f"{plural(len(changes), 'change')} not approved: {summarize_changes(changes)}"
        return verdict(False, message, f"{first} the edit approved, or undo it.")
    if approval := review.approval:
        return passed(f"approved by {approval.owner} ({approval.id}): {approval.reason}")
    return passed("no change needs approval")


def notice_owed(
    contract: Contract, difference: Difference, history: Sequence[tuple[datetime, Contract]], now: datetime
) -> Iterator[str]:
    """Why each removed or retyped column may not go yet. `history` holds each activation, newest first."""
    for name in dict.fromkeys(change.retires for change in difference.changes if change.retires):
        marked = _while_deprecated(name, history)
        # The longest notice that was promised since it was marked stands, even if the policy was shortened later.
        promised = [contract, *(earlier for _, earlier in marked or history[:1])]
        days = max(version.breaking_change_policy.notice_days for version in promised)
        if days and not marked:
            yield f"{name} is owed {plural(days, 'day')} of notice, and the active contract has not deprecated it"
        elif days and now < (ends := marked[-1][0] + timedelta(days=days)):
            yield f"{name} is owed {plural(days, 'day')} of notice, which end at {ends:%Y-%m-%d %H:%M} UTC"


def _while_deprecated(name: str, history: Sequence[tuple[datetime, Contract]]) -> list[tuple[datetime, Contract]]:
    """The latest activations, as far back as each had the column deprecated."""
    return list(takewhile(lambda entry: (column := entry[1].column(name)) and column.deprecated, history))
