"""Compare every key of two contracts that does not compile to a rule.

A key that `_KEYS` does not list needs approval whenever it changes. So a new key is safe from the day that it joins the
model, and is listed here once its harmless edits are known. Until then, a contract that sets it cannot gain or reorder
columns freely either: list a key only if its meaning does not depend on them, or once `side_effects` allows for that.
"""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple, get_args

from gate_pipeline.common.model import Model
from gate_pipeline.contract import model
from gate_pipeline.contract.columns import Column, Member, RuleSettings, Shape
from gate_pipeline.contract.delivery import DeliverySettings
from gate_pipeline.contract.diff import strictness
from gate_pipeline.contract.diff.changes import Change, Kind, change
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.scalars import Weekday, fraction
from gate_pipeline.contract.source import Batch, Limits, Source
from gate_pipeline.files.listing import is_unfinished

#: Classifies a key's change from its two values, each None for the default. It returns None to report nothing.
Classifier = Callable[[Any, Any], Kind | None]


def _always(kind: Kind | None) -> Classifier:
    return lambda _, __: kind


def _promise(moves: Callable[[Any, Any], strictness.Moves]) -> Classifier:
    """A classifier for a promise that refuses no data, and so may be tightened freely."""
    return lambda old, new: "loosening" if moves(old, new) - {"tighter"} else "neutral"


def _classification(old: str | None, new: str | None) -> Kind:
    before, after = ((label or "public").lower() for label in (old, new))
    raised = before in ("public", after) or (before == "internal" and after != "public")
    return "neutral" if raised else "loosening"


def _retention(old: int | None, new: int | None) -> Kind:
    return "neutral" if new is None or (old is not None and new > old) else "loosening"


def _unordered(old: tuple[str, ...] | None, new: tuple[str, ...] | None) -> Kind | None:
    return None if set(old or ()) == set(new or ()) else "loosening"


def _folded(names: tuple[str, ...] | None) -> set[str]:
    return {name.lower() for name in names or ()}


def _ready(old: str | None, new: str | None) -> Kind:
    # A marker is left out of the delivery. Only a name that is never data takes no file away from it.
    first_marker = old is None and new is not None and is_unfinished(PurePath(new).name)
    return "neutral" if first_marker else "loosening"


def _limit(default: int) -> Classifier:
    return lambda old, new: "loosening" if (new or default) > (old or default) else "neutral"


def _keys(block: type[Model], classify: Classifier, names: str) -> dict[tuple[type[Model], str], Classifier]:
    return {(block, name): classify for name in names.split()}


_WEEK = get_args(Weekday)
_NEUTRAL, _LOOSENING, _BREAKING = _always("neutral"), _always("loosening"), _always("breaking")
#: Not reported here: descriptions, and what the comparison of rules, columns or audiences reports.
_SILENT = _always(None)
#: Marks a key that holds blocks, whose own keys are compared.
_NESTED = _always(None)

_KEYS: dict[tuple[type[Model], str], Classifier] = {
    **_keys(Contract, _NEUTRAL, "version status owner consumers schedule timeout_seconds engine dagster"),
    (Contract, "samples"): lambda old, _: "loosening" if old == 0 else "neutral",  # 0 hides the failing rows.
    **_keys(Contract, _SILENT, "description extra_columns max_quarantined"),
    **_keys(model.Audience, _SILENT, "columns masks allow rows key"),
    **_keys(Contract, _NESTED, "source partition schema freshness volume privacy rules"),
    **_keys(Contract, _NESTED, "audiences breaking_change_policy retention delivery"),
    (Contract, "serve_to"): _SILENT,  # See `target_changes`.
    (DeliverySettings, "mode"): lambda old, new: "loosening" if (old, new) == (None, "append") else "breaking",
    (DeliverySettings, "key"): lambda old, new: "breaking" if _folded(old) != _folded(new) else "neutral",
    **_keys(DeliverySettings, _LOOSENING, "sequence delete_when"),
    (DeliverySettings, "on_refusal"): lambda _, new: "loosening" if new == "skip" else "neutral",
    (Contract, "name"): lambda old, new: "neutral" if dataset_name(old) == dataset_name(new) else "breaking",
    (Contract, "timezone"): _LOOSENING,
    # Joining only adds a condition to each release. Leaving ends a promise, and takes a view from the group's file.
    (Contract, "release_group"): lambda old, _: "breaking" if old else "neutral",
    # Another path or control file may leave out the very file for which a delivery was refused.
    **_keys(Source, _LOOSENING, "path control format encoding delimiter decimal sheet records header footer"),
    **_keys(Source, _LOOSENING, "connection query cursor topic registry dead_letter envelope"),
    **_keys(Source, _NESTED, "limits batch"),
    **_keys(Batch, _NEUTRAL, "seconds records"),
    **{
        (Limits, name): _limit(getattr(Limits(), name))
        for name in ("field_bytes", "columns", "nesting", "unpacked_bytes")
    },
    (Source, "null_values"): _unordered,
    (Source, "ready"): _ready,
    (Source, "sql"): lambda old, new: "loosening" if strictness.query_moves(old, new) else None,
    **_keys(RuleSettings, _SILENT, "severity tolerance warn_until"),
    (RuleSettings, "owner"): _NEUTRAL,
    **_keys(Shape, _SILENT, "type description required pattern enum minimum maximum"),
    **_keys(Shape, _SILENT, "min_length max_length required_keys"),
    **_keys(Shape, _LOOSENING, "format round coerce"),
    **_keys(Shape, _NESTED, "fields items keys values"),
    (Shape, "classification"): _classification,
    (Member, "name"): _SILENT,
    (Column, "position"): _LOOSENING,
    (Member, "aliases"): _unordered,
    **_keys(Column, _SILENT, "unique references"),
    (Column, "deprecated"): _NEUTRAL,  # Unmarking it only starts its notice again.
    **_keys(model.PartitionSettings, _NEUTRAL, "start end except"),  # `side_effects` judges what follows from them.
    **_keys(model.PartitionSettings, _BREAKING, "grain serve"),
    **_keys(model.PartitionSettings, _SILENT, "column late_days"),
    **_keys(model.PartitionSettings, _SILENT, "by owed_from"),  # See `value_changes`.
    (model.PartitionSettings, "days"): _promise(lambda old, new: strictness.required_list(old or _WEEK, new or _WEEK)),
    **_keys(model.Freshness, _SILENT, "sla_hours measured_by"),
    (model.Freshness, "available_by"): _SILENT,  # See `_deadline_changes`.
    (model.Freshness, "target"): _promise(
        lambda old, new: strictness.lower_bound(old and fraction(old), new and fraction(new))
    ),
    **_keys(model.Volume, _SILENT, "min_rows max_rows max_deviation baseline max_shrink"),
    **_keys(model.Privacy, _SILENT, "severity except"),
    (model.Privacy, "owner"): _NEUTRAL,
    **_keys(model.Declared, _NEUTRAL, "owner consumer"),
    **_keys(model.Declared, _SILENT, "id description severity tolerance warn_until assert where unique scope"),
    **_keys(model.Declared, _SILENT, "metric minimum maximum equals violations prose unsupported python columns code"),
    **_keys(model.Declared, _NESTED, "references distribution reconcile"),
    **_keys(model.Reference, _SILENT, "columns dataset to except"),
    **_keys(model.Distribution, _SILENT, "column max_shift baseline"),
    **_keys(model.Reconcile, _SILENT, "query engines"),
    (model.ChangePolicy, "notice_days"): _promise(strictness.lower_bound),
    (model.ChangePolicy, "migration_pattern"): _NEUTRAL,
    **_keys(model.Retention, _retention, "quarantine_days superseded_days"),
}


