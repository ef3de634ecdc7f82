"""Checks of what reading the files found."""

from dataclasses import dataclass

from gate_pipeline.contract.checks.base import Check


@dataclass(frozen=True)
class FileCheck(Check):
    """A check of what reading the files found."""

    scope = "file"
    reads_only_named_columns = True
    implied = True


@dataclass(frozen=True)
class Readable(FileCheck):
    """Every file can be read to its end."""

    kind = "Readable"
    fails_on_partial_data = True


@dataclass(frozen=True)
class NotSuspicious(FileCheck):
    """No file shows signs of merged or cut rows."""

    kind = "Suspicious"
    fails_on_partial_data = True


@dataclass(frozen=True)
class ColumnsPresent(FileCheck):
    """The required columns, or the optional ones, are in every file."""

    kind = "Present"

    required: bool


@dataclass(frozen=True)
class NoExtraColumns(FileCheck):
    """No file has a column that the contract does not declare."""

    kind = "NoExtraColumns"
    fails_on_partial_data = True


@dataclass(frozen=True)
class NotRepeated(FileCheck):
    """No other delivery that is served has the same bytes."""

    kind = "NotRepeated"
    fails_on_partial_data = True

    @property
    def reads_other_partitions(self) -> bool:
        return True


@dataclass(frozen=True)
class NoGap(FileCheck):
    """The source dropped nothing before it was read."""

    kind = "NoGap"
    fails_on_partial_data = True


@dataclass(frozen=True)
class NotTruncated(FileCheck):
    """No change event empties the table, which a merge by key cannot follow."""

    kind = "NotTruncated"
    fails_on_partial_data = True


@dataclass(frozen=True)
class Placed(FileCheck):
    """Every accepted row of a delivery belongs to some partition, however lenient the rules on its time are."""

    kind = "Placed"
