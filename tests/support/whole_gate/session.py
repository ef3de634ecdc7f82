"""One project, in a real store and in the model, and all that must hold of it after each step."""

import os
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

from gate_pipeline import GateError, UsageError, operations
from tests.support import processes
from tests.support.whole_gate import canaries, commands, readers
from tests.support.whole_gate.model import Model
from tests.support.whole_gate.project import GROUP, ORDERS, SUMMARY
from tests.support.whole_gate.readers import Reader

#: About how many writes each command that may be killed makes, in a project with one table.
_WRITES = {"run": 56, "range": 80, "rollback": 36, "withdraw": 20, "amend": 60, "erase": 70, "gc": 5, "compact": 20}
_WRITES |= {"derive": 55}
_MAY_REBUILD = ("range", "schedule", "amend")


class Session:
    def __init__(self, root, chance, plan, terms, servers, schema, kill_chance):
        self.root, self.chance, self.plan, self.servers, self.kill_chance = root, chance, plan, servers, kill_chance
        # Clean-up compares the clock with the files' times.
        self.model = Model(plan, terms, datetime.now(UTC).replace(microsecond=0))
        self.gate = commands.open_gate(root, lambda: self.model.now)
        self.readers = readers.Readers(root / "data/store/serving", schema, servers)
        self.files = canaries.StoredFiles(root)
        self.log = []
        self.counts = Counter()
        self.seen = {}
        self.verified = {}
        #: By dataset, the terms of its last run, unless they have been edited since.
        self.active = {}
        #: By dataset, the targets that a run has had to fill.
        self.filled = {name: set() for name in plan.members}
        #: The erased values that no stored byte may hold, and those that have come again since the last clean-up.
        self.forgotten, self.returned = set(), set()
        #: The rows that may be served although they exceed the limit, by `seq`, and the highest limit there ever was.
        self.waived, self.highest_limit = set(), max(each.limit for each in terms.values())

    def close(self):
        self.readers.close()
        self.files.close()

    def do(self, kind, call, *effects, ok=None, selects=None, may_fail=False):
        """Make a call, and apply each effect, which is one release at most, to the model. Then check everything.

        `ok` reads from the result whether it passed, which the last effect must have foreseen. `selects` reads further
        effects from it, for a command that chooses its own units. With `may_fail`, the gate may instead do nothing.
        """
        self._count(kind, call.args[1:])
        starts = [self.model]
        if effects and not (selects or may_fail) and kind in _WRITES:
            starts = self._interrupt(kind, call, _trail(self.model, effects, kind))
        result, error = self._call(call)
        assert not error or may_fail or ok, error
        effects += tuple(selects(result)) if selects and not error else ()
        outcomes = [_play(start, effects) for start in starts] + ([(self.model, False)] if may_fail else [])
        if kind in _MAY_REBUILD:
            outcomes = [(model, verdict) for start, verdict in outcomes for model in _with_rebuilds(start)]
        if ok:
            passed = not error and ok(result)
            outcomes = [each for each in outcomes if each[1] == passed]
            assert outcomes, f"passed is {passed}, which the model did not foresee: {error or _summary(result)}"
            self.counts["passed" if passed else "refused"] += 1
        self.check([model for model, _ in outcomes], error or _summary(result))
        return result

    def note(self, kind, *details):
        """A step that calls nothing, such as saving a file."""
        self._count(kind, details)
        self.check([self.model])

    def check(self, models, about=""):
        """Go on with the first of the models that every reader agrees with."""
        states = self._states()
        seen = self._read(states)
        wrong = [[each for each in seen if not self._agrees(model, each, seen[each])] for model in models]
        if all(wrong):
            reader = wrong[0][0]
            got, wanted = set(seen[reader]), set(readers.expected(models[0], reader))
            lines = [f"{[tuple(each) for each in wrong[0]]} differ after {about}"]
            lines += [f"  extra: {[value for _, value in row]}" for row in got - wanted]
            lines += [f"  lacks: {[value for _, value in row]}" for row in wanted - got]
            raise AssertionError("\n".join(lines))
        self.model = models[wrong.index([])]
        self._require_contract_kept(seen)
        for name in self.gate.store.ledger.datasets():
            if self.verified.get(name) != states[name]:
                self._require_verified(name, about)
        self.verified = states
        assert not self.files.leaks(self.forgotten - self.returned)

    def _require_verified(self, name, about):
        [verification] = operations.verify(self.gate, name)
        targets = self.model.datasets[name].terms.targets if name != SUMMARY else ()
        awaits_filling = any(target not in self.filled[name] for target in targets)
        problems = [each for each in verification.problems if not (awaits_filling and each.part == "target")]
        assert not problems, (problems, about)

    def _count(self, kind, details):
        self.log.append(f"{self.model.now:%d %H:%M} {kind} {details}".replace(str(self.root), ""))
        self.counts[kind] += 1
        self.counts["steps"] += 1
        self.model.now += timedelta(seconds=1)

    def _call(self, call):
        """The result, and the message of a refused request. Neither may show a classified value or a secret."""
        try:
            result, error = call(self.gate), None
        except UsageError as refusal:
            result, error = None, str(refusal)
        shown = [each.model_dump_json() for each in _flatten(result) if hasattr(each, "model_dump_json")]
        assert not canaries.leaks_in_text(f"{error} {shown}"), (error, shown)
        return result, error

    def _interrupt(self, kind, call, trail):
        """Perhaps make the call once in vain. Returns the models that the store may then be at."""
        changes = kind in ("gc", "compact", "erase") or _tables(trail[0]) != _tables(trail[-1])
        if changes and self.chance.random() < self.kill_chance:
            self._kill(kind, call)
        elif changes and any(self.filled.values()) and self.chance.random() < 0.1:
            self._call_during_outage(call)
        else:
            return trail[:1]
        seen = self._read(self._states())
        for reader, rows in seen.items():
            assert any(self._agrees(model, reader, rows) for model in trail), (reader, rows)
        for kind_of_reader in ("group view", "group versions"):
            group = {reader: rows for reader, rows in seen.items() if reader.kind == kind_of_reader}
            assert any(all(self._agrees(model, *each) for each in group.items()) for model in trail)
        assert not self.files.leaks(()), "a leak"
        if kind != "erase" and self.gate.store.ledger.datasets() and self.chance.random() < 0.2:
            tidy = self.chance.choice([operations.repair, operations.gc])
            self.log.append(f"  then {tidy.__name__}")
            tidy(self.gate)
        return trail

    def _kill(self, kind, call):
        nth = self.chance.randrange(_WRITES[kind])
        delay = self.chance.choice([0, self.chance.uniform(0, 0.02)])
        job = (commands.killed_during, call, self.root, self.model.now, nth, delay)
        ending = processes.finished(processes.with_environment, dict(os.environ), *job)
        self.log.append(f"  {ending} at write {nth} + {delay:.3f} s")
        self.counts["kills" if ending == processes.KILLED else "ended before their kill"] += 1

    def _call_during_outage(self, call):
        self.log.append("  with the targets down")
        self.counts["outages"] += 1
        with self.servers.down():
            try:
                call(self.gate)
            except GateError as error:
                assert re.search("BEHIND|catalog lake|bi:", str(error)), error
                assert not canaries.leaks_in_text(str(error))

    def _states(self):
        """By dataset, what differs if any of its files or events does. What has not changed is not read again."""
        files = self.files.scan()
        return {
            name: (self.gate.store.ledger.head(name), [file for file in files if name in file[0] or GROUP in file[0]])
            for name in (*self.plan.members, SUMMARY)
        }

    def _read(self, states):
        for reader in self._readers():
            if reader.kind == "postgres" or self.seen.get(reader, (None,))[0] != states[reader.dataset]:
                self.seen[reader] = (states[reader.dataset], self.readers.read(reader))
        return {reader: self.seen[reader][1] for reader in self._readers()}

    def _readers(self):
        for name, dataset in self.model.datasets.items():
            for kind in ("delta", "view"):
                yield from (Reader(kind, name), Reader(kind, name, for_audience=True))
            if self.plan.grouped:
                yield from (Reader("group view", name), Reader("group versions", name))
            yield from (Reader(kind, name, for_audience) for kind, for_audience in dataset.terms.targets)
        if self.plan.derived:
            yield from (Reader("delta", SUMMARY), Reader("view", SUMMARY))

    def _agrees(self, model, reader, rows):
        if rows == readers.expected(model, reader):
            return True
        if rows or reader.dataset == SUMMARY:
            return False
        if reader.kind in ("postgres", "iceberg"):
            return (reader.kind, reader.for_audience) not in self.filled[reader.dataset]
        return reader.for_audience and not model.datasets[reader.dataset].terms.audience

    def _require_contract_kept(self, seen):
        """What no edit allows is not served. This rests on the rows that were read, and not on the model."""
        for reader in (Reader("delta", name) for name in self.plan.members):
            rows = [dict(row) for row in seen[reader]]
            for row in rows:
                assert 0 <= float(row["amount"]) <= self.highest_limit or int(row["seq"]) in self.waived, row
                assert row["status"] in ("new", "odd", "gone"), row
            keys = ["who"] * (self.plan.mode == "merge") + ["id"] * (self.plan.unique and reader.dataset == ORDERS)
            for key in keys:
                assert len({row[key] for row in rows}) == len(rows), rows


