"""Parquet and Arrow files, which is also how frames arrive."""

import base64
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal as D
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow.parquet import encryption

from tests.support.intake import arrow, parquet, read

POINT = {"type": "struct", "fields": [{"name": "x", "type": "integer"}, {"name": "y", "type": "string"}]}
COUNTS = {"type": "map", "keys": "string", "values": "integer"}
INTEGERS = {"type": "list", "items": "integer"}
PAIRS = pa.map_(pa.string(), pa.int8())


@pytest.mark.parametrize(
    ("sent", "shape", "value"),
    [
        (pa.array(["a"], pa.large_string()), "string", "a"),
        (pa.array([""], pa.string_view()), "string", ""),
        (pa.array(["a"]).dictionary_encode(), "string", "a"),
        (pa.array([b"a"]), "string", "a"),
        (pa.nulls(1), POINT, None),
        (pa.array([7], pa.uint64()), "integer", 7),
        (pa.array([7.0], pa.float16()), "integer", 7),
        (pa.array([float("nan")]), "integer", None),
        (pa.array([float("nan")]), "string", None),
        (pa.array([7]), "number", 7.0),
        (pa.array([7]), "decimal(3,2)", D("7.00")),
        (pa.array([0.1], pa.float32()), "decimal(3,2)", D("0.10")),
        (pa.array([D("1.5")]), "decimal(9,2)", D("1.50")),
        (pa.array([D("0E-18")], pa.decimal256(50, 18)), "decimal(9,2)", D("0.00")),
        (pa.array(["1.50"]), "decimal(9,2)", D("1.50")),
        (pa.array([1], pa.int8()), "boolean", True),
        (pa.array(["7"]), {"type": "integer", "coerce": True}, 7),
        (pa.array([7]), {"type": "string", "coerce": True}, "7"),
        (pa.array([1000], pa.timestamp("ns", "Asia/Tokyo")), "timestamp", datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        (pa.array([0], pa.timestamp("s")), "timestamp", datetime(1969, 12, 31, 23, tzinfo=UTC)),
        (pa.array([0], pa.timestamp("ns")), "date", date(1970, 1, 1)),
        (pa.array([-9 * 3600], pa.timestamp("s", "+09:00")), "date", date(1970, 1, 1)),
        (pa.array([date(2026, 10, 1)], pa.date64()), "date", date(2026, 10, 1)),
        (pa.array([time(9, 5)], pa.time64("ns")), "time", "09:05:00"),
        (pa.array([UUID(int=1).bytes], pa.uuid()), "uuid", str(UUID(int=1))),
        (pa.array([b"ab"], pa.binary(2)), "fixed(2)", b"ab"),
        (pa.array([[1.0, None]], pa.large_list(pa.float64())), INTEGERS, [1, None]),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), INTEGERS, [1, 2]),
        (pa.array([{"X": 1}]), POINT, {"x": 1, "y": None}),
        (pa.array([[("a", 1)]], PAIRS), COUNTS, [("a", 1)]),
        (pa.array([[{"key": "a", "value": 1}]]), COUNTS, [("a", 1)]),
        (pa.array([{"a": 'q"\n', "b": [D("1.10")], "c": None}]), "object", '{"a":"q\\"\\n","b":[1.10],"c":null}'),
    ],
    ids=lambda case: str(getattr(case, "type", "")),
)
def test_lossless_conversions_pass(sent, shape, value):
    assert read(arrow({"v": sent}), {"v": shape}, timezone="Europe/Oslo").clean_rows == [(value,)]


@pytest.mark.parametrize(
    ("sent", "shape", "reason"),
    [
        (pa.array(["7"]), "integer", "coerce: true"),
        (pa.array([7]), "string", "coerce: true"),
        (pa.array([True]), "integer", "is a boolean"),
        (pa.array([2**63], pa.uint64()), "integer", "too large"),
        (pa.array([2**53 + 1]), "number", "more digits"),
        (pa.array([2.0**53]), "integer", "too large to be exact"),
        (pa.array([float("inf")]), "number", "finite"),
        (pa.array([float("inf")]), "integer", "finite"),
        (pa.array([0.1 + 0.2]), "decimal(9,2)", "round: true"),
        (pa.array([1], pa.timestamp("ns")), "timestamp", "round: true"),
        (pa.array([2**62], pa.timestamp("s")), "timestamp", "years 1 to 9999"),
        (pa.array([2**31 - 1], pa.date32()), "date", "years 1 to 9999"),
        (pa.array([0], pa.timestamp("us", "UTC")), "timestamp_local", "has an offset"),
        (pa.array([1], pa.duration("s")), "integer", "duration"),
        (pa.array([b"\xff"]), "string", "not UTF-8"),
        (pa.array([[("a", 1), ("a", 2)]], PAIRS), COUNTS, "same key twice"),
        (pa.array([{"x": 1.5}]), POINT, "field 'x'"),
        (pa.array([[1]]), POINT, "is a list"),
    ],
    ids=lambda case: str(getattr(case, "type", "")),
)
def test_other_conversions_fail_the_value(sent, shape, reason):
    ((line, _, text, why),) = read(arrow({"v": sent}), {"v": shape}).mistyped
    assert line == 1
    assert text
    assert reason in why


