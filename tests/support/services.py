"""Real SeaweedFS, PostgreSQL and PgBouncer on 127.0.0.1, started on first use and stopped when the tests end.

The programs are looked for in SERVICES_BIN, in .services/bin, on PATH and where Debian puts them. A test that
needs one that is missing fails.
"""

import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import ClassVar

import pytest

HOST = "127.0.0.1"
KEY, SECRET = "writer", "not-a-real-secret"
#: Has no rights but those that a bucket policy gives it.
READER = "reader"
PASSWORD = "hush-hush-password"


def program(name):
    folders = [os.environ.get("SERVICES_BIN"), Path(__file__).parents[2] / ".services/bin", os.environ["PATH"]]
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders.append("/usr/sbin")
    found = shutil.which(name, path=os.pathsep.join(map(str, filter(None, folders))))
    if not found:
        pytest.fail(f"{name} is not installed. Install it as .ci/run does, or set SERVICES_BIN.", pytrace=False)
    return Path(found).resolve()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Server:
    process = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gate-test-"))
        self.log, self.options = self.folder / "log", {"cwd": self.folder}

    def drop_root(self, *files):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            for path in (self.folder, *files):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, **self.options)
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.probe()
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"It did not start: {error}\n{self.log.read_text()[-3000:]}", pytrace=False)
                time.sleep(0.1)

    def stop(self):
        """As in a crash: nothing is finished, and nobody is told."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def serving(self):
        try:
            self.start()
            yield self
        finally:
            self.stop()
            shutil.rmtree(self.folder)


class Seaweed(Server):
    def __init__(self):
        self.weed = program("weed")
        super().__init__()
        self.ports = free_ports(8)
        self.port = self.ports[0]
        rights = {KEY: ["Admin", "Read", "List", "Write"], READER: []}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": actions}
            for name, actions in rights.items()
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self.options["env"] = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        self.client = self.client_for(KEY)

    def command(self):
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        return [
            *(self.weed, "server", "-s3", f"-dir={self.folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *(f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)),
            *("-master.telemetry=false", "-s3.port.iceberg=0", f"-s3.config={self.folder / 's3.json'}"),
            *("-volume.max=200", "-master.volumeSizeLimitMB=1024", "-master.electionTimeout=1s"),
            *(f"-filer.localSocket={self.folder}/filer.sock", f"-s3.localSocket={self.folder}/s3.sock"),
        ]

    def client_for(self, key):
        import boto3
        from botocore.config import Config

        session = boto3.Session(key, SECRET, region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1}, read_timeout=20)
        return session.client("s3", endpoint_url=f"http://{HOST}:{self.port}", config=config)

    def probe(self):
        if not self.client.list_buckets().get("Buckets"):
            self.client.create_bucket(Bucket="lake")
        self.client.put_object(Bucket="lake", Key="probe", Body=b"up")
        self.client.get_object(Bucket="lake", Key="probe")["Body"].read()

    def environment(self, port=None):
        """All that a process needs to reach this server, and no other."""
        return {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port or self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
        }


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # Its children end too, and the next start recovers from the log.

    def __init__(self):
        self.programs = program("postgres").parent
        super().__init__()
        (self.port,) = free_ports(1)
        (self.folder / "password").write_text(PASSWORD)
        self.drop_root(self.folder / "password")
        # Like most real databases, it sorts text for people, and not by its bytes.
        sorting = ["--locale=C", "--locale-provider=icu", "--icu-locale=en-US-u-ka-shifted", "--encoding=UTF8"]
        login = ["--username=gate", "--auth=scram-sha-256", "--pwfile=password"]
        command = [self.programs / "initdb", "data", "--no-sync", *sorting, *login]
        made = subprocess.run(command, capture_output=True, text=True, **self.options)
        assert made.returncode == 0, made.stderr

    def command(self):
        return [self.programs / "postgres", "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]

    def url(self, database="postgres", port=None):
        return f"postgresql://gate:{PASSWORD}@{HOST}:{port or self.port}/{database}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with closing(psycopg.connect(self.url(database), autocommit=True)) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def probe(self):
        self.execute("SELECT 1")

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'ledger_{secrets.token_hex(4)}')}")
        return name


class PgBouncer(Server):
    """In front of one database, with a pool for each of `POOLS`."""

    POOLS: ClassVar = {
        "session": "pool_mode=session",
        "session_of_one": "pool_mode=session pool_size=1",
        "transaction": "pool_mode=transaction",
        "statement": "pool_mode=statement",
    }

    def __init__(self, postgres):
        self.program = program("pgbouncer")
        super().__init__()
        (self.port,) = free_ports(1)
        self.database = postgres.new_database()
        server = f"host={HOST} port={postgres.port} dbname={self.database}"
        lines = ["[databases]", *(f"{name} = {server} {options}" for name, options in self.POOLS.items())]
        lines += ["[pgbouncer]", f"listen_addr = {HOST}", f"listen_port = {self.port}", "unix_socket_dir ="]
        lines += ["auth_type = scram-sha-256", "auth_file = users"]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self.folder / "users").write_text(f'"gate" "{PASSWORD}"\n')
        self.drop_root(self.folder / "pgbouncer.ini", self.folder / "users")

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def url(self, pool):
        return f"postgresql://gate:{PASSWORD}@{HOST}:{self.port}/{pool}"

    def probe(self):
        socket.create_connection((HOST, self.port)).close()


@pytest.fixture(scope="session")
def seaweed():
    yield from Seaweed().serving()


@pytest.fixture(scope="session")
def postgres():
    yield from Postgres().serving()


@pytest.fixture
def s3(seaweed, monkeypatch):
    """An empty s3:// prefix, with the environment set to reach it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in seaweed.environment().items():
        monkeypatch.setenv(name, value)
    return f"s3://lake/{secrets.token_hex(4)}"


@pytest.fixture
def ledger_url(postgres):
    """Of an empty database."""
    return postgres.url(postgres.new_database())
