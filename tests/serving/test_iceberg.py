"""What is particular to Iceberg: snapshots, tags, field ids, manifests and the warehouse's files."""

import json
import socket
import traceback
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from pyiceberg.manifest import ManifestFile
from pyiceberg.types import StringType

from gate_pipeline import GateError, operations
from gate_pipeline.errors import ContractError, TargetBehind
from gate_pipeline.records.manifest import WriterSettings
from gate_pipeline.serving.iceberg import follower, manifests
from gate_pipeline.serving.iceberg.warehouse import Warehouse
from gate_pipeline.serving.sync import sync
from tests.serving.test_changed_columns import rows, typed
from tests.serving.test_readers import TYPES
from tests.support import changes, feeds, large_encoding
from tests.support.contract_edits import VERSION_2, approved
from tests.support.contracts import with_columns
from tests.support.iceberg_drivers import RestIcebergDriver
from tests.support.lakes import TO_LAKE, lake, rest_lake, rest_server  # noqa: F401  # Fixtures.
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.services import HOST
from tests.support.sites import SIGNED

# ruff: noqa: F811
pytestmark = pytest.mark.services


@pytest.fixture(params=["lake", "rest_lake"])
def any_lake(request):
    return request.getfixturevalue(request.param)


def problems(project):
    return [each.message for found in operations.verify(project.gate) for each in found.problems]


def repaired(project):
    [repair] = operations.repair(project.gate)
    return bool(repair.mended) and not repair.remaining


def pin(project, partition=None, release=None):
    return operations.pin(project.gate, "payments", partition, release=release, **SIGNED).id


def entries(lake):
    """The entries of every manifest that lies in the table's folder, whether a snapshot names it or not."""
    table, (_, paths) = lake.table(), lake.files("-m0.avro")
    scheme = table.location().partition("://")[0]
    found = (ManifestFile.from_args(manifest_path=f"{scheme}://{path}", sequence_number=0) for path in paths)
    return [entry.data_file for each in found for entry in each.fetch_manifest_entry(table.io, discard_deleted=False)]


def test_each_release_is_one_snapshot_of_the_audited_bytes_that_names_its_evidence(project, any_lake):
    project.contract(PAYMENTS, TO_LAKE)
    reports = [project.run(payments("a")), project.run(payments("b"), DAY2), project.run(payments("c"))]
    assert project.run(payments("d", "d"), DAY3).outcome == "blocked"
    snapshots = sorted(any_lake.table().snapshots(), key=lambda each: each.sequence_number)
    assert [json.loads(each.summary["gate.evidence"]) for each in snapshots] == [
        {report.partition: report.attempt} for report in reports
    ]
    assert [any_lake.values(snapshot=each.snapshot_id) for each in snapshots] == [["a"], ["a", "b"], ["b", "c"]]
    assert [each.summary["total-records"] for each in snapshots] == ["1", "2", "2"]
    assert any_lake.values("partition_key") == [DAY, DAY2]
    system, paths = any_lake.files(".parquet")
    originals = {path.read_bytes() for path in project.store.glob("restricted/payments/generations/*/data/*")}
    assert len(paths) == 3 and {system.open_input_file(path).read() for path in paths} < originals


def test_polars_reads_every_type_as_from_delta_and_no_filter_skips_a_row(project, lake):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("old"))
    project.contract(with_columns(*(f"{{name: '{name}', type: {each[0]}}}" for name, each in TYPES.items())), TO_LAKE)
    row = {"id": "é" * 40, "amount": 1} | {name: each[1] for name, each in TYPES.items()}
    project.run(json.dumps(row) + '\n{"id": "null", "amount": 1}\n', DAY2, name="p.jsonl")
    delta = pl.read_delta(project.store / "serving/payments").sort("id")
    assert_frame_equal(lake.frame().sort("id"), delta)
    bounded = {lake.table().schema().find_column_name(n) for file in entries(lake) for n in file.lower_bounds}
    assert bounded >= {"id", "filename", "n", "small", "wide", "day", "at", "wall"}
    scan = pl.scan_iceberg(lake.table())
    for name in bounded:
        value = pl.lit(delta[name][-1], delta[name].dtype)
        assert row["id"] in scan.filter(pl.col(name) == value).collect()["id"], name
    assert problems(project) == []


def test_a_large_deliverys_encoding_is_read(project, lake, monkeypatch):
    large_encoding.publish_as_large(project, monkeypatch)
    approved(project, large_encoding.CONTRACT, TO_LAKE)
    project.gate.run("payments", data=project.root / "sent.parquet")
    assert_frame_equal(lake.frame(), pl.read_delta(project.store / "serving/payments"))


