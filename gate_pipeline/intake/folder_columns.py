"""Columns that a file's folders give, as in `region=eu/part-0.parquet`."""

from urllib.parse import unquote

from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.names import NameMatcher

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_column(folder: str, names: NameMatcher) -> str | None:
    """The declared column to which a folder's name gives a value."""
    key, equals, _ = folder.partition("=")
    return names.declared(unquote(key)) if equals else None


def folder_values(file_name: str, names: NameMatcher) -> dict[str, str | None]:
    """The text that the folders in a delivered name give to each declared column."""
    values: dict[str, str | None] = {}
    for folder in file_name.split("/")[:-1]:
        name = folder_column(folder, names)
        if name is None:
            continue
        encoded = folder.partition("=")[2]
        try:
            value = None if encoded in ("", _HIVE_NULL) else unquote(encoded, errors="strict")
            (value or "").encode()
        except UnicodeError:
            raise Unreadable(f"The folder that gives '{name}' is not percent-encoded UTF-8. Rename it.") from None
        if values.setdefault(name, value) != value:
            raise Unreadable(f"Two folders give different values to '{name}'. Rename one.")
    return values
