"""Which encoding a text file is read in, and what is said about it."""

import pytest

from gate_pipeline.intake import charsets
from tests.support.intake import read

COLUMNS = {"id": "integer", "name": "string"}
WESTERN = ["é", "£", "ß", "déjà été", "JOSÉ’S café", "“so” – €5…", "ÉÉÉ"]
OTHER = ["Łódź", "東京", "ไทย", "😀", "\u200b\ufffd", "aЖ東😀x"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def csv_of(*names):
    return "id,name\n" + "".join(f"{number},{name}\n" for number, name in enumerate(names))


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_without_a_warning(encoding):
    for name in WESTERN + OTHER:
        assert read(csv_of(name, name).encode(encoding), COLUMNS).clean_rows == [(0, name), (1, name)]


@pytest.mark.parametrize("name", WESTERN)
def test_a_guess_is_reported_until_the_contract_names_the_encoding(name):
    content = csv_of(name).encode("cp1252")
    guessed = read(content, COLUMNS)
    [warning] = guessed.findings.suspicious
    assert (guessed.rows, guessed.broken) == ([(0, name)], "")
    assert "windows-1252 is a guess" in warning.message
    assert "source.encoding" in warning.message
    assert read(content, COLUMNS, encoding="windows-1252").clean_rows == [(0, name)]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp850", "José"), ("koi8-r", "Иван"), ("tis-620", "ไทย"), ("mac-roman", "Köln")]
)
def test_utf_8_is_not_read_in_a_declared_single_byte_encoding(encoding, name):
    assert read(csv_of(name).encode(encoding), COLUMNS, encoding=encoding).clean_rows == [(0, name)]
    assert "is UTF-8, not" in read(csv_of(name).encode(), COLUMNS, encoding=encoding).broken


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "学"), ("iso2022-jp", "東京"), ("cp037", "José")])
def test_other_declared_encodings_are_believed(encoding, name):
    assert read(csv_of(name).encode(encoding), COLUMNS, encoding=encoding, format="csv").clean_rows == [(0, name)]


def test_a_document_that_is_read_twice_warns_once():
    result = read('{"rows": [{"name": "Zoë"}]}'.encode("cp1252"), COLUMNS)
    assert (result.rows, len(result.findings.suspicious)) == ([(None, "Zoë")], 1)


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
def test_the_first_accent_may_come_late_and_at_the_end_of_a_block(encoding, monkeypatch):
    names = [*["plain"] * 900, "Zoë €"]
    content = csv_of(*names).encode(encoding)
    for past_the_accent in range(4):
        monkeypatch.setattr(charsets, "BLOCK_BYTES", content.index(b"Zo") + 2 + past_the_accent)
        result = read(content, COLUMNS)
        assert (result.rows, result.findings.detected["encoding"]) == (list(enumerate(names)), encoding)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (csv_of("Zoë", "Zoë").encode()[:-2], 3),
        (csv_of("Zoë").encode("utf-8-sig") + b"1,Zo\xeb\n", 3),
        (csv_of("Zoë", *["x" * 1000] * 70).encode() + b"1,Zo\xeb\n", 73),
        (b"id,name\n1,a\n2,\x81\n", 3),
    ],
    ids=["cut in a character", "after a byte-order mark", "late stray byte", "in no known encoding"],
)
def test_decoding_is_strict(content, line):
    [flaw] = read(content, COLUMNS).findings.broken
    assert flaw.line == line
    assert "source.encoding" in flaw.message
