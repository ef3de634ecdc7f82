"""A listing is complete or an error, and every route passes over the same unfinished files."""

import errno
import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from gate_pipeline import UsageError, load_contract
from gate_pipeline.sources import paths

ROUTES = ["in", "in/", "in/*", "in/**", "in/**/*.csv", "in/*/*.csv", "in/*/f.csv", "given", "given each"]
each_route = pytest.mark.parametrize("route", ROUTES)


def contract(project, path, more=""):
    text = f"name: a\nowner: {{team: t}}\nsource: {{path: '../{path}'}}\nschema: [{{name: n, type: integer}}{more}]"
    return load_contract(project.contract(text, name="a"))


def names(project, route, more=""):
    loaded, folder = contract(project, route, more), project.root / "in"
    if route.startswith("given"):
        given = list(folder.iterdir()) if route == "given each" else folder
        return [file.name for file in paths.delivery_from_data(loaded, given, None, project.root / "spare").files]
    return [file.name for file in paths.find_delivery(loaded, None).files]


@pytest.fixture
def regions(project):
    return [project.write(f"in/{region}/f.csv", "n\n1\n").parent for region in ("eu", "us")]


@each_route
def test_unfinished_files_and_folders_are_passed_over(project, regions, route):
    for name in ("x.tmp/f.csv", "_temporary/f.csv", ".staging/f.csv", "__MACOSX/f.csv", "eu/f.csv.part", "_SUCCESS"):
        project.write(f"in/{name}", "n\n9\n")
    assert names(project, route) == ["eu/f.csv", "us/f.csv"]


@each_route
def test_a_linked_folder_is_read_and_a_broken_link_is_an_error(project, regions, route):
    mounted = regions[1].rename(project.root / "mounted")
    regions[1].symlink_to(mounted)
    assert names(project, route) == ["eu/f.csv", "us/f.csv"]
    mounted.rename(project.root / "unmounted")
    with pytest.raises((OSError, UsageError), match="us"):
        names(project, route)


@pytest.mark.parametrize("route", ["in", "in/**/*.csv", "given"])
def test_a_second_link_to_a_folder_doubles_nothing(project, regions, route):
    (project.root / "in/current").symlink_to("us")
    (project.root / "in/eu/up").symlink_to("..")
    assert names(project, route) == ["eu/f.csv", "us/f.csv"]


@pytest.fixture
def unreadable(monkeypatch):
    """Root may read any folder, so the refusal is staged."""
    listdir = os.listdir

    def refusing(path):
        if str(path).endswith(("/us", "2024-03-02")):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)


@pytest.mark.parametrize("route", ["in", "in/*", "in/**/*.csv", "in/*/*.csv", "given"])
def test_a_folder_that_cannot_be_listed_is_an_error(project, regions, unreadable, route):
    with pytest.raises(PermissionError, match="in/us"):
        names(project, route)


def test_one_partitions_unreadable_folder_hides_no_other(project, unreadable):
    for day in ("2024-03-01", "2024-03-02"):
        project.deliver("id\n", day)
    project.contract()
    found = paths.partitions_at_source(project.gate.contract("payments"), datetime.now(UTC))
    assert [partition.key for partition in found] == ["2024-03-01", "2024-03-02"]


@pytest.mark.parametrize("route", ["in", "in/*", "in/**/*.parquet", "in/*/*.parquet", "given", "given each"])
def test_a_delta_table_is_its_present_files_with_their_partition_folders(project, route):
    for n in (1, 2):
        write_deltalake(
            project.root / "in", pa.table({"n": [n], "region": ["eu"]}), mode="overwrite", partition_by="region"
        )
    assert len(list(project.root.glob("in/*/*.parquet"))) == 2
    [name] = names(project, route, ", {name: region, type: string}")
    assert name.startswith("region=eu/")
    assert pq.read_table(project.root / "in" / name)["n"].to_pylist() == [2]


def test_a_delta_table_that_lacks_a_file_is_an_error(project):
    for n in (1, 2):
        write_deltalake(project.root / "in", pa.table({"n": [n]}), mode="append")
    next(project.root.glob("in/*.parquet")).unlink()
    with pytest.raises(OSError, match="not there"):
        names(project, "in")


@each_route
def test_a_folder_whose_value_ends_like_a_lock_file_is_read(project, route):
    for name in ("event=app.download/f.csv", "event=screen.lock/f.csv", "event=a.tmp/f.csv", "event=b.csv.lock"):
        project.write(f"in/{name}", "n\n1\n")
    assert names(project, route) == ["event=app.download/f.csv", "event=screen.lock/f.csv"]


def test_a_shared_folder_is_matched_to_a_column_as_a_header_is(project):
    project.write("in/salesRegion=eu/f.csv", "n\n1\n")
    assert names(project, "in", ", {name: sales_region, type: string}") == ["salesRegion=eu/f.csv"]


@each_route
def test_folders_may_not_name_the_values_of_a_classified_column(project, route):
    project.write("in/dx=hush/f.csv", "n\n1\n")
    with pytest.raises(UsageError, match="Folders named dx=") as refusal:
        names(project, route, ", {name: dx, type: string, classification: health}")
    assert "hush" not in str(refusal.value)
