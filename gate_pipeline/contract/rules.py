"""Every rule that a contract implies, in the order that failures are best fixed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TypeVar

from gate_pipeline.common.text import first_and_more, plural
from gate_pipeline.contract import checks, message_columns, sql
from gate_pipeline.contract.cache import per_contract
from gate_pipeline.contract.columns import Column, RuleSettings, Shape
from gate_pipeline.contract.model import Contract, Declared, dataset_name
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.scalars import Severity, fraction
from gate_pipeline.files.digests import digest

T = TypeVar("T")

APPROVAL_RULE_ID = "contract.approved"
MESSAGE_RULE_ID = "message.readable"
CONFLICT_RULE_ID = "merge.conflict"
RULE_KINDS = (
    "assert",
    "unique",
    "references",
    "metric",
    "violations",
    "distribution",
    "reconcile",
    "python",
    "prose",
    "unsupported",
)
BOUNDS = ("minimum", "maximum", "equals")
#: The constraints on a value, each with what it expects.
CONSTRAINTS = {
    "required": "a value in every row",
    "pattern": "values that match {}",
    "enum": "one of {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "min_length": "a length of at least {}",
    "max_length": "a length of at most {}",
    "required_keys": "an object with the keys {}",
}
#: Other spellings that a map by constraint accepts.
CONSTRAINT_SYNONYMS = {"max_deviation": "deviation", "max_shrink": "shrink", "sla_hours": "sla"}


@dataclass(frozen=True)
class Rule:
    id: str
    check: checks.Check
    #: What it asks of the data, in words that follow "expected".
    expected: str
    severity: Severity
    owner: str
    tolerance: str | None = None
    warn_until: date | None = None
    consumer: str | None = None
    description: str | None = None
    #: Where the contract states it.
    where: KeyPath = ()

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the rule would judge differently."""
        return digest([self.check.kind, self.check.identity(), self.severity, self.tolerance])[:16]


def rules_of(contract: Contract) -> list[Rule]:
    return list(_compile(contract))


@per_contract
def _compile(contract: Contract) -> tuple[Rule, ...]:
    return tuple(_RuleCompiler(contract).all())


def datasets_read(contract: Contract) -> set[str]:
    """The other datasets that the contract's rules or source name."""
    named = {name for rule in rules_of(contract) for name in rule.check.datasets()}
    return (named | inputs_of(contract)) - {contract.dataset}


def references_to(contract: Contract, dataset: str) -> list[checks.References]:
    """The contract's references to a dataset, which may be its own."""
    stated = (rule.check for rule in rules_of(contract))
    return [check for check in stated if isinstance(check, checks.References) and check.dataset == dataset]


def inputs_of(contract: Contract) -> frozenset[str]:
    """The datasets that a derived dataset is built from."""
    return checks.OnQuery(contract.source.sql).datasets() if contract.source.sql else frozenset()


def placing_columns(contract: Contract) -> frozenset[str]:
    """The columns that say what a change does to a merged table, in lower case."""
    delivery = contract.delivery
    marking = sql.expression(delivery.delete_when).names if delivery.delete_when else frozenset()
    return marking | {name.lower() for name in delivery.identifying}


def kinds_of(declared: Declared) -> list[str]:
    return [kind for kind in RULE_KINDS if getattr(declared, "assert_" if kind == "assert" else kind) is not None]


def _setting_for(setting: T | Mapping[str, T] | None, constraint: str) -> T | None:
    if isinstance(setting, Mapping):
        return {CONSTRAINT_SYNONYMS.get(key, key): value for key, value in setting.items()}.get(constraint)
    return setting


def _one_line(text: str) -> str:
    return " ".join(text.split())


