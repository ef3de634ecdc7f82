"""Compare the rules that two contracts compile to, however each of them is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from gate_pipeline.common.text import first_and_more
from gate_pipeline.contract import checks
from gate_pipeline.contract.diff import strictness
from gate_pipeline.contract.diff.changes import Change, change
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import end_of_day
from gate_pipeline.contract.rules import Rule, rules_of

_SEVERITIES = ("warn", "quarantine", "waivable", "block")
_UNKNOWN = "which cannot be shown to be as strict"


@dataclass(frozen=True)
class RuleChanges:
    old: Contract
    new: Contract
    now: datetime

    def all(self) -> Iterator[Change]:
        # A target's rules come and go with it, and follow its columns and audience.
        before = {rule.id: rule for rule in rules_of(self.old) if rule.where != ("serve_to",)}
        after = {rule.id: rule for rule in rules_of(self.new) if rule.where != ("serve_to",)}
        added = [rule for name, rule in after.items() if name not in before]
        for rule in before.values():
            if successor := after.get(rule.id):
                yield from self._edits(rule, successor)
            elif successor := next((other for other in added if self._same_check(rule, other)), None):
                added.remove(successor)
                yield change("neutral", rule.id, f"renamed {successor.id}")
                yield from self._edits(rule, successor)
            else:
                yield from self._removal(rule)
        for rule in added:
            yield from self._addition(rule)

    def _same_check(self, old: Rule, new: Rule) -> bool:
        reworded = isinstance(old.check, checks.Prose) and old.expected != new.expected
        return not reworded and not strictness.check_moves(old.check, new.check, self.old, self.new)

    def _warns_through(self, contract: Contract, rule: Rule) -> date:
        """The last day on which the rule only warns. A `warn_until` that has passed is as good as none."""
        if rule.severity == "warn":
            return date.max
        return rule.warn_until if rule.warn_until and self.now < end_of_day(contract, rule.warn_until) else date.min

    def _blocks_today(self, rule: Rule) -> bool:
        """Whether a rule of the new contract can refuse anything today."""
        if isinstance(rule.check, checks.Prose):
            return False
        return isinstance(rule.check, checks.Unsupported) or self._warns_through(self.new, rule) == date.min

    def _removal(self, rule: Rule) -> Iterator[Change]:
        if isinstance(rule.check, checks.AudienceConfined) or rule.where == ("delivery",):
            return  # It goes with its audience, or its mode.
        check = rule.check
        if isinstance(check, checks.OnColumn) and not self.new.column(check.column):
            return  # It goes with its column.
        if isinstance(check, checks.Constraint) and check.name == "required":
            yield change("breaking", rule.id.removesuffix(".required"), "newly nullable")
        else:
            yield change("loosening", rule.id, f"removed (it expected {rule.expected})")

    def _addition(self, rule: Rule) -> Iterator[Change]:
        if isinstance(rule.check, checks.AudienceConfined) or rule.where == ("delivery",):
            return  # It comes with its audience, and no delivery can fail it; or with its mode, which needs approval.
        check = rule.check
        column = self.new.columns[int(rule.where[1])] if rule.where[:1] == ("schema",) else None
        # Files without a new column pass all of its rules. But rows that are set aside escape every other rule.
        if column and not self.old.column(column.name) and rule.severity != "quarantine":
            return
        if isinstance(check, checks.Constraint) and check.name == "required" and not check.path:
            # Whatever its severity, a file that lacks the column now fails schema.missing_columns.
            yield change("tightening", check.column, "was optional, and is now required")
        else:
            message = f"new rule ({self._severity_text(self.new, rule)}) that expects {rule.expected}"
            yield change("tightening", rule.id, message, at_once=self._blocks_today(rule))

    def _severity_text(self, contract: Contract, rule: Rule) -> str:
        through = self._warns_through(contract, rule)
        return rule.severity if through in (date.min, date.max) else f"{rule.severity} after {through}"

    def _edits(self, old: Rule, new: Rule) -> Iterator[Change]:
        severity_moves = strictness.lower_bound(_SEVERITIES.index(old.severity), _SEVERITIES.index(new.severity))
        severity_moves |= strictness.upper_bound(self._warns_through(self.old, old), self._warns_through(self.new, new))
        severity = f"{self._severity_text(self.old, old)} → {self._severity_text(self.new, new)}"
        yield from self._strictness_change(new, severity_moves, severity)
        tolerance = f"tolerance {old.tolerance or 'none'} → {new.tolerance or 'none'}"
        yield from self._strictness_change(new, strictness.allowance(old.tolerance, new.tolerance), tolerance)
        if moves := strictness.check_moves(old.check, new.check, self.old, self.new):
            yield from self._strictness_change(new, moves, _describe_edit(old, new))
        elif isinstance(new.check, checks.Prose) and old.expected != new.expected:
            yield change("neutral", new.id, "reworded")

    def _strictness_change(self, rule: Rule, moves: strictness.Moves, message: str) -> Iterator[Change]:
        if moves - {"tighter"}:
            yield change("loosening", rule.id, f"{message}, {_UNKNOWN}" if "unknown" in moves else message)
        elif moves:
            yield change("tightening", rule.id, message, at_once=self._blocks_today(rule))


def _describe_edit(old: Rule, new: Rule) -> str:
    before, after = old.check, new.check
    if isinstance(before, checks.Constraint) and isinstance(after, checks.Constraint) and after.name == "enum":
        gained = [value for value in after.value if value not in before.value]
        lost = [value for value in before.value if value not in after.value]
        parts = (("new values" if len(gained) > 1 else "new value", gained), ("no longer allows", lost))
        return " and ".join(f"{verb} {first_and_more(values, 20)}" for verb, values in parts if values)
    if isinstance(before, checks.PythonRule) and isinstance(after, checks.PythonRule) and old.expected == new.expected:
        return f"the code of {after.function} was edited ({before.code or 'not found'} → {after.code})"
    if old.expected != new.expected:
        return f"{old.expected} → {new.expected}"
    edits = ((key.rstrip("_"), value, vars(after).get(key)) for key, value in vars(before).items())
    return ", ".join(f"{key} {_format_value(was)} → {_format_value(now)}" for key, was, now in edits if was != now)


def _format_value(value: object) -> str:
    return f"[{first_and_more(list(map(str, value)), 20)}]" if isinstance(value, tuple) else str(value)
