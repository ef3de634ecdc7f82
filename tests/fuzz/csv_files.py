"""Delimited text, compared with what Python's csv module reads."""

import csv
import io

from gate_pipeline.intake.names import NameMatcher
from tests.fuzz import tables
from tests.fuzz.mutations import VALUES, mutate_text
from tests.support.intake import contract_of

AS_TEXT = [
    contract_of(tables.TEXT, **source)
    for source in ({}, {"format": "tsv"}, {"delimiter": "§"}, {"header": 2}, {"header": False}, {"footer": 1})
]
CONTRACTS = [*AS_TEXT, contract_of({"a": "string"}), contract_of(tables.NUMBERS, footer=1), *tables.TYPED]
WORDS = [*VALUES, *',;\t|§"\r\n\\abc', '""', '"\n"', "\r\n", ", ", ' "', "sep=;\n", "a,b,c\n", ",,\n"] + ['"', "\n"] * 9
FILES = [
    'a,b,c\n1,"x ""y""",\n"2\n3",é,z\n',
    "a\tb\tc\r\n1\t2\t3\r\n4\t5\t6",
    'a§b§c\n1§"§"§3\n',
    "Report\na, b, c\n1, 2, 3\n",
    "sep=;\n1;2;3\n4;5;6\n",
    "a|b|c|\n1|2|3|\n\nEnd\n",
    'a\nx\n""\ny\n',
    "a,b,c\n1,2,3\n4,5,6\n5,7,9\n",
    'a;b;c\n10;2,5;"$3"\n40;5;6\n7;1;1\n58;9,5;11\n',
    "a,b,c\n1700000000000,45000.0,1.23456789012\n",
    "a,b,c\n2024-03-01,2024-03-01 10:00,10:00:01\n",
    f"a,b,c\nyes,{'0f' * 16},AAE=\n",
    'a,b,c\n"[{""x"":1}]","{""k"":1}",{}\n',
]


def seeds():
    yield from (bytes([choice]) + text.encode() for choice, text in enumerate(FILES))
    yield from (b"\0" + FILES[0].encode(encoding) for encoding in ("utf-16", "cp1252"))
    yield bytes([tables.SMALL_BLOCKS]) + (FILES[0] + '4,"5\r\n,6",é\r\n' * 4).encode()


def mutate(data, chance, mutate_bytes):
    return mutate_text(data, chance, mutate_bytes, WORDS)


def check(data):
    contract, results = tables.read_input(data, CONTRACTS)
    for result in results:
        detected = result.findings.detected
        if contract in AS_TEXT and detected["format"] in ("csv", "tsv") and "space_after_delimiter" not in detected:
            compare(result, contract, data[1:].decode(detected["encoding"]).lstrip("\ufeff").removesuffix("\x1a"))
    return bool(results)


def compare(result, contract, text):
    detected = result.findings.detected
    delimiter = detected["delimiter"].replace("tab", "\t")
    lines = io.StringIO(text, newline="").readlines()
    if detected["header_line"] == "none":
        names = list("abc")
        skipped = int(text.lower().removeprefix('"').startswith("sep=") and 1 not in result.lines)
    else:
        skipped = int(detected["header_line"]) - 1
        header = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=delimiter != " ")
        names = list(map(NameMatcher(contract.columns).declared, next(header)))
        skipped += header.line_num
    reader = csv.reader(lines[skipped:], delimiter=delimiter)
    sent = {}
    line = skipped + 1
    for cells in reader:
        sent[line] = cells
        line = skipped + reader.line_num + 1
    for line, row in zip(result.lines, result.rows, strict=True):
        cells = dict(zip(names, sent.pop(line), strict=False))
        assert row == tuple(cells.get(name) or None for name in "abc")
    warned = {flaw.line for flaw in result.findings.suspicious}
    lost = [cells for line, cells in sent.items() if "".join(cells).strip() and line not in warned]
    assert len(lost) <= (contract.source.footer or 0) or None in warned