def test_a_pin_is_a_tag_and_clean_up_leaves_what_pins_and_readers_need(project, any_lake):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    whole = pin(project)
    assert any_lake.table().snapshot_by_name(whole) == any_lake.table().current_snapshot()
    for each in "bcd":
        project.run(payments(each), DAY2)
    project.wait(minutes=59)
    assert (operations.gc(project.gate), any_lake.releases()) == ([], [1, 2, 3, 4])

    project.wait(minutes=2)
    planned = operations.gc(project.gate, dry_run=True)
    assert any_lake.reachable() == set("abcd")
    assert operations.gc(project.gate) == planned
    assert sum(each.path.startswith("lake:shop.payments/data/") for each in planned) == 2
    assert (any_lake.releases(), any_lake.reachable()) == ([1, 4], {"a", "d"})

    part = pin(project, DAY2, release=2)  # Its snapshot has expired.
    project.run(payments("e"))
    assert [any_lake.values(snapshot=each) for each in (whole, part, None)] == [["a"], ["b"], ["d", "e"]]
    assert problems(project) == []
    project.wait(hours=2)
    for each in (whole, part):
        operations.unpin(project.gate, each)
    operations.gc(project.gate)
    assert (list(any_lake.table().refs()), any_lake.reachable()) == (["main"], set("abde"))
    project.wait(hours=2)
    operations.gc(project.gate)
    assert (any_lake.releases(), any_lake.reachable(), problems(project)) == ([5], {"d", "e"}, [])


def test_rolled_back_rows_leave_every_snapshot_tag_file_and_manifest(project, any_lake):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    project.run(payments("bad"), DAY2)
    barred, kept = pin(project), pin(project, DAY)
    project.run(payments("c"), DAY3)
    operations.rollback(project.gate, "payments", DAY2, withdraw=True, **SIGNED)
    assert (any_lake.values(), any_lake.reachable(), any_lake.values(snapshot=kept)) == (["a", "c"], {"a", "c"}, ["a"])
    assert barred not in any_lake.table().refs()
    assert not any(b"bad" in dict(file.lower_bounds or {}).values() for file in entries(any_lake))
    assert problems(project) == []


def test_a_rollback_that_stops_before_its_files_are_deleted_is_found_and_finished(project, lake, monkeypatch):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    project.run(payments("bad"))

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as crash, pytest.raises(KeyboardInterrupt):
        crash.setattr(Warehouse, "delete", stop)
        operations.rollback(project.gate, "payments", DAY, **SIGNED)
    assert (lake.values(), lake.reachable()) == (["a"], {"a", "bad"})
    assert problems(project) == ["lake:shop.payments: files that no release allows are not yet deleted"]
    assert "BEHIND   lake:shop.payments has release 3, but files that" in project.cli("status").out
    sync(project.gate.store, "payments")
    assert (lake.reachable(), problems(project)) == ({"a"}, [])


def test_a_tag_that_an_outage_held_up_leaves_it_behind_so_that_the_sensor_syncs(project, lake):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    lifted = pin(project)
    for change, unfinished in (
        (lambda: operations.unpin(project.gate, lifted), "is not yet removed"),
        (lambda: pin(project), "holds what that pin keeps"),
    ):
        lake.configure(uri=f"sqlite:///{project.root}/absent/catalog.db")
        with pytest.raises(TargetBehind):
            change()
        lake.configure(**lake.settings)
        [target] = operations.status(project.gate)[0].targets
        assert (target.behind, target.problem, unfinished in target.unfinished) == (True, None, True)
        sync(project.gate.store, "payments")
        assert "BEHIND" not in project.cli("status").out


def test_a_tightened_audience_leaves_nothing_of_the_looser_one(project, lake):
    target = TO_LAKE.replace("payments", "payments, audience: team")
    project.contract(PAYMENTS, target, "audiences: {team: {columns: [id]}}")
    project.run(payments("a", "secret"))
    pin(project)
    approved(project, PAYMENTS, target, VERSION_2, "audiences: {team: {columns: [id], rows: \"id <> 'secret'\"}}")
    project.run(payments("b"), DAY2)
    assert (lake.frame().columns, lake.reachable()) == (["id", "partition_key"], {"a", "b"})
    assert {bound for file in entries(lake) for bound in file.upper_bounds.values()} == {b"a", b"b"}
    assert (list(lake.table().refs()), problems(project)) == (["main"], [])


