"""`source.path` on SFTP, HTTPS, Azure and GCS, beyond what tests/sources/test_source.py asks of every source."""

import gzip
import io
import socket
import sys
import time
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gate_pipeline import GateError, operations
from gate_pipeline.files import cache
from gate_pipeline.files.remote import backend
from gate_pipeline.files.remote.servers import close_servers
from gate_pipeline.operations.pending import search
from tests.support.deployment import Daemon, deployment  # noqa: F401
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, payments
from tests.support.remote_feeds import VARIABLE, remote_contract
from tests.support.remote_servers import ACCOUNT, ACCOUNT_KEY, start_remote
from tests.support.services import HOST
from tests.support.source_feeds import CANARY

pytestmark = pytest.mark.services

FILE = f"out/{DAY}/payments.csv"
APPEND = "delivery: {mode: append}"


def on(*kinds):
    return pytest.mark.parametrize("remote", kinds or ["sftp", "https", "azure", "gcs"], indirect=True)


@pytest.fixture
def remote(request, project, monkeypatch):
    remote = start_remote(request.param, request)
    monkeypatch.setenv("GATE_RETRY_SECONDS", "1")
    monkeypatch.setenv(VARIABLE, remote.connection())
    project.now = datetime(2024, 3, 5, tzinfo=UTC)  # A web server is asked for each day until now.
    project.contract(remote_contract(remote))
    return remote


def sensed(project, settle_seconds=0):
    runs = pending_runs(project.gate.store, project.gate.contract("payments"), settle_seconds, time.time() + 1)
    return {run.partition: run.kind for run in runs}


def outcomes(project, *arguments):
    return [report.outcome for report in operations.backfill(project.gate, "payments", *arguments)]


def error_of(project, code=3):
    """What `gate run` says on its way out. It has landed nothing."""
    before = project.events("landed")
    ran = project.cli("run", "payments", "--partition", DAY)
    assert ran.code == code, ran
    assert CANARY not in ran.out + ran.err
    assert project.events("landed") == before
    return " ".join(ran.err.split())


@on()
def test_a_folder_waits_for_its_marker_and_is_judged_by_its_control_file(project, remote):
    more = f'ready: DONE, control: "{remote.origin}/out/{{partition}}.control.csv"'
    rule = 'rules: [{id: counted, violations: "SELECT 1 FROM control WHERE n::INT <> (SELECT count(*) FROM batch)"}]'
    project.contract(remote_contract(remote, "{partition}/*", more), rule)
    odd = ["a #1 ?x=+%41 é.csv", "below/[b]'$(x).csv"]
    for day, count in ((DAY, 2), (DAY2, 5)):
        for number, name in enumerate([*odd, "c.csv.part", "_temporary/d.csv"]):
            remote.put(f"out/{day}/{name}", payments(f"{day}-{number}"))
        remote.put(f"out/{day}.control.csv", f"n\n{count}\n")
    assert sensed(project) == {}
    assert "not complete until" in project.gate.run("payments", DAY).reason

    for day in (DAY, DAY2):
        remote.put(f"out/{day}/DONE", "")
    assert sensed(project) == {DAY: "files", DAY2: "files"}
    assert outcomes(project) == ["published", "blocked"]
    assert [file.name for file in project.events("landed")[0].files] == odd
    assert project.served() == [f"{DAY}-0", f"{DAY}-1"]
    assert sensed(project) == {}
    assert len(remote.downloads) == 6


@on()
def test_a_run_downloads_a_file_once_and_an_idle_tick_never(project, remote, monkeypatch):
    project.contract(remote_contract(remote, "*.csv").replace("partition: {grain: daily, start: 2024-03-01}", APPEND))
    for name, content in (("a.csv", payments("a")), ("b.csv", payments("b")), ("a.csv", payments("c"))):
        remote.put(f"out/{name}", content)
        remote.downloads.clear()
        assert outcomes(project) == ["published"]
        assert sensed(project) == {}
        assert len(remote.downloads) == 1
    assert project.served() == ["b", "c"]
    assert [path.name for path in cache.private_folder().iterdir() if path.is_file()] == ["alive"]

    remote.remove("out/b.csv")
    assert sensed(project) == {}


@on()
def test_a_download_that_is_cut_off_lands_nothing_and_is_tried_again(project, remote, monkeypatch):
    remote.put(FILE, payments(*(f"{number:0100}" for number in range(4000))))
    remote.cut_downloads = 1000
    assert "partner" in error_of(project)

    close_servers()
    monkeypatch.setenv("GATE_RETRY_SECONDS", "60")
    remote.downloads.clear()
    remote.cut_downloads = 1
    assert project.gate.run("payments", DAY).rows.accepted == 4000
    assert len(remote.downloads) == 2


