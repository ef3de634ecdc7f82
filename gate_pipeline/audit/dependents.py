"""The warning that a parent's new generation drops keys to which served rows refer."""

from gate_pipeline.audit.measurement import Finding, verdict
from gate_pipeline.audit.scene import Scene, served_table
from gate_pipeline.contract import checks
from gate_pipeline.contract.lint import reference_problems
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.rules import Rule, counted, rules_of

RULE_ID = "references.dropped"


def dependents_rule(scene: Scene) -> Rule | None:
    """Its subject is other datasets' contracts, so no contract lists it, and it only warns."""
    if not _references(scene):
        return None
    expected = "to keep every key that another dataset refers to"
    return Rule(RULE_ID, checks.KeepsReferencedKeys(), expected, "warn", scene.contract.owner.team)


def _references(scene: Scene) -> list[tuple[Contract, checks.References]]:
    if scene.served is None or scene.served.replaced(scene.candidate.partition or "") is None:
        return []
    return [
        (child, rule.check)
        for child in scene.served.dependents()
        for rule in rules_of(child)
        if isinstance(rule.check, checks.References) and rule.check.dataset == scene.contract.dataset
    ]


def keeps_referenced_keys(scene: Scene, rule: Rule) -> Finding:
    served, contract = scene.store(), scene.contract
    replaced = served.replaced(scene.candidate.partition or "")
    assert replaced
    scene.require_whole({name.lower() for _, check in _references(scene) for name in check.to})
    orphans: dict[str, int] = {}
    for child, check in _references(scene):
        for problem in reference_problems(child, check, contract):
            return verdict(False, f"{child.name} can no longer refer to it. {problem}", "Mend the contracts: gate lint")
        key = ", ".join(map(quoted, check.to))
        before, after = served_table(contract, [replaced]), scene.relation(contract.dataset)
        dropped = f"SELECT {key} FROM ({before}) EXCEPT SELECT {key} FROM {after}"
        pairs = zip(check.columns, check.to, strict=True)
        same = " AND ".join(f"child.{quoted(name)} = dropped.{quoted(to)}" for name, to in pairs)
        rows = served_table(child, served.slices(child.dataset))
        [(count,)] = scene.engine.rows(
            f"SELECT count(*) FROM ({rows}) AS child SEMI JOIN ({dropped}) AS dropped ON {same}"
        )
        if count:
            orphans[child.name] = orphans.get(child.name, 0) + count
    found = ", ".join(f"{counted(count, 'served row')} of {name}" for name, count in orphans.items())
    message = f"it drops keys that are used by {found}" if found else "every key in use is kept"
    return verdict(not found, message, f"See them with: gate audit {next(iter(orphans), '')}")
