"""Every row of some files, read through intake into a profile for each column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract.model import Source
from gate_pipeline.errors import UsageError
from gate_pipeline.files.listing import display_path, files_in
from gate_pipeline.intake.survey import SurveyBatch, survey
from gate_pipeline.producer.infer.profile import Profile, ensure_profile

_UNNAMED = re.compile(r"\(unnamed column \d+\)|\s*")


@dataclass
class Sample:
    files: list[Path]
    rows: int = 0
    columns: dict[str, Profile] = field(default_factory=dict)
    #: What intake detected, such as the sheet or where the records are.
    detected: dict[str, str] = field(default_factory=dict)
    point_may_group: bool = False

    def add(self, batch: SurveyBatch) -> None:
        self.rows += batch.rows
        self.point_may_group |= batch.point_may_group
        for name, sent in batch.columns.items():
            if not _UNNAMED.fullmatch(name):
                ensure_profile(self.columns, name).add(sent, batch.point_may_group)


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
                flaw = findings.broken[0]
                message = re.sub(r"source\.(sheet|records|delimiter|encoding)", r"--\1", flaw.message)
                raise UsageError(f"{name}:{flaw.line}: {message}" if flaw.line else f"{name}: {message}")
            sample.detected |= findings.detected
            for column in findings.extra:
                if not _UNNAMED.fullmatch(column):
                    ensure_profile(sample.columns, column)
    if not sample.columns:
        raise UsageError(f"There are no columns in {', '.join(map(display_path, paths))}. Give a file that has rows.")
    if any(mask_personal(column.name) != column.name for column in sample.columns.values()):
        raise UsageError("A column's name looks like personal data. Give a file with a header and one record a row.")
    return sample
