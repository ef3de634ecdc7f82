"""`merge.conflict`: two changes that share a key and a sequence, and differ.

A delivery is compared with every merged delivery, not only with the table. Otherwise the order of arrival would decide
whether a tie is seen, and withdrawing a later change could bring one to light.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import hidden_columns
from gate_pipeline.audit.merged import PLACE, changes_sql
from gate_pipeline.audit.origins import origin_of_change
from gate_pipeline.audit.predicates import Predicate, batch_column, is_delete
from gate_pipeline.audit.rules.keys import possible_repeats
from gate_pipeline.audit.samples import declared_names
from gate_pipeline.common.redaction import display_value
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.message_columns import is_metadata
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted, sql_list
from gate_pipeline.contract.rules import placing_columns
from gate_pipeline.engines.relations import PART, ROW, Candidate, Slice
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.records.measurement import Finding

_TIES, _TIED, _CONFLICTS = "__gate_ties", "__gate_tied", "__gate_conflicts"
_FIX = "Send one of the two, or give the later change a higher sequence. If a merged one is wrong, correct that file."


def merged_deliveries(context: AuditContext) -> list[Slice]:
    """The candidate, and then the others that the table is made of."""
    own = context.candidate.slice
    merged = context.merged.deliveries if context.merged and context.served else ()
    return [own, *(other for other in merged if other.unit != own.unit)]


def conflict_predicate(context: AuditContext, check: checks.NoConflict) -> Predicate:
    """Find the candidate's rows that conflict, each with the first row that it differs from."""
    context.require_valid_columns(placing_columns(context.contract))
    contract, engine = context.contract, context.engine
    deliveries = merged_deliveries(context)
    identity = ", ".join(map(quoted, check.columns))
    own = f"SELECT {identity} FROM ({changes_sql(contract, deliveries[:1])})"
    theirs = f"SELECT {identity} FROM ({changes_sql(contract, deliveries[1:])})"
    engine.materialize(
        _TIES,
        f"SELECT * FROM ({possible_repeats(context, own, identity)}) GROUP BY ALL HAVING count(*) > 1"
        f" UNION SELECT * FROM ({theirs}) SEMI JOIN ({own}) USING ({identity})",
    )
    if engine.rows(f"SELECT count(*) FROM {_TIES}") == [(0,)]:
        return Predicate("FALSE")
    ties = f"(SELECT * FROM ({changes_sql(contract, deliveries)}) SEMI JOIN {_TIES} USING ({identity})) AS batch"
    lacking = _lacking_deliveries(context, deliveries, ties) if contract.source.cursor else {}
    content = _content_sql(contract, identity, lacking)
    engine.materialize(_TIED, f"SELECT {identity}, {PLACE}, {content} AS __gate_content FROM {ties}")
    # Any row differs from one of two different ones, so a tie of many rows need not be joined with itself.
    versions = (
        f"SELECT {identity}, __gate_content, min({PLACE}) AS __gate_first FROM {_TIED}"
        f" GROUP BY {identity}, __gate_content"
        f" QUALIFY row_number() OVER (PARTITION BY {identity} ORDER BY __gate_first) <= 2"
    )
    texts = ", ".join(f"CAST(tied.{quoted(name)} AS VARCHAR)" for name in check.columns)
    engine.materialize(
        _CONFLICTS,
        f"SELECT tied.{PLACE} AS place, min(other.__gate_first) AS other, any_value([{texts}]) AS texts"
        f" FROM {_TIED} AS tied JOIN ({versions}) AS other USING ({identity})"
        f" WHERE tied.{PLACE}.delivery = 0 AND tied.__gate_content IS DISTINCT FROM other.__gate_content"
        f" GROUP BY tied.{PLACE}",
    )
    accepted = sql_list(index for index, part in enumerate(context.manifest.parts) if not part.quarantined)
    same = f"[{accepted}][found.place.file + 1] = batch.{PART} AND found.place.nth = batch.{ROW}"
    return Predicate(f"EXISTS (SELECT 1 FROM {_CONFLICTS} AS found WHERE {same})")


def _candidate_at(context: AuditContext, deliveries: Sequence[Slice], index: int) -> Candidate:
    return context.merged.candidate_of(deliveries[index]) if context.merged and index else context.candidate


def _lacking_deliveries(context: AuditContext, deliveries: Sequence[Slice], ties: str) -> dict[str, list[int]]:
    """By column, the deliveries with a tied row that lack it: it was not yet declared, or the query did not give it."""
    lacking = defaultdict(list)
    for (index,) in context.engine.rows(f"SELECT DISTINCT {PLACE}.delivery FROM {ties}"):
        manifest = _candidate_at(context, deliveries, index).manifest
        stored = {name for name, _ in manifest.layout}
        for name, _ in layout_of(context.contract):
            if name not in stored or all(name in file.absent for file in manifest.files):
                lacking[name].append(index)
    return lacking


def _content_sql(contract: Contract, identity: str, lacking: Mapping[str, Sequence[int]]) -> str:
    """What a change would do to the table. All deletes do the same.

    A cursor reads unchanged rows again, and one that has only gained or lost a column is still the same change. So a
    row of a delivery `lacking` a column takes the value of the first row in its tie that has it.
    """

    def value(name: str) -> str:
        if name not in lacking:
            return batch_column(name)
        lacks = f"{PLACE}.delivery IN ({sql_list(lacking[name])})"
        known = f"first_value({batch_column(name)}) OVER (PARTITION BY {identity} ORDER BY {lacks}, {PLACE})"
        return f"CASE WHEN {lacks} THEN {known} ELSE {batch_column(name)} END"

    source = contract.source
    # A change that is sent twice is the same change, at whatever offset it comes.
    compared = [each for each in layout_of(contract) if not (source.topic and is_metadata(each[0], source.envelope))]
    values = [value(name) for name, _ in compared] or ["TRUE"]
    # SQL takes 0.0 and -0.0 for equal, and a reader can tell them apart.
    values += [f"CAST({value(name)} AS VARCHAR)" for name, kind in compared if "DOUBLE" in kind]
    fields = ", ".join(f"v{index} := {each}" for index, each in enumerate(values))
    return f"CASE WHEN NOT {is_delete(contract)} THEN struct_pack({fields}) END"


def conflict_finding(context: AuditContext, check: checks.NoConflict, failed: int, tested: int) -> Finding:
    """The failure, once `conflict_predicate` has found some."""
    contract, engine = context.contract, context.engine
    deliveries = merged_deliveries(context)
    hidden = hidden_columns(context)
    names = declared_names(contract, check.columns)
    samples = []
    select = f"SELECT place, other, texts FROM {_CONFLICTS} ORDER BY place LIMIT {max(contract.samples, 1)}"
    for *places, texts in engine.rows(select):
        own, other = (origin_of_change(engine, _candidate_at(context, deliveries, at["delivery"]), at) for at in places)
        note = f"differs from {other.place}"
        # Every result of a query has the same file name.
        if other.file == own.file and (index := places[1]["delivery"]):
            note += f" of {deliveries[index].delivery}"
        values = {name: display_value(text, name in hidden) for name, text in zip(names, texts, strict=True)}
        samples.append(own.model_copy(update={"values": values, "note": note}))
    first = samples[0]
    return Finding(
        status="failed",
        message=f"{plural(failed, 'row')} tied with a different one: {first.place} {first.note}",
        fix=_FIX,
        failed_rows=failed,
        tested_rows=tested,
        samples=tuple(samples[: contract.samples]),
    )
