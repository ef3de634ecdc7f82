"""Checks of what reading the files found."""

from gate_pipeline.contract.checks.base import Check


class FileCheck(Check):
    """A check of what reading the files found."""

    scope = "file"
    reads_only_named_columns = True
    implied = True


class Readable(FileCheck):
    """Every file can be read to its end."""

    kind = "Readable"
    fails_on_partial_data = True


class NotSuspicious(FileCheck):
    """No file shows signs of merged or cut rows."""

    kind = "Suspicious"
    fails_on_partial_data = True


class ColumnsPresent(FileCheck):
    """The required columns, or the optional ones, are in every file."""

    kind = "Present"

    required: bool


class NoExtraColumns(FileCheck):
    """No file has a column that the contract does not declare."""

    kind = "NoExtraColumns"
    fails_on_partial_data = True


class NotRepeated(FileCheck):
    """No other delivery that is served has the same bytes."""

    kind = "NotRepeated"
    reads_other_partitions = True
    fails_on_partial_data = True


class NoGap(FileCheck):
    """The source dropped nothing before it was read."""

    kind = "NoGap"
    fails_on_partial_data = True


class NotTruncated(FileCheck):
    """No change event empties the table, which a merge by key cannot follow."""

    kind = "NotTruncated"
    fails_on_partial_data = True


class Placed(FileCheck):
    """Every accepted row of a delivery belongs to some partition, however lenient the rules on its time are."""

    kind = "Placed"
