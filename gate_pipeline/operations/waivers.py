"""Grant and end waivers. Neither publishes anything: the next run decides."""

import secrets
from datetime import date, datetime

from gate_pipeline.catalog.validation.statements import check_sql
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, By, partition_key
from gate_pipeline.contract.periods import end_of_day
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.errors import UsageError, did_you_mean, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.operations.arguments import parse_time, require_text, unit_in_question
from gate_pipeline.records.events import Built, Decided, Rechecked, Revoked, Waived
from gate_pipeline.release.advice import command_target
from gate_pipeline.store import gaps
from gate_pipeline.store.whole_partitions import failing_partitions, is_judged_whole


@translate_os_errors()
def waive(
    gate: Gate,
    dataset: str | Contract,
    partition: str | None = None,
    *,
    rule: str,
    owner: str,
    reason: str,
    expires: str | date | datetime,
    where: str | None = None,
    generation: str | None = None,
    first: str | None = None,
    last: str | None = None,
    by: By = None,
    delivery: str | None = None,
) -> list[Waived]:
    """Waive a rule for a partition's or a delivery's blocked generation, or for each that it blocks in a range."""
    contract, store = gate.contract(dataset), gate.store
    waived_rule = _waivable(contract, rule, where)
    until = parse_time(expires, contract.zone, lambda day: end_of_day(contract, day))
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    if until <= store.now():
        raise UsageError(f"That waiver would have expired already, at {until:%Y-%m-%d %H:%M} UTC. Give a later time.")
    if (first or last) and (partition or generation or delivery):
        raise UsageError("Give either a range, or one partition or delivery and its generation.")
    with store.ledger.transaction():
        if first or last or (by and not (partition or generation or delivery)):
            refused = gaps.refusals(store, contract)
            concerned = {unit: refusal.partitions or (unit,) for unit, refusal in refused.items()}
            units = selection.units_in_range(store, contract, concerned, first, last, by)
            targets = {unit: refused[unit] for unit in units if _fails(refused[unit], rule)}
            if not targets:
                raise UsageError(f"{rule} blocks no partition of {contract.name} in that range.")
        elif waived_rule.check.compares_partitions and is_judged_whole(contract):
            key = partition_key(contract, partition, by=by)
            verdict = failing_partitions(store, contract).get(key)
            if verdict is None or not _fails(verdict, rule):
                raise UsageError(f"{key} does not fail {rule}, so there is nothing to waive. See: gate status")
            targets = {key: verdict}
        else:
            built = store.ledger.last(contract.dataset, Built, subject=generation) if generation else None
            is_table = built is not None and built.recipe is not None  # What a refused withdrawal would have left.
            key = UNPARTITIONED if is_table else unit_in_question(gate, contract, partition, delivery, by)
            targets = {key: _target(gate, contract, key, rule, generation)}
        granted = [
            Waived(
                at=store.now(),
                id=f"w-{secrets.token_hex(5)}",
                partition=key,
                generation=decided.generation,
                failed_rows=_failed_rows(decided, rule) if waived_rule.check.counts_rows else None,
                rule=rule,
                fingerprint=waived_rule.fingerprint,
                expires=until,
                where=where,
                owner=owner,
                reason=reason,
            )
            for key, decided in targets.items()
        ]
        return [store.ledger.append(contract.dataset, waiver) for waiver in granted]


def _waivable(contract: Contract, name: str, where: str | None) -> Rule:
    rules = {rule.id: rule for rule in rules_of(contract)}
    if name not in rules:
        raise UsageError(f"{contract.name} has no rule '{name}'.{did_you_mean(name, rules)}")
    rule = rules[name]
    if rule.severity == "block":
        raise UsageError(f"{name} has severity block, so it cannot be waived. The data must be corrected.")
    if rule.severity != "waivable":
        raise UsageError(f"{name} has severity {rule.severity}, which blocks nothing, so it needs no waiver.")
    if where is not None:
        if not rule.check.judges_rows:
            raise UsageError(f"{name} judges the whole batch, so its waiver cannot be narrowed to rows.")
        try:
            if (condition := sql.expression(where)).tables or condition.uses("now"):
                raise sql.SqlError("It may read only the row's own columns.")
            check_sql(contract, checks.Filtered(where), {})
        except sql.SqlError as error:
            raise UsageError(f"The waiver's condition cannot be used: {error}") from None
    return rule


def _fails(decided: Decided, rule: str) -> bool:
    return any(fault.id == rule and fault.status in ("failed", "waived") for fault in decided.faults)


def _failed_rows(decided: Decided, rule: str) -> int:
    return next(fault.failed_rows for fault in decided.faults if fault.id == rule)


def _target(gate: Gate, contract: Contract, key: str, rule: str, generation: str | None) -> Decided:
    """The verdict whose failure is waived: the named generation's last, or else the partition's."""
    ledger, dataset = gate.store.ledger, contract.dataset
    hint = f"See: gate show {command_target(contract, key)}"
    if generation:
        built = ledger.last(dataset, Built, subject=generation)
        if built is None or built.partition != key:
            raise UsageError(f"There is no generation {generation} of that partition. {hint}")
        verdicts = [*ledger.find(dataset, Decided, partition=key), *ledger.find(dataset, Rechecked, partition=key)]
        last = next((each for each in verdicts if each.generation == generation and _fails(each, rule)), None)
    else:
        last = gaps.refusals(gate.store, contract).get(key) or ledger.last(dataset, Decided, partition=key)
    if last is None or not _fails(last, rule):
        raise UsageError(f"{rule} did not fail in the last audit, so there is nothing to waive. {hint}")
    return last


@translate_os_errors()
def revoke(gate: Gate, id: str, *, owner: str | None = None, reason: str | None = None) -> Revoked:
    """End a waiver. What was released under it stays served, and `status` says so."""
    ledger = gate.store.ledger
    dataset = ledger.dataset_of(Waived, id)
    waiver = ledger.last(dataset, Waived, subject=id) if dataset else None
    if dataset is None or waiver is None:
        raise UsageError(f"There is no waiver {id}. See: gate status")
    with ledger.transaction():
        revoked = Revoked(at=gate.store.now(), id=id, partition=waiver.partition, owner=owner, reason=reason)
        return ledger.last(dataset, Revoked, subject=id) or ledger.append(dataset, revoked)
