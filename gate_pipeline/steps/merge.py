"""What a change feed adds to an audit: the table that the delivery would make, which is built before it is judged."""

from collections.abc import Sequence
from dataclasses import replace

from gate_pipeline.audit.merged import MergedTable, needs_no_delivery, obstacle_to_merging
from gate_pipeline.builder.merge import merge_failure
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, rules_of
from gate_pipeline.contract.units import unit_label
from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.records.evidence import Evidence, MergeRecord
from gate_pipeline.records.measurement import Finding, skipped, unevaluated
from gate_pipeline.store import generations, holds, merged_tables, rebuilds
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.merged_tables import Member
from gate_pipeline.store.store import Store


def merge_for_audit(
    store: Store, generation: Generation, others: Sequence[Generation], release: int
) -> tuple[MergedTable | None, MergeRecord | None]:
    """Merge the generation and the others into the release's table. A generation that is a table stands for itself."""
    contract = generation.contract
    if not contract.delivery.merges:
        return None, None
    group = [generation, *others]
    units = {each.event.partition for each in group}
    again = merged_tables.is_outdated(store, contract)
    incoming = [each.event for each in group]
    recipe = generation.event.recipe or merged_tables.recipe_with(store, contract.dataset, release, incoming, again)
    members = merged_tables.members_of(store, contract, recipe)
    held_by = holds.held_by(store, generation, others)
    result: Generation | Finding
    if generation.event.recipe:
        result = generation
    elif any(pointer.partition not in units for pointer in rebuilds.outdated_pointers(store, contract)):
        # The others are rebuilt for an edit only once it is approved. Until then they cannot be compared.
        members = [member for member in members if member.slice.unit in units]
        result = unevaluated(APPROVAL_RULE_ID)
    elif held_by:
        result = skipped(f"it is not merged while it waits for {unit_label(held_by)}")
    elif obstacle := _obstacle(contract, group, members):
        result = obstacle
    else:
        try:
            result = merged_tables.build_table(store, contract, recipe)
        except EngineError as error:
            result = merge_failure(error)
    only_served = not (recipe.added or recipe.without)
    if isinstance(result, Finding):
        record = MergeRecord(unmerged=result, held_by=held_by, only_served=only_served)
    else:
        record = MergeRecord(table=result.id, digests=result.event.digests, only_served=only_served)
    judged = result if isinstance(result, Finding) else result.candidate
    return replace(merged_tables.for_audit(store, contract, release, members, judged), only_served=only_served), record


def _obstacle(contract: Contract, group: Sequence[Generation], members: Sequence[Member]) -> Finding | None:
    """Why the audit of the group's first generation goes without the table."""
    if members[-1].generation != group[0].id:
        checks = (rule.check for rule in rules_of(contract) if not needs_no_delivery(contract, rule.check))
        if not any(contract.dataset in check.datasets() for check in checks):
            return skipped("none of its own rules reads the merged table")
    return next(filter(None, (obstacle_to_merging(contract, each.event.manifest) for each in group)), None)


def audited_table(store: Store, contract: Contract, evidence: Evidence) -> Generation | None:
    """The table that the evidence judged, if the ledger still has it with those very bytes."""
    record = evidence.merge
    table = generations.find_by_id(store, contract, record.table) if record and record.table else None
    return table if record and table and table.event.digests == record.digests else None


def has_its_table(store: Store, contract: Contract, evidence: Evidence) -> bool:
    """Whether the table that the evidence judged, if it judged one, is still stored as it was."""
    if evidence.merge is None or evidence.merge.table is None:
        return True
    table = audited_table(store, contract, evidence)
    return table is not None and generations.has_files(store, table)
