"""One spelling at a time: what it reads as, or words of the reason why it does not."""

import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal as D

import pytest

from tests.support.intake import read

MONEY = "decimal(12,2)"
UUID = "123e4567-e89b-12d3-a456-426614174000"


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def one(text, shape, **settings):
    content = io.StringIO()
    csv.writer(content).writerows([["id", "v"], [1, text]])
    return read(content.getvalue(), {"id": "integer", "v": shape}, **settings)


def with_(type_, **settings):
    return {"type": type_, **settings}


@pytest.mark.parametrize(
    ("shape", "text", "value"),
    [
        ("string", "007", "007"),
        ("string", "NULL", "NULL"),
        ("string", " ", " "),
        ("integer", " ", None),
        ("integer", "-9223372036854775808", -(2**63)),
        ("integer", "9223372036854775807.0", 2**63 - 1),
        ("integer", "1,234,567", 1234567),
        ("integer", "1\u202f234", 1234),
        ("integer", "１２", 12),
        ("integer", "1200e-2", 12),
        (with_("integer", round=True), "-2.5", -3),
        (MONEY, "12,50", D("12.50")),
        (MONEY, "1.234,50", D("1234.50")),
        (MONEY, "1,234.50", D("1234.50")),
        (MONEY, "12,34,567.50", D("1234567.50")),
        (MONEY, "1'234.50", D("1234.50")),
        (MONEY, "0,500", D("0.50")),
        (MONEY, "−.5", D("-0.50")),
        (MONEY, "1." + "0" * 90, D("1.00")),
        (with_(MONEY, round=True), "1.005", D("1.01")),
        (with_(MONEY, round=True), "0.0005", D("0.00")),
        (with_(MONEY, coerce=True), "($1,234.50)", D("-1234.50")),
        (with_(MONEY, coerce=True), "12,50 €", D("12.50")),
        ("number", "1e22", 1e22),
        ("number", "9007199254740992", 2.0**53),
        ("boolean", "TRUE", True),
        ("boolean", " yes", True),
        ("boolean", "0", False),
        ("date", "1 Oct 2026", date(2026, 10, 1)),
        ("date", "Thursday, October 1st, 2026", date(2026, 10, 1)),
        ("date", "01-OCT-2026", date(2026, 10, 1)),
        ("date", "20261001", date(2026, 10, 1)),
        ("date", "13/02/2026", date(2026, 2, 13)),
        ("date", "2/13/2026", date(2026, 2, 13)),
        ("date", "2026-10-01 00:00:00", date(2026, 10, 1)),
        (with_("date", format="%d/%m/%Y"), "01/02/2026", date(2026, 2, 1)),
        (with_("date", format="%d/%m/%Y"), "2026-02-01", date(2026, 2, 1)),
        (with_("date", format="%m/%d/%y"), "1/2/26", date(2026, 1, 2)),
        (with_("date", format="%Y%j"), "2024366", date(2024, 12, 31)),
        (with_("date", format="excel"), "46296", date(2026, 10, 1)),
        ("timestamp", "2026-10-01", utc(2026, 10, 1)),
        ("timestamp", "2026-10-01 12:30 am", utc(2026, 10, 1, 0, 30)),
        ("timestamp", "Thu, 01 Oct 2026 10:00:00 GMT", utc(2026, 10, 1, 10)),
        ("timestamp", "2026-10-01T10:00:00.123456000-0330", utc(2026, 10, 1, 13, 30, 0, 123456)),
        ("timestamp", "20261001T100000Z", utc(2026, 10, 1, 10)),
        ("timestamp", "2026-10-01 10:00 UTC+2", utc(2026, 10, 1, 8)),
        (with_("timestamp", round=True), "2026-10-01 23:59:59.9999999", utc(2026, 10, 1, 23, 59, 59, 999999)),
        (with_("timestamp", format="epoch_ms"), "1790812800001", utc(2026, 10, 1, 0, 0, 0, 1000)),
        (with_("timestamp", format="%d.%m.%Y %I%p %z"), "01.10.2026 3PM +02", utc(2026, 10, 1, 13)),
        ("time", "10:00 PM", "22:00:00"),
        ("time", "9:05:01.5", "09:05:01.500000"),
        ("uuid", "{" + UUID.upper() + "}", UUID),
        ("uuid", UUID.replace("-", ""), UUID),
        ("binary", "AAH/", b"\0\1\xff"),
        (with_("fixed(2)", format="hex"), "0x01ff", b"\1\xff"),
        ("object", '{ "a b": 1.10, "c": [1e400] }', '{"a b":1.10,"c":[1e400]}'),
        (with_("list", items="integer"), "[1, null, 3.0]", [1, None, 3]),
        (with_("list", items="integer"), "[ ]", []),
        (with_("map", keys="integer", values="date"), '{"1": "2026-10-01"}', [(1, date(2026, 10, 1))]),
    ],
)
def test_a_value_with_one_reading_is_accepted(shape, text, value):
    assert one(text, shape).clean_rows == [(1, value)]