def test_an_erasure_keeps_a_pinned_merged_table_that_never_had_the_value(project, lake, monkeypatch):
    monkeypatch.setenv("GATE_HASH_KEY", "a secret of sufficient length")
    project.contract(changes.ACCOUNTS, name="accounts")
    changes.merge(project, "a.csv", "u,1,1,ann")
    pinned = operations.pin(project.gate, "accounts", **SIGNED)
    changes.merge(project, "b.csv", "u,4711,2,bob")
    operations.erase(project.gate, "accounts", "id", [4711], **SIGNED)
    project.contract(changes.ACCOUNTS, "serve_to: [{catalog: lake, table: shop.accounts}]", name="accounts")
    operations.approve(project.gate, "accounts", **SIGNED)
    changes.merge(project, "c.csv", "u,3,3,cy")
    assert (lake.values("id", "shop.accounts"), lake.values("id", "shop.accounts", pinned.id)) == ([1, 3], [1])


def test_a_new_target_gets_no_tag_for_a_pin_of_its_audiences_earlier_definition(project, lake):
    project.contract(PAYMENTS, "audiences: {team: {columns: [id, amount]}}")
    project.run(payments("a"))
    pin(project)
    target = TO_LAKE.replace("payments", "payments, audience: team")
    approved(project, PAYMENTS, target, VERSION_2, "audiences: {team: {columns: [id]}}")
    project.run(payments("b"), DAY2)
    later = pin(project)
    assert (sorted(lake.table().refs()), lake.values(snapshot=later)) == (["main", later], ["a", "b"])


def test_a_column_that_becomes_classified_loses_its_statistics_everywhere(project, lake):
    project.contract(typed("string"), TO_LAKE)
    project.run(rows(a="private"))
    pinned = pin(project)
    assert b"private" in entries(lake)[0].lower_bounds.values()
    approved(project, typed("string", ", classification: pii"), TO_LAKE)
    project.run(rows(b="private"), DAY2)
    described = {number for file in entries(lake) for number in (*file.lower_bounds, *file.null_value_counts)}
    assert {lake.table().schema().find_column_name(number) for number in described} == {"id", "amount"}
    assert (lake.values(), lake.values(snapshot=pinned), problems(project)) == (["a", "b"], ["a"], [])


def test_a_retyped_column_gets_a_new_id_and_a_pin_keeps_the_old_values(project, any_lake):
    project.contract(typed("string"), TO_LAKE)
    project.run(rows(a="01"))
    pinned, before = pin(project), any_lake.table().schema().find_field("n").field_id
    approved(project, typed("integer"), TO_LAKE, VERSION_2)
    project.run(rows(b=2), DAY2)
    assert any_lake.table().schema().find_field("n").field_id != before
    assert (any_lake.values("n"), any_lake.values("n", snapshot=pinned), problems(project)) == ([1, 2], ["01"], [])
    system, paths = any_lake.files(".parquet")
    with system.open_output_stream(next(path for path in paths if "/schema-" in path)) as file:
        file.write(b"damaged")
    assert repaired(project) and any_lake.values("n", snapshot=pinned) == ["01"]


def test_promise_3_a_file_that_is_written_again_for_a_pin_is_read_back(project, lake, monkeypatch):
    project.contract(typed("string"), TO_LAKE)
    project.run(rows(a="01"))
    pin(project)
    approved(project, typed("integer"), TO_LAKE, VERSION_2)
    write, copy = pq.ParquetWriter.write_table, Warehouse.copy_with_ids

    def copy_without_rows(*given):
        with monkeypatch.context() as patch:
            patch.setattr(pq.ParquetWriter, "write_table", lambda writer, table: write(writer, table.slice(1)))
            return copy(*given)

    monkeypatch.setattr(Warehouse, "copy_with_ids", copy_without_rows)
    with pytest.raises(TargetBehind, match="was not served"):
        project.run(rows(b=2), DAY2)


def test_a_new_target_reads_files_with_a_column_that_was_dropped_and_comes_back(project, lake):
    project.contract(typed("string"))
    project.run(rows(a="x"))
    approved(project, PAYMENTS, TO_LAKE, VERSION_2)
    project.run(payments("b"), DAY2)
    assert lake.values() == ["a", "b"]
    approved(project, typed("string"), TO_LAKE, VERSION_2)
    project.run(rows(c="y"), DAY3)
    assert lake.values("n") == ["x", "y", None]


