"""The words of an alert, a digest and a recovery."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gate_pipeline.alerts.apprise_client import Level, Message
from gate_pipeline.common.text import first_few, plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import key_order, partitioning_of, sorted_keys
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.files.listing import display_path
from gate_pipeline.gate import Gate
from gate_pipeline.operations.monitoring.incidents import CHANGED, HOLDING, LATE, Incident, Topic
from gate_pipeline.operations.monitoring.status import serving_now
from gate_pipeline.records.events import Decided
from gate_pipeline.release.advice import command_target
from gate_pipeline.reports import wording
from gate_pipeline.reports.links import report_for, run_link
from gate_pipeline.store.whole_partitions import served_partitions

#: By topic: what has happened, and what a recovery says.
_WORDS = {
    "refused": ("BLOCKED", "no longer blocked"),
    "correction": ("HELD for a waiver", "no longer held"),
    "draft": ("would be blocked (draft)", "would no longer be blocked"),
    "failing": ("is served but FAILING its contract", "no longer failing"),
    "late": ("LATE", "no longer late"),
    "holding": ("HOLDS its release group", "no longer holds its release group"),
    "broken": ("has a BROKEN CONTRACT", "has a working contract again"),
    "set_aside": ("published with rows set aside", ""),
    "warned": ("published with warnings", ""),
    "changed": ("has an approved change of contract", ""),
}
_MAX_PARTITIONS = 20
_MAX_RULES = 5
_MAX_SAMPLES = 3
_MAX_WIDTH = 300
# Chat services act on these even in plain text: mentions, links with a false label, and addresses that they fetch.
_CHAT_MARKUP = re.compile(r"@(?=\w)|<(?=[@!#])|(?<=\])\(|:(?=//)")
_REPLACEMENTS = {"@": "＠", "<": "‹", "(": " (", ":": "[:]"}


def _sanitize(text: str) -> str:
    """Text that may quote a producer, as one short line that no service will act on."""
    short = text[:_MAX_WIDTH] + "…" if len(text) > _MAX_WIDTH else text
    return _defuse(short)


def _defuse(text: str) -> str:
    return _CHAT_MARKUP.sub(lambda match: _REPLACEMENTS[match[0]], wording.printable(text))


def _label(unit: str) -> str:
    """A partition's key, or a delivery's name, which its producer chose."""
    return _sanitize(unit_label(unit))


@dataclass(frozen=True)
class MessageWriter:
    """Writes the messages of one dataset. The contract is None if it has never loaded."""

    gate: Gate
    name: str
    contract: Contract | None

    def alert(self, incidents: Sequence[Incident]) -> Message:
        """The message for one team's new incidents of one topic."""
        if incidents[0].topic == CHANGED:
            return self._changes(incidents)
        incidents = sorted(incidents, key=lambda each: key_order(each.partition))
        newest = incidents[-1]
        topic = incidents[0].topic
        label = "[correction] " if all(each.correction for each in incidents) else ""
        title = f"{label}{self._subject([each.partition for each in incidents])} {_WORDS[topic.name][0]}"
        lines = [self._addressee(newest.team)]
        if len(incidents) > 1:
            lines += self._digest(incidents)
        # A partition that was only held back with the others explains nothing.
        example = next((each for each in reversed(incidents) if each.faults), newest)
        if example.decided:
            if len(incidents) > 1:
                lines += ["", f"In detail, {_label(example.partition)}:"]
            lines += self._evidence(example, example.decided)
        elif topic == HOLDING:
            remedy = "set its status to active" if self.contract and self.contract.status == "draft" else "deliver it"
            lines += [f"{_sanitize(newest.detail)}.", f"Next: {remedy}, then  gate run {self.name}"]
        elif topic == LATE:
            lines += self._lateness(incidents)
        else:
            lines += [*map(_sanitize, newest.detail.splitlines()[:10]), "Nothing is published until it loads."]
            lines.append("Next: fix the contract, and check it with  gate lint")
        if self.contract and topic.pages and (example.decided or topic == LATE):
            target = command_target(self.contract, example.partition)
            lines.append(_defuse(f"To say that you have it:  gate ack {target} --owner YOU"))
        return _message(title, lines, "failure" if topic.pages else "info")

    def recovery(self, topic: Topic, team: str, partitions: Sequence[str], still_open: int) -> Message:
        keys = sorted_keys(set(partitions))
        lines = [self._addressee(team)]
        if self.contract and topic.name != "broken":
            lines += [f"{_label(key) or self.name}: readers see {self._served(key)}" for key in keys[-_MAX_PARTITIONS:]]
            if len(keys) > _MAX_PARTITIONS:
                lines.append(f"… and {len(keys) - _MAX_PARTITIONS:,} earlier")
        if still_open:
            lines.append(f"Still open: {plural(still_open, wording.unit_noun(keys))}. See:  gate status {self.name}")
        return _message(f"RECOVERED: {self._subject(keys)} {_WORDS[topic.name][1]}", lines, "success")

    def _changes(self, incidents: Sequence[Incident]) -> Message:
        changes = (
            _sanitize(line) for each in reversed(incidents) for line in each.detail.splitlines()[:_MAX_PARTITIONS]
        )
        lines = [self._addressee(incidents[0].team or "its consumers"), *changes, f"In full:  gate history {self.name}"]
        return _message(f"{self.name} {_WORDS[CHANGED.name][0]}", lines, "info")

    def _subject(self, keys: Sequence[str]) -> str:
        if len(keys) > 1:
            return f"{self.name}: {plural(len(keys), wording.unit_noun(keys))}"
        return wording.subject(self.name, _label(keys[0]))

    def _addressee(self, team: str) -> str:
        if self.contract is None:
            return "Its owner is not known, because the contract has never loaded."
        owner = self.contract.owner
        contacts = "".join(f", {each}" for each in (owner.oncall, owner.email) if each)
        if team == owner.team:
            return f"For {team}{contacts}."
        return f"For {team}. The producer is {owner.team}{contacts}."

    def _served(self, key: str) -> str:
        assert self.contract
        return wording.readers_see(serving_now(self.gate.store, self.contract, key), key)

    def _digest(self, incidents: Sequence[Incident]) -> Iterator[str]:
        rules = Counter(fault.id for incident in incidents for fault in incident.faults)
        if rules:
            noun = wording.unit_noun(each.partition for each in incidents)
            yield "Rules: " + ", ".join(f"{rule} in {plural(n, noun)}" for rule, n in rules.most_common(_MAX_RULES))
        for incident in incidents[-_MAX_PARTITIONS:]:
            if incident.decided:
                failed = ", ".join(
                    f"{fault.id} ({plural(fault.failed_rows, 'row')})" if fault.failed_rows else fault.id
                    for fault in incident.faults[:_MAX_RULES]
                )
                why = failed or _sanitize(incident.decided.reason or "")
                what = f"{why}; readers see {self._served(incident.partition)}"
            elif incident.topic == HOLDING:
                what = _sanitize(incident.detail)
            else:
                what = f"due {wording.format_time(incident.since)}; {incident.detail}"
            yield f"  {_label(incident.partition)}{' [correction]' if incident.correction else ''}  {what}"
        if len(incidents) > _MAX_PARTITIONS:
            yield f"  … and {len(incidents) - _MAX_PARTITIONS:,} earlier. See all with  gate status {self.name}"

    def _evidence(self, incident: Incident, decided: Decided) -> Iterator[str]:
        assert self.contract
        dataset = self.contract.dataset
        report = report_for(self.gate, self.contract, decided)
        results = {result.id: result for result in report.rules} if report else {}
        if decided.reason:
            yield _defuse(f"{decided.reason[0].upper()}{decided.reason[1:]}.")
        if is_delivery(decided.partition) and (partitions := list(filter(None, decided.partitions))):
            yield f"It belongs to {first_few(partitions, _MAX_PARTITIONS)}."
        if incident.detail:
            yield incident.detail
        for fault in incident.faults[:_MAX_RULES]:
            yield f"{'✗' if fault.blocking else '!'} {fault.id} ({fault.severity})  {_sanitize(fault.message)}"
            if result := results.get(fault.id):
                yield f"    expected {_sanitize(result.expected)}"
                for sample in result.samples[:_MAX_SAMPLES]:
                    yield "    " + _sanitize(wording.sample_line(sample))
        if rest := incident.faults[_MAX_RULES:]:
            yield f"… and {plural(len(rest), 'more rule')}"
        if others := [f"{f.id} ({f.owner})" for f in decided.faults if f.blocking and f.owner != incident.team]:
            yield f"Also blocking: {', '.join(others[:_MAX_RULES])}"
        yield f"Readers see {self._served(decided.partition)}."
        version = report.contract_version if report else self.contract.version
        contract = f"version {version} ({decided.contract})" if version else decided.contract
        aside = f", {decided.quarantined:,} set aside" if decided.quarantined else ""
        yield f"Landing {decided.landing}: {plural(decided.rows, 'row')}{aside}. Contract {contract}."
        yield f"The delivery is kept in {display_path(self.gate.store.raw(dataset))}"
        if link := run_link(decided):
            yield f"Run: {link}"
        yield f"Evidence:  gate show {self.name} --attempt {decided.attempt}"
        if report and report.next_step:
            yield _defuse(f"Next: {report.next_step}")

    def _lateness(self, incidents: Sequence[Incident]) -> Iterator[str]:
        assert self.contract
        store = self.gate.store
        oldest = incidents[0]
        if len(incidents) == 1:
            ago = wording.duration(store.now() - oldest.since)
            yield f"It was due {wording.format_time(oldest.since)}, {ago} ago, and {oldest.detail}."
        value_of = partitioning_of(self.contract).value_of
        served = served_partitions(store, self.contract.dataset)
        keys = sorted_keys(served)[::-1]
        for value in list(dict.fromkeys(value_of(each.partition) for each in incidents))[:_MAX_PARTITIONS]:
            newest = next((served[key].serving for key in keys if value_of(key) == value), None)
            of_value = f" of {value}" if value else ""
            yield f"The newest that readers see{of_value}: {wording.readers_see(newest, None)}."
        if oldest.team == self.contract.owner.team:
            yield f"Next: deliver it, then  gate run {self.name}"


def _message(title: str, lines: list[str], level: Level) -> Message:
    # The body repeats the title, because some services show only the body.
    return Message(wording.printable(title), wording.printable_lines([title, *lines]), level)
