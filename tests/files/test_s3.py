"""What only S3 has: pages, parts, versions and local copies."""

import hashlib
import os
import pickle
import random

import pytest

from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import by_digest, cache, durable
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.listing import files_below, files_in, glob_locations
from gate_pipeline.files.locations import parse_location, relative, with_digests
from gate_pipeline.files.s3 import objects, uploads
from gate_pipeline.files.s3.client import Changed
from tests.support.services import SECRET

pytestmark = pytest.mark.services


def sha(content):
    return hashlib.sha256(content).hexdigest()


def test_a_location_is_sent_to_another_host_without_credentials(s3):
    durable.write(file := parse_location(f"{s3}/a b/ü+%20.csv"), b"0123456789")
    sent = pickle.dumps(file.pinned())
    assert SECRET.encode() not in sent
    with pickle.loads(sent).open("rb") as reader:
        reader.seek(-3, os.SEEK_END)
        assert (reader.read(), reader.seek(2), reader.read(2), reader.tell()) == (b"789", 2, b"23", 4)
    assert files_below(parse_location(s3)) == [file]


def test_patterns_name_the_same_files_as_on_disk_across_pages(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "PAGE_KEYS", 2)
    names = ["a.csv", "d[1].csv", ".hidden.csv", "x/a.csv", "x/b.tmp", "x-y/a.csv", "x/deep/er/c.csv", ".git/a.csv"]
    for root in (parse_location(s3), tmp_path):
        for name in [*names, *(f"many/{number}.csv" for number in range(7))]:
            durable.write(root / name, b"1")
    for pattern in ("*.csv", "*", "**/*.csv", "x/**", "*/a.csv", "d[1].csv", "x", "?/*/*/c.csv", "many/*", "no/*"):
        remote, near = (
            sorted({relative(file, root) for path in glob_locations(root, pattern) for file in files_in(path)})
            for root in (parse_location(s3), tmp_path)
        )
        assert remote == near, pattern
        assert remote or pattern == "no/*"
    durable.remove(parse_location(s3) / "many")
    assert (len(files_below(parse_location(s3))), (parse_location(s3) / "many").exists()) == (len(names), False)


def test_large_files_are_uploaded_and_copied_in_parts(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_PART_BYTES", 5 << 20)
    monkeypatch.setattr(uploads, "COPY_PART_BYTES", 6 << 20)
    (source := tmp_path / "large").write_bytes(content := random.Random(1).randbytes(11 << 20))
    first, second = parse_location(s3) / "first", parse_location(s3) / "second"
    assert not durable.copy_exact(source, first, sha(b"other")) and not first.exists()
    assert durable.copy_exact(source, first, sha(content)) and durable.copy_exact(first, second, sha(content))
    assert [each.stat().etag.strip('"')[-2:] for each in (first, second)] == ["-3", "-2"]
    assert file_digest(second) == sha(content)


@pytest.mark.parametrize("megabytes", [0, 10, 20])
def test_files_are_copied_at_the_real_part_size(s3, tmp_path, megabytes):
    (source := tmp_path / "file").write_bytes(content := random.Random(2).randbytes(megabytes << 20))
    digest = durable.upload(source, parse_location(s3) / "first")
    assert durable.copy_exact(parse_location(s3) / "first", parse_location(s3) / "second", digest)
    assert (parse_location(s3) / "second").read_bytes() == content


def test_an_object_replaced_after_it_was_hashed_is_neither_read_nor_copied(s3):
    source, target = parse_location(s3) / "source", parse_location(s3) / "target"
    digest, pinned = durable.write(source, b"audited"), source.pinned()
    durable.write(source, b"swapped")
    with pytest.raises(Changed):
        file_digest(pinned)
    assert not uploads.copy(pinned, target, digest) and not durable.copy_exact(source, target, digest)
    assert not target.exists()


def test_a_source_replaced_during_its_copy_does_not_cost_an_earlier_landing_its_file(s3, monkeypatch):
    source, raw, copy = parse_location(s3) / "source", parse_location(s3) / "raw", uploads._copy
    digest = durable.write(source, b"landed")

    def stage():
        return by_digest.stage(source, raw, source.stat().st_size, lambda _: None)

    assert stage() == digest

    def unconditional(origin, target, sha256, condition):
        """As for a large object, to which SeaweedFS cannot apply the condition."""
        durable.write(source, b"swapped")
        copy(origin, target, sha256, {})

    monkeypatch.setattr(uploads, "_copy", unconditional)
    stage()
    assert (raw / digest).read_bytes() == b"landed"
    durable.write(source, b"new")
    assert (stage(), files_below(raw)) == (None, [raw / digest])


def test_local_copies_are_checked_private_and_bounded(s3, monkeypatch):
    monkeypatch.setenv("GATE_CACHE_MB", "1")
    folder = parse_location(s3) / "generation"
    folder = with_digests(folder, {name: durable.write(folder / name, name.encode() * 700_000) for name in "ab"})
    with cache.keep_copies():
        first, second = cache.local_copy(folder / "a"), cache.local_copy(folder / "b")
        assert first.read_bytes() == b"a" * 700_000
    assert (first.exists(), second.exists(), cache.private_folder().stat().st_mode & 0o77) == (False, True, 0)
    durable.write(folder / "a", b"edited")
    with pytest.raises(GateError, match="has changed since it was stored"), cache.keep_copies():
        cache.local_copy(folder)


def test_refusals_name_the_cause(s3, monkeypatch):
    with pytest.raises(Unavailable, match="There is no bucket nowhere"):
        files_below(parse_location("s3://nowhere/x"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Unavailable, match=r"SignatureDoesNotMatch.*credentials"):
        files_below(parse_location(s3))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush\n")
    with pytest.raises(Unavailable, match="holds a line break") as refusal:
        files_below(parse_location(s3))
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("content", [b"", b"id\n1\n"])
def test_a_copy_leaves_the_producers_tags_behind(s3, seaweed, content):
    source, target = parse_location(s3) / "source", parse_location(s3) / "target"
    seaweed.client.put_object(Bucket="lake", Key=source.key, Body=content, Tagging="expire=soon")
    assert durable.copy_exact(source, target, sha(content))
    tags = [seaweed.client.get_object_tagging(Bucket="lake", Key=each.key)["TagSet"] for each in (source, target)]
    assert tags == [[{"Key": "expire", "Value": "soon"}], []]
