"""Numbers and lists in words."""

import unicodedata
from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    nouns = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"1 {noun}" if number == 1 else f"{number:,} {nouns}"


def percent(part: float, whole: float = 1) -> str:
    """A share with enough digits that a small one never reads as 0%, nor a large one as 100%."""
    share = 100 * float(part) / float(whole)
    for digits in range(1, 12):
        text = f"{share:.{digits}f}"
        if float(text) not in (0, 100) or share in (0, 100):
            break
    if 0 < share < 1:
        text = f"{share:.{digits + 1}f}"
    return text.rstrip("0").rstrip(".") + "%"


def first_few(names: Sequence[str], limit: int) -> str:
    """A list that is cut short, like "a, b, …"."""
    return ", ".join(names[:limit]) + (", …" if len(names) > limit else "")


def first_and_more(names: Sequence[str], limit: int) -> str:
    """A list that counts what it leaves out, like "a, b and 3 more"."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def letters_and_digits(name: str) -> str:
    """A name without its case, spacing and punctuation. Names that the reader could take for each other share this."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
