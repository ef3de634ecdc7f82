"""Rules on the files as wholes, judged from what reading found."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import partial

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.rules import Rule
from gate_pipeline.intake.batches import Flaw
from gate_pipeline.intake.shown_names import shown_names
from gate_pipeline.records.manifest import FileRead
from gate_pipeline.records.measurement import Finding, Sample, passed, verdict


def readable(context: AuditContext, rule: Rule, check: checks.Readable) -> Finding:
    fix = "Export the file again, and deliver it only when it is complete."
    return _flaws(context, lambda file: file.broken, fix)


def not_suspicious(context: AuditContext, rule: Rule, check: checks.NotSuspicious) -> Finding:
    return _flaws(context, lambda file: file.suspicious, "Look at that place in the file; rows may be lost.")


def _flaws(context: AuditContext, flaws_of: Callable[[FileRead], Iterable[Flaw]], fix: str) -> Finding:
    files = context.manifest.files
    flaws = [Sample(file=file.name, line=flaw.line, note=flaw.message) for file in files for flaw in flaws_of(file)]
    if not flaws:
        return passed(f"{plural(len(files), 'file')} read")
    first = flaws[0]
    more = f" (and {len(flaws) - 1:,} more)" if len(flaws) > 1 else ""
    samples = tuple(flaws[: context.contract.samples])
    return Finding(status="failed", message=f"{first.place}: {first.note}{more}", fix=fix, samples=samples)


def columns_present(context: AuditContext, rule: Rule, check: checks.ColumnsPresent) -> Finding:
    wanted = {column.name for column in context.contract.columns if column.required == check.required}
    wanted.discard(context.contract.partitioned_by or "")  # The partition gives it.
    missing = _list_columns(context, lambda file: wanted.intersection(file.absent), partial(_extra, context), "found")
    fix = "Send the column under its agreed name (or, in the contract, list its new name under aliases)."
    message = f"missing: {missing}" + ("" if check.required else "; read as null")
    return verdict(not missing, message if missing else "none is missing", fix)


def no_extra_columns(context: AuditContext, rule: Rule, check: checks.NoExtraColumns) -> Finding:
    extra = _list_columns(context, partial(_extra, context), lambda file: file.absent, "meant as")
    fix = "Leave the column out (or, in the contract, declare it to have it served, or set extra_columns: ignore)."
    return verdict(not extra, f"not declared, so not served: {extra}" if extra else "none is undeclared", fix)


def _extra(context: AuditContext, file: FileRead) -> list[str]:
    """Reading masked these already, but a column may have been classified since the generation was built."""
    return shown_names(context.contract, file.extra, file.absent, file.rows)


def _list_columns(
    context: AuditContext,
    names_in: Callable[[FileRead], Iterable[str]],
    similar_in: Callable[[FileRead], Iterable[str]],
    verb: str,
) -> str:
    files = context.files
    files_by_name: dict[str, list[FileRead]] = {}
    for file in files:
        for name in sorted(names_in(file)):
            files_by_name.setdefault(name, []).append(file)
    listed = []
    for name, affected in list(files_by_name.items())[:20]:
        where = f" in {', '.join(file.name for file in affected[:3])}" if len(affected) < len(files) else ""
        match = _likely_match(name, list(similar_in(affected[0])), len(list(names_in(affected[0]))))
        listed.append(f"{name[:80]}{where}" + (f" ({verb} '{match[:80]}'?)" if match else ""))
    return ", ".join(listed) + (f" and {len(files_by_name) - 20} more" if len(files_by_name) > 20 else "")


def _likely_match(name: str, others: list[str], siblings: int) -> str | None:
    folded = {other.casefold(): other for other in others}
    near = get_close_matches(name.casefold(), folded, n=1, cutoff=0.6)
    if near:
        return folded[near[0]]
    return others[0] if len(others) == siblings == 1 else None
