"""Record that somebody has seen an incident, or that the gate was wrong. It publishes nothing."""

from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.units import unit_label
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import require_text, unit_in_question
from gate_pipeline.operations.monitoring.incidents import REFUSED, Incident, open_incidents
from gate_pipeline.operations.monitoring.status import dataset_status, first_refusal, known_contracts
from gate_pipeline.records.alert_events import Acknowledged, refusal_id
from gate_pipeline.records.events import Decided
from gate_pipeline.store.store import Store


@translate_os_errors()
def acknowledge(
    gate: Gate,
    dataset: str | Contract,
    partition: str | None = None,
    *,
    owner: str,
    false_rejection: bool = False,
    reason: str | None = None,
    delivery: str | None = None,
) -> Acknowledged:
    """Acknowledge the refusal of a partition or delivery, else its failed audit, else its lateness.

    A false rejection is often understood only afterwards, so it may also name a refusal that has ended.
    """
    store = gate.store
    owner = require_text("owner", owner)
    if isinstance(dataset, str):
        # A broken contract file must not stop people from answering an alert.
        dataset = known_contracts(gate, dataset)[0].get(dataset_name(dataset)) or dataset
    contract = gate.contract(dataset)
    key = unit_in_question(gate, contract, partition, delivery)
    status = dataset_status(store, contract)
    incidents = open_incidents(store, contract, status)
    lasting = (incident for incident in incidents if incident.partition == key and incident.topic.stays_open)
    incident = next((incident for incident in lasting if incident.decided or not false_rejection), None)
    if incident is None and false_rejection:
        incident = _past_refusal(store, contract, key)
    if incident is None:
        problem = "has never been refused" if false_rejection else "is not blocked, failing or late"
        if any(refusal.held and refusal.unit == key for refusal in status.blocked):
            problem = "only waits for another delivery"
        named = f"{contract.name} {unit_label(key)}".strip()
        raise UsageError(f"{named} {problem}, so there is nothing to acknowledge. See: gate status {contract.name}")
    event = Acknowledged(
        at=store.now(),
        partition=key,
        incident=incident.id,
        since=incident.since,
        attempt=incident.decided.attempt if incident.decided else None,
        owner=owner,
        false_rejection=false_rejection,
        reason=(reason or "").strip() or None,
    )
    with store.ledger.transaction():
        last = store.ledger.last(contract.dataset, Acknowledged, subject=incident.id)
        if last and last == event.model_copy(update={"at": last.at}):
            return last
        return store.ledger.append(contract.dataset, event)


def _past_refusal(store: Store, contract: Contract, key: str) -> Incident | None:
    for last in store.ledger.find(contract.dataset, Decided, partition=key):
        if last.outcome == "blocked":
            first = first_refusal(store, contract.dataset, last)
            return Incident(refusal_id(first, last), REFUSED, contract.owner.team, key, first.at, last)
    return None