def _with_rebuilds(model):
    """The model, and what it becomes if the gate then rebuilds outdated tables, from a unit of its own choice."""
    models = [model]
    for name in model.datasets:
        for start in [each for each in models if each.may_rebuild(name)]:
            for unit in start.datasets[name].served:
                models.append(start.copy())
                models[-1].rebuild(name, unit)
    return models


def _trail(model, effects, kind):
    """The model before the effects, and after each."""
    trail = [model]
    for effect in effects:
        trail.append(trail[-1].copy())
        effect(trail[-1])
    return trail[:-1] + _with_rebuilds(trail[-1]) if kind in _MAY_REBUILD else trail


def _play(model, effects):
    """The model after the effects, and the verdict of the last."""
    model = model.copy() if effects else model
    verdicts = [effect(model) for effect in effects]
    return model, verdicts[-1] if verdicts else None


def _tables(model):
    return [model.summary, *(dataset.served for dataset in model.datasets.values())]


def _flatten(result):
    for each in result if isinstance(result, list) else [result]:
        yield each
        yield from each.siblings if hasattr(each, "outcome") else ()


def _summary(result):
    reports = [getattr(each, "report", None) or each for each in _flatten(result)]
    return [
        (
            each.dataset,
            each.delivery or each.partition,
            each.outcome,
            each.reason,
            [(r.id, r.message) for r in each.rules if r.blocking],
        )
        for each in reports
        if hasattr(each, "outcome")
    ]