def test_a_small_release_touches_only_its_own_files_and_manifests_stay_few(project, lake, monkeypatch):
    monkeypatch.setattr(manifests, "FULL_FILES", 4)
    monkeypatch.setattr(manifests, "MAX_SMALL_MANIFESTS", 3)
    project.contract(feeds.EVENTS, TO_LAKE)
    ids = [f"a{day}" for day in range(1, 9)]
    feeds.drop(project, "first.csv", feeds.events(*ids))
    project.gate.run("events", delivery="first.csv")
    touched = []
    for owner, name in ((Warehouse, "footer"), (Warehouse, "digest"), (ManifestFile, "fetch_manifest_entry")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real, **more: touched.append(args) or real(*args, **more))
    for number in range(4):
        touched.clear()
        feeds.drop(project, f"{number}.csv", feeds.events(f"n{number}-1"))
        project.gate.run("events", delivery=f"{number}.csv")
        ids.append(f"n{number}-1")
        assert len(touched) == (2 if number < 3 else 5)  # The fourth joins three small manifests.
    table = lake.table()
    assert (len(table.current_snapshot().manifests(table.io)), lake.values()) == (3, ids)

    operations.compact(project.gate, "events")
    summary = lake.table().current_snapshot().summary
    assert (summary.operation.value, summary["total-data-files"], lake.values()) == ("replace", "8", ids)
    operations.rollback(project.gate, "events", delivery="3.csv", withdraw=True, **SIGNED)
    assert (lake.reachable(), problems(project)) == (set(ids[:-1]), [])


def test_a_merged_table_keeps_the_files_that_did_not_change(project, lake, monkeypatch):
    monkeypatch.setattr("gate_pipeline.builder.merge._SEGMENT_ROWS", 2 / WriterSettings().group_rows)
    project.contract(changes.ACCOUNTS, TO_LAKE, name="accounts")
    changes.merge(project, "1.csv", "u,1,1,ann,5", "u,2,2,bob,5")
    changes.merge(project, "2.csv", "u,3,3,cy,5")
    assert (lake.values("handle"), len(lake.files(".parquet")[1])) == (["ann", "bob", "cy"], 2)
    changes.merge(project, "3.csv", "d,1,4", "u,3,5,bad,5")
    assert lake.values("handle") == ["bad", "bob"]
    changes.withdraw(project, "3.csv")
    assert (lake.reachable("handle"), problems(project)) == ({"ann", "bob", "cy"}, [])


def delete_a_row(lake):
    lake.table().delete("id = 'a'")


def go_back(lake):
    table = lake.table()
    table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()


def replace_a_column(lake):
    lake.table().update_schema().delete_column("amount").commit()
    lake.table().update_schema().add_column("amount", StringType()).commit()


def lose_a_manifest(lake):
    Path(lake.files("-m0.avro")[1][0]).unlink()


def tear_the_manifest_list(lake):
    Path(lake.table().current_snapshot().manifest_list.removeprefix("file://")).write_bytes(b"torn")


def drop_the_table(lake):
    lake.catalog.drop_table("shop.payments")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (delete_a_row, "did not come through the gate"),
        (go_back, "changed outside the gate"),
        (replace_a_column, "changed outside the gate"),
        (lose_a_manifest, "manifests is missing or cannot be read"),
        (tear_the_manifest_list, "manifests is missing or cannot be read"),
        (drop_the_table, "it serves nothing"),
    ],
)
def test_verify_finds_and_repair_undoes(project, lake, damage, message):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    pinned = pin(project)
    project.run(payments("b"), DAY2)
    damage(lake)
    assert message in problems(project)[0]
    assert repaired(project)
    assert (lake.values(), lake.values("amount"), lake.values(snapshot=pinned)) == (["a", "b"], [5, 5], ["a"])


def test_verify_finds_a_bound_that_would_hide_rows(project, lake, monkeypatch):
    project.contract(PAYMENTS, TO_LAKE)
    with monkeypatch.context() as wrong:
        wrong.setattr("gate_pipeline.serving.footers._text_bounds", lambda *_: ("x", "y"))
        project.run(payments("a"))
    assert "a manifest says what is not true" in problems(project)[0]
    assert repaired(project) and lake.table().scan("id = 'a'").count() == 1


def test_a_commit_that_another_writer_overtakes_is_not_made(project, any_lake, monkeypatch):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    write = follower.write_snapshot

    def overtaken(*arguments):
        delete_a_row(any_lake)
        return write(*arguments)

    with monkeypatch.context() as race, pytest.raises(TargetBehind, match="Someone else has changed the table"):
        race.setattr(follower, "write_snapshot", overtaken)
        project.run(payments("c"), DAY3)
    [status] = operations.status(project.gate)[0].targets
    assert (any_lake.values(), status.behind, project.served()) == (["b"], True, ["a", "b", "c"])
    assert repaired(project) and any_lake.values() == ["a", "b", "c"]


