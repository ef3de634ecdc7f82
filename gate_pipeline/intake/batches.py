"""What reading a file yields: typed batches, and findings about the file as a whole."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

# Why a value is not of its type: what was sent, and the reason with the setting that would settle it.
MISTYPED = pa.struct([("text", pa.string()), ("reason", pa.string())])
#: Stands in `TypedBatch.mistyped` for a message that cannot be read at all. No column can have this name.
WHOLE_MESSAGE = "__gate_message"
#: What the text of such a message begins with, if its bytes cannot be shown.
BASE64 = "base64:"
TEXT_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class TypedBatch:
    """Consecutive rows of one file. Every array and batch in it has one entry a row."""

    #: The contract's Arrow schema. A value that failed its type is null here.
    #: If the reader was asked to keep dictionaries, a text column may be a TEXT_DICTIONARY throughout a file.
    rows: pa.RecordBatch
    #: int64: the physical line on which each row starts in a text file or sheet, else its number from 1.
    lines: pa.Array
    #: A MISTYPED array, null where the value is good, for each column in which some value failed.
    mistyped: Mapping[str, pa.Array]
    #: The undeclared columns as text, or None when there are none. They may differ from batch to batch.
    undeclared: pa.RecordBatch | None
    #: The declared columns as text, as they were sent. Called only when some row has failed.
    originals: Callable[[], pa.RecordBatch]
    #: The `partition` and `offset` of each row, if the rows are messages.
    offsets: pa.RecordBatch | None = None
    #: Which rows an erasure keeps out, if any. They still take up their numbers, so that the others keep theirs.
    erased: pa.Array | None = None


def message_place(topic: str, partition: int, offset: int) -> str:
    return f"{topic}[{partition}]@{offset}"


@dataclass(frozen=True)
class Flaw:
    """Something wrong with a file's structure. The message never quotes a cell: it may be personal."""

    message: str
    line: int | None = None

    def located(self, file: str) -> str:
        """The message, after its file and line."""
        return f"{file}:{self.line}: {self.message}" if self.line else f"{file}: {self.message}"


@dataclass(frozen=True)
class DoubtfulFooter(Flaw):
    """A row that `source.footer` left out, though it fits the columns. It is no flaw if its numbers are totals."""

    numbers: Mapping[str, float] = field(default_factory=dict)


@dataclass
class Findings:
    """What reading learned about a file. Complete once its batches are exhausted."""

    #: What was detected, such as format, compression, encoding, delimiter, header_line or sheet.
    detected: dict[str, str] = field(default_factory=dict)
    #: Why the file cannot be trusted. Any entry fails `file.readable`.
    broken: list[Flaw] = field(default_factory=list)
    #: What looks wrong but may be right. Any entry fails the warning `file.suspicious`.
    suspicious: list[Flaw] = field(default_factory=list)
    #: Declared columns that the file does not have. They read as null.
    absent: list[str] = field(default_factory=list)
    #: Names in the file that the contract does not declare. An undeclared struct field is `column.field`.
    #: Those that may be classified values are masked.
    extra: list[str] = field(default_factory=list)
    #: What the source dropped before this file was fetched. Any entry fails `source.gap`.
    lost: list[str] = field(default_factory=list)
    #: How many rows were left out as erased, and how many erasures the dataset had had by then.
    erased: int = 0
    erasures: int = 0


@dataclass(frozen=True)
class Reading:
    """One table in a landed file: the file itself, or a member of an archive."""

    #: The file's name, or `archive.zip/member.csv`.
    name: str
    findings: Findings
    #: Bad input never raises: it ends up in `findings.broken`, and the batches stop or go on past it.
    batches: Iterator[TypedBatch]