@on()
def test_a_server_that_stays_silent_is_given_up_on(project, remote, monkeypatch):
    monkeypatch.setattr(backend, "TIMEOUT_SECONDS", 0.3)
    with socket.create_server((HOST, 0)) as silent:
        ports = (f":{remote.line.port}", f":{silent.getsockname()[1]}")
        project.contract(remote_contract(remote).replace(*ports))
        monkeypatch.setenv(VARIABLE, remote.connection().replace(*ports))
        assert "The connection partner" in error_of(project)


@on()
def test_the_sensor_takes_an_outage_for_an_error(project, remote):
    remote.put(FILE, payments("a"))
    assert sensed(project) == {DAY: "files"}
    with remote.down(), pytest.raises(GateError, match="connection partner"):
        sensed(project)


@on()
def test_a_missing_extra_is_named(project, remote, monkeypatch):
    monkeypatch.delitem(sys.modules, f"gate_pipeline.files.remote.{remote.extra}", raising=False)
    monkeypatch.setitem(sys.modules, {"sftp": "paramiko", "azure": "adlfs"}.get(remote.extra, "aiohttp"), None)
    assert f"pip install 'gate-pipeline[{remote.extra}]'" in error_of(project, 2)


@on()
def test_check_reads_a_remote_file_with_the_contracts_connection(project, remote):
    remote.put(FILE, payments("a", "a"))
    ran = project.cli("check", f"{remote.origin}/{FILE}", "--contract", "payments", "--format", "json")
    assert [(report["partition"], report["outcome"]) for report in ran.objects] == [(DAY, "blocked")]
    assert len(remote.downloads) == 1
    assert not project.store.exists()


@on("sftp", "https")
def test_a_rewrite_of_the_same_size_within_a_second_is_not_missed(project, remote, monkeypatch):
    # The server's clock is an hour behind, so the file looks old.
    second, written = int(time.time()) - 3600, time.monotonic()
    remote.put(FILE, payments("a"), second)
    real_sleep = time.sleep

    def sleep(seconds):
        if seconds > 0.5:  # The gate has seen the file, and its second is not over.
            remote.put(FILE, payments("b"), second)
        real_sleep(seconds)

    began = []
    remote.on_download = lambda path: began.append(time.monotonic())
    monkeypatch.setattr(time, "sleep", sleep)
    assert project.gate.run("payments", DAY).outcome == "published"
    assert began[0] - written > 1
    assert project.served() == ["b"]
    assert (sensed(project), len(remote.downloads)) == ({}, 1)


@on("sftp", "https")
def test_a_named_run_sees_a_rewrite_that_kept_the_size_and_the_time(project, remote):
    for name in "ab":
        remote.put(FILE, payments(name), 1_700_000_000)
        assert project.gate.run("payments", DAY).outcome == "published"
    assert (project.served(), len(remote.downloads)) == (["b"], 2)


@on("sftp", "https")
@pytest.mark.parametrize("ids", [["b"], ["b", "c"], []])
def test_a_file_that_is_written_during_its_download_lands_nothing(project, remote, ids):
    remote.put(FILE, payments("a"))
    remote.on_download = lambda path: remote.put(FILE, payments(*ids))
    report = project.gate.run("payments", DAY)
    assert (report.outcome, project.events("landed")) == ("missing", [])
    assert "changed while it was being copied" in report.reason


@on("sftp", "https")
def test_a_folder_that_is_denied_is_an_error_and_holds_up_no_other(project, remote):
    for day in (DAY, DAY2):
        remote.put(f"out/{day}/payments.csv", payments(day))
    remote.denied = f"{DAY}/" if remote.extra == "https" else DAY
    assert "denies access to the connection partner" in error_of(project)
    steps = list(search(project.gate.store, project.gate.contract("payments"), 0, time.time()))
    assert DAY2 in [step.found.partition for step in steps if step.found]
    assert any(step.error or (step.found and step.found.partition == DAY) for step in steps)


@on("sftp", "https")
def test_a_search_goes_on_from_any_step(project, remote):
    for day in (DAY, DAY2, DAY3):
        remote.put(f"out/{day}/payments.csv", payments(day))
    arguments = (project.gate.store, project.gate.contract("payments"), 0, time.time())
    steps = list(search(*arguments))
    for number, step in enumerate(steps, 1):
        found = {each.found.partition for each in [*steps[:number], *search(*arguments, step.position)] if each.found}
        assert found == {DAY, DAY2, DAY3}
    assert not any(step.found for step in search(*arguments, steps[-1].position))


