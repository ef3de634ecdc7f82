"""The gate as docs/ describes it, in plain Python. It imports nothing of the package, and is never told a verdict."""

import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.whole_gate.project import LARGE, LINES, ORDERS, Terms


class Version(NamedTuple):
    """A landing, numbered from 1, and the terms that it was judged by."""

    landing: int
    terms: Terms


@dataclass
class Unit:
    """What happened to one partition or delivery."""

    #: The rows of each landing, with any amendment.
    landings: list = field(default_factory=list)
    #: The rows of each landing's file.
    files: list = field(default_factory=list)
    ever_served: set = field(default_factory=set)
    rolled_back: set = field(default_factory=set)
    #: The landings that retention may have removed.
    expired: set = field(default_factory=set)
    #: The terms under which the served landing last passed. It is not judged by those again.
    passed_under: Terms | None = None
    barred: int = 0
    refused: bool = False


@dataclass
class Dataset:
    terms: Terms
    units: dict
    approved: bool = True
    #: The terms that it last ran under.
    active: Terms | None = None
    #: The terms of its last release, which say what columns the table has.
    released: Terms | None = None
    served: dict = field(default_factory=dict)
    erased: frozenset = frozenset()
    #: When each waiver ends, by what it covers.
    waivers: dict = field(default_factory=dict)

    def landed(self, unit, landing):
        return [row for row in self.units[unit].landings[landing - 1] if row.who not in self.erased]

    def accepted(self, unit, version):
        return [row for row in self.landed(unit, version.landing) if row.status in version.terms.statuses]

    def latest(self, unit):
        return Version(len(self.units[unit].landings), self.terms)

    def waiver_scope(self, unit, version):
        """A waiver is of one rule as it is defined, on one generation."""
        return (unit, version.landing, version.terms.shape, self.terms.limit, len(self.landed(unit, version.landing)))

    @property
    def has_release(self):
        """A withdrawal is a release too, even of a delivery that was never served."""
        return bool(self.released) or any(history.barred for history in self.units.values())

    def is_over_limit(self, rows):
        return any(row.amount > self.terms.limit for row in rows)

    def serves(self, unit, version):
        served = self.served.get(unit)
        return served is not None and (served.landing, served.terms.shape) == (version.landing, version.terms.shape)

    def is_settled(self, unit):
        """Whether its latest landing is served, and has passed the terms that are in force."""
        history = self.units[unit]
        return self.serves(unit, self.latest(unit)) and history.passed_under == self.terms and not history.refused

    def is_barred(self, unit):
        """Whether a rollback keeps its latest landing, or those very bytes, from being published."""
        history, served = self.units[unit], self.served.get(unit)
        if served and served.landing == len(history.landings):
            return False
        if len(history.landings) <= history.barred:
            return True
        taken_out = [history.landings[number - 1] for number in history.rolled_back]
        return history.landings[-1] in taken_out and not (
            served and history.landings[served.landing - 1] == history.landings[-1]
        )


