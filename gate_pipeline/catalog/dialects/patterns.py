"""Other tools' regular expressions and date patterns, in the gate's terms."""

import re

from gate_pipeline.catalog.dialects.nodes import Node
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
_JDK = {
    directive_letters: directive
    for directive, letters in {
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
    }.items()
    for directive_letters in letters.split()
}


def whole(pattern: str) -> str:
    """A native pattern that accepts what this one finds anywhere in a value. Raises `SqlError` if RE2 cannot."""
    tokens = _TOKEN.findall(pattern)
    pattern = re.sub(r"\\u([0-9a-fA-F]{4})|\\.", lambda m: rf"\x{{{m[1]}}}" if m[1] else m[0], pattern)
    sql.compile_pattern(pattern)
    outer = _outermost(tokens)
    if len(tokens) > 2 and (tokens[0], tokens[-1]) == ("^", "$") and "|" not in outer and "(?m" not in pattern:
        return pattern[4:-2] if outer == ["^", "(", "$"] and pattern.startswith("^(?:") else pattern[1:-1]
    return f"(?s:.*)(?:{pattern})(?s:.*)"


def anchored(pattern: str) -> str:
    """A native pattern for a tool that matches anywhere."""
    return f"^(?:{pattern})$"


def _outermost(tokens: list[str]) -> list[str]:
    found, depth = [], 0
    for token in tokens:
        if not depth:
            found.append(token)
        depth += (token == "(") - (token == ")")
    return found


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
        elif token in _JDK or set(token) == {"S"}:
            parts.append(_JDK.get(token, "%f"))
        elif token == "T" or not (match[2] or token in "[]"):
            parts.append(token)
        else:
            node.refuse(f"The gate cannot read '{token}' in the format '{text}'. Write it as strptime, like %d/%m/%Y.")
    _refuse_slips(node, [part for part in parts if part in {*_JDK.values(), "%f"}])
    return "".join(parts)


def _refuse_slips(node: Node, fields: list[str]) -> None:
    """A letter in the wrong case still parses, and would serve March as January, or seconds as a fraction."""
    before = dict(zip(fields, ["", *fields], strict=False))
    slips = {
        "'mm' is the minute, and 'MM' the month": (
            before.get("%M", "%H") not in ("%H", "%I") and not {"%Y", "%y", "%d"}.isdisjoint(fields)
        ),
        "'SS' is a fraction, and 'ss' the second": before.get("%f", "%S") != "%S",
        "it has a day but no month; 'DDD' is the day of the year": (
            "%d" in fields and {"%m", "%b", "%B"}.isdisjoint(fields)
        ),
    }
    for why, slipped in slips.items():
        if slipped:
            node.refuse(f"The format '{node.value}' would misread values: {why}. Write it like yyyy-MM-dd HH:mm:ss.")