@on("sftp")
def test_dagster_runs_what_has_settled_and_a_day_without_files_is_late(project, remote, deployment, monkeypatch):  # noqa: F811
    project.contract(remote_contract(remote), "schedule: '@daily'", "freshness: {sla_hours: 1}")
    remote.put(FILE, payments("a"), time.time())
    daemon = Daemon(deployment, monkeypatch)
    assert daemon.work(after=0) == []
    with remote.down():
        assert daemon.work() == []
        assert "The connection partner" in daemon.skipped
        assert "LATE" in project.cli("status").out
        assert "The connection partner" in deployment.failure(deployment.run())
    assert daemon.work() == [("payments_gate", DAY)]
    assert (daemon.work(), project.served()) == ([], ["a"])

    remote.put(f"out/{DAY2}/payments.csv", payments("b"))
    assert deployment.run(DAY2, tags={"dagster/schedule_name": "payments"}).success
    assert outcomes(project, DAY, DAY3) == ["unchanged", "unchanged", "missing"]
    logs = [deployment.instance.all_logs(run.run_id) for run in deployment.instance.get_runs()]
    assert CANARY not in repr(logs)


@on("sftp")
def test_a_change_feed_is_merged(project, remote):
    project.contract(f"""
        name: payments
        owner: {{team: payments-eng}}
        source: {{path: "{remote.origin}/out/*.csv", connection: partner}}
        delivery: {{mode: merge, key: [id], sequence: n}}
        schema: [{{name: id, type: string}}, {{name: n, type: integer}}]
    """)
    remote.put("out/1.csv", "id,n\na,1\nb,1\n")
    remote.put("out/2.csv", "id,n\na,2\n")
    assert outcomes(project) == ["published", "published"]
    assert (project.served("id, n"), sensed(project)) == ([("a", 2), ("b", 1)], {})


@on("sftp")
def test_a_remote_file_lands_in_a_store_in_s3(project, remote, shared):
    remote.put(FILE, payments("a"))
    assert shared.gate.run("payments", DAY).outcome == "published"
    assert (shared.served(), shared.problems(), len(remote.downloads)) == (["a"], [], 1)


@on("sftp")
def test_a_delta_table_is_refused_rather_than_read_with_its_replaced_rows(project, remote):
    project.contract(remote_contract(remote, "{partition}/"))
    remote.put(f"out/{DAY}/part.parquet", "rows")
    remote.put(f"out/{DAY}/_delta_log/0.json", "{}")
    assert "is a Delta table" in error_of(project, 2)


@on("sftp")
def test_links_are_followed_unless_they_lead_nowhere_or_could_repeat_files(project, remote):
    project.contract(remote_contract(remote, "{partition}/"))
    remote.put("out/real/first.csv", payments("a"))
    remote.put("out/real/below/second.csv", payments("b"))
    (remote.folder / f"out/{DAY}").symlink_to("real")
    (remote.folder / "out/unrelated").symlink_to("nowhere")
    assert outcomes(project) == ["published"]
    assert (project.served(), sensed(project)) == (["a", "b"], {})

    for target, cause in (("nowhere", "files may be missing"), (".", "the same files twice")):
        (link := remote.folder / "out/real/link").symlink_to(target)
        assert cause in error_of(project)
        assert sensed(project) == {DAY: "files"}
        link.unlink()


@on("sftp")
def test_a_host_key_that_is_unknown_changed_or_revoked_gets_no_password(project, remote, monkeypatch):
    import asyncssh
    import paramiko

    remote.put(FILE, payments("a"))
    unpinned, other = remote.connection().partition("?")[0], asyncssh.generate_private_key("ssh-ed25519")
    monkeypatch.setenv(VARIABLE, f"{unpinned}?fingerprint={other.get_fingerprint()}")
    assert f"replace the fingerprint in {VARIABLE}" in error_of(project)
    monkeypatch.setenv(VARIABLE, unpinned)
    assert f"fingerprint={remote.fingerprint} to {VARIABLE}" in error_of(project)
    own = remote.known_host(remote.keys[0])
    for lines in (remote.known_host(other), f"{own}@revoked {own}"):
        project.write("home/.ssh/known_hosts", lines)
        assert "host key has changed" in (message := error_of(project))
        assert remote.fingerprint in message
    assert remote.passwords == []

    # A hashed name, and a kind of key that is not the client's first choice.
    name, key = remote.known_host(remote.keys[1]).split(" ", 1)
    project.write("home/.ssh/known_hosts", f"@cert-authority {own}\n{paramiko.HostKeys.hash_host(name)} {key}")
    assert project.gate.run("payments", DAY).outcome == "published"


