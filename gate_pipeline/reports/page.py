"""The operations page: one HTML file with no script, which loads nothing."""

from calendar import month_abbr
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from gate_pipeline.common.text import percent, plural
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.contract.units import unit_label
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.inspection import decision_of
from gate_pipeline.operations.monitoring.figures import EXPIRY_WARNING, DatasetFigures, Figures
from gate_pipeline.operations.monitoring.status import Refusal, known_contracts
from gate_pipeline.records.events import Decided
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports import wording
from gate_pipeline.reports.links import report_for, run_link
from gate_pipeline.reports.status import behind_text, lateness_text, refusal_label
from gate_pipeline.reports.templating import render_page

#: Each state of a cell has a mark and a name, so that none depends on its colour.
_STATES = {
    "blocked": ("✕", "blocked"),
    "failing": ("F", "served, but failed an audit"),
    "withdrawn": ("–", "withdrawn"),
    "late": ("L", "late"),
    "rolled_back": ("←", "rolled back"),
    "waived": ("W", "waived"),
    "set_aside": ("Q", "rows set aside"),
    "warned": ("!", "warning"),
    "refused_earlier": ("R", "refused earlier"),
    "passed": ("·", "no failure"),
}
#: For each dataset: how many refusals and rollbacks are listed, and how many attempts are read for their samples.
_MAX_LISTED = 10
_MAX_SAMPLED = 20


@dataclass(frozen=True)
class _Evidence:
    decided: Decided
    #: None beyond the first few, and for damaged evidence. The ledger's counts are shown all the same.
    report: Report | None
    link: str | None


@dataclass(frozen=True)
class _Section:
    id: str
    figures: DatasetFigures
    rules: list[str]
    open: list[tuple[str, Refusal]]
    rollbacks: list[RolledBack]
    evidence: list[_Evidence]


@translate_os_errors()
def page_html(gate: Gate, figures: Figures) -> str:
    filters: dict[str, Callable[..., object]] = {
        "age": lambda moment: wording.duration(figures.at - moment),
        "percent": percent,
        "label": refusal_label,
        "unit": unit_label,
        "plural": plural,
        "number": "{:,}".format,
        "span": lambda seconds: wording.duration(timedelta(seconds=seconds)),
        "late": lambda timeliness: lateness_text(timeliness, figures.at),
        "behind": behind_text,
    }
    ordered = sorted(figures.datasets, key=_urgency)
    return render_page(
        "page.html",
        filters,
        figures=figures,
        sections=[_section(gate, each, number) for number, each in enumerate(ordered)],
        producers=_by_producer(figures),
        states=_STATES,
        months=month_abbr,
        soon=figures.at + EXPIRY_WARNING,
    )


def _urgency(figures: DatasetFigures) -> tuple[bool, ...]:
    status = figures.status
    is_late = status.timeliness and status.timeliness.breaches
    return (not status.failing, not status.blocked, not status.contract_error, not status.rollbacks, not is_late)


def _section(gate: Gate, figures: DatasetFigures, number: int) -> _Section:
    status = figures.status
    refusals = [("failing", refusal) for refusal in reversed(status.failing)]
    refusals += [("blocked", refusal) for refusal in reversed(status.blocked)]
    listed = refusals[:_MAX_LISTED]
    cells = (cell for day in reversed(figures.days) for cell in (day.verdict, *day.rules.values()))
    attempts = [*(refusal.attempt for _, refusal in listed), *(cell.attempt for cell in cells if cell.attempt)]
    rules = sorted({rule for day in figures.days for rule in day.rules})
    evidence = list(_evidence(gate, dataset_name(status.dataset), list(dict.fromkeys(attempts))))
    # A dataset whose contract never loaded can have any name, which would not do as an anchor.
    anchor = status.dataset if figures.enforcement else f"broken.{number}"
    rollbacks = sorted(status.rollbacks, key=lambda event: event.release, reverse=True)
    return _Section(f"d-{anchor}", figures, rules, listed, rollbacks[:_MAX_LISTED], evidence)


def _evidence(gate: Gate, dataset: str, attempts: list[str]) -> Iterator[_Evidence]:
    if not attempts:
        return
    [contract] = known_contracts(gate, dataset)[0].values()
    for index, attempt in enumerate(attempts):
        decided = decision_of(gate, dataset, attempt)
        assert decided
        yield _Evidence(
            decided, report_for(gate, contract, decided) if index < _MAX_SAMPLED else None, run_link(decided)
        )


def _by_producer(figures: Figures) -> list[tuple[str, list[DatasetFigures], list[tuple[tuple[str, str], int]]]]:
    """Each producer with its datasets and the three rules that refused most often. The most refused comes first."""
    datasets = defaultdict[str, list[DatasetFigures]](list)
    rules = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for dataset in figures.datasets:
        if team := dataset.status.owner:
            datasets[team].append(dataset)
            for rejections in dataset.rejections:
                rules[team][dataset.status.dataset, rejections.rule] += rejections.count
    teams = sorted(datasets, key=lambda team: -sum(dataset.refused_deliveries for dataset in datasets[team]))
    return [(team, datasets[team], rules[team].most_common(3)) for team in teams]
