"""Whether a gate is enforcing, warn-only or a draft, and since when."""

from datetime import date, datetime
from typing import Literal

from gate_pipeline.audit.judge import is_on_trial
from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import end_of_day
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.records.events import Activated
from gate_pipeline.store.store import Store

Mode = Literal["enforcing", "warn_only", "draft"]


class Enforcement(Model):
    mode: Mode
    #: None until a contract in this mode has been run.
    since: datetime | None
    #: The rules that only warn for now, each with its last day of grace.
    warn_until: dict[str, date]


def enforcement(store: Store, contract: Contract) -> Enforcement:
    now = store.now()
    mode = _mode(contract, now)
    in_grace = [rule for rule in rules_of(contract) if is_on_trial(contract, rule, now)]
    grace = {rule.id: rule.warn_until for rule in in_grace if rule.warn_until}
    return Enforcement(mode=mode, since=_since(store, contract.dataset, mode, now), warn_until=grace)


def _mode(contract: Contract, at: datetime) -> Mode:
    if contract.status == "draft":
        return "draft"
    stated = [rule for rule in rules_of(contract) if not rule.check.implied]
    if contract.volume.min_rows <= 1:
        stated = [rule for rule in stated if rule.id != "volume.min_rows"]
    lenient = stated and all(rule.severity == "warn" or is_on_trial(contract, rule, at) for rule in stated)
    return "warn_only" if lenient else "enforcing"


def _since(store: Store, dataset: str, mode: Mode, until: datetime) -> datetime | None:
    """Walk back through all that can change the mode: another contract, or the end of a rule's grace."""
    since = None
    for activated in store.ledger.find(dataset, Activated):
        contract = store.ledger.contract(dataset, activated.contract.fingerprint)
        ends = (end_of_day(contract, rule.warn_until) for rule in rules_of(contract) if rule.warn_until)
        for moment in sorted({activated.at, *(end for end in ends if activated.at < end <= until)}, reverse=True):
            if _mode(contract, moment) != mode:
                return since
            since = moment
        until = activated.at
    return since
