"""Plain data as YAML in which every value reads back as it was written."""

import re
from typing import Any

import yaml


class Number(str):
    """Digits to write bare and exactly, which a float could not."""


def as_number(text: str) -> Number | None:
    """Only a spelling that YAML and JSON both read as this number."""
    return Number(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text) else None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # YAML 1.2 takes 1e3 and 09 for numbers, though PyYAML does not.
    numeric = re.fullmatch(r"[-+.]?\d[\d.]*([eE][-+]?\d+)?|0o\d+", text)
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else "'" if numeric else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _number(dumper: _Dumper, text: Number) -> yaml.Node:
    return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", str(text))


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    flat = not any(isinstance(item, dict | list) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(Number, _number)
_Dumper.add_representer(list, _list)


def as_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def leftovers(data: dict[str, Any], path: str = "") -> list[str]:
    """The keys that an export did not take, as a person would name them."""
    return [f"{path}{key}" for key in data]