class _Setting(NamedTuple):
    value: Any
    classify: Classifier | None


def setting_changes(old: Contract, new: Contract) -> Iterator[Change]:
    before, after = dict(_settings(old, ())), dict(_settings(new, ()))
    for path, (_, classify) in (before | after).items():
        was, now = (side[path].value if path in side else None for side in (before, after))
        if was == now or (classify and path[0] == "schema" and not (old.column(path[1]) and new.column(path[1]))):
            continue  # A column comes or goes with its settings.
        kind = classify(was, now) if classify else "loosening"
        if kind:
            message = _describe_edit(was, now) + ("" if classify else ", which cannot be judged")
            yield change(kind, _subject(path), message)
    yield from _deadline_changes(old, new)


def unknown_keys(contract: Contract) -> list[str]:
    """The keys that the contract sets and the comparison does not know."""
    return [_subject(path) for path, setting in _settings(contract, ()) if setting.classify is None]


def _subject(path: tuple[str, ...]) -> str:
    return ".".join(path[1:] if path[0] in ("schema", "rules") else path)


def _deadline_changes(old: Contract, new: Contract) -> Iterator[Change]:
    before, after = (contract.freshness or model.Freshness() for contract in (old, new))
    was, now = before.available_by, after.available_by
    if was == now:
        return
    if was is None:
        no_later = before.sla_hours is None  # Otherwise it replaces the deadline that `sla_hours` set.
    else:
        # An hourly partition that ends after the earlier time would be due a day later.
        hourly = old.partition is not None and old.partition.grain == "hourly"
        no_later = now is not None and now < was and not hourly
    yield change("neutral" if no_later else "loosening", "freshness.available_by", _describe_edit(was, now))


def _settings(block: Model, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], _Setting]]:
    """Every key that is not at its default. Columns and rules are found by name, so their order is no change."""
    for name, info in type(block).model_fields.items():
        key, value = info.alias or name, getattr(block, name)
        classify = next((_KEYS[kind, key] for kind in type(block).__mro__ if (kind, key) in _KEYS), None)
        if classify is not _NESTED:
            if value != info.get_default(call_default_factory=True):
                yield (*path, key), _Setting(value, classify)
        elif isinstance(value, tuple):
            for entry in value:
                yield from _settings(entry, (*path, key, getattr(entry, "id", None) or entry.name.lower()))
        elif isinstance(value, dict):
            for label, entry in value.items():
                yield from _settings(entry, (*path, key, label))
        elif value is not None:
            yield from _settings(value, (*path, key))


def _describe_edit(old: Any, new: Any) -> str:
    def as_text(value: Any) -> str:
        if isinstance(value, Model):
            entries = value.model_dump(exclude_defaults=True).items()
            return "{" + ", ".join(f"{key}: {item}" for key, item in entries) + "}"
        if isinstance(value, tuple):
            return f"[{', '.join(map(as_text, value))}]"
        if value is None:
            return "not set"
        return str(value).lower() if isinstance(value, bool) else " ".join(str(value).split())

    return f"{as_text(old)} → {as_text(new)}"
