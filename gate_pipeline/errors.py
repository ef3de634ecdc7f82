"""The errors that users see. Refused data is an outcome, never an error."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches


class GateError(Exception):
    """The gate itself could not work: disk, ledger or network."""

    exit_code = 3


class Unavailable(GateError):
    """A server did not answer, or refused. It says nothing about what the server holds."""


class SourceUnavailable(Unavailable):
    """A source did not answer, or refused the login. Trying it again for each further partition would only harm it."""


class Interrupted(Unavailable):
    """The connection to the ledger broke, and the work under way had to be given up. It can be done again."""


class TargetBehind(GateError):
    """A target of `serve_to` could not be brought up to date. The release stands, and the Delta table serves it."""


class UsageError(GateError):
    """The request makes no sense as given."""

    exit_code = 2


class MissingDelivery(GateError):
    """There is nothing to land. `Gate.run` reports it as the outcome `missing`."""

    exit_code = 1


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a contract."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


@dataclass(frozen=True)
class LibraryProblem(Problem):
    """A problem at a library's line, with the place in the contract that brought it in."""

    contract_file: str
    contract_line: int | None

    def __str__(self) -> str:
        return f"{super().__str__()} (used at {self.contract_file}:{self.contract_line})"


class ContractError(UsageError):
    """A contract does not load. `problems` holds each cause with its line."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest choice, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.6):
        return f" Did you mean '{by_folded[near[0]]}'?"
    return f" Choose from: {', '.join(list(by_folded.values())[:40])}." if by_folded else ""


_OS_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, then run again."),
    errno.EROFS: "Make the store writable, then run again.",
}


def explain_os_error(error: OSError) -> GateError:
    """A failure of the disk as an error that says what to do."""
    file = f" ({error.filename})" if error.filename else ""
    remedy = _OS_REMEDIES.get(error.errno or 0, "Fix that, then run again.")
    return GateError(f"{error.strerror or error}{file}. {remedy}")


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Turn each failure of the disk in the block into a `GateError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise explain_os_error(error) from error
