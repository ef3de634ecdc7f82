"""One HTML file for whoever sent the data: it needs no network, no script and no knowledge of the gate."""

import re
from collections.abc import Iterator, Sequence

from gate_pipeline.common.text import plural
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.producer.check import CheckResult
from gate_pipeline.records.report import RuleResult
from gate_pipeline.reports import findings, wording
from gate_pipeline.reports.templating import render_page

#: How messages set off what the contract's owner could do. It is no advice to give a supplier.
_CONTRACT_ADVICE = re.compile(r" \(or, in the contract, [^()]*\)")

_TYPES = {
    "string": "Text",
    "integer": "Whole number",
    "number": "Number",
    "boolean": "true or false",
    "date": "Date, like 2026-10-01",
    "timestamp": "Date and time, like 2026-10-01T09:30:00Z",
    "timestamp_local": "Date and time, like 2026-10-01 09:30:00",
    "time": "Time, like 09:30:00",
}
_TOPICS = {
    "file": "The file",
    "message": "The messages",
    "schema": "The columns",
    "volume": "The number of rows",
    "privacy": "Personal data",
    "partition": "The dates",
    "freshness": "The age of the data",
    "quarantine": "Rows set aside",
    "contract": "The contract",
}


def render(checks: Sequence[CheckResult]) -> str:
    page = render_page(
        "supplier.html",
        {"cell": wording.display_value},
        findings=findings,
        plural=plural,
        checks=sorted(checks, key=lambda check: check.report.ok),
        noteworthy=lambda report: [_for_sender(result) for result in wording.noteworthy(report)],
        effect=_effect,
        topic=_topic,
        type_text=_type_text,
        conditions=_conditions,
        expected=_expected,
    )
    # In ASCII, it reads the same whatever encoding a shell redirects it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _for_sender(result: RuleResult) -> RuleResult:
    """A result without the advice that only the contract's owner can follow."""
    samples = tuple(sample.model_copy(update={"note": _note(result, sample.note)}) for sample in result.samples)
    message = _CONTRACT_ADVICE.sub("", result.message)
    fix = result.fix and _CONTRACT_ADVICE.sub("", result.fix)
    if result.status == "errored" and not result.cause:
        fix = f"Ask {result.owner}: the fault may be in the rule, and not in the data."
    return result.model_copy(update={"message": message, "fix": fix, "samples": samples})


def _note(result: RuleResult, note: str | None) -> str | None:
    if note and result.id.endswith(".type"):
        # After the semicolon comes the setting that would accept the value. The page shows the form to send instead.
        return note.partition("; ")[0]
    return note and _CONTRACT_ADVICE.sub("", note)


def _effect(result: RuleResult) -> str:
    if result.blocking:
        return "Could not be checked" if result.status == "errored" else "Must be fixed"
    if result.warn_until:
        return f"Fix by {result.warn_until}"
    if result.status == "passed":
        return "Within tolerance"
    return "Rows set aside" if result.severity == "quarantine" else "Warning"


def _topic(result: RuleResult, contract: Contract) -> str:
    """What a rule is about, in the sender's terms."""
    if column := contract.column(result.id.rpartition(".")[0]):
        return f"Column {column.name}"
    if result.id == "partition.value":
        return f"Column {contract.partitioned_by}"
    if declared := next((rule for rule in contract.rules if rule.id == result.id), None):
        return declared.description or declared.id.replace("_", " ").capitalize()
    return _TOPICS.get(result.id.partition(".")[0], result.id)


def _expected(result: RuleResult, contract: Contract) -> str:
    column = contract.column(result.id.removesuffix(".type")) if result.id.endswith(".type") else None
    return _type_text(column) if column else result.expected


def _type_text(column: Column) -> str:
    if column.kind == "decimal":
        return f"Number with up to {plural(column.sizes[1], 'decimal place')}, and no thousands separator"
    words = _TYPES.get(column.kind, column.type)
    return f"{words.partition(',')[0]}, as {column.format}" if column.format else words


def _conditions(column: Column) -> Iterator[str]:
    if column.required:
        yield "never empty"
    if column.unique:
        yield "never repeated"
    if column.enum:
        yield f"one of {plural(len(column.enum), 'agreed value') if column.classified else ', '.join(column.enum)}"
    limits = {
        "matches {}": column.pattern,
        "at least {}": column.minimum,
        "at most {}": column.maximum,
        "length at least {}": column.min_length,
        "length at most {}": column.max_length,
        "found in {}": column.references,
    }
    yield from (words.format(value) for words, value in limits.items() if value is not None)
