"""What an edit does to the parts that it leaves as they are: of its own contract, and of the datasets that read it.

A new column or a new order of columns changes how files are matched, what is searched for personal data, and what
SQL means. Each is free only where all of these are shown to stay as strict.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.text import letters_and_digits
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.diff import binding
from gate_pipeline.contract.diff.changes import Change, change
from gate_pipeline.contract.diff.entries import reordered
from gate_pipeline.contract.diff.settings import unknown_keys
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.contract.rules import Rule, inputs_of, rules_of
from gate_pipeline.contract.total_labels import listed_total_labels


@dataclass(frozen=True)
class Surroundings:
    """What a store knows beyond the two contracts."""

    #: The dataset's earlier contracts, whose columns its files may still hold.
    history: Sequence[Contract] = ()
    #: The contracts of the other datasets that read this one.
    readers: Sequence[Contract] = ()
    #: The contracts of the datasets that its `source.sql` reads.
    inputs: Sequence[Contract] = ()


@dataclass(frozen=True)
class SideEffects:
    old: Contract
    new: Contract
    surroundings: Surroundings

    @cached_property
    def added(self) -> list[Column]:
        return [column for column in self.new.columns if not self.old.column(column.name)]

    def all(self) -> Iterator[Change]:
        for column in self.added:
            yield from (change("loosening", column.name, message) for message in self._column_effects(column))
        if self.added or reordered(self.old, self.new):
            yield from self._layout_effects()
        yield from self._total_effects()
        yield from self._privacy_effects()
        yield from self._calendar_effects()

    def _column_effects(self, column: Column) -> Iterator[str]:
        spellings = _spellings(column)
        if similar := next((self._declared[key] for key in sorted(spellings) if key in self._declared), None):
            yield f"a file's column may be matched to it instead of {similar.name}"
        elif former := next((self._former[key] for key in sorted(spellings) if key in self._former), None):
            label = f" ({former.classification or 'classified'})" if former.classified else ""
            yield f"it may serve the values of the removed column {former.name}{label} again"
        if column.position:
            yield "its position may take a file's column that was read as another"
        if self.old.extra_columns == "block":
            yield "a file that has it was refused by extra_columns: block"
        if not any(each.required for each in self.old.columns):
            yield "no column is required, so a file with this column alone would pass"
        for parent in self.surroundings.inputs:
            if not column.classified and any(each.classified for each in parent.columns):
                yield f"it is not classified, and source.sql may fill it from a classified column of {parent.name}"

    @cached_property
    def _declared(self) -> dict[str, Column]:
        return _by_spelling([self.old])

    @cached_property
    def _former(self) -> dict[str, Column]:
        return _by_spelling(self.surroundings.history)

    def _layout_effects(self) -> Iterator[Change]:
        for key in unknown_keys(self.old):
            yield change("loosening", key, "it may depend on the number or the order of the columns")
        if self.old.source.header is False:
            yield change("loosening", "source.header", "the files have none, so their columns are matched by order")
        dataset = self.old.dataset
        yield from self._sql_effects(self.old, {"batch", "landed", dataset}, "")
        for reader in self.surroundings.readers:
            yield from self._sql_effects(reader, {dataset}, f"{reader.name}: ")

    def _sql_effects(self, contract: Contract, tables: set[str], prefix: str) -> Iterator[Change]:
        added = {column.name.lower() for column in self.added}
        edit = "once a column is added" if added else "once the columns are reordered"
        for subject, statement, reads, counts_rows in _statements(contract):
            if reads & tables and (doubt := binding.doubt(statement, tables, added, counts_rows)):
                yield change("loosening", prefix + subject, f"its SQL {doubt}, so it may mean something else {edit}")
        for rule in rules_of(contract):
            check = rule.check
            if isinstance(check, checks.References) and check.dataset in tables:
                for name in sorted(added & {name.lower() for name in check.to}):
                    yield change("loosening", prefix + rule.id, f"it refused every delivery for want of {name}")

    def _total_effects(self) -> Iterator[Change]:
        for column in self.new.columns:
            was = self.old.column(column.name)
            if listed_total_labels(column) - (listed_total_labels(was) if was else set()):
                yield change("loosening", column.name, "its enum lists a total's label, so such a row is now data")

    def _privacy_effects(self) -> Iterator[Change]:
        if self.old.privacy.severity in ("warn", "ignore"):
            return
        exempt = {name.lower() for name in self.new.privacy.except_}
        rules = {rule.id: rule for rule in rules_of(self.new)}
        for column in self.new.columns:
            skipped = column.classified or (column.enum and not _keeps_personal_out(column, rules))
            if was := self.old.column(column.name):
                searched_less = skipped and not (was.classified or was.enum)
            else:
                searched_less = skipped or column.name.lower() in exempt or not _searched_as_if_undeclared(column)
            if searched_less:
                yield change("loosening", "privacy.undeclared", f"no longer looks at all the text of {column.name}")

    def _calendar_effects(self) -> Iterator[Change]:
        was, now = self.old.partition, self.new.partition
        if not (was and was.grain and now) or (was.grain, self.old.timezone) != (now.grain, self.new.timezone):
            return  # Another grain or zone needs approval itself.
        before, after = Calendar(self.old), Calendar(self.new)
        if not before.covers(after):
            yield change("loosening", "partition", "it takes deliveries for partitions that it refused")
        if not after.covers(before) or set(now.except_) - set(was.except_):
            for reader in self.surroundings.readers:
                if self.old.dataset in inputs_of(reader):
                    message = f"it stops waiting for the partitions that {self.new.name} does not owe any more"
                    yield change("loosening", f"{reader.name}: source.sql", message)


def _statements(contract: Contract) -> Iterator[tuple[str, sql.Sql, frozenset[str], bool]]:
    """All of a contract's SQL: where it stands, the tables that it sees, and whether only its row count matters."""
    for rule in rules_of(contract):
        for statement in rule.check.statements():
            own_row = set() if isinstance(rule.check, checks.OnQuery) else {"batch"}
            yield rule.id, statement, statement.tables | own_row, isinstance(rule.check, checks.Violations)
    for name, audience in contract.audiences.items():
        if audience.rows:
            statement = sql.expression(audience.rows)
            yield f"audience.{name}", statement, statement.tables | {"batch"}, False
    if condition := contract.delivery.delete_when:
        yield "delivery.delete_when", sql.expression(condition), frozenset({"batch"}), False
    if contract.source.sql:
        statement = sql.query(contract.source.sql)
        yield "source.sql", statement, statement.tables, False


def _spellings(column: Column) -> set[str]:
    """The letters and digits of each of its names. Names that the reader could take for each other share one."""
    return {letters_and_digits(name) for name in (column.name, *column.aliases)}


def _by_spelling(contracts: Sequence[Contract]) -> dict[str, Column]:
    columns = [column for contract in contracts for column in contract.columns]
    columns.sort(key=lambda column: column.classified)  # Of two, the classified one is worth naming.
    return {spelling: column for column in columns for spelling in _spellings(column)}


def _searched_as_if_undeclared(column: Column) -> bool:
    """Whether personal text in the column is still found, or else fails its type. A number can hold a card number."""
    if column.aliases or column.coerce or column.format:
        return False
    return column.kind in ("string", "boolean", "date")


def _keeps_personal_out(column: Column, rules: Mapping[str, Rule]) -> bool:
    """Whether the column's enum, which stops the search, refuses all that the search would find."""
    enum = rules[f"{column.name}.enum"]
    firm = enum.severity == "block" and not enum.tolerance and not enum.warn_until
    return firm and all(mask_personal(value) == value for value in column.enum or ())
