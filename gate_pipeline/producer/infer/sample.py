"""Every row of some files, read through intake into a profile for each column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract.source import Source
from gate_pipeline.errors import UsageError
from gate_pipeline.files.listing import display_path, files_in
from gate_pipeline.intake.survey import SurveyBatch, survey
from gate_pipeline.producer.infer.profile import Profile, ensure_profile

_UNNAMED = re.compile(r"\(unnamed column (\d+)\)")


@dataclass
class Sample:
    files: list[Path]
    rows: int = 0
    columns: dict[str, Profile] = field(default_factory=dict)
    #: What intake detected, such as the sheet or where the records are.
    detected: dict[str, str] = field(default_factory=dict)
    point_may_group: bool = False
    #: The `position` of each column that the header does not name.
    positions: dict[str, int] = field(default_factory=dict)
    #: The header's line in each table that has one.
    header_lines: list[str] = field(default_factory=list)
    #: What intake found suspicious, each with its place.
    doubts: list[str] = field(default_factory=list)

    def add(self, batch: SurveyBatch) -> None:
        self.rows += batch.rows
        self.point_may_group |= batch.point_may_group
        for name, sent in batch.columns.items():
            if profile := self.profile(name):
                profile.add(sent, batch.point_may_group)

    def profile(self, name: str) -> Profile | None:
        """The profile of a column as intake names it, or None if no contract could declare it."""
        if unnamed := _UNNAMED.fullmatch(name):
            name = f"column_{unnamed[1]}"
            self.positions[name] = int(unnamed[1])
        return ensure_profile(self.columns, name) if name.strip() else None

    def place_unnamed(self) -> None:
        """Put the unnamed columns in their places. Drop those that are no data, or that `position` cannot find."""
        for name, position in list(self.positions.items()):
            profile = self.columns[name]
            numbers = next((extent for reading, extent in profile.readings.items() if reading.type == "integer"), None)
            # pandas writes its row numbers under a blank first cell.
            counter = position == 1 and numbers and numbers.low in (0, 1) and not profile.repeats
            if not self.header_lines or (counter and "none" not in self.header_lines):
                del self.columns[name], self.positions[name]
        order = [key for key in self.columns if key not in self.positions]
        for name in sorted(self.positions, key=self.positions.__getitem__):
            order.insert(self.positions[name] - 1, name)
        self.columns = {key: self.columns[key] for key in order}


def with_flags(message: str) -> str:
    """A message from intake, with the flags of `gate infer` in place of the contract's keys."""
    message = message.replace("(or, in the contract, ", "(or ")
    return re.sub(r"source\.(sheet|records|delimiter|encoding|header|footer)", r"--\1", message)


def read_sample(paths: Sequence[Path], source: Source) -> Sample:
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file {display_path(path)}.")
    sample = Sample([file for path in paths for file in files_in(path)])
    for file in sample.files:
        if not file.is_file():
            raise UsageError(f"{display_path(file)} is not a regular file. Save the data to a file first.")
        for name, findings in survey(file, source, sample.add):
            if findings.broken:
                raise UsageError(with_flags(findings.broken[0].located(name)))
            sample.doubts += [flaw.located(name) for flaw in findings.suspicious]
            sample.detected |= findings.detected
            if "header_line" in findings.detected:
                sample.header_lines.append(findings.detected["header_line"])
            for column in findings.extra:
                sample.profile(column)
    sample.place_unnamed()
    if not sample.columns:
        raise UsageError(f"There are no columns in {', '.join(map(display_path, paths))}. Give a file that has rows.")
    if any(mask_personal(column.name) != column.name for column in sample.columns.values()):
        raise UsageError("A column's name looks like personal data. Give a file with a header and one record a row.")
    return sample
