"""The warning that a parent's new generation drops keys to which served rows refer."""

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.references import reference_problems
from gate_pipeline.contract.rules import Rule, references_to
from gate_pipeline.engines.relations import served_table
from gate_pipeline.records.measurement import Finding, verdict

RULE_ID = "references.dropped"


def dependents_rule(context: AuditContext) -> Rule | None:
    """The rule, if a served dataset refers to this one. No contract lists it, so it only warns."""
    if not _references(context):
        return None
    expected = "to keep every key that served rows refer to"
    return Rule(RULE_ID, checks.KeepsReferencedKeys(), expected, "warn", context.contract.owner.team)


def _references(context: AuditContext) -> list[tuple[Contract, checks.References]]:
    if context.served is None or context.served.replaced(context.candidate.unit) is None:
        return []
    own = context.contract
    # Within the candidate, its own rule judges a self-reference. The other partitions are children like any other.
    children = [*context.served.dependents(), own] if own.accumulates else context.served.dependents()
    return [(child, check) for child in children for check in references_to(child, own.dataset)]


def keeps_referenced_keys(context: AuditContext, rule: Rule, check: checks.KeepsReferencedKeys) -> Finding:
    served = context.store()
    contract = context.contract
    replaced = served.replaced(context.candidate.unit)
    assert replaced
    references = _references(context)
    context.require_valid_columns({name.lower() for _, reference in references for name in reference.to})
    orphans: dict[str, int] = {}
    for child, reference in references:
        for problem in reference_problems(child, reference, contract):
            return verdict(False, f"{child.name} can no longer refer to it. {problem}", "Fix the contracts: gate lint")
        key = ", ".join(map(quoted, reference.to))
        before, after = served_table(contract, [replaced]), context.relation(contract.dataset)
        dropped = f"SELECT {key} FROM ({before}) EXCEPT SELECT {key} FROM {after}"
        pairs = zip(reference.columns, reference.to, strict=True)
        same = " AND ".join(f"child.{quoted(name)} = dropped.{quoted(to)}" for name, to in pairs)
        rows = served_table(child, context.others() if child is contract else served.slices(child.dataset))
        [(count,)] = context.engine.rows(
            f"SELECT count(*) FROM ({rows}) AS child SEMI JOIN ({dropped}) AS dropped ON {same}"
        )
        if count:
            orphans[child.name] = orphans.get(child.name, 0) + count
    users = ", ".join(f"{plural(count, 'served row')} of {name}" for name, count in orphans.items())
    message = f"it drops keys that are used by {users}" if users else "every key in use is kept"
    return verdict(not users, message, f"See them with: gate audit {next(iter(orphans), '')}")