class Model:
    def __init__(self, plan, terms, now):
        self.plan, self.now = plan, now
        self.datasets = {name: Dataset(terms[name], {unit: Unit() for unit in plan.units}) for name in plan.members}
        #: The derived dataset's rows, once it has a release.
        self.summary = None
        #: For each partition of a group, the landings that its members served together, oldest first.
        self.together = {unit: [] for unit in plan.units}
        #: The reason of the last rollback, which is not carried out twice.
        self.last_rollback = None

    def copy(self):
        return pickle.loads(pickle.dumps(self))

    def table(self, name, served=None):
        """The rows that are served, each with its unit."""
        dataset = self.datasets[name]
        rows = self._changes(dataset, dataset.served if served is None else served)
        if self.plan.mode != "merge":
            return rows
        newest = {row.who: (unit, row) for unit, row in sorted(rows, key=lambda each: each[1].seq)}
        return [(unit, row) for unit, row in newest.values() if row.status != "gone"]

    def land(self, name, unit, rows):
        self._activate(name)
        history = self.datasets[name].units[unit]
        if history.files[-1:] != [rows]:
            history.files.append(rows)
            history.landings.append(rows)

    def amend(self, name, unit, rows):
        history = self.datasets[name].units[unit]
        if history.landings[-1] != rows:
            history.files.append(history.files[-1])
            history.landings.append(rows)

    def run(self, units):
        """Run the latest landings of these units, of every member, for one release. Returns whether they passed."""
        self._activate(*self.datasets)
        for unit in filter(self.datasets[ORDERS].is_barred, units):
            self.datasets[ORDERS].units[unit].refused = False  # It is again as the rollback left it.
        if not (candidates := self._candidates(units)):
            return False
        served = {unit: version.landing for unit, version in self.datasets[ORDERS].served.items()}
        is_new = {unit: served.get(unit) != version.landing for unit, version in candidates[ORDERS].items()}
        passed = not any(self._is_held(unit, units) for unit in units) and self._release(candidates)
        for unit in units:
            self.datasets[ORDERS].units[unit].refused = is_new[unit] and not passed
        return passed

    def rebuild(self, name, unit):
        """Run what the unit serves, as a range does at its end if an edit has left the table outdated."""
        dataset = self.datasets[name]
        if unit in dataset.served and (candidates := self._candidates([unit], name)):
            self._release(candidates)

    def may_rebuild(self, name):
        dataset = self.datasets[name]
        return bool(dataset.served) and bool(self._outdated(dataset) or dataset.released.shape != dataset.terms.shape)

    def roll_back(self, name, unit, reason):
        """Serve the landing before the served one. Returns whether that was done."""
        if reason == self.last_rollback:
            return True
        targets = self.rollback_targets(name, unit)
        if not targets:
            return False
        before = {member: self.datasets[member].served[unit].landing for member in targets}
        self._activate(name)
        # The other members take part under the terms that they last ran under.
        on_disk = {member: dataset.terms for member, dataset in self.datasets.items()}
        for dataset in self.datasets.values():
            dataset.terms = dataset.active
        judged_by = {member: self.datasets[member].units[unit].passed_under for member in targets}
        passed = self._release({each: {unit: Version(targets[each], self.datasets[each].terms)} for each in targets})
        for member, dataset in self.datasets.items():
            dataset.terms = on_disk[member]
        if not passed:
            return False
        for member in targets:
            if targets[member] != before[member]:
                self._bar(member, unit, before[member])
            else:  # A member that stays is judged only by its rules on the others.
                self.datasets[member].units[unit].passed_under = judged_by[member]
        self.last_rollback = reason
        return True

    def rollback_targets(self, name, unit):
        """By member, the landing that a rollback would go to. Empty if there is none."""
        dataset = self.datasets[name]
        history, served = dataset.units[unit], dataset.served.get(unit)
        if not served or (self.plan.by_delivery and history.refused and len(history.landings) > served.landing):
            return {}
        earlier = [number for number in history.ever_served - history.rolled_back if number < served.landing]
        if not earlier:
            return {}
        rows = history.landings[max(earlier) - 1]
        beside = [each for each in self.together[unit] if history.landings[each[name] - 1] == rows]
        targets = beside[-1] | {name: max(earlier)}
        were_rolled_back = (targets[member] in self.datasets[member].units[unit].rolled_back for member in targets)
        return {} if any(were_rolled_back) else targets

    def withdraw(self, name, unit, reason):
        """Serve nothing for the unit, in every member. Returns whether that was done."""
        if reason == self.last_rollback:
            return True
        dataset = self.datasets[name]
        history = dataset.units[unit]
        if unit not in dataset.served:
            if not (self.plan.by_delivery and len(history.landings) > history.barred):
                return False
        elif self.plan.mode == "merge":
            rest = {other: version for other, version in dataset.served.items() if other != unit}
            if not self._merged_table_passes(rest, ()):
                return False
            if rest and dataset.terms.shape == dataset.released.shape:
                dataset.released = dataset.terms
        for member, each in self.datasets.items():
            served = each.served.pop(unit, None)
            self._bar(member, unit, served and served.landing)
        self.last_rollback = reason
        return True

    def waive(self, name, unit, until):
        dataset = self.datasets[name]
        dataset.waivers[dataset.waiver_scope(unit, dataset.latest(unit))] = until

    def erase(self, name, who):
        self.datasets[name].erased |= {who}
        if name == ORDERS and self.summary:
            self.summary = [row for row in self.summary if row.who != who]

    def derive(self):
        """Run the derived dataset. Returns whether its input serves anything."""
        if self.datasets[ORDERS].served:
            self.summary = [row for _, row in self.table(ORDERS) if row.amount >= LARGE]
        return bool(self.datasets[ORDERS].served)

    def expire(self):
        """Note what is not served, as the retention period passes."""
        for dataset in self.datasets.values():
            for unit, history in dataset.units.items():
                served = dataset.served.get(unit)
                history.expired |= set(range(1, len(history.landings) + 1)) - {served and served.landing}

    def _activate(self, *names):
        for dataset in (self.datasets[name] for name in names):
            if dataset.approved:
                dataset.active = dataset.terms

    def _candidates(self, units, rebuilt=None):
        """What each member brings for the units. None if one has nothing to bring."""
        candidates = {name: {} for name in self.datasets}
        for name, dataset in self.datasets.items():
            for unit in units:
                if name != rebuilt and dataset.units[unit].landings and not dataset.is_barred(unit):
                    candidates[name][unit] = dataset.latest(unit)
                elif (name == rebuilt or self.plan.grouped) and unit in dataset.served:
                    candidates[name][unit] = Version(dataset.served[unit].landing, dataset.terms)
                else:
                    return None
        return candidates

    def _bar(self, name, unit, removed):
        history = self.datasets[name].units[unit]
        history.rolled_back |= {removed} - {None}
        history.barred, history.refused = len(history.landings), False

    def _is_held(self, unit, together):
        dataset = self.datasets[ORDERS]
        if not self.plan.holds or unit in dataset.served:
            return False
        earlier = self.plan.units[: self.plan.units.index(unit)]
        return any(dataset.units[other].refused for other in earlier if other not in together)

    def _release(self, candidates):
        """Serve the candidates, and rebuild what an edit has outdated, if every one of them passes."""
        judged = {name: self._outdated(self.datasets[name]) | own for name, own in candidates.items()}
        after = {name: self.datasets[name].served | own for name, own in judged.items()}
        new = {
            name: {unit: version for unit, version in own.items() if not self.datasets[name].serves(unit, version)}
            for name, own in judged.items()
        }
        verdicts = [self._passes(name, judged[name], new, after) for name in judged]
        if not all(verdicts):
            return False
        for name, dataset in self.datasets.items():
            dataset.served |= new[name]
            if new[name] or (self.plan.mode == "merge" and dataset.released.audience != dataset.terms.audience):
                dataset.released = dataset.terms
            for unit, version in new[name].items():
                dataset.units[unit].ever_served.add(version.landing)
                dataset.units[unit].passed_under = dataset.terms
                dataset.units[unit].expired.discard(version.landing)
        for unit in {unit for own in new.values() for unit in own}:
            self.together[unit].append({name: own[unit].landing for name, own in after.items()})
        return True

    def _outdated(self, dataset):
        """The served units that must be rebuilt for another type or audience."""
        terms = dataset.terms
        # A merged table's audience is made from the table, and not from its deliveries.
        needs_audience = terms.audience and self.plan.mode != "merge"
        return {
            unit: Version(version.landing, terms)
            for unit, version in dataset.served.items()
            if version.terms.decimal != terms.decimal or (needs_audience and version.terms.audience != terms.audience)
        }

    def _passes(self, name, judged, new, after):
        dataset = self.datasets[name]
        due = [unit for unit in judged if unit in new[name] or dataset.units[unit].passed_under != dataset.terms]
        failing = [unit for unit in due if not self._own_rules_pass(name, unit, judged[unit], after[name])]
        if name == LINES:
            orders = {row.id for _, row in self.table(ORDERS, after[ORDERS])}
            units = {*due, *new[ORDERS], *(judged if new[ORDERS] else ())}
            orphans = [unit for unit, row in self.table(LINES, after[LINES]) if row.id not in orders]
            failing += units.intersection(orphans)
        if self.plan.mode == "merge" and due and not self._merged_table_passes(after[name], judged):
            failing = due
        for unit in set(due) - {*failing, *new[name]} if dataset.approved else ():
            dataset.units[unit].passed_under = dataset.terms
        return dataset.approved and not failing

    def _own_rules_pass(self, name, unit, version, served):
        dataset = self.datasets[name]
        rows = dataset.accepted(unit, version)
        if len(rows) < self.plan.min_rows or any(row.amount < 0 for row in rows):
            return False
        is_waived = dataset.waivers.get(dataset.waiver_scope(unit, version), self.now) > self.now
        is_merged = self.plan.mode == "merge" and all(dataset.serves(*each) for each in served.items())
        # Of a delivery that is merged already, a row that a later change has replaced fails no rule.
        counted = [row for row in rows if not is_merged or (unit, row) in self.table(name)]
        if dataset.is_over_limit(counted) and not is_waived:
            return False
        others = [row for _, row in self._changes(dataset, served)]
        if self.plan.mode == "merge":
            return not any(_conflict(row, other) for row in rows for other in others)
        ids = Counter(row.id for row in others)
        return name == LINES or not self.plan.unique or all(ids[row.id] == 1 for row in rows)

    def _merged_table_passes(self, served, judged):
        dataset, table = self.datasets[ORDERS], self.table(ORDERS, served)
        if self.plan.unique and len({row.id for _, row in table}) < len(table):
            return False
        before = self.table(ORDERS)
        revived = [(unit, row) for unit, row in table if unit not in judged and (unit, row) not in before]
        return not dataset.is_over_limit(
            row for unit, row in revived if served[unit].terms.limit != dataset.terms.limit
        )

    @staticmethod
    def _changes(dataset, served):
        return [(unit, row) for unit, version in served.items() for row in dataset.accepted(unit, version)]


def _conflict(one, other):
    return (
        (one.who, one.seq) == (other.who, other.seq)
        and one[:-1] != other[:-1]
        and {one.status, other.status} != {"gone"}
    )
