"""Telling a file's format from its content."""

import re

from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.decoding import preview
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.streams import Source
from gate_pipeline.intake.unpacking import ZIP

_MAGIC = {"parquet": rb"PAR1[\x00-\x1f]", "arrow": rb"ARROW1\0|\xff\xff\xff\xff", "xlsx": ZIP}
_OTHERS = {
    rb"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    rb"%PDF-": "a PDF document",
    rb"Obj\x01": "an Avro file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "a tar, 7z or rar archive",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml)": "HTML or XML, perhaps an error page",
    rb"-----BEGIN PGP|PARE[\x00-\x1f]": "encrypted",
    rb"version https://git-lfs": "a Git LFS pointer",
}
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{]|$))')


def detect_format(source: Source, contract: Contract) -> str:
    """A value of `source.format`. Which of the two kinds of JSON it is, the JSON module finds out."""
    head = source.head()
    if not head:
        raise Unreadable("The file is empty: it has no bytes. Ask for it to be sent again.")
    evident = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
    if declared := contract.source.format:
        if evident != declared and (evident or declared in _MAGIC):
            found = f"it is {evident}" if evident else "it is not"
            raise Unreadable(f"source.format says that this file is {declared}, but {found}. Correct one of them.")
        return declared
    if evident:
        return evident
    for magic, what in _OTHERS.items():
        if re.match(magic, head):
            raise Unreadable(f"This file is {what}. Send CSV, JSON, JSON Lines, Parquet, Arrow or xlsx.")
    text = preview(head, contract.source.encoding)
    named_json = re.search(r"(?i)\.(nd)?jsonl?(\.\w+)?$", source.name)
    if _JSON.match(text) and text.strip():
        return "json"
    return "json" if named_json and text.lstrip()[:1] in "{[/#`" else "csv"