def test_a_pandas_frame_reads_without_its_index():
    frame = pd.DataFrame({"n": [1, None, 3], "kind": pd.Categorical(["a", "b", None])}, index=[5, 2, 9])
    result = read(frame.to_parquet(), {"n": "integer", "kind": "string"})
    assert (result.clean_rows, result.findings.extra) == ([(1, "a"), (None, "b"), (3, None)], [])


def test_a_polars_frame_reads():
    sink = io.BytesIO()
    pl.DataFrame({"s": ["a"], "kind": pl.Series(["k"], dtype=pl.Categorical), "l": [["x"]]}).write_ipc(sink)
    columns = {"s": "string", "kind": "string", "l": {"type": "list", "items": "string"}}
    assert read(sink.getvalue(), columns).clean_rows == [("a", "k", ["x"])]


def test_undeclared_columns_and_fields_are_named_and_kept_as_text():
    result = read(parquet({"p": [{"x": 1, "z": 2}], "more": [[1.5]]}), {"p": POINT})
    assert result.findings.extra == ["more", "p.z"]
    assert result.batches[0].undeclared.to_pylist() == [{"more": "[1.5]"}]
    assert result.batches[0].originals().to_pylist() == [{"p": '{"x":1,"z":2}'}]


def test_sparks_timestamps_are_instants_and_do_not_wrap():
    moments = [datetime(9999, 12, 31), datetime(2026, 7, 1, 10)]
    content = parquet({"t": moments}, use_deprecated_int96_timestamps=True, store_schema=False)
    result = read(content, {"t": "timestamp"}, timezone="Europe/Oslo")
    assert result.clean_rows == [(moment.replace(tzinfo=UTC),) for moment in moments]


def test_nanoseconds_in_legacy_timestamps_are_not_dropped_silently():
    content = parquet({"t": pa.array([1], pa.timestamp("ns"))}, use_deprecated_int96_timestamps=True)
    assert "round: true" in read(content, {"t": "timestamp"}).broken


def test_a_page_that_fails_its_checksum_is_corrupt():
    content = parquet({"s": ["hello"]}, compression="none", write_page_checksum=True)
    assert "corrupt" in read(content.replace(b"hello", b"jello"), {"s": "string"}).broken


def test_a_stream_cut_between_batches_is_noticed():
    assert "end marker" in read(arrow({"n": [1]}, stream=True)[:-8], {"n": "integer"}).broken


def test_a_file_with_no_rows_still_has_columns():
    result = read(parquet({"n": pa.array([], pa.int64())}), {"n": "integer", "m": "integer"})
    assert (result.clean_rows, result.findings.absent) == ([], ["m"])


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, master_key):
        return base64.b64encode(key)


@pytest.mark.parametrize("format_", [None, "parquet"])
@pytest.mark.parametrize("plain_footer", [False, True])
def test_an_encrypted_file_is_named_as_such(plain_footer, format_):
    keys = encryption.EncryptionConfiguration(footer_key="f", column_keys={"k": ["s"]}, plaintext_footer=plain_footer)
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), keys)
    content = parquet({"s": ["a"]}, encryption_properties=properties)
    assert "encrypted Parquet" in read(content, {"s": "string"}, format=format_).broken


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_text_that_starts_like_encrypted_parquet_is_text(encoding):
    assert read("PARE\na\n".encode(encoding), {"PARE": "string"}).clean_rows == [("a",)]


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "x" * 300, "a/" * 600 + "b"], ids=range(4))
def test_a_time_zone_that_is_not_known_fails_the_value(zone):
    result = read(arrow({"v": pa.array([0], pa.timestamp("s", zone))}), {"v": "date"})
    assert "time zone that is not known" in result.mistyped[0][3]
