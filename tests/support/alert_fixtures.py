import pytest

from tests.support.receivers import webhook


@pytest.fixture
def hook(monkeypatch):
    """The route of the team payments-eng."""
    with webhook() as receiver:
        monkeypatch.setenv("GATE_ALERTS_PAYMENTS_ENG", receiver.url)
        yield receiver


@pytest.fixture
def others(monkeypatch):
    """The route of every other team."""
    with webhook() as receiver:
        monkeypatch.setenv("GATE_ALERTS_DEFAULT", receiver.url)
        yield receiver