@on("sftp")
def test_a_wrong_password_is_tried_once_for_a_whole_range(project, remote, monkeypatch):
    monkeypatch.setenv(VARIABLE, remote.connection("wrong"))
    ran = project.cli("run", "payments", "--from", DAY, "--to", DAY3)
    assert (ran.code, remote.passwords) == (3, ["wrong"])


@on("sftp")
def test_a_private_key_comes_from_the_connection_or_from_the_usual_folder(project, remote, monkeypatch):
    remote.put(FILE, payments("a"))
    project.write("key", remote.client_key.export_private_key("openssh", CANARY, rounds=1, ignore_few_rounds=True))
    with_key = remote.connection().replace(f":{CANARY}", "") + "&key_file="
    for wrong, cause in (("key&passphrase=wrong", "cannot be read"), ("key", "cannot be read"), ("no", "No such")):
        monkeypatch.setenv(VARIABLE, with_key + wrong)
        assert cause in error_of(project)
    monkeypatch.setenv(VARIABLE, f"{with_key}key&passphrase={CANARY}")
    assert project.gate.run("payments", DAY).outcome == "published"

    project.contract(remote_contract(remote, connection=None).replace("://", "://gate@").replace("/out/", "/~/out/"))
    project.write("home/.ssh/known_hosts", remote.known_host(remote.keys[0]))
    project.write("home/.ssh/id_ed25519", remote.client_key.export_private_key())
    assert project.cli("check", f"{remote.origin.replace('://', '://gate@')}/~/{FILE}").code == 0


@on("https")
@pytest.mark.parametrize("failing", [f"{DAY}/", ".csv"])
def test_no_http_error_passes_for_a_missing_file(project, remote, failing):
    remote.put(FILE, payments("a"))
    for status in (500, 429, 400, 401):
        remote.answer = lambda path, status=status: (status, {}) if path.endswith(failing) else None
        assert f"HTTP {status}" in error_of(project)


@on("https")
def test_a_login_page_is_neither_an_empty_folder_nor_a_file(project, remote):
    remote.put(FILE, payments("a"))
    remote.put("login/index.html", "Sign in")
    remote.answer = lambda path: (302, {"Location": "/login/"}) if path.startswith("/out") else None
    assert "is no index page" in error_of(project)
    remote.answer = lambda path: (200, {"Content-Length": "0"}) if path.endswith(".csv") else None
    assert "@gate.asset" in error_of(project, 2)


@on("https")
def test_only_an_index_page_can_say_that_a_folder_is_empty(project, remote):
    remote.put(FILE, payments("a"))
    remote.remove(FILE)
    assert project.gate.run("payments", DAY).reason.startswith("no files at")
    for page in (
        f'<title>Sign in to /{DAY}/</title><form><INPUT TYPE="Password"></form><a href="forgot">Forgot it?</a>',
        '<title>Down for maintenance</title><a href="/status">Status</a><a href="#top">Top</a>',
        "<script>location = '/sso'</script>",
    ):
        remote.put(f"out/{DAY}/index.html", page)
        assert "is no index page" in error_of(project)


@on("sftp", "https")
def test_an_outage_ends_a_backfill_at_the_first_partition(project, remote):
    with remote.down():
        ran = project.cli("run", "payments", "--from", DAY, "--to", DAY3)
    assert (ran.code, ran.err.count("connection partner"), ran.err.count("not tried")) == (3, 1, 2)


@on("https")
def test_files_with_fixed_names_need_no_index(project, remote, monkeypatch):
    project.contract(remote_contract(remote, "{partition}.parquet"))
    monkeypatch.setenv(VARIABLE, f"{remote.origin}?token={CANARY}&ca_file={remote.certificate}")
    pq.write_table(pa.table({"id": ["a"], "amount": ["5.00"]}), file := io.BytesIO())
    remote.put(f"out/{DAY2}.parquet", file.getvalue())
    remote.answer = lambda path: None if path.endswith(".parquet") else (403, {})
    assert sensed(project) == {DAY2: "files"}
    assert outcomes(project) == ["published"]
    assert (sensed(project), project.served()) == ({}, ["a"])


