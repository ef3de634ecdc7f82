"""Compare the rules that two contracts compile to, however each of them is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from gate_pipeline.contract import checks
from gate_pipeline.contract.diff import strictness
from gate_pipeline.contract.diff.changes import Change, change
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import day_through
from gate_pipeline.contract.rules import Rule, rules_of

_SEVERITIES = ("warn", "quarantine", "waivable", "block")
_UNKNOWN = "which cannot be shown to be as strict"


@dataclass(frozen=True)
class RuleChanges:
    old: Contract
    new: Contract
    now: datetime

    def all(self) -> Iterator[Change]:
        before, after = ({rule.id: rule for rule in rules_of(each)} for each in (self.old, self.new))
        added = [rule for name, rule in after.items() if name not in before]
        for rule in before.values():
            if successor := after.get(rule.id):
                yield from self._edited(rule, successor)
            elif successor := next((each for each in added if self._same_check(rule, each)), None):
                added.remove(successor)
                yield change("neutral", rule.id, f"renamed {successor.id}")
                yield from self._edited(rule, successor)
            else:
                yield from self._removed(rule)
        for rule in added:
            yield from self._added(rule)
        if (privacy := before.get("privacy.undeclared")) and privacy.severity != "warn":
            yield from self._exempted(after)

    def _same_check(self, old: Rule, new: Rule) -> bool:
        reworded = isinstance(old.check, checks.Prose) and old.expected != new.expected
        return not reworded and not strictness.moves_of(old.check, new.check, self.old, self.new)

    def _warns_through(self, contract: Contract, rule: Rule) -> date:
        """The last day on which the rule only warns. A `warn_until` that has passed is as good as none."""
        if rule.severity == "warn":
            return date.max
        return rule.warn_until if rule.warn_until and self.now < day_through(contract, rule.warn_until) else date.min

    def _bites(self, rule: Rule) -> bool:
        """Whether a rule of the new contract can refuse anything today."""
        if isinstance(rule.check, checks.Prose | checks.Unsupported):
            return isinstance(rule.check, checks.Unsupported)
        return self._warns_through(self.new, rule) == date.min

    def _removed(self, rule: Rule) -> Iterator[Change]:
        if isinstance(rule.check, checks.AudienceConfined):
            return  # It goes with its audience.
        check = rule.check
        if isinstance(check, checks.OnColumn) and not self.new.column(check.column):
            return  # It goes with its column.
        if isinstance(check, checks.Constraint) and check.name == "required":
            yield change("breaking", rule.id.removesuffix(".required"), "newly nullable")
        else:
            yield change("loosening", rule.id, f"removed (it expected {rule.expected})")

    def _added(self, rule: Rule) -> Iterator[Change]:
        if isinstance(rule.check, checks.AudienceConfined):
            return  # It comes with its audience, and no delivery can fail it.
        check, where = rule.check, rule.where
        column = self.new.columns[int(where[1])] if where[:1] == ("schema",) else None
        # Files without a new column pass all of its rules. But rows that are set aside escape every other rule.
        if column and not self.old.column(column.name) and rule.severity != "quarantine":
            return
        if isinstance(check, checks.Constraint) and check.name == "required" and not check.path:
            # Whatever its severity, a file that lacks the column now fails schema.missing_columns.
            yield change("tightening", check.column, "was optional, and is now required")
        else:
            message = f"new rule ({self._standing(self.new, rule)}) that expects {rule.expected}"
            yield change("tightening", rule.id, message, at_once=self._bites(rule))

    def _standing(self, contract: Contract, rule: Rule) -> str:
        through = self._warns_through(contract, rule)
        return rule.severity if through in (date.min, date.max) else f"{rule.severity} after {through}"

    def _edited(self, old: Rule, new: Rule) -> Iterator[Change]:
        force = strictness.floor(*(_SEVERITIES.index(rule.severity) for rule in (old, new)))
        force |= strictness.ceiling(self._warns_through(self.old, old), self._warns_through(self.new, new))
        yield from self._moved(new, force, f"{self._standing(self.old, old)} → {self._standing(self.new, new)}")
        tolerance = f"tolerance {old.tolerance or 'none'} → {new.tolerance or 'none'}"
        yield from self._moved(new, strictness.allowance(old.tolerance, new.tolerance), tolerance)
        if moves := strictness.moves_of(old.check, new.check, self.old, self.new):
            yield from self._moved(new, moves, _wording(old, new))
        elif isinstance(new.check, checks.Prose) and old.expected != new.expected:
            yield change("neutral", new.id, "reworded")
        named = {name for statement in new.check.statements() if statement.tables for name in statement.names}
        for column in self.new.columns:
            # In a subquery, a new column takes over a name that meant an alias or another table's column.
            if column.name.lower() in named and not self.old.column(column.name) and not moves:
                yield change("loosening", new.id, f"its SQL may now read the new column {column.name}, {_UNKNOWN}")

    def _moved(self, rule: Rule, moves: strictness.Moves, message: str) -> Iterator[Change]:
        if moves - {"tighter"}:
            yield change("loosening", rule.id, f"{message}, {_UNKNOWN}" if "unknown" in moves else message)
        elif moves:
            yield change("tightening", rule.id, message, at_once=self._bites(rule))

    def _exempted(self, rules: dict[str, Rule]) -> Iterator[Change]:
        """`privacy.undeclared` passes over a column that is classified or has an enum."""
        for column in self.new.columns:
            was, enum = self.old.column(column.name), rules.get(f"{column.name}.enum")
            leaks = enum and (enum.tolerance or not self._bites(enum))
            if (column.classified or leaks) and not (was and (was.classified or was.enum)):
                yield change("loosening", "privacy.undeclared", f"no longer looks in {column.name}")


def _wording(old: Rule, new: Rule) -> str:
    before, after = old.check, new.check
    if isinstance(before, checks.Constraint) and isinstance(after, checks.Constraint) and after.name == "enum":
        gained, lost = ([v for v in a.value if v not in b.value] for a, b in ((after, before), (before, after)))
        parts = ((f"new value{'s' * (len(gained) > 1)}", gained), ("no longer allows", lost))
        return " and ".join(f"{verb} {_listed(values)}" for verb, values in parts if values)
    if old.expected != new.expected:
        return f"{old.expected} → {new.expected}"
    edits = ((key.rstrip("_"), value, vars(after).get(key)) for key, value in vars(before).items())
    return ", ".join(f"{key} {_shown(was)} → {_shown(now)}" for key, was, now in edits if was != now)


def _listed(values: list[str]) -> str:
    return ", ".join(values[:20]) + (f" and {len(values) - 20:,} more" if len(values) > 20 else "")


def _shown(value: object) -> str:
    return f"[{_listed(list(map(str, value)))}]" if isinstance(value, tuple) else str(value)
