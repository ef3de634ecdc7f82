"""Other tools' regular expressions and date patterns, in the gate's terms."""

import re

from gate_pipeline.catalog.dialects.nodes import Node, by_spelling
from gate_pipeline.contract import sql

_TOKEN = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.", re.DOTALL)
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
STRING_FORMATS = {
    "uuid": r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": r"[^@\s]+@[^@\s]+",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:\S*",
    "hostname": r"(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*\.?",
}
_JAVA_SPELLINGS = {
    "%Y": "yyyy uuuu YYYY y",
    "%y": "yy uu YY",
    "%B": "MMMM",
    "%b": "MMM",
    "%m": "MM M",
    "%d": "dd d DD",
    "%j": "DDD",
    "%H": "HH H",
    "%I": "hh h",
    "%M": "mm m",
    "%S": "ss s",
    "%p": "a",
    "%a": "E EE EEE EEEE",
    "%z": "Z ZZ ZZZ ZZZZZ X XX XXX x xx xxx",
    "%Z": "z zz zzz",
}
_JAVA_DIRECTIVES = by_spelling(_JAVA_SPELLINGS)


def as_full_match(pattern: str) -> str:
    """A native pattern that accepts what this one finds anywhere in a value. Raises `SqlError` if RE2 cannot."""
    tokens = _TOKEN.findall(pattern)
    pattern = re.sub(r"\\u([0-9a-fA-F]{4})|\\.", lambda match: rf"\x{{{match[1]}}}" if match[1] else match[0], pattern)
    sql.compile_pattern(pattern)
    outer = _outermost(tokens)
    if len(tokens) > 2 and (tokens[0], tokens[-1]) == ("^", "$") and "|" not in outer and "(?m" not in pattern:
        return pattern[4:-2] if outer == ["^", "(", "$"] and pattern.startswith("^(?:") else pattern[1:-1]
    return f"(?s:.*)(?:{pattern})(?s:.*)"


def anchored(pattern: str) -> str:
    """Anchor a native pattern, for a tool that would match it anywhere."""
    return f"^(?:{pattern})$"


def _outermost(tokens: list[str]) -> list[str]:
    outer = []
    depth = 0
    for token in tokens:
        if not depth:
            outer.append(token)
        depth += {"(": 1, ")": -1}.get(token, 0)
    return outer


def date_format(node: Node) -> str | None:
    """A Java date pattern as strptime. None for ISO 8601, which is read anyway."""
    text = node.text()
    if re.fullmatch(r"(iso|rfc)[ _-]?(8601|3339)|date(-time)?|time", text, re.IGNORECASE):
        return None
    if "%" in text:
        return text
    parts = []
    for match in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", text):
        token = match[0]
        if match[1] is not None:
            # A quoted Z is still UTC: as mere text, the value would be read in the contract's zone.
            parts.append("%Z" if match[1] == "Z" else match[1] or "'")
        elif token in _JAVA_DIRECTIVES or set(token) == {"S"}:
            parts.append(_JAVA_DIRECTIVES.get(token, "%f"))
        elif token == "T" or not (match[2] or token in "[]"):
            parts.append(token)
        else:
            node.refuse(f"The gate cannot read '{token}' in the format '{text}'. Write it as strptime, like %d/%m/%Y.")
    _refuse_wrong_case(node, [part for part in parts if part in {*_JAVA_SPELLINGS, "%f"}])
    return "".join(parts)


def _refuse_wrong_case(node: Node, fields: list[str]) -> None:
    """Refuse letters in the wrong case. They parse, but would serve March as January, or seconds as a fraction."""
    previous = dict(zip(fields, ["", *fields], strict=False))
    if previous.get("%M", "%H") not in ("%H", "%I") and not {"%Y", "%y", "%d"}.isdisjoint(fields):
        why = "'mm' is the minute, and 'MM' the month"
    elif previous.get("%f", "%S") != "%S":
        why = "'SS' is a fraction, and 'ss' the second"
    elif "%d" in fields and {"%m", "%b", "%B"}.isdisjoint(fields):
        why = "it has a day but no month; 'DDD' is the day of the year"
    else:
        return
    node.refuse(f"The format '{node.value}' would misread values: {why}. Write it like yyyy-MM-dd HH:mm:ss.")