@pytest.mark.parametrize(
    ("shape", "text", "reason"),
    [
        ("integer", "9223372036854775808", "too large"),
        ("integer", "1e999999", "too large"),
        ("integer", "1,234", "source.decimal"),
        ("integer", "1.000", "source.decimal"),
        ("integer", "1.23457E+15", "lost digits"),
        ("integer", "10²", "not a number"),
        (MONEY, "10000000000", "too large"),
        (with_(MONEY, round=True), "9999999999.995", "too large"),
        ("decimal(38,10)", "1" * 30, "too large"),
        (MONEY, "1e0x1", "not a number"),
        (MONEY, "12,34,5", "not a number"),
        (MONEY, "$12.50", "coerce: true"),
        (MONEY, "12%", "percentage"),
        ("number", "-inf", "not a finite number"),
        ("number", "1e400", "too large"),
        ("number", "1e-400", "too small"),
        ("number", "9007199254740993", "more digits"),
        ("boolean", "2", "not true"),
        ("date", "01/02/2026", "set format"),
        ("date", "2026-02-29", "calendar"),
        ("date", "13/13/2026", "calendar"),
        ("date", "0000-01-01", "years 1 to 9999"),
        ("date", "2026-10-01 10:00", "time of day"),
        ("date", "46296", "excel"),
        (with_("date", format="%d/%m/%Y"), "02/13/2026", "calendar"),
        (with_("date", format="%d/%m/%Y"), "1/2/26", "does not match"),
        (with_("date", format="%Y week %U"), "2026 week 3", "%U"),
        ("timestamp", "2026-10-01 10:00:00.1234567", "round: true"),
        ("timestamp", "2026-10-01 13:00 PM", "time of day"),
        ("timestamp", "2026-10-01 10:00 CST", "send an offset"),
        ("timestamp", "9999-12-31T23:00:00-02:00", "years 1 to 9999"),
        ("time", "10", "not a time"),
        ("time", "10:00Z", "offset"),
        ("uuid", UUID[:-1], "not a UUID"),
        ("binary", "a*b", "base64"),
        ("fixed(2)", "AAH/", "2 bytes"),
        ("object", "[1]", "is a list"),
        ("object", '"{}"', "is text"),
        ("object", "{'a': 1}", "not valid JSON"),
        ("object", '{"a": NaN}', "NaN"),
        ("object", '{"a": 1, "a": 2}', "same key twice"),
        (with_("list", items="integer"), "[1, 2.5]", "an item that is not a whole number"),
        (with_("map", keys="integer", values="string"), '{"1": "a", "01": "b"}', "same key twice"),
        (with_("map", keys="integer", values="string"), '{"x": "a"}', "a key that is not a number"),
        (with_("struct", fields=[{"name": "n", "type": "date"}]), '{"n": 5}', "field 'n' that is a number"),
    ],
)
def test_a_lossy_or_ambiguous_value_fails_with_its_text(shape, text, reason):
    result = one(text, shape)
    ((line, column, sent, why),) = result.mistyped
    assert (line, column, sent, result.rows) == (2, "v", text, [(1, None)])
    assert reason in why


@pytest.mark.parametrize(
    ("mark", "text", "value"),
    [
        (".", "1,234", D(1234)),
        (",", "1,230", D("1.23")),
        (",", "1.234", D(1234)),
        (".", "12,50", None),
        (",", "1.5", None),
    ],
)
def test_source_decimal_settles_the_mark(mark, text, value):
    result = one(text, MONEY, decimal=mark)
    assert (result.rows, bool(result.mistyped)) == ([(1, value)], value is None)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("2026-03-29 01:59:59", utc(2026, 3, 29, 0, 59, 59)),
        ("2026-03-29 02:00:00", "does not exist"),
        ("2026-03-29 03:00:00", utc(2026, 3, 29, 1)),
        ("2026-10-25 02:30:00", "happens twice"),
        ("2026-10-25 02:30:00+01:00", utc(2026, 10, 25, 1, 30)),
        ("2050-07-01 12:00:00", utc(2050, 7, 1, 10)),
        ("9999-12-31 23:59:59", utc(9999, 12, 31, 22, 59, 59)),
    ],
)
def test_local_times_follow_the_contracts_zone(text, outcome):
    result = one(text, "timestamp", timezone="Europe/Oslo")
    if isinstance(outcome, str):
        assert outcome in result.mistyped[0][3]
    else:
        assert result.clean_rows == [(1, outcome)]


def test_coerce_turns_an_instant_into_the_contracts_local_time():
    result = one("2026-07-01T10:00Z", with_("timestamp_local", coerce=True), timezone="Europe/Oslo")
    assert result.clean_rows == [(1, datetime(2026, 7, 1, 12))]


def test_bad_values_in_a_long_column_are_each_named_and_spoil_no_other():
    bad = {0, 4095, 4096, 19_999}
    content = "n\n" + "".join("0x1\n" if n in bad else f"{n}\n" for n in range(20_000))
    result = read(content, {"n": "integer"})
    assert result.rows == [(None if n in bad else n,) for n in range(20_000)]
    assert {line - 2 for line, *_ in result.mistyped} == bad
