"""Workbooks. An input is their XML parts with zero bytes between them, since no edit of a zip file survives its CRC."""

import io
import re
from datetime import datetime, time
from xml.etree import ElementTree

import xlsxwriter

from tests.fuzz import tables
from tests.fuzz.mutations import MOMENTS, NUMBERS, mutate_text
from tests.support.intake import contract_of, unzipped, zipped

WITH_HEADER = [contract_of(tables.TEXT), contract_of(tables.TEXT, footer=1), *tables.TYPED]
CONTRACTS = [*WITH_HEADER, contract_of(tables.TEXT, header=False)]
SHEET = "xl/worksheets/sheet1.xml"
WORDS = [*NUMBERS, *MOMENTS, "", " ", "A1", "B2", "A0", "C1048577", "ZZZ2", "A1:C9", "C3:A1", "A:A", "1:2", "A2:A1"]
WORDS += [*"sbnde", "str", "inlineStr", "hidden", "_x0000_", "_xD800_", "#N/A", "00-0", "[h]:mm", "yyyy", "14", "46"]
WORDS += ["<f/>", "<is><t>a</t></is>", "<row/>", "<c><v>1</v></c>", '" date1904="1', "-0.5", "0.99999999", "3e6"]


def written():
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_table("A1:C4", {"columns": [{"header": name} for name in "abc"], "total_row": True})
        sheet.write_row(1, 0, [501, 1.25, "text"], book.add_format({"num_format": "00000"}))
        sheet.write_datetime(2, 0, datetime(2024, 3, 1), book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write_formula(2, 1, "=1+1", None, 2)
        sheet.write_datetime(2, 2, time(10), book.add_format({"num_format": "[h]:mm"}))
        sheet.merge_range("A5:B5", True, book.add_format())
        book.add_worksheet().hide()
    parts = unzipped(sink.getvalue())
    return {name: part for name, part in parts.items() if not re.search("theme|docProps", name)}


PARTS = written()


def seeds():
    return [bytes([choice]) + b"\0".join(PARTS.values()) for choice in range(len(WITH_HEADER))]


def mutate(data, chance, mutate_bytes):
    parts = data[1:].split(b"\0")
    at = min(list(PARTS).index(SHEET) if chance.random() < 0.7 else chance.randrange(len(PARTS)), len(parts) - 1)
    part = parts[at]
    values = list(re.finditer(rb'(?<==")(?!http)[^"]*|(?<=>)[^<\n]+', part))
    elements = list(re.finditer(rb"<(\w+)[^>]*/>|<(c|row|v|si|t)\b.*?</\2>", part))
    choice = chance.random()
    if choice < 0.65 and values:
        start, end = chance.choice(values).span()
        parts[at] = part[:start] + chance.choice(WORDS).encode() + part[end:]
    elif choice < 0.9 and elements:
        start, end = chance.choice(elements).span()
        parts[at] = (
            part[:start] + chance.choice(elements)[0] * chance.randint(0, 1) + part[chance.choice((start, end)) :]
        )
    else:
        parts[at] = mutate_text(part, chance, mutate_bytes, WORDS)
    first = data[:1] if chance.random() < 0.9 else bytes([chance.randrange(len(CONTRACTS))])
    return first + b"\0".join(parts)


def check(data):
    parts = dict(zip(PARTS, data[1:].split(b"\0"), strict=False))
    _, results = tables.read_input(data[:1] + zipped(parts), CONTRACTS)
    for result in results:
        detected = result.findings.detected
        others_intact = all(parts.get(name) == part for name, part in PARTS.items() if name != SHEET)
        if detected["format"] == "xlsx" and others_intact and not result.findings.suspicious:
            rows = ElementTree.fromstring(parts[SHEET]).iterfind(".//{*}row")
            filled = sum(any(map(holds_number, row)) for row in rows)
            left_out = sum(int(detected.get(key, 0)) for key in ("title_rows", "footer_rows", "totals_rows"))
            assert len(result.rows) + left_out + (detected["header_line"] != "none") >= filled
            assert len(set(result.lines)) == len(result.lines)
    return bool(results)


def holds_number(cell):
    return cell.get("t") != "inlineStr" and cell.findtext("{*}v", "").isdigit()
