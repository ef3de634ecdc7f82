"""What a shell would expand in a contract's path, and the gate takes as written."""

import re

_EXPANDED = re.compile(r"\$[A-Za-z_]\w*|\$\{[^}]*\}|%[A-Za-z_]\w{2,}%|^~(?=/)")


def shell_syntax_hint(path: str) -> str:
    """A sentence to append to a message about the path, or nothing if it holds no such syntax."""
    found = _EXPANDED.search(path)
    if not found:
        return ""
    if found[0].strip("${}") == "partition":
        return f" {found[0]} is for SQL: in a path, write {{partition}}."
    return f" {found[0]} is not expanded in a path: write the location itself, or one relative to the contract."
