"""Everything that a team does to a project, chosen at random. Each action is one or a few steps of a `Session`."""

import json
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter, methodcaller

from gate_pipeline import Gate, operations
from tests.support import amendments
from tests.support.whole_gate import commands, readers
from tests.support.whole_gate.canaries import PEOPLE, person
from tests.support.whole_gate.commands import command
from tests.support.whole_gate.project import DAYS, LINES, ORDERS, SUMMARY, Row, contract, derived_contract, file_of
from tests.support.whole_gate.readers import Reader

SIGNED = {"owner": "ops", "reason": "agreed"}


class User:
    def __init__(self, session, schema):
        self.session, self.schema = session, schema
        self.chance, self.plan = session.chance, session.plan
        self.sequences = self.chance.sample(range(1000, 9999), 600)
        self.waivers, self.pins = [], []
        #: Earlier moments, each with a dataset and what it served then.
        self.past = []
        #: The attempts that can be replayed.
        self.attempts = []
        for name in self.plan.members:
            self._save_contract(name)
        if self.plan.derived:
            self._save(f"contracts/{SUMMARY}.yaml", derived_contract())

    @property
    def model(self):
        return self.session.model

    def act(self):
        if not self.session.active and not any(each.served for each in self.model.datasets.values()):
            return self.deliver()
        weights = {self.deliver: 20, self.deliver_several: 4, self.resend: 3}
        weights |= {self.run_again: 4, self.run_what_is_new: 3}
        weights |= {self.roll_back: 7, self.withdraw: 4, self.waive: 6, self.revoke: 1, self.amend: 8, self.edit: 9}
        weights |= {self.erase: 2, self.clean_up: 5, self.compact: 5, self.pin: 2, self.unpin: 1, self.damage: 1}
        weights |= {self.derive: 6, self.see_status: 6, self.read_the_past: 2, self.replay: 1, self.audit: 1}
        weights |= {self.show: 8, self.show_refusal: 10, self.acknowledge: 3, self.query: 5}
        weights |= {self.check_file: 5, self.preview: 4, self.try_contract: 1}
        [action] = self.chance.choices(list(weights), list(weights.values()))
        return action()

    # Deliveries

    def deliver(self):
        unit = self._any_unit()
        lacking = [name for name, dataset in self.model.datasets.items() if unit not in dataset.served]
        names = [name for name in self.plan.members if self.chance.random() < (0.9 if name in lacking else 0.6)]
        names = names or [ORDERS]
        for name in names[:-1]:
            self._offer(name, unit, self._new_rows(name, unit))
        self._deliver(names[-1], unit, self._new_rows(names[-1], unit))

    def resend(self):
        """Send bytes that have come before, unless they were amended or partly erased."""
        name, unit = self._any_member(), self._any_unit()
        dataset = self.model.datasets[name]
        history = dataset.units[unit]
        amended = [file for file, rows in zip(history.files, history.landings, strict=True) if file != rows]
        if files := [file for file in history.files if file not in amended]:
            self._deliver(name, unit, self.chance.choice(files))

    def run_again(self):
        if units := self._landed_units():
            self._run(self._any_member(), self.chance.choice(units))

    def deliver_several(self):
        units = (
            self.plan.units[: self.plan.units.index(self._any_unit()) + 1] if self.plan.by_delivery else self.plan.units
        )
        if len(units) == 1:
            return
        for unit in units:
            for name in self.plan.members:
                if not self.model.datasets[name].units[unit].landings or self.chance.random() < 0.5:
                    self._offer(name, unit, self._new_rows(name, unit))
            self._replace_expired(unit)
        atomic = self.chance.random() < 0.5 and not any(self._is_barred(unit) for unit in units)
        effects = [_running(units)] if atomic else [_running([unit]) for unit in units]
        if self.plan.by_delivery:
            call = command(commands.run_deliveries, ORDERS, units, atomic=atomic)
        elif self.plan.partitioning == "region":
            call = command(operations.backfill, self._any_member(), atomic=atomic, by={"region": units})
        else:
            call = command(operations.backfill, self._any_member(), DAYS[0], atomic=atomic)
        if atomic and self.plan.partitioning != "region":
            self.session.do("range", call, *effects)
        elif self.plan.holds or self.plan.partitioning == "region":
            self.session.do("range", call, selects=lambda reports: self._selected(reports, atomic))
        else:
            self.session.do("range", call, *effects)
        self._ran()

    def run_what_is_new(self):
        """As a schedule does. The gate chooses the units, which must include the one with a new file."""
        name, unit = self._any_member(), self._any_unit()
        self._offer(name, unit, self._new_rows(name, unit))
        for each in self.plan.units:
            self._replace_expired(each)
        reports = self.session.do("schedule", command(operations.backfill, name), selects=self._selected)
        assert unit in [self._unit_of(report) for report in reports]
        self._ran()

    def derive(self):
        if self.plan.derived:
            self.session.do("derive", command(Gate.run, SUMMARY), lambda model: model.derive(), ok=attrgetter("ok"))

    # Decisions

    def roll_back(self):
        choices = [(name, unit) for name in self.plan.members for unit in self._landed_units()]
        if not choices:
            return
        name, unit = self.chance.choice([each for each in choices if self.model.rollback_targets(*each)] or choices)
        targets = self.model.rollback_targets(name, unit)
        if not targets and self.chance.random() < 0.7:
            return
        expired = any(landing in self.model.datasets[each].units[unit].expired for each, landing in targets.items())
        reason = f"step {len(self.session.log)}"
        call = command(operations.rollback, name, owner="ops", reason=reason, **self.plan.naming(unit))
        effect = methodcaller("roll_back", name, unit, reason)
        self.session.do("rollback", call, effect, ok=attrgetter("ok"), may_fail=expired)

    def withdraw(self):
        if units := self._landed_units():
            name, unit, reason = self._any_member(), self.chance.choice(units), f"step {len(self.session.log)}"
            call = command(
                operations.rollback, name, owner="ops", reason=reason, withdraw=True, **self.plan.naming(unit)
            )
            self.session.do("withdraw", call, lambda model: model.withdraw(name, unit, reason), ok=attrgetter("ok"))

    def waive(self):
        name, unit = self._with_failing_rows(
            lambda row, terms: row.amount > terms.limit and row.status in terms.statuses
        )
        report = name and self._run(name, unit)
        if not report or report.outcome != "blocked" or not report.rule("amount.maximum").blocking:
            return
        until = self.model.now + timedelta(days=1)
        self.session.waived |= {row.seq for row in self.model.datasets[name].units[unit].landings[-1] if row.amount > 0}
        call = command(operations.waive, name, rule="amount.maximum", expires=until, **SIGNED, **self.plan.naming(unit))
        [waiver] = self.session.do("waive", call, lambda model: model.waive(name, unit, until))
        dataset = self.model.datasets[name]
        self.waivers.append((waiver.id, name, dataset.waiver_scope(unit, dataset.latest(unit)), until))
        self._run(name, unit)

    def acknowledge(self):
        refused = [unit for unit, history in self.model.datasets[ORDERS].units.items() if history.refused]
        if refused and not self.plan.grouped:
            naming = self.plan.naming(self.chance.choice(refused))
            # A delivery that is only held has no incident of its own.
            self.session.do(
                "ack", command(operations.acknowledge, ORDERS, owner="ops", **naming), may_fail=self.plan.holds
            )

    def revoke(self):
        if self.waivers:
            id, name, scope, until = self.waivers.pop()
            if self.model.datasets[name].waivers.get(scope) == until:
                self.session.do(
                    "revoke", command(operations.revoke, id), lambda model: model.datasets[name].waivers.pop(scope)
                )

    def amend(self):
        name, unit = self._with_failing_rows(_fails)
        report = name and self._run(name, unit)
        dataset = self.model.datasets[name] if name else None
        landed = dataset.landed(unit, dataset.latest(unit).landing) if report else []
        if report and self.plan.mode == "merge" and dataset.serves(unit, dataset.latest(unit)):
            if dataset.erased:  # The table that its attempt saw may be gone, and the export then refuses.
                return
            table = self.model.table(name)  # A row that a later change has replaced fails no rule.
            landed = [row for row in landed if (unit, row) in table or row.status not in dataset.terms.statuses]
        if not (failing := {row.seq for row in landed if _fails(row, dataset.terms)}):
            return
        file = self.session.root / "fixes.jsonl"
        self.session.do("export", command(commands.export, name, file, **self.plan.naming(unit)))
        assert failing <= {int(json.loads(line)["seq"]) for line in file.read_text().splitlines()}
        amendments.edit(file, lambda row: {"amount": "7", "status": "new"} if int(row["seq"]) in failing else None)
        rows = tuple(
            row._replace(amount=7, status="new") if row.seq in failing else row
            for row in dataset.units[unit].landings[-1]
        )
        call = command(operations.amend, name, file=file, **SIGNED)
        amending = methodcaller("amend", name, unit, rows)
        if self.plan.holds:
            self.session.do("amend", call, amending, selects=self._selected)
        else:
            self.session.do("amend", call, amending, _running([unit]), ok=lambda reports: all(map(_all_ok, reports)))

    def edit(self):
        name = self._any_member()
        dataset = self.model.datasets[name]
        before = dataset.terms
        dataset.terms = replace(self.chance.choice(self._edits(before)), version=before.version + 1)
        self.session.highest_limit = max(self.session.highest_limit, dataset.terms.limit)
        was_active = self.session.active.pop(name, None)
        needs_approval = was_active and dataset.has_release and dataset.terms.limit != before.limit
        self._save_contract(name)
        self.session.note("edit", name, dataset.terms)
        if needs_approval and self.chance.random() < 0.4:
            self.model.datasets[name].approved = False
            self._deliver(name, unit := self._any_unit(), self._new_rows(name, unit))
            self.model.datasets[name].approved = True
            self.session.active.pop(name, None)
        if self.model.datasets[name].has_release:
            self.session.do("approve", command(operations.approve, name, **SIGNED))

    def erase(self):
        name = self._any_member()
        if not self.model.datasets[name].released:
            return
        who = person(name, self.chance.randrange(PEOPLE))
        call = command(operations.erase, name, "who", [who], **SIGNED)
        self.session.forgotten.add(who)
        self.session.returned.discard(who)
        self.past, self.attempts = [], []
        self.session.do("erase", call, lambda model: model.erase(name, who))

    # Upkeep

    def clean_up(self):
        if self.chance.random() < 0.3:
            self.model.now += timedelta(days=3)
            if self.plan.expires:
                self.model.expire()
                self.past = [each for each in self.past if each[:2] in [pin[1:] for pin in self.pins]]
                self.attempts = []
        else:
            self.model.now += timedelta(minutes=61)
        self.session.returned.clear()
        self.session.do("gc", command(operations.gc), _nothing)

    def compact(self):
        if self.plan.mode == "append" and self.model.datasets[ORDERS].released:
            self.session.do("compact", command(operations.compact, ORDERS), _nothing)

    def pin(self):
        name = self._any_member()
        if self.model.datasets[name].served:
            pinned = self.session.do("pin", command(operations.pin, name, **SIGNED))
            self.pins.append((pinned.id, *self._remember(name)))

    def unpin(self):
        if self.pins:
            id, *moment = self.pins.pop(0)
            self.past = [each for each in self.past if list(each[:2]) != moment]
            self.session.do("unpin", command(operations.unpin, id))

    def damage(self):
        """Delete the served files, as a VACUUM might. Verification must notice, and repair must bring them back."""
        name = self._any_member()
        if self.model.table(name):
            for file in (self.session.root / "data/store/serving" / name).rglob("*.parquet"):
                if "_delta_log" not in file.parts:
                    file.unlink()
            assert not operations.verify(self.session.gate, name)[0].ok
            self.session.do("repair", command(operations.repair, name))

    # Looking

    def see_status(self):
        name = self._any_member()
        [status] = self.session.do("status", command(operations.status, name))
        assert status.served_rows == len(self.model.table(name)), status
        assert status.synced, status
        if self.plan.mode != "merge":
            dataset = self.model.datasets[name]
            landed = sum(len(dataset.landed(unit, version.landing)) for unit, version in dataset.served.items())
            assert status.quarantined_rows == landed - status.served_rows, status
        if not self.plan.grouped:
            refused = {unit for unit, history in self.model.datasets[name].units.items() if history.refused}
            blocked = {each.label or None for each in status.blocked}
            assert refused <= blocked, status
            assert not any(self.model.datasets[name].is_settled(unit) for unit in blocked), status
        if self.model.table(name):
            self._remember(name)

    def show(self):
        name = self._any_member()
        dataset = self.model.datasets[name]
        if dataset.served:
            unit, version = self.chance.choice(list(dataset.served.items()))
            report = self.session.do("show", command(operations.show, name, served=True, **self.plan.naming(unit)))
            assert report.rows.accepted == len(dataset.accepted(unit, version)), report

    def show_refusal(self):
        refused = [unit for unit, history in self.model.datasets[ORDERS].units.items() if history.refused]
        if refused and not self.plan.grouped:
            naming = self.plan.naming(self.chance.choice(refused))
            assert not self.session.do("show", command(operations.show, ORDERS, **naming)).ok

    def check_file(self):
        """As a producer does before sending it. The rules on single rows must give the verdict of a run."""
        unit, terms = self._any_unit(), self.model.datasets[ORDERS].terms
        rows = self._new_rows(ORDERS, unit)
        file = self._save(f"given/trial.{self.plan.format}", file_of(rows, self.plan.format))
        call = command(commands.check_file, ORDERS, file, None if self.plan.by_delivery else unit)
        report = self.session.do("check", call)
        accepted = [row for row in rows if row.status in terms.statuses]
        assert report.rows.accepted == len(accepted), report
        if len({row.id for row in rows}) == len(rows):
            assert report.ok == (not any(_fails(row, terms) for row in accepted)), report

    def try_contract(self):
        """A trial on the history, which must change nothing, and refuse a landing with a negative amount."""
        name = self._any_member()
        dataset, before = self.model.datasets[name], self.session.verified
        if dataset.released:
            trial = self.session.do("trial", command(operations.trial, name))
            assert self.session.verified == before
            for tried in trial.landings:
                rows = dataset.landed(self._unit_of(tried), tried.landing)
                assert tried.outcome != "passed" or all(row.amount >= 0 for row in rows), tried

    def preview(self):
        """A dry run, which must change nothing."""
        name = self._any_member()
        if self.model.datasets[name].released:
            who = person(name, self.chance.randrange(PEOPLE))
            erasing = command(operations.erase, name, "who", [who], dry_run=True, **SIGNED)
            before = self.session.verified
            self.session.do("dry run", self.chance.choice([erasing, command(operations.gc, dry_run=True)]))
            assert self.session.verified == before

    def query(self):
        name = self._any_member()
        if self.model.datasets[name].released:
            table = self.session.do("query", command(operations.query, f"FROM {name}"))
            assert readers.comparable(table.to_pylist()) == readers.expected(self.model, Reader("delta", name))

    def read_the_past(self):
        if self.past:
            name, moment, rows = self.chance.choice(self.past)
            table = self.session.do("as of", command(operations.query, f"FROM {name}", as_of=moment))
            assert readers.comparable(table.to_pylist()) == rows

    def replay(self):
        if self.attempts:
            replayed = self.session.do("replay", command(operations.replay, *self.chance.choice(self.attempts)))
            assert replayed.same and replayed.same_bytes, replayed

    def audit(self):
        name = self._any_member()
        dataset = self.model.datasets[name]
        if dataset.served and name in self.session.active:
            reports = self.session.do("audit", command(operations.audit_served, name))
            passed = all(report.ok for report in reports)
            is_waived = any(until > self.model.now for until in dataset.waivers.values())
            if dataset.is_over_limit(row for _, row in self.model.table(name)) and not is_waived:
                assert not passed, reports
            # An erasure may leave too few rows, or orphans in the other member.
            may_fail = any(each.erased for each in self.model.datasets.values())
            rows = [row for unit, version in dataset.served.items() for row in dataset.landed(unit, version.landing)]
            if not (may_fail or any(_fails(row, dataset.terms) for row in rows)):
                assert passed, reports

    # The parts of actions

    def _deliver(self, name, unit, rows):
        if self.plan.from_source:
            self._offer(name, unit, rows)
            return self._run(name, unit)
        return self._run(name, unit, data=self._write_rows(name, unit, rows))

    def _offer(self, name, unit, rows):
        """Leave a file for the run that follows: at the source, or landed."""
        file = self._write_rows(name, unit, rows)
        if self.plan.from_source:
            self.session.note("drop", name, unit)
        else:
            self.session.do("land", command(Gate.land, name, data=file, **self.plan.naming(unit)))

    def _write_rows(self, name, unit, rows):
        self.session.log.append(f"  {name} {unit}: {[tuple(row[:6]) for row in rows]}")
        self.model.land(name, unit, rows)
        self.model.datasets[name].units[unit].expired.discard(len(self.model.datasets[name].units[unit].landings))
        self.session.returned |= {row.who for row in rows} & self.session.forgotten
        path = self.plan.source_path(name, unit)
        return self._save(path if self.plan.from_source else f"given/{path}", file_of(rows, self.plan.format))

    def _run(self, name, unit, **options):
        self._replace_expired(unit)
        call = command(Gate.run, name, **self.plan.naming(unit), **options)
        report = self.session.do("run", call, _running([unit]), ok=_all_ok)
        if report and report.outcome == "published":
            self.attempts.append((name, report.attempt))
        self._ran()
        return report

    def _ran(self):
        for name, dataset in self.model.datasets.items():
            self.session.active[name] = dataset.terms
            if dataset.released:
                self.session.filled[name] |= set(dataset.released.targets)

    def _replace_expired(self, unit):
        """Whether retention has removed a refused file is not modelled, so a new one comes if it could pass now."""
        for name, dataset in self.model.datasets.items():
            history = dataset.units[unit]
            if len(history.landings) in history.expired and len(history.landings) > history.barred:
                self._offer(name, unit, self._new_rows(name, unit))
            elif len(history.landings) in history.expired:  # The source still has it, so it may be stored again.
                self.session.returned |= {row.who for row in history.files[-1]} & self.session.forgotten

    def _selected(self, reports, atomic=False):
        units = list(dict.fromkeys(self._unit_of(each) for each in reports if not self._is_rebuild(each)))
        units = [unit for unit in units if unit in self.plan.units]
        return [_running(units)] if atomic else [_running([unit]) for unit in units]

    def _is_rebuild(self, report):
        """Whether it is of a served delivery that has a later landing."""
        history = self.model.datasets[ORDERS].units.get(report.delivery) if self.plan.by_delivery else None
        return bool(history and report.landing and report.landing < len(history.landings))

    def _unit_of(self, report):
        return report.delivery if self.plan.by_delivery else report.partition

    def _new_rows(self, name, unit):
        chance, place = self.chance, self.plan.units.index(unit)
        ids = [f"o{place}-{number}" for number in range(chance.randint(2, 3))]
        if name == LINES:
            ids = ids[: chance.choice([1, 1, 2, 2, 2, 3])]
        rows = []
        for id in ids:
            who, day = person(name, chance.randrange(PEOPLE)), chance.choice(DAYS[:2])
            status = "gone" if self.plan.mode == "merge" and chance.random() < 0.15 else "new"
            sequence = self.sequences.pop()
            rows.append(Row(id, who, day, chance.randint(1, 40), status, sequence, f"n{sequence}"))
        if chance.random() < 0.35 / len(self.plan.members) and rows[0].status == "new":
            rows[0] = self._spoil(name, rows[0])
        return tuple(rows)

    def _spoil(self, name, row):
        faults = [{"amount": -1}, {"amount": 60}, {"amount": 60}, {"amount": 99}, {"status": "odd"}, {"status": "bad"}]
        if served := self.model.table(name):
            _, other = self.chance.choice(served)
            faults.append({"id": other.id})
            if self.plan.mode == "merge":
                faults.append({"who": other.who, "seq": other.seq, "amount": other.amount % 40 + 1})
        return row._replace(**self.chance.choice(faults))

    def _edits(self, terms):
        edits = [replace(terms, limit=130 - terms.limit)] * 2
        edits += [replace(terms, **{flag: not getattr(terms, flag)}) for flag in ("takes_odd", "has_note", "decimal")]
        has_masked_target = any(for_audience for _, for_audience in terms.targets)
        audiences = {"all", "large"} if has_masked_target else {"all", "large", ""}
        edits.append(replace(terms, audience=self.chance.choice(sorted(audiences - {terms.audience or ""})) or None))
        if not terms.targets and self.chance.random() < 0.3:
            edits.append(replace(terms, targets=(draw_target(self.chance, terms.audience),)))
        return edits

    def _with_failing_rows(self, fails):
        """A member and a unit whose latest landing has such a row, or two Nones."""
        found = [
            (name, unit)
            for name, dataset in self.model.datasets.items()
            for unit, history in dataset.units.items()
            if len(history.landings) > history.barred
            and not dataset.is_barred(unit)
            and len(history.landings) not in history.expired
            and any(fails(row, dataset.terms) for row in dataset.landed(unit, len(history.landings)))
        ]
        return self.chance.choice(found) if found else (None, None)

    def _is_barred(self, unit):
        return any(each.units[unit].landings and each.is_barred(unit) for each in self.model.datasets.values())

    def _any_member(self):
        return self.chance.choice(self.plan.members)

    def _any_unit(self):
        """Deliveries first come in the order of their names, so that both routes hold them alike."""
        units = self.plan.units[: len(self._landed_units()) + 1] if self.plan.by_delivery else self.plan.units
        return self.chance.choice([*units, units[-1]] if self.plan.by_delivery else units)

    def _landed_units(self):
        datasets = self.model.datasets.values()
        return [unit for unit in self.plan.units if any(each.units[unit].landings for each in datasets)]

    def _remember(self, name):
        self.past.append((name, self.model.now, readers.expected(self.model, Reader("delta", name))))
        return name, self.model.now

    def _save_contract(self, name):
        text = contract(self.plan, name, self.model.datasets[name].terms, self.schema)
        self._save(f"contracts/{name}.yaml", text)

    def _save(self, name, content):
        path = self.session.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


def draw_target(chance, audience):
    return chance.choice(["postgres", "postgres", "iceberg"]), bool(audience) and chance.random() < 0.5


def _running(units):
    return lambda model: model.run(units)


def _nothing(_model):
    """The effect of a command that must change no table."""


def _fails(row, terms):
    return row.status not in terms.statuses or not 0 <= row.amount <= terms.limit


def _all_ok(report):
    return all(each.ok for each in (report, *report.siblings))
