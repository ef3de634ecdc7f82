"""What the audit of a change feed sees besides the delivery: the merged table, and the deliveries behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import placing_columns
from gate_pipeline.contract.units import unit_label
from gate_pipeline.engines import relations
from gate_pipeline.engines.relations import Candidate, Slice
from gate_pipeline.files.locations import Location
from gate_pipeline.records.manifest import Manifest, layout_of
from gate_pipeline.records.measurement import Finding, NoResult, skipped, unevaluated

#: Where a change lies: its delivery's place in a list, its data file's place in the delivery, and its row there.
PLACE = "__gate_place"


@dataclass(frozen=True)
class MergedTable:
    """The table that would be served."""

    #: Its files, or the finding that says why it was not made.
    result: Candidate | Finding
    #: The deliveries that it is made of, in order.
    deliveries: Sequence[Slice]
    #: Finds a delivery's manifest, which only a failure needs.
    candidate_of: Callable[[Slice], Candidate]
    #: The folders of the deliveries that lie in no store.
    outside_store: Sequence[Location] = ()
    #: If a merged delivery is being taken out: those that stay, by the contract that judged them.
    may_revive: Sequence[tuple[Contract, Sequence[Slice]]] = ()
    #: Whether the delivery is merged already. Then a row that a later change has replaced fails no row rule.
    only_served: bool = False

    @property
    def candidate(self) -> Candidate:
        if isinstance(self.result, Finding):
            raise NoResult(self.result)
        return self.result

    @property
    def folders(self) -> list[Location]:
        """What an engine must be allowed to read, besides the store."""
        own = [self.result.folder] if isinstance(self.result, Candidate) else []
        return [*own, *self.outside_store]

    def reason_to_skip(self, contract: Contract, candidate: Candidate, check: checks.Check) -> Finding | None:
        """Why a check is left out. The table is judged once, with its newest delivery or after a withdrawal alone."""
        if candidate.manifest.merged:
            return None if needs_no_delivery(contract, check) else skipped("a withdrawal brings no delivery to judge")
        newest = self.deliveries[-1].unit
        if newest != candidate.unit and needs_no_delivery(contract, check):
            return skipped(f"the merged table is judged with its newest delivery, {unit_label(newest)}")
        return None


def obstacle_to_merging(contract: Contract, delivery: Manifest) -> Finding | None:
    """Why a delivery cannot be merged at all: some change cannot be read, placed, or told from a delete."""
    if any(file.broken for file in delivery.files):
        return unevaluated("file.readable")
    identifying = {name.lower() for name in contract.delivery.identifying}
    if any(name.lower() in identifying for file in delivery.files for name in file.absent):
        return unevaluated("schema.missing_columns")
    mistyped = {name for part in delivery.parts if not part.quarantined for name in part.mistyped_counts}
    if placing := sorted(name for name in mistyped if name.lower() in placing_columns(contract)):
        return unevaluated(f"{placing[0]}.type")
    return None


def judges_table(contract: Contract, check: checks.Check) -> bool:
    """Whether a check is of the merged table's own rows or files, rather than of the delivery's."""
    if not contract.delivery.merges:
        return False
    if isinstance(check, checks.Reconciled):
        return any(contract.dataset in statement.tables for statement in check.statements())
    return check.judges_merged


def needs_no_delivery(contract: Contract, check: checks.Check) -> bool:
    """Whether a check can judge a merged table alone, such as the one that a withdrawal leaves."""
    tables = {table for statement in check.statements() for table in statement.tables}
    only_of_table = contract.dataset in tables and not tables & sql.OWN_TABLES
    return judges_table(contract, check) or (isinstance(check, checks.OnQuery) and only_of_table)


def changes_sql(contract: Contract, deliveries: Sequence[Slice]) -> str:
    """Every accepted row of the deliveries, with its PLACE."""

    def place_sql(places: list[tuple[int, int]]) -> str:
        indices, numbers = (relations.key_by_file(each) for each in zip(*places, strict=True))
        return f", struct_pack(delivery := {indices}, file := {numbers}, nth := file_row_number) AS {PLACE}"

    files = (
        (file, delivery.layout, (index, number))
        for index, delivery in enumerate(deliveries)
        for number, file in enumerate(delivery.files)
    )
    changes = relations.scan_keyed(files, layout_of(contract), place_sql)
    return changes or relations.empty_table(layout_of(contract), f", {{delivery: 0, file: 0, nth: 0}} AS {PLACE}")
