"""A trial as text: its verdict, and under each rule the landings that failed it."""

from collections import Counter
from collections.abc import Iterator

from gate_pipeline.common.text import first_and_more, plural
from gate_pipeline.records.trial import RuleTotal, Trial, TriedLanding

_SHOWN = 10
_WORDS = {"refuses": ("✗", "refuses"), "sets_aside": ("-", "sets rows aside in"), "warns": ("!", "warns of")}


def trial_lines(trial: Trial) -> Iterator[str]:
    tried = [each for each in trial.landings if each.outcome != "not_tried"]
    refused = [each for each in tried if each.outcome == "blocked"]
    if refused:
        released = sum(each.was_released for each in refused)
        counts = f"{len(refused):,} of {plural(len(tried), 'landing')}, {released:,} of them released at the time"
        yield f"{trial.dataset}  WOULD HAVE REFUSED {counts}"
    elif tried:
        yield f"{trial.dataset}  would have refused none of {plural(len(tried), 'landing')}"
    else:
        yield f"{trial.dataset}  has no landing there that can be tried"
    for total in trial.rules:
        yield from _rule_lines(trial, total)
    if freed := [_label(each) for each in tried if each.outcome == "passed" and not each.was_released]:
        yield f"  Passes, but was never released: {first_and_more(freed, _SHOWN)}"
    for reason, count in Counter(each.reason for each in trial.landings if each.reason).items():
        yield f"  Not tried: {plural(count, 'landing')}, as {reason}."
    yield from (f"  {note}" for note in trial.notes)


def _rule_lines(trial: Trial, total: RuleTotal) -> Iterator[str]:
    mark, verb = _WORDS[total.effect]
    rows = f", {plural(total.failed_rows, 'row')}" if total.failed_rows else ""
    yield f"  {mark} {total.id}  {verb} {plural(total.landings, 'landing')}{rows}"
    failures = [
        (landing, rule)
        for landing in trial.landings
        for rule in landing.rules
        if (rule.id, rule.effect) == (total.id, total.effect)
    ]
    for landing, rule in failures[:_SHOWN]:
        count = plural(rule.failed_rows, "row") if rule.failed_rows else "failed"
        history = "" if landing.was_released else "  (never released)"
        yield f"      {_label(landing)}  {'could not be evaluated' if rule.errored else count}{history}"
    if len(failures) > _SHOWN:
        yield f"      and {len(failures) - _SHOWN:,} more, which --format json lists"


def _label(landing: TriedLanding) -> str:
    name = landing.delivery or landing.partition
    if not name:
        return f"landing {landing.landing}"
    if keys := sorted(landing.partitions):
        name += f" ({keys[0]} to {keys[-1]})" if len(keys) > 1 else f" ({keys[0]})"
    return f"{name}, landing {landing.landing}" if landing.landing > 1 else name