def test_a_rest_commit_whose_reply_is_lost_is_made_once_and_fails_nothing(project, request, monkeypatch):
    driver = RestIcebergDriver(project, request, monkeypatch)
    project.contract(PAYMENTS, TO_LAKE)
    was_lost = driver.lose_next_reply()
    assert project.run(payments("a")).outcome == "published"
    assert (was_lost(), driver.lake.releases(), driver.ids()) == (True, [1], ["a"])


def test_a_damaged_original_is_not_copied(project, any_lake):
    project.contract()
    project.run(payments("a"))
    [original] = project.store.glob("restricted/payments/generations/*/data/*")
    original.unlink()
    original.write_bytes(b"damaged")
    approved(project, PAYMENTS, TO_LAKE)
    with pytest.raises(TargetBehind, match="has changed since it was audited"):
        operations.backfill(project.gate, "payments")
    assert any_lake.reachable() == set()
    assert repaired(project) and any_lake.values() == ["a"]


def test_files_of_a_renamed_table_in_the_same_folder_stay(project, lake):
    project.contract(PAYMENTS, TO_LAKE)
    project.run(payments("a"))
    lake.catalog.rename_table("shop.payments", "shop.archive")
    operations.rollback(project.gate, "payments", DAY, withdraw=True, **SIGNED)
    project.wait(hours=2)
    operations.gc(project.gate)
    assert (lake.values(), lake.values(name="shop.archive")) == ([], ["a"])


def test_a_table_of_someone_elses_is_never_touched(project, lake):
    lake.catalog.create_namespace("shop")
    theirs = lake.catalog.create_table("shop.payments", pa.schema([("id", pa.string())]))
    project.contract(PAYMENTS, TO_LAKE)
    project.deliver(payments("a"))
    for command in (["run", "payments"], ["repair"], ["gc"]):
        ran = project.cli(*command)
        assert ran.code and "the gate did not create it" in ran.out + ran.err
    assert lake.table().metadata_location == theirs.metadata_location


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "", "uri": "nosuch://me:hush-hush@127.0.0.1/lake"},
        {"uri": "nosuch://me:hush-hush@127.0.0.1/lake?password=hush-hush"},
        {"type": "hush-hush", "token": "hush-hush"},
    ],
)
def test_no_secret_of_the_catalog_shows(project, lake, caplog, settings):
    caplog.set_level("DEBUG")
    lake.configure(**settings)
    project.contract(PAYMENTS, TO_LAKE)
    with pytest.raises(TargetBehind, match="The Iceberg catalog lake failed") as failure:
        project.run(payments("a"))
    printed = [project.cli(*line.split()) for line in ("status --format json", "verify", "repair")]
    assert "hush-hush" not in f"{traceback.format_exception(failure.value)} {printed} {caplog.text} {project.events()}"


def test_a_catalog_that_hangs_is_given_up_after_one_timeout(project, lake, monkeypatch):
    monkeypatch.setattr("gate_pipeline.serving.iceberg.catalog.TIMEOUTS", (5, 0.2))
    project.contract(PAYMENTS, TO_LAKE)
    with socket.create_server((HOST, 0)) as silent:
        lake.configure(type="rest", uri=f"http://{HOST}:{silent.getsockname()[1]}", token="hush-hush")
        with pytest.raises(TargetBehind, match=f"{HOST}.*timed out"):
            project.run(payments("a"))
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_settings_that_are_missing_or_do_not_parse_are_named_and_not_quoted(project, monkeypatch):
    monkeypatch.setenv("PYICEBERG_HOME", str(project.root))
    project.write(".pyiceberg.yaml", "catalog:\n  other:\n    type: sql\n")
    project.contract(PAYMENTS, TO_LAKE)
    with pytest.raises(TargetBehind, match="set PYICEBERG_CATALOG__LAKE__URI"):
        project.run(payments("a"))
    project.write(".pyiceberg.yaml", "catalog:\n  lake:\n    token: hush-hush: [\n")
    with pytest.raises(GateError, match="cannot read its settings") as failure:
        sync(project.gate.store, "payments")
    assert "hush" not in str(failure.value)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([PAYMENTS, TO_LAKE.replace("shop.", "shop.a/")], "a part of its files' URLs"),
        (
            [with_columns("{name: l, type: list, items: {type: date}}", "{name: L.element, type: date}"), TO_LAKE],
            "two fields 'l.element'",
        ),
    ],
)
def test_what_iceberg_cannot_hold_does_not_load(project, parts, message):
    project.contract(*parts)
    with pytest.raises(ContractError, match=message):
        project.gate.contract("payments")
