import pytest

from tests.support.proxy import Proxy
from tests.support.sites import Site


@pytest.fixture
def shared(tmp_path, monkeypatch, s3, ledger_url):
    """Sources and store in SeaweedFS, and the ledger in PostgreSQL."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATE_STORE", f"{s3}/store")
    monkeypatch.setenv("GATE_LEDGER", ledger_url)
    return Site(tmp_path, f"{s3}/incoming")


@pytest.fixture(params=["disk", pytest.param("servers", marks=pytest.mark.services)])
def site(request, tmp_path, monkeypatch):
    if request.param == "servers":
        return request.getfixturevalue("shared")
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path, tmp_path / "incoming")


@pytest.fixture
def s3_line(shared, seaweed, monkeypatch):
    """Puts a line that can be cut between the gate and S3."""
    with Proxy(seaweed.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed.environment(proxy.port)["AWS_ENDPOINT_URL"])
        yield proxy


@pytest.fixture
def ledger_line(shared, postgres, ledger_url, monkeypatch):
    """The same before the ledger, for the site's own gate. Other gates and commands go direct."""
    with Proxy(postgres.port) as proxy:
        with monkeypatch.context() as setting:
            setting.setenv("GATE_LEDGER", postgres.url(ledger_url.rpartition("/")[2], proxy.port))
            shared.gate = shared.another_gate()
        yield proxy