@on("https")
def test_credentials_follow_no_redirect_to_another_server(project, remote, monkeypatch, request):
    other = start_remote("https", request)
    other.logins = remote.logins = [None]
    other.put(FILE, payments("a"))
    project.contract(remote_contract(remote, "{partition}/payments.csv"))
    monkeypatch.setenv(VARIABLE, f"{remote.origin}?header=X-Key&token={CANARY}&ca_file={remote.certificate}")
    remote.answer = lambda path: (302, {"Location": f"{other.origin}{path}?signature=hush"})
    assert project.gate.run("payments", DAY).outcome == "published"
    assert {headers["X-Key"] for headers in remote.requests} == {CANARY}
    assert {headers["X-Key"] for headers in other.requests} == {None}

    with other.down():
        assert "hush" not in error_of(project)
    remote.answer = lambda path: (302, {"Location": f"http://{HOST}:{other.line.port}{path}"})
    assert "not https://" in error_of(project)

    other.requests.clear()
    project.contract(remote_contract(other))
    assert f"is not for {other.origin}" in error_of(project, 2)
    assert other.requests == []


@on("https")
def test_a_certificate_must_be_trusted(project, remote, monkeypatch):
    remote.put(FILE, payments("a"))
    remote.logins = [None]
    monkeypatch.setenv(VARIABLE, f"{remote.origin}?ca_file=nowhere.pem")
    assert "ca_file cannot be read" in error_of(project)
    project.contract(remote_contract(remote, connection=None))
    assert f"Reading {remote.origin} failed: its certificate is not trusted" in error_of(project)
    monkeypatch.setenv("SSL_CERT_FILE", str(remote.certificate))
    assert project.gate.run("payments", DAY).outcome == "published"


@on("azure", "gcs")
def test_a_misspelled_bucket_is_an_error_and_an_empty_one_is_not(project, remote, monkeypatch):
    assert project.gate.run("payments", DAY).reason.startswith(f"no files at {remote.origin}")
    for path in ("{partition}/*.csv", "{partition}.csv"):
        project.contract(remote_contract(remote, path).replace(remote.name, "other"))
        monkeypatch.setenv(VARIABLE, remote.connection().replace(remote.name, "other"))
        assert "there is no such" in error_of(project)


@on("azure", "gcs")
def test_an_object_that_marks_a_folder_hides_no_file_and_a_known_one_is_not_read_again(project, remote):
    remote.put(f"out/{DAY}/", "")
    remote.put(FILE, payments("a"))
    remote.put(f"out/{DAY}-old/payments.csv", payments("b"))
    assert [project.gate.run("payments", DAY).outcome for _ in range(2)] == ["published", "unchanged"]
    assert (project.served(), len(remote.downloads)) == (["a"], 1)


@on("azure")
def test_a_blob_lands_as_it_is_stored_and_data_lake_folders_are_no_files(project, remote):
    from azure.storage.blob import ContentSettings

    project.contract(remote_contract(remote, "{partition}/"))
    for folder in (DAY, f"{DAY}/below"):
        remote.put(f"out/{folder}", "", metadata={"hdi_isfolder": "true"})
    packed = gzip.compress(payments("a").encode())
    remote.put(f"out/{DAY}/below/a.csv.gz", packed, content_settings=ContentSettings(content_encoding="gzip"))
    assert outcomes(project) == ["published"]
    assert [file.bytes for file in project.events("landed")[0].files] == [len(packed)]


@on("azure")
def test_azure_takes_a_signature_or_the_usual_settings_of_that_account(project, remote, monkeypatch):
    from azure.storage.blob import generate_container_sas

    remote.put(FILE, payments("a"))
    settings = f"AccountName={{}};AccountKey={ACCOUNT_KEY};BlobEndpoint={remote.endpoint}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings.format("another"))
    signature = generate_container_sas(ACCOUNT, remote.name, ACCOUNT_KEY, permission="rl", expiry="2099-01-01")
    monkeypatch.setenv(VARIABLE, remote.connection(login=signature))
    assert sensed(project) == {DAY: "files"}

    project.contract(remote_contract(remote, connection=None))
    assert f"do not name the account {ACCOUNT}" in error_of(project, 2)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings.format(ACCOUNT))
    assert project.gate.run("payments", DAY).outcome == "published"


@on("gcs")
def test_gcs_takes_the_usual_settings_and_sends_no_telemetry(project, remote, monkeypatch):
    remote.put(FILE, payments("a"))
    project.contract(remote_contract(remote, connection=None))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", remote.endpoint)
    sent = []
    remote.line.lose = sent.append
    assert project.gate.run("payments", DAY).outcome == "published"
    assert sent and b"gcsfs-features" not in b"".join(sent).lower()