class _RuleCompiler:
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.team = contract.owner.team

    def all(self) -> Iterator[Rule]:
        contract = self.contract
        expected = "an approval of each edit that loosens the gate, breaks consumers or blocks at once"
        yield Rule(APPROVAL_RULE_ID, checks.ContractApproved(), expected, "block", self.team)
        yield from self._file_rules()
        if contract.source.sql:
            expected = "no refused or withdrawn partition among those that the query reads"
            yield Rule("inputs.complete", checks.InputsComplete(), expected, "warn", self.team)
        stated = list(self._message_rules())
        stated += [rule for index, column in enumerate(contract.columns) for rule in self._column_rules(column, index)]
        if by := contract.partitioned_by:
            expected = f"the partition's own {by} in every row that has one"
            where = ("partition", "by")
            stated.append(Rule("partition.value", checks.PartitionValue(by), expected, "block", self.team, where=where))
        stated += self._time_rules()
        stated += [self._declared_rule(declared, ("rules", index)) for index, declared in enumerate(contract.rules)]
        yield from stated
        yield from self._delivery_rules()
        if any(rule.severity == "quarantine" for rule in stated):
            limit = contract.max_quarantined
            expected = f"at most {limit} {'of the rows' if limit.endswith('%') else 'rows'} set aside"
            if contract.source.topic and limit.endswith("%") and fraction(limit):
                expected += ", or one message"
            yield Rule("quarantine.limit", checks.QuarantineLimit(limit), expected, "block", self.team)
        yield from self._volume_rules()
        for name in contract.audiences:
            expected = "only its listed columns, masks and rows in the file that it is served"
            confined = checks.AudienceConfined(name)
            yield Rule(f"audience.{name}", confined, expected, "block", self.team, where=("audiences", name))
        yield from self._target_rules()
        privacy = contract.privacy
        if privacy.severity != "ignore":
            check = checks.NothingPersonal(privacy.except_)
            expected = "no emails, card numbers, IBANs or phone numbers outside classified columns"
            yield Rule("privacy.undeclared", check, expected, privacy.severity, privacy.owner or self.team)

    def _file_rules(self) -> Iterator[Rule]:
        team = self.team
        yield Rule("file.readable", checks.Readable(), "files that can be read to the end", "block", team)
        yield Rule("file.suspicious", checks.NotSuspicious(), "no sign of merged or cut rows", "warn", team)
        yield Rule("schema.missing_columns", checks.ColumnsPresent(True), "every required column", "block", team)
        yield Rule("schema.absent_columns", checks.ColumnsPresent(False), "every optional column", "warn", team)
        if (severity := self.contract.extra_columns) != "ignore":
            yield Rule("schema.extra_columns", checks.NoExtraColumns(), "only declared columns", severity, team)

    def _message_rules(self) -> Iterator[Rule]:
        source, delivery, where = self.contract.source, self.contract.delivery, ("source", "topic")
        if not source.topic:
            return
        expected = "messages that can each be read as a row"
        yield Rule(MESSAGE_RULE_ID, checks.MessageReadable(), expected, "quarantine", self.team, where=where)
        if delivery.merges and source.envelope:
            expected = "no event that truncates the table"
            yield Rule("merge.truncated", checks.NotTruncated(), expected, "waivable", self.team, where=where)
        if (delivery.sequence or "").lower() == message_columns.OFFSET:
            expected = "all changes to a key on one partition of the topic, at rising offsets"
            yield Rule("merge.ordered", checks.OffsetsOrdered(), expected, "waivable", self.team, where=where)

    def _delivery_rules(self) -> Iterator[Rule]:
        delivery, where = self.contract.delivery, ("delivery",)
        if self.contract.source.topic:
            expected = "no offsets that the broker dropped before they were read"
            yield Rule("source.gap", checks.NoGap(), expected, "waivable", self.team, where=("source", "topic"))
        if delivery.mode == "append":
            expected = "bytes that no other delivery has brought"
            yield Rule("delivery.repeated", checks.NotRepeated(), expected, "waivable", self.team, where=where)
            if self.contract.partition:
                expected = "a partition for every row that is not set aside"
                yield Rule("partition.placed", checks.Placed(), expected, "block", self.team, where=where)
        if delivery.merges:
            expected = "no bytes that were rolled back under another name"
            yield Rule("delivery.repeated", checks.NotRepeated(), expected, "waivable", self.team, where=where)
            check = checks.NoConflict(delivery.identifying)
            expected = f"no two different rows with the same {' + '.join(delivery.identifying)}"
            yield Rule(CONFLICT_RULE_ID, check, expected, "block", self.team, where=where)
            expected = "no row to come back that fails a rule added since it was delivered"
            yield Rule("merge.revived", checks.RevivedRowsPass(), expected, "block", self.team, where=where)

    def _target_rules(self) -> Iterator[Rule]:
        """A rule for each value that a target could not hold. Of names and types, validation takes care."""
        contract = self.contract
        audiences = [
            contract.audiences.get(target.audience or "") for target in contract.serve_to if target.kind == "postgres"
        ]
        for name in (column.name for column in contract.columns if column.kind == "string"):
            filters = [
                audience.rows if audience else None
                for audience in audiences
                if audience is None or (name in audience.columns and audience.masks.get(name) not in ("hash", "redact"))
            ]
            if filters:
                check = checks.NoNul(where=filters[0] if len(set(filters)) == 1 else None, column=name)
                expected = "no NUL character, which PostgreSQL cannot hold"
                yield Rule(f"{name}.no_nul", check, expected, "block", self.team, where=("serve_to",))

    def _block_rule(
        self, name: str, block: RuleSettings, where: KeyPath, check: checks.Check, expected: str, default: Severity
    ) -> Rule:
        constraint = name.rpartition(".")[2]
        severity: Severity | None = _setting_for(block.severity, constraint)
        tolerance = _setting_for(block.tolerance, constraint)
        until = _setting_for(block.warn_until, constraint)
        if constraint == "type":
            # A value that is not of its type can never be served, whatever the rest of the column allows.
            if not isinstance(block.severity, dict) and severity != "quarantine":
                severity = None
            tolerance = tolerance if isinstance(block.tolerance, dict) else None
            until = until if isinstance(block.warn_until, dict) else None
        owner = block.owner or self.team
        return Rule(name, check, expected, severity or default, owner, tolerance, until, where=where)

    def _column_rules(self, column: Column, index: int) -> Iterator[Rule]:
        name = column.name
        where = ("schema", index)
        typed = checks.Typed(name, column.type)
        yield self._block_rule(f"{name}.type", column, where, typed, f"values of type {column.type}", "block")
        yield from self._constraint_rules(name, (), column, column, where)
        if column.unique:
            check, expected = self._unique_check((name,), column.unique is True, None)
            yield self._block_rule(f"{name}.unique", column, (*where, "unique"), check, expected, "block")
        if column.references:
            parent, _, key = column.references.partition(".")
            reference = checks.References(None, (name,), dataset_name(parent).lower(), (key or name,), ())
            expected = f"values found in {parent}.{key or name}"
            yield self._block_rule(f"{name}.references", column, (*where, "references"), reference, expected, "block")

    def _constraint_rules(
        self, column: str, path: tuple[str, ...], shape: Shape, block: RuleSettings, where: KeyPath
    ) -> Iterator[Rule]:
        for constraint, wording in CONSTRAINTS.items():
            given = getattr(shape, constraint)
            if given is None or given is False:
                continue
            value = given if isinstance(given, tuple) else (str(given),)
            expected = wording.format(first_and_more(value, 20))
            check = checks.Constraint(column, path, constraint, value)
            name = ".".join((column, *path, constraint))
            yield self._block_rule(name, block, (*where, constraint), check, expected, "block")
        for (step, child), (place, _) in zip(shape.children(), shape.places(), strict=True):
            # A nested value is judged like its parent unless it says otherwise.
            settings = {key: getattr(child, key) or getattr(block, key) for key in RuleSettings.model_fields}
            yield from self._constraint_rules(column, (*path, step), child, RuleSettings(**settings), (*where, *place))

    def _unique_check(self, columns: tuple[str, ...], whole_table: bool, where: str | None) -> tuple[checks.Check, str]:
        mode = self.contract.delivery.mode
        # Deliveries share a partition, so even a key of one partition must be compared with what is served.
        across = mode != "replace" or (whole_table and self.contract.accumulates)
        by_partition = mode == "append" and not whole_table and self.contract.partition is not None
        scope = "" if whole_table else " in the partition"
        if across and not by_partition:
            scope = " in the whole served table"
        return checks.Unique(where, columns, across, by_partition), f"each {' + '.join(columns)} only once{scope}"

    def _time_rules(self) -> Iterator[Rule]:
        partition = self.contract.partition
        if partition and partition.column:
            window = checks.Window(partition.column, partition.late_days)
            late = f", or up to {partition.late_days} days before it" if partition.late_days else ""
            expected = f"{partition.column} within the partition{late}"
            yield self._block_rule("partition.window", partition, ("partition", "column"), window, expected, "block")
        freshness = self.contract.freshness
        if freshness and freshness.sla_hours:
            measured_by = freshness.measured_by or "ingested_at"
            means_landing = measured_by.lower().replace(" ", "") in ("ingested_at", "max(ingested_at)")
            if self.contract.column(measured_by):
                measured_by = f"max({quoted(measured_by)})"
            elif means_landing and not self.contract.column("ingested_at"):
                measured_by = ""
            expected = f"{measured_by or 'the landing'} at most {freshness.sla_hours:g} hours old"
            check = checks.Fresh(freshness.sla_hours, measured_by or None)
            yield self._block_rule("freshness.sla", freshness, ("freshness", "measured_by"), check, expected, "block")

    def _volume_rules(self) -> Iterator[Rule]:
        volume = self.contract.volume

        def rule(name: str, check: checks.Check, expected: str, default: Severity) -> Rule:
            return self._block_rule(f"volume.{name}", volume, ("volume",), check, expected, default)

        expected = f"at least {plural(volume.min_rows, 'row')}"
        yield rule("min_rows", checks.RowCount(minimum=volume.min_rows, maximum=None), expected, "block")
        if volume.max_rows is not None:
            expected = f"at most {plural(volume.max_rows, 'row')}"
            yield rule("max_rows", checks.RowCount(minimum=None, maximum=volume.max_rows), expected, "block")
        if share := volume.max_deviation:
            expected = f"a row count within {share} of the baseline"
            yield rule("deviation", checks.Deviation(share, volume.baseline), expected, "waivable")
        expected = f"at most {volume.max_shrink} fewer rows than it replaces"
        yield rule("shrink", checks.Shrink(volume.max_shrink), expected, "waivable")

    def _declared_rule(self, declared: Declared, where: KeyPath) -> Rule:
        check, expected = self._declared_check(declared)
        if declared.where:
            expected += f" where {_one_line(declared.where)}"
        teams = {consumer.name: consumer.team for consumer in self.contract.consumers}
        return Rule(
            declared.id,
            check,
            expected,
            declared.severity or ("warn" if declared.distribution else "block"),
            declared.owner or teams.get(declared.consumer or "") or self.team,
            declared.tolerance,
            declared.warn_until,
            declared.consumer,
            declared.description,
            (*where, kinds_of(declared)[0]),
        )

    def _declared_check(self, rule: Declared) -> tuple[checks.Check, str]:
        if rule.assert_:
            return checks.Assert(rule.where, rule.assert_), _one_line(rule.assert_)
        if rule.python:
            columns = rule.columns or ()
            expected = f"{rule.python}({', '.join(columns)}) to be true"
            return checks.PythonRule(rule.where, rule.python, columns, rule.code), expected
        if rule.unique:
            return self._unique_check(rule.unique, rule.scope != "partition", rule.where)
        if reference := rule.references:
            to = reference.to or reference.columns
            parent = dataset_name(reference.dataset).lower()
            check = checks.References(rule.where, reference.columns, parent, to, reference.except_)
            return check, f"{', '.join(reference.columns)} found in {reference.dataset} ({', '.join(to)})"
        if rule.metric:
            bounds = tuple((name, bound) for name in BOUNDS if (bound := getattr(rule, name)) is not None)
            words = {"minimum": "at least", "maximum": "at most", "equals": "equal to"}
            limits = " and ".join(f"{words[name]} {_one_line(bound)}" for name, bound in bounds)
            return checks.Metric(rule.metric, bounds), f"{_one_line(rule.metric)} to be {limits}"
        if distribution := rule.distribution:
            expected = f"{distribution.column} to shift by at most {distribution.max_shift} from the baseline"
            return checks.Distribution(distribution.column, distribution.max_shift, distribution.baseline), expected
        if reconcile := rule.reconcile:
            expected = f"{' and '.join(reconcile.engines)} to agree on {_one_line(reconcile.query)}"
            return checks.Reconciled(reconcile.query, reconcile.engines), expected
        if rule.prose:
            return checks.Prose(), _one_line(rule.prose)
        if rule.unsupported:
            return checks.Unsupported(rule.unsupported), _one_line(rule.unsupported)
        assert rule.violations
        return checks.Violations(rule.violations), f"no rows from {_one_line(rule.violations)}"
