"""Plain data as YAML in which every value reads back as it was written."""

import re
from typing import Any

import yaml

Data = dict[str, Any]


class Number(str):
    """Digits to write bare and exactly, which a float could not."""


def as_number(text: str) -> Number | None:
    """The text as a `Number`, if YAML and JSON both read that spelling as this number."""
    return Number(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) else None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    # YAML 1.2 takes 1e3 and 09 for numbers, though PyYAML does not.
    numeric = re.fullmatch(r"[-+.]?\d[\d.]*([eE][-+]?\d+)?|0o\d+", text)
    style = "'" if numeric else None
    if re.search("[\x85\u2028\u2029]", text):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_number(dumper: _Dumper, text: Number) -> yaml.Node:
    return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", str(text))


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    flat = not any(isinstance(item, dict | list) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(Number, _represent_number)
_Dumper.add_representer(list, _represent_list)


def as_yaml(data: Data) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def move_key(source: Data, key: str, target: Data, as_key: str | None = None) -> None:
    if key in source:
        target[as_key or key] = source.pop(key)


def leftovers(data: Data, path: str = "", exported: tuple[str, ...] = ()) -> list[str]:
    """The keys that an export did not take, as a person would name them."""
    return [f"{path}{key}" for key in data if key not in exported]
