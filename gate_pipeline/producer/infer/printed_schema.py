"""Columns from a schema that another tool printed: pandas' `dtypes`, or Spark's `printSchema()`."""

import re
from collections import deque

from gate_pipeline.producer.infer.draft import Entry
from gate_pipeline.producer.infer.hints import Hints

_TYPES = {
    r"object|str|string(\[.*)?|large_string.*|category|(var)?char\(\d+\)": "string",
    r"u?int\d+(\[pyarrow\])?|integer|long|short|byte": "integer",
    r"(float\d*|double)(\[pyarrow\])?": "number",
    r"bool(ean)?(\[pyarrow\])?": "boolean",
    r"date|date(32|64)\[.*": "date",
    r"datetime64\[\w+, .+\]|timestamp|timestamp\[\w+, tz=.*": "timestamp",
    r"datetime64(\[\w+\])?|timestamp_ntz|timestamp\[\w+\].*": "timestamp_local",
    r"binary(\[pyarrow\])?": "binary",
    r"variant": "object",
    r"struct": "struct",
    r"array": "list",
    r"map": "map",
}
_DTYPE = re.compile(
    r"(?P<name>\S.*?)\s{2,}(?P<type>(?i:object|str|string|large_string|category|bool|boolean|double|binary|period"
    r"|interval|(?:u?int|float|complex|date|datetime|timedelta|decimal)\d+|timestamp)(?:[\[(].*)?)"
)
_SPARK = re.compile(r"(?P<depth>[ |]*)\|-- (?P<name>.+): (?P<type>.+?)(?: \(\w+ = (?P<nullable>true|false)\))?")
_NOISE = re.compile(r"root|dtype: object|Length: \d+, dtype: object|(>>>|In \[\d+\]:|Out\[\d+\]:).*|")


def parse_printed_schema(text: str) -> list[Entry] | None:
    """The columns of a printed schema, or None unless all of the text is one."""
    lines = [line.rstrip() for line in text.splitlines() if not _NOISE.fullmatch(line.strip())]
    spark = [match for line in lines if (match := _SPARK.fullmatch(line))]
    if lines and len(spark) == len(lines):
        return _members(deque(spark), 0)
    dtypes = [match for line in lines if (match := _DTYPE.fullmatch(line.strip()))]
    if lines and len(dtypes) == len(lines):
        return [_column(match["name"], match["type"]) for match in dtypes]
    return None


def _members(lines: deque[re.Match[str]], depth: int) -> list[Entry]:
    members = []
    while lines and lines[0]["depth"].count("|") >= depth:
        line = lines.popleft()
        entry = _column(line["name"], line["type"])
        if line["nullable"] == "false":
            entry.keys["required"] = True
        children = _members(lines, line["depth"].count("|") + 1)
        if entry.keys["type"] == "struct":
            entry.keys["fields"] = children
        else:
            steps = ("items",) if entry.keys["type"] == "list" else ("keys", "values")
            for step, child in zip(steps, children, strict=False):
                del child.keys["name"]
                entry.keys[step] = child
        members.append(entry)
    return members


def _column(name: str, printed: str) -> Entry:
    hints = Hints.of(name)
    type_ = next((ours for theirs, ours in _TYPES.items() if re.fullmatch(theirs, printed, re.IGNORECASE)), None)
    if sizes := re.match(r"decimal\d*\((\d+), ?(\d+)\)", printed):
        type_ = f"decimal({sizes[1]},{sizes[2]})"
    entry = Entry({"name": name, "type": type_ or "string"})
    if type_ is None:
        entry.notes.append(f"No type matches {printed}: send it as text, or as a number of some unit.")
    elif type_ == "number" and hints.money:
        entry.keys["type"] = "decimal(18,2)"
        entry.notes.append("Its name suggests money. Check the number of decimal places.")
    if hints.personal(type_ or "unknown"):
        entry.keys["classification"] = "personal"
        entry.notes.append("Its name looks personal.")
    return entry
