"""The results of rollbacks, replays and the store's upkeep as plain text."""

from collections.abc import Iterator, Sequence

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_few, plural
from gate_pipeline.operations.compaction import Compaction
from gate_pipeline.operations.erasure import DatasetErasure, Erasure
from gate_pipeline.operations.migration import MigrationResult
from gate_pipeline.operations.repairs import Repair
from gate_pipeline.operations.replays import Replay
from gate_pipeline.operations.retention import Removal
from gate_pipeline.operations.rollbacks import RollbackResult
from gate_pipeline.operations.verification import Verification
from gate_pipeline.reports.text import report_text
from gate_pipeline.reports.wording import readers_see, subject


def rollback_text(result: RollbackResult) -> str:
    if result.report and not result.ok:
        refused = [result.report, *(each for each in result.report.siblings if not each.ok and causes(each.rules))]
        return "\n".join([*map(report_text, refused), "  Nothing was rolled back."])
    served = readers_see(result.serving, result.partition)
    if result.delivery and not result.serving:
        served = "nothing of this delivery"
    if result.still_served:
        appended = f"the rows appended by {first_few(result.still_served, 3)}"
        served = f"{served}, and {appended}" if result.serving else f"only {appended}"
    action = "ROLLED BACK" if result.report and result.serving else "WITHDRAWN"
    verdict = "UNCHANGED" if result.repeated else action
    lines = [f"{subject(result.dataset, result.delivery or result.partition)}  {verdict}  now serving: {served}"]
    lines += [
        f"  With it, {name} serves {readers_see(each, result.partition)}." for name, each in result.siblings.items()
    ]
    if result.table:
        lines.append(f"  The merged table is {readers_see(result.table, None)}.")
    if result.repeated:
        lines.append("  This was done already, with that owner and reason. To go back further, give another reason.")
    if result.removed:
        lines.append(f"  Generation {result.removed} has left serving. Only a new delivery is published here again.")
    lines += [
        f"  ! {name} reads this dataset. Look for orphans with  gate audit {name}  or, if it is derived, run it again"
        for name in result.dependents
    ]
    lines += [
        f"  ! {label} was removed from serve_to, and may still show these rows. Drop that table if it exists."
        for label in result.former_targets
    ]
    return "\n".join(lines)


def replay_text(result: Replay) -> str:
    verdict = "SAME" if result.same else "DIFFERENT"
    files = "byte for byte the audited ones" if result.same_bytes else "not the same bytes"
    lines = [
        f"{subject(result.dataset, result.delivery or result.partition)}  attempt {result.attempt}  {verdict}",
        *(f"  ✗ {difference}" for difference in result.differences),
        f"  The rebuilt files are {files}.",
        *(f"  Upgraded since: {change}" for change in result.upgraded),
        *(f"  Code changed since: {change}" for change in result.changed_code),
    ]
    return "\n".join(lines)


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"


def removal_line(removal: Removal) -> str:
    return f"{removal.kind:<13}  {_size(removal.bytes):>9}  {removal.path}"


def removal_total(removals: Sequence[Removal], dry_run: bool) -> str:
    if not removals:
        return "Nothing is due for removal."
    total = _size(sum(removal.bytes for removal in removals))
    return f"{'Would remove' if dry_run else 'Removed'} {plural(len(removals), 'item')}, {total}."


def compaction_text(result: Compaction) -> str:
    if result.release is None:
        return f"{result.dataset}  nothing to compact: {result.reason}"
    files = sum(each.files for each in result.joined)
    lines = [f"{result.dataset}  COMPACTED  {files:,} files into {len(result.joined):,}, in release {result.release}"]
    for each in result.joined:
        lines.append(f"  {each.partition or 'the table'}  {each.files:,} files, {plural(each.rows, 'row')}")
    return "\n".join(lines)


def verification_text(result: Verification) -> str:
    checked = f"{plural(result.events, 'event')}, {plural(result.files, 'file')}"
    if result.masked:
        checked += f", {plural(len(result.masked), 'event')} changed by an erasure"
    if result.ok:
        return f"{result.dataset}  PASSED  {checked}; the ledger ends in {result.head[:16]}"
    problems = [f"  ✗ {problem.part}: {problem.message}" for problem in result.problems]
    is_damaged = not all(problem.unreachable for problem in result.problems)
    next_step = f"gate repair {result.dataset}" if is_damaged else "verify again when the target can be reached"
    if any(problem.part == "erasure" for problem in result.problems):
        next_step = "the same gate erase again"
    return "\n".join([f"{result.dataset}  FAILING  {checked}", *problems, f"  Next: {next_step}"])


def repair_text(result: Repair) -> str:
    success = "REPAIRED" if result.mended else "nothing to repair"
    lines = [f"{result.dataset}  {'FAILING' if result.remaining else success}"]
    lines += [f"  ✓ repaired: {message}" for message in result.mended]
    return "\n".join([*lines, *(f"  ✗ {problem.message}. {problem.remedy}" for problem in result.remaining)])


def migration_text(result: MigrationResult) -> str:
    lines = [f"Migrated to {migration}." for migration in result.applied]
    if result.moved:
        lines.append(f"{plural(result.events, 'event')} of {plural(result.datasets, 'dataset')} are in {result.ledger}")
        lines.append("Next: set GATE_LEDGER to that URL on every host, restart Dagster, then  gate verify")
    return "\n".join(lines) or f"The store has format {result.format}, and needs no migration."


def erasure_text(result: Erasure) -> str:
    lines = [line for each in result.datasets for line in _erasure_lines(each, result.dry_run)]
    for heading, places in (("Not removed:", result.remaining), ("Out of the gate's reach:", result.out_of_reach)):
        if places:
            lines += [heading, *(f"  {place}" for place in places)]
    return "\n".join(lines)


def _erasure_lines(result: DatasetErasure, dry_run: bool) -> Iterator[str]:
    verb = "would erase" if dry_run else "erased"
    held = f"{plural(result.raw_files, 'raw file')} and {plural(result.generations, 'generation')}"
    yield f"{result.dataset}  {verb} {plural(result.rows, 'row')} by {', '.join(result.columns)}, from {held}"
    if result.whole_files:
        yield f"  Whole, since no single row can be taken out: {plural(result.whole_files, 'file')}"
    if result.release:
        yield f"  Release {result.release} serves the other rows"
    if result.failing_rules:
        yield f"  They are served although they fail: {', '.join(result.failing_rules)}"
    if result.overridden_pins:
        yield f"  Overrides the pins: {', '.join(result.overridden_pins)}"
